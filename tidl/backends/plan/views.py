"""Where a tensor's elements lie: a strided view of a block of memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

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
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis])))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def is_dense(self, order: Order) -> bool:
        wanted = _dense_strides(self.shape, self.item_bytes, order)
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, wanted, strict=True)
        )

    def pixel_stride(self, order: Order) -> int | None:
        """The step between runs of the innermost axis, if those are dense and evenly spaced."""
        depth = self.shape[order[-1]]
        rows = self.transposed(order).reshaped((self.size // depth, depth))
        if rows is None or (depth > 1 and rows.strides[1] != self.item_bytes):
            return None
        stride = rows.strides[0] if rows.shape[0] > 1 else depth * self.item_bytes
        # Kernels copy whole rows of pixels, gaps included, so the gaps must be modest.
        return stride if depth * self.item_bytes <= stride <= 16 * depth * self.item_bytes else None

    def transposed(self, order: Order) -> View:
        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in order),
            strides=tuple(self.strides[axis] for axis in order),
        )

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * (step if count > 1 else 1)
        offset = self.offset + start * self.strides[axis]
        return replace(self, offset=offset, shape=tuple(shape), strides=tuple(strides))

    def broadcast(self, shape: Shape) -> View:
        added = len(shape) - len(self.shape)
        sides = zip(self.shape, self.strides, shape[added:], strict=True)
        strides = (0,) * added + tuple(stride if old == new else 0 for old, stride, new in sides)
        return replace(self, shape=shape, strides=strides)

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in another shape, if strides can express that."""
        axes = [pair for pair in zip(self.shape, self.strides, strict=True) if pair[0] > 1]
        strides = []
        count, stride = 1, self.item_bytes
        for side in reversed(shape):
            while count % side:
                outer_count, outer_stride = axes.pop()
                if count == 1:
                    stride = outer_stride
                elif outer_stride != count * stride:
                    return None
                count *= outer_count
            strides.append(stride)
            count, stride = count // side, stride * side
        return replace(self, shape=shape, strides=tuple(reversed(strides)))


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
