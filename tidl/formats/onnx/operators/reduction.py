"""Operators that work along whole axes."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tidl.formats.onnx.registry import Flag, Integers, operator
from tidl.formats.onnx.site import Site
from tidl.graph.errors import require
from tidl.graph.limits import MAX_WINDOW_SIDE
from tidl.graph.ops import ArgMax, MaxPool, Reduce, Softmax, TopK, Window
from tidl.graph.shapes import axis_of
from tidl.graph.sizes.tracing import value_of
from tidl.graph.tensor import INDICES, Tensor

# Operator -> the function before, the reduction, and the function after.
_REDUCTIONS = {
    "ReduceL1": ("abs", "sum", None),
    "ReduceL2": ("square", "sum", "sqrt"),
    "ReduceLogSum": (None, "sum", "log"),
    "ReduceMax": (None, "maximum", None),
    "ReduceMean": (None, "mean", None),
    "ReduceMin": (None, "minimum", None),
    "ReduceProd": (None, "product", None),
    "ReduceSum": (None, "sum", None),
    "ReduceSumSquare": ("square", "sum", None),
}


def reduce(
    site: Site, function: str, source: Tensor, axes: Iterable[int], keep_axes: int = 1
) -> Tensor:
    axes = tuple(sorted({axis_of(axis, len(source.shape)) for axis in axes}))
    is_pooling = (function, axes, len(source.shape)) == ("maximum", (2, 3), 4)
    fits = all(0 < value_of(side) <= MAX_WINDOW_SIDE for side in source.shape[2:])
    if is_pooling and source.dtype != np.bool_ and fits:
        # As a pool, it has a kernel on bytes.
        pooled = site.emit(MaxPool(Window((source.shape[2], source.shape[3]))), [source])
        return pooled if keep_axes else site.reshape(pooled, source.shape[:2])
    return site.emit(Reduce(function, axes, keep_axes=bool(keep_axes)), [source])


@operator(*_REDUCTIONS, inputs=2)
def _reduce(
    site: Site, *, axes: Integers = (), keepdims: Flag = 1, noop_with_empty_axes: Flag = 0
) -> Tensor:
    before, function, after = _REDUCTIONS[site.node.operator]
    axes = site.integers(1) if site.has(1) else axes
    result = site.apply(before, site.tensor(0)) if before else site.tensor(0)
    if axes or not noop_with_empty_axes:
        result = reduce(site, function, result, axes or range(len(result.shape)), keepdims)
    return site.apply(after, result) if after else result


@operator("ArgMax", "ArgMin")
def _arg_max(
    site: Site, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0
) -> Tensor:
    source = site.stored(0)
    axis = axis_of(axis, len(source.shape))
    op = ArgMax(axis, site.node.operator == "ArgMin", bool(select_last_index), bool(keepdims))
    return site.emit(op, [source], INDICES)


@operator("Softmax", "LogSoftmax")
def _softmax(site: Site, *, axis: int | None = None) -> Tensor:
    return softmax(site, site.floats(0), axis, site.opset, site.node.operator == "LogSoftmax")


def softmax(site: Site, source: Tensor, axis: int | None, opset: int, logarithm: bool) -> Tensor:
    """Before opset 13 it runs over the axis and all later ones together."""
    rank = len(source.shape)
    first = axis_of((1 if opset < 13 else -1) if axis is None else axis, rank)
    axes = tuple(range(first, rank if opset < 13 else first + 1))
    return site.emit(Softmax(axes, logarithm=logarithm), [source])


@operator("TopK", inputs=2)
def _top_k(
    site: Site, *, axis: int = -1, k: int = 0, largest: Flag = 1, sorted: Flag = 1
) -> list[Tensor]:
    """Without `sorted` any order will do, so the results are always sorted."""
    source, counts = site.tensor(0), site.integers(1) if site.has(1) else (k,)
    require(len(counts) == 1, f"needs one count, not {list(counts)}")
    op = TopK(axis_of(axis, len(source.shape)), counts[0], smallest=not largest)
    return site.emit_several(op, [source], [source.encoding, INDICES])
