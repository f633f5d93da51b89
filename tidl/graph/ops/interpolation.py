"""Resampling of float32 tensors by weighted taps: at a grid's points, or along one axis.

Products are summed in float32, tap by tap, which a native loop can repeat bit for bit.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tidl.graph.errors import require
from tidl.graph.limits import MAX_TENSOR_ELEMENTS, MAX_WINDOW_SIDE
from tidl.graph.ops.base import Arrays, Operation, Shapes, Tensors, require_axis, require_choice
from tidl.graph.ops.sampling import Sampling
from tidl.graph.ops.window import image_shape
from tidl.graph.shapes import along, with_side
from tidl.graph.sizes.tape import per_size
from tidl.graph.tensor import FLOAT32, Array, Tensor

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
PADDINGS = ("zeros", "border", "reflection")
# A coordinate is held within this many pixels of the origin. NaN goes to the low end.
_FARTHEST = 2.0**30


@dataclass(frozen=True, eq=False)
class GridSample(Operation):
    """An (N, C, H, W) image at the points of an (N, rows, columns, 2) grid.

    A point is (x, y), and the image spans -1 to 1. `padding` says what the pixels outside it are.
    """

    kind = "grid_sample"
    arity = 2
    mode: str = "linear"
    padding: str = "zeros"
    align_corners: bool = False
    """-1 and 1 are the centres of the end pixels, not their outer edges."""

    def infer(self, inputs: Tensors) -> Shapes:
        require_choice(self.mode, list(TAPS))
        require_choice(self.padding, PADDINGS)
        (batch, channels, _, _), grid = image_shape(inputs[0], False), inputs[1].shape
        require(
            len(grid) == 4 and (grid[0], grid[3]) == (batch, 2),
            f"its grid has shape {grid}, but must have ({batch}, rows, columns, 2)",
        )
        return [(batch, channels, *grid[1:3])]

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        _require_floats(*inputs, *outputs)

    def macs(self, inputs: Tensors, outputs: Tensors) -> int:
        return outputs[0].size * TAPS[self.mode] ** 2

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        image, grid = values
        batch, channels, height, width = image.shape
        pixels, images = image.transpose(0, 2, 3, 1), np.arange(batch)[:, None, None]
        total = np.zeros((*grid.shape[:3], channels), FLOAT32)
        columns = self._taps(grid[..., 0], width)
        for y, down in self._taps(grid[..., 1], height):
            for x, across in columns:
                term = pixels[images, y, x] * (down * across)[..., None]
                total += np.where(((y >= 0) & (x >= 0))[..., None], term, 0)
        return [total.transpose(0, 3, 1, 2)]

    def _taps(self, points: Array, side: int) -> list[tuple[Array, Array]]:
        """Each tap's pixels, which are -1 where it reads a zero, and its weights."""
        at = (points + 1) / 2 * (side - 1) if self.align_corners else ((points + 1) * side - 1) / 2
        at = np.fmin(np.fmax(at, -_FARTHEST), _FARTHEST)
        if self.mode == "nearest":
            return [(self._inside(np.rint(at).astype(np.int64), side), np.ones_like(at))]
        first, past, count = np.floor(at).astype(np.int64), at - np.floor(at), TAPS[self.mode]
        cubic = -0.75 if self.mode == "cubic" else None
        return [
            (self._inside(first + step, side), _weights(np.abs(past - step), cubic))
            for step in range(1 - count // 2, 1 + count // 2)
        ]

    def _inside(self, pixels: Array, side: int) -> Array:
        if self.padding == "zeros":
            return np.where((pixels >= 0) & (pixels < side), pixels, -1)
        if self.padding == "border" or side == 1:
            return np.asarray(np.clip(pixels, 0, side - 1))
        turned = pixels % (2 * (side - self.align_corners))
        return np.where(turned < side, turned, 2 * side - 1 - self.align_corners - turned)


@dataclass(frozen=True, eq=False)
class Interpolate(Operation):
    """Resizes one axis, linearly or by cubic convolution. Taps outside it read its end pixels."""

    kind = "interpolate"
    axis: int
    sampling: Sampling
    cubic: float | None = None
    """The cubic's coefficient, usually -0.75 or -0.5."""
    antialias: bool = False
    """Where the axis shrinks, the filter widens as much."""
    exclude_outside: bool = False
    """Taps outside the axis get no weight."""

    def infer(self, inputs: Tensors) -> Shapes:
        require_axis(self.axis, inputs[0])
        require(self.sampling.points is None, "needs a rule for its positions, not a list")
        shape = inputs[0].shape
        return [with_side(shape, self.axis, self.sampling.count(shape[self.axis]))]

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        count, taps = outputs[0].shape[self.axis], 2 * self._reach(inputs[0].shape[self.axis])
        require(
            taps <= MAX_WINDOW_SIDE and count * taps <= MAX_TENSOR_ELEMENTS // 8,
            f"would blend {taps:,} values for each of {count:,}; resize in smaller steps",
        )
        _require_floats(*inputs, *outputs)
        require(
            abs(self.cubic or 0) <= 3, f"its cubic coefficient {self.cubic} is not from -3 to 3"
        )

    def macs(self, inputs: Tensors, outputs: Tensors) -> int:
        return outputs[0].size * 2 * self._reach(inputs[0].shape[self.axis])

    def _narrowing(self, side: int) -> float:
        factor = self.sampling.factor or self.sampling.count(side) / side
        return min(factor, 1.0) if self.antialias else 1.0

    @per_size
    def _reach(self, side: int) -> int:
        return math.ceil((1 if self.cubic is None else 2) / self._narrowing(side))

    def taps(self, side: int) -> tuple[Array, Array]:
        """int32 positions and float32 weights, both shaped (output, tap)."""
        at = self.sampling.coordinates(side).astype(np.float64)[:, None]
        positions = np.floor(at) + np.arange(1 - self._reach(side), 1 + self._reach(side))
        weights = _weights(np.abs(positions - at) * self._narrowing(side), self.cubic)
        inside = np.clip(positions, 0, side - 1)
        weights *= (inside == positions) | (not self.exclude_outside)
        totals = weights.cumsum(1)[:, -1:]
        return inside.astype(np.int32), (weights / np.where(totals, totals, 1)).astype(FLOAT32)

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        (value,) = values
        positions, weights = self.taps(value.shape[self.axis])
        total = np.zeros((), FLOAT32)
        for tap, weight in zip(positions.T, weights.T, strict=True):
            total = total + value.take(tap, self.axis) * along(weight, self.axis, value.ndim)
        return [total]


def _weights(distance: Array, cubic: float | None) -> Array:
    """The tent, or Keys's cubic."""
    if cubic is None:
        return np.asarray(np.maximum(1 - distance, 0))
    near = ((cubic + 2) * distance - (cubic + 3)) * distance * distance + 1
    far = ((cubic * distance - 5 * cubic) * distance + 8 * cubic) * distance - 4 * cubic
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _require_floats(*tensors: Tensor) -> None:
    for tensor in tensors:
        require(tensor.dtype == FLOAT32, f"tensor {tensor.name!r} is {tensor.dtype}, not float32")
