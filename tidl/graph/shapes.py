"""Arithmetic on shapes and axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tidl.graph.errors import TidlError, require
from tidl.graph.tensor import Array, Shape


def axis_of(axis: int, rank: int) -> int:
    """From an axis that may count from the end."""
    require(-rank <= axis < rank, f"axis {axis} is outside a tensor of {rank} axes")
    return axis % rank


def with_side(shape: Shape, axis: int, *sides: int) -> Shape:
    """`shape` with these sides, or none, in place of one axis."""
    return (*shape[:axis], *sides, *shape[axis + 1 :])


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """What they all broadcast to."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise TidlError(f"shapes {shapes} do not broadcast together") from None


def reshaped(shape: Shape, wanted: Sequence[int] | None) -> Shape:
    """The same elements as `wanted`, where one side may be -1. None leaves the shape alone."""
    if wanted is None:
        return shape
    size, sides = math.prod(shape), list(wanted)
    if sides.count(-1) == 1 and all(sides):
        sides[sides.index(-1)] = size // -math.prod(sides)
    require(
        min(sides, default=0) >= 0 and math.prod(sides) == size,
        f"cannot reshape {shape} to {list(wanted)}; it may have been made for other input sizes",
    )
    return tuple(sides)


def along(values: Array, axis: int | None, rank: int) -> Array:
    """A vector, shaped to broadcast along one axis. Without an axis it has one element."""
    chosen = None if axis is None else axis % max(rank, 1)
    return values.reshape([-1 if side == chosen else 1 for side in range(rank)])
