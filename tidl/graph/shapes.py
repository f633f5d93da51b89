"""Arithmetic on shapes and axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest

from tidl.graph.errors import TidlError, require
from tidl.graph.sizes.tape import is_one
from tidl.graph.sizes.tracing import larger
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
    result = []
    for along in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        sides = [side for side in along if not is_one(side)] or [1]
        result.append(reduce(larger, sides))
        if any(side not in (result[-1], 1) for side in sides):
            raise TidlError(f"shapes {shapes} do not broadcast together")
    return tuple(result[::-1])


def reshaped(shape: Shape, wanted: Sequence[int] | None) -> Shape:
    """The same elements as `wanted`, where one side may be -1. None leaves the shape alone."""
    if wanted is None:
        return shape
    size, sides = math.prod(shape), list(wanted)
    if sides.count(-1) == 1 and all(sides):
        sides[sides.index(-1)] = size // -math.prod(sides)
    require(
        all(side >= 0 for side in sides) and math.prod(sides) == size,
        f"cannot reshape {shape} to {list(wanted)}; it may have been made for other input sizes",
    )
    return tuple(sides)


def along(values: Array, axis: int | None, rank: int) -> Array:
    """A vector, shaped to broadcast along one axis. Without an axis it has one element."""
    chosen = None if axis is None else axis % max(rank, 1)
    return values.reshape([-1 if side == chosen else 1 for side in range(rank)])
