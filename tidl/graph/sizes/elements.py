"""Follows short lists of integers, such as a shape, element by element through a layer.

A recipe alone would give the right numbers, but would hide that the channels in a shape are fixed,
or that a reshape's side is the batch.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from tidl.graph import ops
from tidl.graph.ops.base import Tensors
from tidl.graph.sizes.formula import Formula, form, is_open
from tidl.graph.sizes.tracing import Trace, larger, smaller, value_of
from tidl.graph.tensor import Array, Tensor

_LONGEST_LIST = 64
_MOVING = ops.Broadcast | ops.Reshape | ops.Slice | ops.Split | ops.Transpose
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "floor_modulo": operator.mod,
    "minimum": smaller,
    "maximum": larger,
}


def is_list(tensor: Tensor) -> bool:
    is_whole = tensor.dtype.kind == "b" or (tensor.dtype.kind == "i" and not tensor.is_byte)
    return is_whole and not is_open(tensor.shape) and tensor.size <= _LONGEST_LIST


def elements_of(value: Array, recipe: Formula | None, trace: Trace) -> list[int]:
    """A constant's elements as sides."""
    numbers = list(map(int, value.ravel().tolist()))
    if recipe is None:
        return numbers
    if recipe.function == "list":
        return list(map(trace.side, numbers, recipe.operands))
    return [trace.side(x, Formula("element", (recipe,), at)) for at, x in enumerate(numbers)]


def recipe_of(sides: Sequence[int], like: Array) -> Formula | None:
    """None if the sides are all fixed."""
    is_fixed = not is_open(tuple(sides))
    return None if is_fixed else Formula("list", form(sides), array=np.zeros_like(like))


def follow(
    op: ops.Operation, lists: Sequence[Sequence[int]], inputs: Tensors, outputs: Tensors
) -> Sequence[Sequence[int]] | None:
    """The outputs' elements from the inputs', or None."""
    arrays = []
    for sides, tensor in zip(lists, inputs, strict=True):
        arrays.append(np.empty(len(sides), object))
        for at, side in enumerate(sides):
            arrays[-1][at] = side
        arrays[-1] = arrays[-1].reshape(tensor.shape)
    if isinstance(op, ops.Concat):
        return [list(np.concatenate(arrays, op.axis).flat)]
    if isinstance(op, ops.Cast) and outputs[0].dtype.kind == "i":
        return lists
    if isinstance(op, _MOVING | ops.Gather) and not is_open((op, *map(tuple, lists[1:]))):
        places = np.arange(inputs[0].size).reshape(inputs[0].shape)
        moved = op.compute([places, *(x.astype(np.int64) for x in arrays[1:])], inputs, outputs)
        return [[lists[0][at] for at in np.ravel(x)] for x in moved]
    if isinstance(op, ops.Pointwise) and op.function in ("abs", "negate"):
        return [[abs(side) if op.function == "abs" else -side for side in lists[0]]]
    if isinstance(op, ops.Reduce) and op.function == "product" and outputs[0].size == 1:
        return [[reduce(operator.mul, lists[0])]]
    if not isinstance(op, ops.Elementwise | ops.Select):
        return None
    rows = list(zip(*(x.flat for x in np.broadcast_arrays(*arrays)), strict=True))
    if isinstance(op, ops.Select):
        return None if is_open(tuple(lists[0])) else [[a if x else b for x, a, b in rows]]
    function = _function(op.function, lists)
    return None if function is None else [[reduce(function, row) for row in rows]]


def _function(name: str, lists: Sequence[Sequence[int]]) -> Callable[[int, int], int] | None:
    if name == "equal" and not is_open(tuple(lists[1])) and max(lists[1]) <= 0:
        # Exporters ask whether a side is -1. Its guard will hold at any size.
        return operator.eq
    if name in ("divide", "remainder"):
        # These round towards zero, so their guards are on the signs.
        is_natural = all(value_of(x) >= 0 for sides in lists for x in sides)
        if not (is_natural and all(x >= 0 for sides in lists for x in sides)):
            return None
        name = "floor_divide" if name == "divide" else "floor_modulo"
    if name.startswith("floor") and not all(lists[-1]):
        return None
    return _ARITHMETIC.get(name)
