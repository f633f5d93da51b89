"""Nearest and bilinear resampling."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

import numpy as np

from tidl.graph.errors import require
from tidl.graph.fixed_point import round_half_away
from tidl.graph.ops.base import Arrays, Operation, Tensors, require_counts, require_same_type
from tidl.graph.ops.window import from_planar, image_shape, to_planar
from tidl.graph.tensor import Array

FRACTION_BITS = 10


class Blending(Enum):
    """How bytes are blended. Float tensors always blend in float64."""

    FIXED = "fixed"
    """Fractions rounded to 10 bits, an exact sum, ties away from zero."""
    FLOAT32 = "float32"
    """`value * row weight * column weight`, summed in float32 down each column, ties away."""


@dataclass(frozen=True, eq=False)
class Samples:
    """For each output position along an axis: two input positions, and the second one's share."""

    first: Array
    second: Array
    fractions: Array

    @classmethod
    def nearest(cls, positions: Array) -> Samples:
        return cls(positions, positions, np.zeros(len(positions), np.float32))

    @classmethod
    def linear(cls, coordinates: Array, size: int) -> Samples:
        """From real input coordinates, which are clamped to the image."""
        clamped = np.clip(coordinates, 0, size - 1)
        first = np.floor(clamped).astype(np.int64)
        return cls(first, np.minimum(first + 1, size - 1), (clamped - first).astype(np.float32))

    def check(self, size: int, count: int) -> None:
        require(
            self.first.shape == self.second.shape == self.fractions.shape == (count,)
            and self.first.dtype.kind == self.second.dtype.kind == "i"
            and all(at.min() >= 0 and at.max() < size for at in (self.first, self.second))
            and self.fractions.dtype == np.float32
            and bool(np.all((self.fractions >= 0) & (self.fractions <= 1))),
            f"needs {count} sample points inside an axis of {size}",
        )

    def fixed_fractions(self) -> Array:
        return np.asarray(np.rint(self.fractions * (1 << FRACTION_BITS)), np.int32)


@dataclass(frozen=True, eq=False)
class Resize(Operation):
    """On stored values. A reader turns its format's coordinate convention into samples."""

    kind = "resize"
    rows: Samples
    columns: Samples
    channels_last: bool = False
    blending: Blending = Blending.FIXED

    @property
    def is_nearest(self) -> bool:
        return not (self.rows.fractions.any() or self.columns.fractions.any())

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        require_counts(inputs, outputs, 1)
        require_same_type(inputs[0], outputs[0])
        source = image_shape(inputs[0], self.channels_last)
        target = image_shape(outputs[0], self.channels_last)
        require(source[:2] == target[:2], f"cannot resize {inputs[0].shape} to {outputs[0].shape}")
        self.rows.check(source[2], target[2])
        self.columns.check(source[3], target[3])

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        image = to_planar(values[0], self.channels_last)
        down, across = self.rows.fractions, self.columns.fractions
        if self.is_nearest:
            result = image[:, :, self.rows.first[:, None], self.columns.first]
        elif not inputs[0].is_byte:
            result = self._blend(image, down.astype(np.float64), across.astype(np.float64))
        elif self.blending is Blending.FLOAT32:
            blended = self._blend(image, down, across)
            result = np.trunc(blended + np.copysign(np.float32(0.5), blended))
        else:
            down, across = (
                samples.fixed_fractions() / (1 << FRACTION_BITS)
                for samples in (self.rows, self.columns)
            )
            result = round_half_away(self._blend(image, down, across))
        return [from_planar(result.astype(image.dtype), self.channels_last)]

    def _blend(self, image: Array, down: Array, across: Array) -> Array:
        total = np.zeros((), down.dtype)
        for columns, share in ((self.columns.first, 1 - across), (self.columns.second, across)):
            for rows, weight in ((self.rows.first, 1 - down), (self.rows.second, down)):
                total = total + image[:, :, rows[:, None], columns] * weight[:, None] * share
        return total
