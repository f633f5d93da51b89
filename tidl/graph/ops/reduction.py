"""Operations along whole axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tidl.graph.errors import require
from tidl.graph.fixed_point import Requantization
from tidl.graph.ops import fixed_softmax
from tidl.graph.ops.base import (
    Arrays,
    Operation,
    Shapes,
    Tensors,
    real_values,
    require_axis,
    require_choice,
    steps_from_zero,
    stored_values,
)
from tidl.graph.ops.elementary import exp, in_chunks, log
from tidl.graph.shapes import reshaped, with_side
from tidl.graph.sizes.tape import per_size
from tidl.graph.tensor import Array, Shape, Tensor

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "maximum": np.max,
    "mean": np.mean,
    "minimum": np.min,
    "product": np.prod,
    "sum": np.sum,
}


@dataclass(frozen=True, eq=False)
class Reduce(Operation):
    """Reduces real values.

    With a requantization, the accumulator is `gain * sum(x - zero_point)`, for a mean too.
    """

    kind = "reduce"
    function: str
    axes: tuple[int, ...]
    gain: int = 1
    requantization: Requantization | None = None
    keep_axes: bool = False
    shape: Shape | None = None
    """If given, the result is reshaped to it."""

    def infer(self, inputs: Tensors) -> Shapes:
        return [reshaped(_reduced(inputs[0], self.axes, self.keep_axes), self.shape)]

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        require_choice(self.function, list(FUNCTIONS))
        if self.requantization is not None:
            require_choice(self.function, ("mean", "sum"))
            require(inputs[0].is_byte, "a requantization needs a byte input")
            require(0 < self.gain < 2**20, f"the gain {self.gain} must be from 1 to 2**20")
            per_size(Requantization.check)(self.requantization, 1, outputs[0])

    def count(self, source: Tensor) -> int:
        return math.prod(source.shape[axis] for axis in self.axes)

    def _accumulators(self, value: Array, source: Tensor) -> Array:
        return np.ravel(steps_from_zero(value, source).sum(self.axes) * self.gain)

    def accumulate(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Array | None:
        if self.requantization is None:
            return None
        return self.requantization.activate(self._accumulators(values[0], inputs[0]), -1)

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        (output,) = outputs
        if self.requantization is not None:
            result = self.requantization.apply(self._accumulators(values[0], inputs[0]), output)
        else:
            real = real_values(values, inputs)[0]
            result = stored_values(FUNCTIONS[self.function](real, axis=self.axes), output)
        return [result.reshape(output.shape)]


@dataclass(frozen=True, eq=False)
class ArgMax(Operation):
    """The index of the extreme along an axis. The last two fields are as Reduce's."""

    kind = "argmax"
    axis: int
    smallest: bool = False
    last_on_ties: bool = False
    keep_axes: bool = False
    shape: Shape | None = None

    def infer(self, inputs: Tensors) -> Shapes:
        return [reshaped(_reduced(inputs[0], (self.axis,), self.keep_axes), self.shape)]

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        count, dtype = inputs[0].shape[self.axis], outputs[0].dtype
        require(
            dtype.kind in "iu" and count - 1 <= np.iinfo(dtype).max,
            f"{dtype} cannot hold an index among {count}",
        )

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        value = np.flip(values[0], self.axis) if self.last_on_ties else values[0]
        index = np.asarray(value.argmin(self.axis) if self.smallest else value.argmax(self.axis))
        if self.last_on_ties:
            index = np.asarray(value.shape[self.axis] - 1 - index)
        return [index.astype(outputs[0].dtype).reshape(outputs[0].shape)]


