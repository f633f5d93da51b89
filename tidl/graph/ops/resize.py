"""Nearest and bilinear resampling."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

import numpy as np

from tidl.graph.fixed_point import round_half_away
from tidl.graph.ops.base import Arrays, Operation, Shapes, Tensors, require_same_type
from tidl.graph.ops.sampling import FRACTION_BITS, Samples, Sampling
from tidl.graph.ops.window import from_planar, image_shape, laid_out, to_planar
from tidl.graph.tensor import Array, Tensor


class Blending(Enum):
    """How bytes are blended. Float tensors always blend in float64."""

    FIXED = "fixed"
    """Fractions rounded to 10 bits, an exact sum, ties away from zero."""
    FLOAT32 = "float32"
    """`value * row weight * column weight`, summed in float32 down each column, ties away."""


@dataclass(frozen=True, eq=False)
class Resize(Operation):
    """On stored values."""

    kind = "resize"
    rows: Sampling
    columns: Sampling
    channels_last: bool = False
    blending: Blending = Blending.FIXED

    def samples(self, source: Tensor) -> tuple[Samples, Samples]:
        return self.samples_at(*image_shape(source, self.channels_last)[2:])

    def samples_at(self, height: int, width: int) -> tuple[Samples, Samples]:
        # onnxruntime leaves an image alone if both sides stay the same, whatever the factors.
        is_scaled = bool(self.rows.factor or self.columns.factor)
        if is_scaled and (self.rows.count(height), self.columns.count(width)) == (height, width):
            return Samples.nearest(np.arange(height)), Samples.nearest(np.arange(width))
        return self.rows.samples(height), self.columns.samples(width)

    def is_nearest(self, source: Tensor) -> bool:
        return not any(along.fractions.any() for along in self.samples(source))

    def infer(self, inputs: Tensors) -> Shapes:
        batch, channels, height, width = image_shape(inputs[0], self.channels_last)
        shape = (batch, channels, self.rows.count(height), self.columns.count(width))
        return [laid_out(shape, self.channels_last)]

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        require_same_type(inputs[0], outputs[0])

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        image = to_planar(values[0], self.channels_last)
        rows, columns = self.samples(inputs[0])

        def blend(down: Array, across: Array) -> Array:
            total = np.zeros((), down.dtype)
            for x, share in ((columns.first, 1 - across), (columns.second, across)):
                for y, weight in ((rows.first, 1 - down), (rows.second, down)):
                    total = total + image[:, :, y[:, None], x] * weight[:, None] * share
            return total

        if self.is_nearest(inputs[0]):
            result = image[:, :, rows.first[:, None], columns.first]
        elif not inputs[0].is_byte:
            result = blend(rows.fractions.astype(np.float64), columns.fractions.astype(np.float64))
        elif self.blending is Blending.FLOAT32:
            blended = blend(rows.fractions, columns.fractions)
            result = np.trunc(blended + np.copysign(np.float32(0.5), blended))
        else:
            down, across = (x.fixed_fractions() / (1 << FRACTION_BITS) for x in (rows, columns))
            result = round_half_away(blend(down, across))
        return [from_planar(result.astype(image.dtype), self.channels_last)]
