"""Maximum and average over sliding windows."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from enum import Enum
from functools import reduce

import numpy as np

from tidl.graph.errors import require
from tidl.graph.fixed_point import round_half_away
from tidl.graph.limits import MAX_TENSOR_ELEMENTS
from tidl.graph.ops.base import Arrays, Operation, Shapes, Tensors, real_values, require_same_type
from tidl.graph.ops.window import (
    Pair,
    Window,
    from_planar,
    image_shape,
    laid_out,
    lengthened,
    to_planar,
)
from tidl.graph.sizes.tape import per_size
from tidl.graph.tensor import Array, Tensor


@dataclass(frozen=True, eq=False)
class Pool(Operation):
    """Every window must meet the image."""

    window: Window
    channels_last: bool = False
    _: KW_ONLY
    ceil_mode: bool = False
    """Whether a last window may hang over the padded end. It must still start on the image."""
    extra: Pair = (0, 0)
    """Rows and columns to add at the end, or to drop if they are negative."""

    @per_size
    def output_size(self, height: int, width: int) -> Pair:
        window = self.window
        sides = list(window.output_size(height, width))
        for axis, size in enumerate((height, width) if self.ceil_mode else ()):
            before, after = window.pads[axis::2]
            leaves_rest = window.reach(axis, sides[axis]) < before + size + after
            sides[axis] += leaves_rest and sides[axis] * window.strides[axis] < before + size
        return lengthened(sides, self.extra)

    def infer(self, inputs: Tensors) -> Shapes:
        source = image_shape(inputs[0], self.channels_last)
        require(inputs[0].dtype != np.bool_, "pools numbers, not booleans")
        self.window.check(source)
        size = self.output_size(*source[2:])
        for axis in (0, 1):
            require(
                0 < size[axis] * self.window.kernel[axis] <= MAX_TENSOR_ELEMENTS // 16
                and self._meets_image(axis, source[2 + axis], size[axis]),
                f"{self.window} leaves the {source[2]}x{source[3]} image "
                f"on the way to {size[0]}x{size[1]} outputs",
            )
        return [laid_out((*source[:2], *size), self.channels_last)]

    @per_size
    def _meets_image(self, axis: int, size: int, outputs: int) -> bool:
        return bool(self.tap_counts(axis, size, outputs).all())

    def tap_counts(self, axis: int, size: int, outputs: int, with_pads: bool = False) -> Array:
        """How many of each window's taps along an axis fall on the image."""
        before, after = self.window.pads[axis::2] if with_pads else (0, 0)
        positions = self.window.positions(axis, outputs)
        return np.asarray(((positions >= -before) & (positions < size + after)).sum(axis=1))

    def _fold(self, function: np.ufunc, value: Array, fill: float) -> Array:
        image = to_planar(value, self.channels_last)
        taps = self.window.taps(image, self.output_size(*image.shape[2:]), fill)
        return from_planar(reduce(function, (seen for _, seen in taps)), self.channels_last)


@dataclass(frozen=True, eq=False)
class MaxPool(Pool):
    """On stored values; scales play no part."""

    kind = "max_pool"

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        require_same_type(inputs[0], outputs[0])

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        (value,) = values
        lowest = -np.inf if value.dtype.kind == "f" else np.iinfo(value.dtype).min
        return [self._fold(np.maximum, value, lowest)]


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
        if self.averaging is not Averaging.RESCALED:
            require(inputs[0].is_byte, "a mean of stored values needs int8 or uint8")
            require_same_type(inputs[0], outputs[0])

    def divisors(self, source: Tensor) -> Array:
        """The (height, width) counts that the sums are divided by."""
        sizes = image_shape(source, self.channels_last)[2:]
        counts = self.output_size(*sizes)
        rows, columns = (self.tap_counts(a, sizes[a], counts[a], self.count_pads) for a in (0, 1))
        return np.outer(rows, columns)

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        (source,), (output,) = inputs, outputs
        divisors = from_planar(self.divisors(source)[None, None], self.channels_last)

        def mean(value: Array) -> Array:
            return np.asarray(self._fold(np.add, value.astype(np.float64), 0) / divisors)

        if self.averaging is Averaging.HALF_UP:
            return [np.floor(mean(values[0]) + 0.5).astype(output.dtype)]
        if self.averaging is Averaging.HALF_AWAY:
            return [round_half_away(mean(values[0])).astype(output.dtype)]
        if source.scale is None or output.scale is None:
            return [output.quantize(mean(real_values(values, inputs)[0]))]
        steps = mean(values[0].astype(np.float64) - source.zero_point)
        stored = np.rint(steps * (source.scale / output.scale)) + output.zero_point
        return [np.clip(stored, *output.limits).astype(output.dtype)]