@dataclass(frozen=True, eq=False)
class Softmax(Operation):
    """Softmax of `beta * x` over adjacent axes taken together, or its logarithm."""

    kind = "softmax"
    axes: tuple[int, ...]
    beta: float = 1.0
    logarithm: bool = False
    round_down: bool = False
    """Byte outputs are floored, not rounded to the nearest."""
    shape: Shape | None = None
    """If given, the result is reshaped to it."""
    fixed_point: bool = False
    """Between bytes it is computed as `fixed_softmax` has it, and not in float64."""

    def infer(self, inputs: Tensors) -> Shapes:
        require(
            len(self.axes) > 0
            and self.axes == tuple(range(self.axes[0], self.axes[0] + len(self.axes))),
            f"axes {self.axes} must be adjacent and rising",
        )
        for axis in self.axes:
            require_axis(axis, inputs[0])
        require(0 < self.beta < math.inf, f"beta is {self.beta}; it must be positive")
        return [reshaped(inputs[0].shape, self.shape)]

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        if self.fixed_point and self.is_tabulated(inputs[0], outputs[0]):
            require(
                self.suits_fixed_point(inputs[0], outputs[0]),
                "in fixed point, a softmax rounds to the nearest 256th, from a step above 2**-26",
            )

    def suits_fixed_point(self, source: Tensor, output: Tensor) -> bool:
        has_step = self.beta * (source.scale or 0) > fixed_softmax.SMALLEST_STEP
        is_plain = source.is_byte and output.is_byte and not (self.logarithm or self.round_down)
        return is_plain and has_step and output.scale == 1 / 256

    def is_tabulated(self, source: Tensor, output: Tensor) -> bool:
        return source.scale is not None and output.scale is not None and not self.logarithm

    def exponentials(self, source: Tensor) -> Array:
        """The unnormalised weight of a byte that lies 0..255 steps below the largest."""
        step = self.beta * (source.scale or 1.0)
        if self.fixed_point:
            return fixed_softmax.exponentials(step)
        return np.append(1.0, exp(np.arange(-1, -256, -1) * min(step, 1e3)))

    def split(self, source: Tensor) -> tuple[int, int, int]:
        """The sizes before, across and after the axes."""
        before = math.prod(source.shape[: self.axes[0]])
        after = math.prod(source.shape[self.axes[-1] + 1 :])
        return before, source.size // (before * after), after

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        (source,), (output,) = inputs, outputs
        value = values[0].reshape(self.split(source))
        if self.is_tabulated(source, output):
            weights = self.exponentials(source)[value.max(1, keepdims=True) - value.astype(np.intp)]
            if self.fixed_point:
                steps = fixed_softmax.shares(weights, 1)
            else:
                # cumsum adds strictly in order, which a native loop can repeat bit for bit.
                steps = weights / weights.cumsum(1)[:, -1:] * (1 / (output.scale or 1.0))
            stored = (np.floor(steps) if self.round_down else np.rint(steps)) + output.zero_point
            return [np.clip(stored, *output.limits).astype(output.dtype).reshape(output.shape)]
        logits = real_values([value], inputs)[0] * self.beta
        logits -= logits.max(1, keepdims=True)
        weights = in_chunks(exp, logits)
        total = weights.sum(1, keepdims=True)
        real = logits - log(total) if self.logarithm else weights / total
        return [output.quantize(real).reshape(output.shape)]


@dataclass(frozen=True, eq=False)
class TopK(Operation):
    """The extreme values along an axis, in order, and their indices. Earlier ones win ties."""

    kind = "top_k"
    axis: int
    count: int
    smallest: bool = False

    def infer(self, inputs: Tensors) -> Shapes:
        require_axis(self.axis, inputs[0])
        side = inputs[0].shape[self.axis]
        require(0 < self.count <= side, f"asks for {self.count} of {side} values")
        return [with_side(inputs[0].shape, self.axis, self.count)] * 2

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        (value,) = values
        keys = value if self.smallest else (-value if value.dtype.kind == "f" else ~value)
        order = np.argsort(keys, self.axis, kind="stable")
        order = order.take(np.arange(self.count), self.axis)
        best = np.take_along_axis(value, order, self.axis)
        return [best.astype(outputs[0].dtype), order.astype(outputs[1].dtype)]


def _reduced(source: Tensor, axes: tuple[int, ...], keep_axes: bool) -> Shape:
    for axis in axes:
        require_axis(axis, source)
    require(len(set(axes)) == len(axes), f"axes {axes} repeat")
    sides = enumerate(source.shape)
    return tuple(1 if at in axes else side for at, side in sides if keep_axes or at not in axes)
