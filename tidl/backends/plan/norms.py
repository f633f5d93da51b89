"""Finds layer, RMS, group and instance norms among the float layers that spell them out.

Spellings are too many to list, so layers are followed by algebra. Each tensor is a polynomial in
the input, its mean, the mean of its square, and the inverse of its deviation.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from operator import add

import numpy as np

from tidl.graph.network import Layer, Network
from tidl.graph.ops import Elementwise, Operation, Pointwise, Reduce
from tidl.graph.ops.base import Arrays, Tensors, real_values
from tidl.graph.passes.pruning import pruned
from tidl.graph.tensor import FLOAT32, Array, Tensor

Powers = tuple[int, ...]
Polynomial = dict[Powers, Array]

_ONE, _X, _MEAN, _SQUARES = (0, 0, 0, 0), (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0)
_MEAN_SQUARED, _X_SCALED, _MEAN_SCALED = (0, 2, 0, 0), (1, 0, 0, 1), (0, 1, 0, 1)
_EXPONENTS = {"square": 2, "sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1, "identity": 1}
_LONGEST_SPELLING, _MOST_TERMS = 16, 4


@dataclass(frozen=True, eq=False)
class Norm(Operation):
    """`(x - mean) / sqrt(variance + epsilon) * gains + offsets`. It exists only in plans."""

    kind = "norm"
    axes: tuple[int, ...]
    epsilon: float
    centres: bool
    """Otherwise the mean is taken as 0."""
    gains: Array
    offsets: Array

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        (x,) = real_values(values, inputs)
        x = x - x.mean(self.axes, keepdims=True) * self.centres
        x = x / np.sqrt(np.square(x).mean(self.axes, keepdims=True) + self.epsilon)
        return [outputs[0].quantize(x * self.gains + self.offsets)]


def fuse_norms(network: Network) -> Network:
    found: dict[str, Layer] = {}
    followed: set[str] = set()
    for layer in network.layers:
        if isinstance(layer.op, Reduce) and layer.op.function == "mean":
            # An RMS norm's first mean is of a square.
            square = network.producers.get(layer.inputs[0])
            for name in dict.fromkeys((layer.inputs[0], *(square.inputs[:1] if square else ()))):
                if name not in followed and network.tensors[name].dtype == FLOAT32:
                    algebra = _Algebra(network, network.tensors[name], sorted(layer.op.axes))
                    if norms := dict(algebra.norms()):
                        found |= norms
                        followed |= set(algebra.known).difference(
                            *(x.outputs for x in norms.values())
                        )
    if not found:
        return network
    return pruned(network, [found.get(x.name, x) for x in network.layers])


class _Algebra:
    def __init__(self, network: Network, source: Tensor, axes: list[int]) -> None:
        self._network, self._source, self._axes = network, source, tuple(axes)
        self.known: dict[str, Polynomial] = {source.name: {_X: np.ones(())}}
        self._deviation: tuple[float, bool] | None = None
        """The epsilon in it, and whether it is about the mean."""

    def norms(self) -> Iterator[tuple[str, Layer]]:
        """Every layer whose result is a norm of the source, as one."""
        names = [self._source.name]
        for name in names:
            for layer in self._network.consumers[name]:
                output = self._network.outputs_of(layer)[0]
                if output.name in self.known or len(names) > _LONGEST_SPELLING:
                    continue
                with np.errstate(all="ignore"):
                    value = self._follow(layer, output) if output.dtype == FLOAT32 else None
                if value and len(value) <= _MOST_TERMS:
                    self.known[output.name] = value
                    names.append(output.name)
                    if (op := self._as_norm(value)) and output.shape == self._source.shape:
                        yield layer.name, Layer(layer.name, op, (names[0],), layer.outputs)

    def _value(self, tensor: Tensor) -> Polynomial | None:
        if tensor.name not in self._network.fixed:
            return self.known.get(tensor.name)
        sides = zip(range(len(self._source.shape))[::-1], tensor.shape[::-1], strict=False)
        if tensor.size > 1 and any(side > 1 and axis not in self._axes for axis, side in sides):
            return None
        return {_ONE: tensor.dequantize(self._network.constants[tensor.name]).astype(np.float64)}

    def _follow(self, layer: Layer, output: Tensor) -> Polynomial | None:
        inputs = self._network.inputs_of(layer)
        values = [value for tensor in inputs if (value := self._value(tensor))]
        if len(values) < len(inputs) or len(output.shape) != len(self._source.shape):
            return None
        match layer.op, values:
            case Reduce(function="mean", axes=axes), [x] if tuple(sorted(axes)) == self._axes:
                kept = [1 if at in axes else side for at, side in enumerate(self._source.shape)]
                return _mean(x) if list(output.shape) == kept else None
            case Pointwise(function="negate"), [x]:
                return _sum({}, x, -1)
            case Pointwise(function=function), [x] if function in _EXPONENTS:
                return self._power(x, _EXPONENTS[function])
            case Elementwise(function="add" | "subtract" as function), [x, y]:
                return _sum(x, y, 1 if function == "add" else -1)
            case Elementwise(function="squared_difference"), [x, y]:
                return self._power(_sum(x, y, -1), 2)
            case Elementwise(function="multiply"), [x, y]:
                return _product(x, y)
            case Elementwise(function="divide"), [x, y]:
                return _product(x, self._power(y, -1) or {})
            case Elementwise(function="power"), [x, y] if set(y) == {_ONE} and y[_ONE].size == 1:
                return self._power(x, y[_ONE].item())
        return None

    def _power(self, x: Polynomial, exponent: float) -> Polynomial | None:
        if exponent in (1, 2):
            return x if exponent == 1 else _product(x, x)
        if exponent == -1 and len(x) == 1:
            return {tuple(-power for power in powers): 1 / value for powers, value in x.items()}
        if abs(exponent) != 0.5 or any(value.size > 1 for value in x.values()):
            return None
        terms = {powers: value.item() for powers, value in x.items()}
        deviation = terms.pop(_ONE, 0.0), _MEAN_SQUARED in terms
        if terms not in ({_SQUARES: 1}, {_SQUARES: 1, _MEAN_SQUARED: -1}):
            return None
        self._deviation = self._deviation or deviation
        power = (0, 0, 0, 1 if exponent < 0 else -1)
        return {power: np.ones(())} if self._deviation == deviation else None

    def _as_norm(self, x: Polynomial) -> Norm | None:
        if self._deviation is None or _X_SCALED not in x:
            return None
        (epsilon, centres), gains = self._deviation, x[_X_SCALED]
        rest = _sum(x, {_X_SCALED: gains, _MEAN_SCALED: -gains * centres}, -1)
        if set(rest) - {_ONE}:
            return None
        return Norm(self._axes, epsilon, centres, gains, np.asarray(rest.get(_ONE, 0.0)))


def _sum(x: Polynomial, y: Polynomial, sign: int = 1) -> Polynomial:
    total = {powers: np.asarray(x.get(powers, 0) + sign * y.get(powers, 0)) for powers in x | y}
    return {powers: value for powers, value in total.items() if value.any()}


def _product(x: Polynomial, y: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for first, second in product(x, y):
        total = _sum(total, {tuple(map(add, first, second)): x[first] * y[second]})
    return total


def _mean(x: Polynomial) -> Polynomial | None:
    total: Polynomial = {}
    for (power, *statistics), value in x.items():
        if value.size > 1 or not 0 <= power <= 2:
            return None
        mean = (_ONE, _MEAN, _SQUARES)[power]
        total = _sum(total, _product({(0, *statistics): value}, {mean: np.ones(())}))
    return total
