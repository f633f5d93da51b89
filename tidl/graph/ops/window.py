"""The geometry of a window that slides over an image."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tidl.graph.errors import TidlError
from tidl.graph.limits import MAX_TENSOR_ELEMENTS, MAX_WINDOW_SIDE
from tidl.graph.sizes.tape import per_size
from tidl.graph.sizes.tracing import larger
from tidl.graph.tensor import Array, Shape, Tensor

Pair = tuple[int, int]


@dataclass(frozen=True)
class Window:
    """Pairs are (height, width); pads are (top, left, bottom, right)."""

    kernel: Pair
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)

    @per_size
    def check(self, image: Shape) -> None:
        """Validate against an input of shape (N, C, H, W)."""
        sides = (*self.kernel, *self.strides, *self.dilations)
        if min(sides) < 1 or min(self.pads) < 0 or max(*sides, *self.pads) > MAX_WINDOW_SIDE:
            raise TidlError(f"{self} needs sides from 1, and pads from 0, up to {MAX_WINDOW_SIDE}")
        height, width = (max(image[2 + axis] + self._pad(axis), self.span(axis)) for axis in (0, 1))
        if image[0] * image[1] * height * width > 2 * MAX_TENSOR_ELEMENTS:
            raise TidlError(f"{self} pads its input past {2 * MAX_TENSOR_ELEMENTS:,} elements")

    def _pad(self, axis: int) -> int:
        return self.pads[axis] + self.pads[axis + 2]

    def span(self, axis: int) -> int:
        """Input positions from the first tap to the last."""
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def reach(self, axis: int, outputs: int) -> int:
        """Padded input positions that this many adjacent outputs read."""
        return (outputs - 1) * self.strides[axis] + self.span(axis)

    def output_size(self, height: int, width: int) -> Pair:
        rows, columns = (
            (size + self._pad(axis) - self.span(axis)) // self.strides[axis] + 1
            for axis, size in enumerate((height, width))
        )
        return rows, columns

    def spread_size(self, height: int, width: int) -> Pair:
        """What a transposed convolution makes of an image."""
        return self.reach(0, height) - self._pad(0), self.reach(1, width) - self._pad(1)

    def with_total_pads(self, totals: Sequence[int], more_after: bool = True) -> Window:
        """Each axis's padding, split between its two ends."""
        top, left = (total // 2 if more_after else total - total // 2 for total in totals)
        return replace(self, pads=(top, left, totals[0] - top, totals[1] - left))

    def with_same_pads(self, size: Sequence[int], more_after: bool = True) -> Window:
        """Padded to give one output for each stride of an image's height and width."""
        totals = [
            larger(self.reach(axis, -(-side // self.strides[axis])) - side, 0)
            for axis, side in enumerate(size)
        ]
        return self.with_total_pads(totals, more_after)

    def positions(self, axis: int, outputs: int) -> Array:
        """The unpadded input position of each (output, tap) along an axis."""
        starts = np.arange(outputs) * self.strides[axis] - self.pads[axis]
        return starts[:, None] + np.arange(self.kernel[axis]) * self.dilations[axis]

    def slices(self, size: Pair) -> Iterator[tuple[Pair, slice, slice]]:
        """For each tap, the padded rows and columns that it meets over `size` outputs."""
        for tap in np.ndindex(self.kernel):
            rows, columns = (
                slice(start, start + (size[axis] - 1) * self.strides[axis] + 1, self.strides[axis])
                for axis, start in enumerate(np.multiply(tap, self.dilations))
            )
            yield (tap[0], tap[1]), rows, columns

    def taps(self, image: Array, size: Pair, fill: float) -> Iterator[tuple[Pair, Array]]:
        """For each tap, what it sees of an NCHW image that is padded with `fill`."""
        top, left = self.pads[:2]
        bottom = max(self.reach(0, size[0]) - top - image.shape[2], 0)
        right = max(self.reach(1, size[1]) - left - image.shape[3], 0)
        padded = np.pad(image, ((0, 0), (0, 0), (top, bottom), (left, right)), constant_values=fill)
        for tap, rows, columns in self.slices(size):
            yield tap, padded[:, :, rows, columns]


def lengthened(size: Sequence[int], extra: Sequence[int]) -> Pair:
    return size[0] + extra[0], size[1] + extra[1]


def surplus(size: Sequence[int], usual: Sequence[int]) -> Pair:
    """The `extra` that gives a size which a model states outright."""
    return size[0] - usual[0], size[1] - usual[1]


def image_axes(channels_last: bool) -> tuple[int, int, int, int]:
    """Where a tensor keeps N, C, H and W."""
    return (0, 3, 1, 2) if channels_last else (0, 1, 2, 3)


def image_shape(tensor: Tensor, channels_last: bool) -> tuple[int, int, int, int]:
    """A tensor's (N, C, H, W)."""
    if len(tensor.shape) != 4:
        raise TidlError(f"tensor {tensor.name!r} needs 4 axes, not {tensor.shape}")
    batch, channels, height, width = map(tensor.shape.__getitem__, image_axes(channels_last))
    return batch, channels, height, width


def laid_out(shape: Shape, channels_last: bool) -> Shape:
    """The inverse of `image_shape`."""
    return (shape[0], *shape[2:], shape[1]) if channels_last else shape


def to_planar(image: Array, channels_last: bool) -> Array:
    return image.transpose(image_axes(channels_last))


def from_planar(image: Array, channels_last: bool) -> Array:
    return image.transpose(0, 2, 3, 1) if channels_last else image
