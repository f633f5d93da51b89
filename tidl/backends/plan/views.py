"""Where a tensor's elements lie: a strided view of a block of memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tidl.graph.sizes.tape import is_one, surely_equal, typical
from tidl.graph.tensor import INT8, Array, Shape, Tensor

Order = Sequence[int]
"""Axes, from the outermost in memory to the innermost."""

ARENA = -1
# Microkernels may read this far on either side of a tensor.
MARGIN = 128


@dataclass(eq=False)
class Block:
    size: int
    edge: int = ARENA
    """Its position among the network's inputs and outputs, if it is the caller's memory."""
    offset: int = 0
    """In the arena, once that is planned."""
    constant: Array | None = None
    """Its bytes, if they are known when planning. They then lie outside the arena."""


_NOWHERE = Block(0)


@dataclass(frozen=True)
class View:
    block: Block
    offset: int
    shape: Shape
    strides: Shape
    item_bytes: int
    flip: int = 0
    """What each byte is XORed with: 128 for an int8 tensor that is held as unsigned bytes."""

    @classmethod
    def dense(
        cls, shape: Shape, item_bytes: int, order: Order, flip: int = 0, edge: int = ARENA
    ) -> View:
        block = Block(math.prod(shape) * item_bytes, edge)
        return cls(block, 0, shape, _dense_strides(shape, item_bytes, order), item_bytes, flip)

    @property
    def order(self) -> tuple[int, ...]:
        """The order that the strides are nearest to."""
        strides = typical(self.strides)
        return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> View:
        """Only its shape and strides, for a recorded call: its block has no place yet."""
        return View(_NOWHERE, 0, self.shape, self.strides, self.item_bytes)

    def is_dense(self, order: Order) -> bool:
        wanted = _dense_strides(self.shape, self.item_bytes, order)
        sides = zip(self.shape, self.strides, wanted, strict=True)
        return all(surely_equal(a, b) or is_one(n) for n, a, b in sides)

    def pixel_stride(self, order: Order) -> int | None:
        """The step between runs of the innermost axis, if those are dense and evenly spaced."""
        depth = self.shape[order[-1]]
        pixels = math.prod([self.shape[axis] for axis in order[:-1]])
        rows = self.transposed(order).reshaped((pixels, depth))
        if rows is None or not (surely_equal(rows.strides[1], self.item_bytes) or is_one(depth)):
            return None
        length = depth * self.item_bytes
        stride = length if is_one(pixels) else rows.strides[0]
        # Kernels copy whole rows of pixels, gaps included, so the gaps must be modest.
        is_modest = typical(stride) <= 16 * typical(length) and length <= stride <= 16 * length
        return stride if is_modest else None

    def transposed(self, order: Order) -> View:
        return self._laid_out([self.shape[x] for x in order], [self.strides[x] for x in order])

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis] = count
        strides[axis] *= 1 if step == 1 or is_one(count) else step
        return self._laid_out(shape, strides, start * self.strides[axis])

    def broadcast(self, shape: Shape) -> View:
        added = len(shape) - len(self.shape)
        sides = zip(self.shape, self.strides, shape[added:], strict=True)
        strides = [step if surely_equal(old, new) or old != 1 else 0 for old, step, new in sides]
        return self._laid_out(shape, [0] * added + strides)

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in another shape, if strides can express that."""
        axes = [pair for pair in zip(self.shape, self.strides, strict=True) if not is_one(pair[0])]
        strides = []
        count, stride = 1, self.item_bytes
        for side in reversed(shape):
            while axes and not surely_equal(count % side, 0):
                outer_count, outer_stride = axes.pop()
                if is_one(count):
                    count, stride = 1, outer_stride
                elif not surely_equal(outer_stride, count * stride):
                    return None
                count *= outer_count
            strides.append(stride)
            count, stride = count // side, stride * side
        return self._laid_out(shape, strides[::-1])

    def _laid_out(self, shape: Sequence[int], strides: Sequence[int], skipped: int = 0) -> View:
        offset = self.offset + skipped
        return View(self.block, offset, tuple(shape), tuple(strides), self.item_bytes, self.flip)


def unsigned_flip(tensor: Tensor) -> int:
    return 128 if tensor.dtype == INT8 else 0


def unsigned_zero(tensor: Tensor) -> int:
    """The zero point, as kernels hold it."""
    return tensor.zero_point + unsigned_flip(tensor)


def model_order(tensor: Tensor) -> Order:
    return range(len(tensor.shape))


def _dense_strides(shape: Shape, item_bytes: int, order: Order) -> Shape:
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis] = item_bytes
        item_bytes *= shape[axis]
    return tuple(strides)
