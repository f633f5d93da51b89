"""Arithmetic on shapes and axes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tidl.graph.errors import TidlError, require
from tidl.graph.tensor import Array, Shape, Tensor


def axis_of(axis: int, rank: int) -> int:
    """From an axis that may count from the end."""
    require(-rank <= axis < rank, f"axis {axis} is outside a tensor of {rank} axes")
    return axis % rank


def with_side(shape: Shape, axis: int, *sides: int) -> Shape:
    """`shape` with these sides, or none, in place of one axis."""
    return (*shape[:axis], *sides, *shape[axis + 1 :])


def common_shape(tensors: Sequence[Tensor]) -> Shape:
    """What they all broadcast to."""
    shapes = [tensor.shape for tensor in tensors]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise TidlError(f"shapes {shapes} do not broadcast together") from None


def along(values: Array, axis: int | None, rank: int) -> Array:
    """A vector, shaped to broadcast along one axis. Without an axis it has one element."""
    chosen = None if axis is None else axis % max(rank, 1)
    return values.reshape([-1 if side == chosen else 1 for side in range(rank)])
