"""What an ONNX name can stand for while the graph is being built."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tidl.formats.onnx.model import Unreadable
from tidl.graph.tensor import Array, Shape, Tensor


@dataclass(frozen=True)
class QuantizedConstant:
    """A dequantized constant, kept as integers for the layer that will use them.

    `scales` and `zero_points` have the integers' rank, and broadcast against them.
    """

    integers: Array
    scales: Array
    zero_points: Array

    @property
    def shape(self) -> Shape:
        return self.integers.shape

    @property
    def is_byte_tensor(self) -> bool:
        """Whether a Tensor can describe it."""
        is_uniform = self.scales.size == self.zero_points.size == 1
        return is_uniform and self.integers.itemsize == 1 and self.scales.item() > 1e-30

    def real(self) -> Array:
        steps = self.integers.astype(np.int64) - self.zero_points
        return np.asarray(steps.astype(np.float32) * self.scales)

    def reshape(self, shape: Shape) -> QuantizedConstant | None:
        """None if the axis that has the scales does not come through whole."""
        parts = [self.integers.reshape(shape)]
        starts = [math.prod(shape[:axis]) for axis in range(len(shape))]
        for part in (self.scales, self.zero_points):
            sides = [1] * len(shape)
            if part.size > 1:
                start = math.prod(self.shape[: part.shape.index(part.size)])
                places = list(zip(starts, shape, strict=True))
                if (start, part.size) not in places:
                    return None
                sides[places.index((start, part.size))] = part.size
            parts.append(part.reshape(sides))
        return QuantizedConstant(*parts)

    def transpose(self, order: tuple[int, ...]) -> QuantizedConstant:
        parts = (self.integers, self.scales, self.zero_points)
        return QuantizedConstant(*(part.transpose(order) for part in parts))


class Lost:
    """An output of a node that was refused."""


class Skipped(Exception):
    """A node reads something Lost, so no more can be said about it."""


Constant = Array | QuantizedConstant
Value = Tensor | Array | QuantizedConstant | Unreadable | Lost
