"""Functions of one value."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tidl.graph.errors import require
from tidl.graph.fixed_point import round_half_away
from tidl.graph.ops.base import (
    Arrays,
    Operation,
    Shapes,
    Tensors,
    converted,
    look_up,
    real_values,
    require_axis,
    require_choice,
    require_table,
    stored_values,
)
from tidl.graph.ops.elementary import cos, erf, exp, expm1, in_chunks, log, sin, softplus, tanh
from tidl.graph.shapes import along
from tidl.graph.tensor import FLOAT32, Array, Encoding, Tensor


def _clip(x: Array, low: float, high: float) -> Any:
    return np.minimum(np.maximum(x, low), high)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + exp(-x))


def _gelu_tanh(x: Array) -> Any:
    return x / 2 * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _round_away(x: Array, step: float) -> Any:
    """To the nearest multiple of `step`, dividing in float32, with ties away from zero."""
    return round_half_away(x.astype(np.float32) / np.float32(step)) * np.float64(step)


# Name -> the number of parameters, and the function.
# backends/acc/general/recording.py says what a function may do, so that CpuAcc can run it.
FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "identity": (0, lambda x: x),
    "abs": (0, np.abs),
    "ceil": (0, np.ceil),
    "clip": (2, _clip),
    "cos": (0, cos),
    "elu": (1, lambda x, alpha: np.where(x < 0, alpha * expm1(x), x)),
    "erf": (0, erf),
    "exp": (0, exp),
    "floor": (0, np.floor),
    "gelu": (0, lambda x: x / 2 * (1 + erf(x / math.sqrt(2)))),
    "gelu_tanh": (0, _gelu_tanh),
    "hard_sigmoid": (2, lambda x, alpha, beta: _clip(alpha * x + beta, 0, 1)),
    "hard_swish": (0, lambda x: x * _clip(x / 6 + 0.5, 0, 1)),
    "leaky_relu": (1, lambda x, alpha: np.where(x < 0, alpha * x, x)),
    "log": (0, log),
    "mish": (0, lambda x: x * tanh(softplus(x))),
    "negate": (0, np.negative),
    "not": (0, np.logical_not),
    "reciprocal": (0, lambda x: 1 / x),
    "relu": (0, lambda x: np.maximum(x, 0)),
    "round": (0, np.rint),
    "round_away": (1, _round_away),
    "rsqrt": (0, lambda x: 1 / np.sqrt(x)),
    "selu": (2, lambda x, alpha, gamma: gamma * np.where(x <= 0, alpha * expm1(x), x)),
    "sigmoid": (0, _sigmoid),
    "sign": (0, np.sign),
    "silu": (0, lambda x: x * _sigmoid(x)),
    "sin": (0, sin),
    "softplus": (0, softplus),
    "softsign": (0, lambda x: x / (1 + np.abs(x))),
    "sqrt": (0, np.sqrt),
    "square": (0, np.square),
    "tanh": (0, tanh),
}
_ON_INTEGERS = ("identity", "abs", "ceil", "floor", "negate", "not", "relu", "sign", "square")


@dataclass(frozen=True)
class Term:
    """One step of a formula: a function of real values, whose result is stored in `encoding`."""

    function: str
    """Pointwise's, Elementwise's, "select", "cast", or "constant", whose value is its parameter."""
    operands: tuple[int, ...]
    """0 is the formula's input, and n its nth term."""
    encoding: Encoding
    parameters: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Pointwise(Operation):
    """Dequantize, apply a function, quantize. So "identity" converts between scales and types.

    A table, where there is one, gives the result, and `function` is then only a label.
    """

    kind = "pointwise"
    function: str
    parameters: tuple[float, ...] = ()
    table: Array | None = None
    formula: tuple[Term, ...] = ()
    """What the table stands for, if that is known. It may round otherwise."""

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        require(
            all(0 <= at <= n for n, term in enumerate(self.formula) for at in term.operands),
            "a term of its formula reads a later one",
        )
        if self.table is not None:
            require_table(self.table, inputs, outputs[0])
            return
        require_choice(self.function, FUNCTIONS)
        count = FUNCTIONS[self.function][0]
        require(len(self.parameters) == count, f"{self.function} takes {count} parameters")
        require(
            inputs[0].dtype != np.bool_ or self.function in ("identity", "not"),
            f"{self.function} takes numbers, not booleans",
        )

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        if self.table is not None:
            return [look_up(self.table, values, inputs)]

        def compute_chunk(chunk: Array) -> Array:
            return stored_values(self.apply(*real_values([chunk], inputs)), outputs[0])

        return [in_chunks(compute_chunk, values[0])]

    def apply(self, real: Array) -> Any:
        if real.dtype.kind != "f" and self.function not in _ON_INTEGERS:
            real = real.astype(np.float64)
        return FUNCTIONS[self.function][1](real, *self.parameters)

    def terms(self, output: Tensor) -> tuple[Term, ...]:
        """Its formula, or nothing where a table is all that is known."""
        if self.table is not None:
            return self.formula
        return (Term(self.function, (0,), output.encoding, self.parameters),)

    def with_table(self, table: Array, output: Tensor) -> Pointwise:
        """The same function, with the bytes that a format prescribes for it."""
        return replace(self, table=table, formula=self.terms(output))

    def tabulate(self, source: Tensor, output: Tensor) -> Array:
        """The result for each stored value of a byte input."""
        with np.errstate(all="ignore"):
            return self.compute([source.every_value()], [source], [output])[0]


@dataclass(frozen=True, eq=False)
class ChannelScaling(Operation):
    """`x * gains + offsets` along an axis, from floats to scaled bytes or back."""

    kind = "channel_scaling"
    axis: int
    gains: Array
    offsets: Array

    def infer(self, inputs: Tensors) -> Shapes:
        require_axis(self.axis, inputs[0])
        channels = inputs[0].shape[self.axis]
        require(
            self.gains.shape == self.offsets.shape == (channels,),
            f"needs a gain and an offset for each of {channels} channels",
        )
        return [inputs[0].shape]

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        floats, stored = sorted((*inputs, *outputs), key=lambda tensor: tensor.is_byte)
        require(
            self.gains.dtype == self.offsets.dtype == floats.dtype == FLOAT32
            and stored.scale is not None,
            "it converts between float32 and scaled bytes, by float32 gains and offsets",
        )

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        (real,) = real_values(values, inputs)
        gains, offsets = (along(x, self.axis, real.ndim) for x in (self.gains, self.offsets))
        return [outputs[0].quantize(np.fmax(real * gains + offsets, -np.inf))]


@dataclass(frozen=True, eq=False)
class Cast(Operation):
    """Stored values in another type, as C converts them. Scales play no part."""

    kind = "cast"

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        return [converted(values[0], outputs[0].dtype)]
