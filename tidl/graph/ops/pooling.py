"""Maximum and average over sliding windows."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from functools import reduce

import numpy as np

from tidl.graph.errors import require
from tidl.graph.fixed_point import round_half_away
from tidl.graph.limits import MAX_TENSOR_ELEMENTS
from tidl.graph.ops.base import (
    Arrays,
    Operation,
    Tensors,
    real_values,
    require_counts,
    require_same_type,
)
from tidl.graph.ops.window import Window, from_planar, image_shape, to_planar
from tidl.graph.tensor import Array, Tensor


@dataclass(frozen=True, eq=False)
class Pool(Operation):
    """The output tensor sets the size. Every window must meet the image."""

    window: Window
    channels_last: bool = False

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        require_counts(inputs, outputs, 1)
        source = image_shape(inputs[0], self.channels_last)
        target = image_shape(outputs[0], self.channels_last)
        require(source[:2] == target[:2], f"cannot pool {inputs[0].shape} to {outputs[0].shape}")
        require(inputs[0].dtype != np.bool_, "pools numbers, not booleans")
        self.window.check(source)
        for axis in (0, 1):
            require(
                target[2 + axis] * self.window.kernel[axis] <= MAX_TENSOR_ELEMENTS // 16
                and bool(self.tap_counts(axis, source[2 + axis], target[2 + axis]).all()),
                f"{self.window} leaves the {source[2]}x{source[3]} image "
                f"on the way to {target[2]}x{target[3]} outputs",
            )

    def tap_counts(self, axis: int, size: int, outputs: int, with_pads: bool = False) -> Array:
        """How many of each window's taps along an axis fall on the image."""
        before, after = self.window.pads[axis::2] if with_pads else (0, 0)
        positions = self.window.positions(axis, outputs)
        return np.asarray(((positions >= -before) & (positions < size + after)).sum(axis=1))

    def _fold(self, function: np.ufunc, value: Array, output: Tensor, fill: float) -> Array:
        size = image_shape(output, self.channels_last)[2:]
        taps = self.window.taps(to_planar(value, self.channels_last), size, fill)
        return from_planar(reduce(function, (seen for _, seen in taps)), self.channels_last)


@dataclass(frozen=True, eq=False)
class MaxPool(Pool):
    """On stored values; scales play no part."""

    kind = "max_pool"

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        super().check(inputs, outputs)
        require_same_type(inputs[0], outputs[0])

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        (value,) = values
        lowest = -np.inf if value.dtype.kind == "f" else np.iinfo(value.dtype).min
        return [self._fold(np.maximum, value, outputs[0], lowest)]


class Averaging(Enum):
    RESCALED = "rescaled"
    """The mean of real values, in the output's scale, ties to even."""
    HALF_UP = "half_up"
    """The mean of stored values, ties up."""
    HALF_AWAY = "half_away"
    """The mean of stored values, ties away from zero."""


@dataclass(frozen=True, eq=False)
class AveragePool(Pool):
    kind = "average_pool"
    count_pads: bool = False
    averaging: Averaging = Averaging.RESCALED

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        super().check(inputs, outputs)
        if self.averaging is not Averaging.RESCALED:
            require(inputs[0].is_byte, "a mean of stored values needs int8 or uint8")
            require_same_type(inputs[0], outputs[0])

    def divisors(self, source: Tensor, output: Tensor) -> Array:
        """The (height, width) counts that the sums are divided by."""
        sizes = image_shape(source, self.channels_last)[2:]
        counts = image_shape(output, self.channels_last)[2:]
        rows, columns = (self.tap_counts(a, sizes[a], counts[a], self.count_pads) for a in (0, 1))
        return np.outer(rows, columns)

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        (source,), (output,) = inputs, outputs
        divisors = from_planar(self.divisors(source, output)[None, None], self.channels_last)

        def mean(value: Array) -> Array:
            return np.asarray(self._fold(np.add, value.astype(np.float64), output, 0) / divisors)

        if self.averaging is Averaging.HALF_UP:
            return [np.floor(mean(values[0]) + 0.5).astype(output.dtype)]
        if self.averaging is Averaging.HALF_AWAY:
            return [round_half_away(mean(values[0])).astype(output.dtype)]
        if source.scale is None or output.scale is None:
            return [output.quantize(mean(real_values(values, inputs)[0]))]
        steps = mean(values[0].astype(np.float64) - source.zero_point)
        stored = np.rint(steps * (source.scale / output.scale)) + output.zero_point
        return [np.clip(stored, *output.limits).astype(output.dtype)]
