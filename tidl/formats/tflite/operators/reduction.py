"""Operators along whole axes."""

from __future__ import annotations

from dataclasses import replace

from tidl.formats.tflite import arithmetic
from tidl.formats.tflite.builder import Node
from tidl.graph.errors import require
from tidl.graph.ops import ArgMax, Elementwise, Pointwise, Reduce, Softmax, TopK
from tidl.graph.shapes import axis_of

_FUNCTIONS = {
    "MEAN": "mean",
    "REDUCE_ALL": "minimum",
    "REDUCE_ANY": "maximum",
    "REDUCE_MAX": "maximum",
    "REDUCE_MIN": "minimum",
    "REDUCE_PROD": "product",
    "SUM": "sum",
}
_SMALLEST_NORM = 1e-6


def _reduce(node: Node) -> None:
    source, keep = node.input(), node.option("KeepDims")
    axes = tuple(sorted({axis_of(axis, len(source.shape)) for axis in node.integers(1)}))
    sides = enumerate(source.shape)
    output = node.output([1 if at in axes else n for at, n in sides if keep or at not in axes])
    op = Reduce(_FUNCTIONS[node.kind], axes)
    if source.scale is not None and op.function in ("mean", "sum"):
        count = op.count(source) if op.function == "mean" else 1
        gain = source.scale / arithmetic.scale64(output)
        op = replace(op, stage=arithmetic.mean_stage(gain, count))
    node.emit(op, [source], output.shape)


def _argmax(node: Node) -> None:
    node.accept("OutputType")
    source = node.input()
    axis = axis_of(node.integers(1, 1)[0], len(source.shape))
    op = ArgMax(axis, smallest=node.kind == "ARG_MIN")
    node.emit(op, [source], source.shape[:axis] + source.shape[axis + 1 :])


def _softmax(node: Node) -> None:
    source, logarithm = node.input(), node.kind == "LOG_SOFTMAX"
    beta = 1.0 if logarithm else node.option("Beta", 0.0)
    node.emit(Softmax((axis_of(-1, len(source.shape)),), beta, logarithm), [source], source.shape)


def _top_k(node: Node) -> None:
    source = node.input()
    shape = (*source.shape[:-1], *node.integers(1, 1))
    node.emit(TopK(axis_of(-1, len(source.shape))), [source], shape, shape)


def _l2_normalization(node: Node) -> None:
    require(not node.option("FusedActivationFunction"), "it takes no fused activation")
    source = node.input()
    axis, shape = axis_of(-1, len(source.shape)), (*source.shape[:-1], 1)
    squares = node.step(Pointwise("square"), [source], source.shape, real=True)
    total = node.step(Reduce("sum", (axis,)), [squares], shape)
    norm = node.step(Pointwise("sqrt"), [total], shape)
    norm = node.step(Elementwise("maximum"), [norm, node.scalar(_SMALLEST_NORM)], shape)
    node.emit(Elementwise("divide"), [source, norm], source.shape)


CONVERTERS = {
    **dict.fromkeys(_FUNCTIONS, _reduce),
    "ARG_MAX": _argmax,
    "ARG_MIN": _argmax,
    "L2_NORMALIZATION": _l2_normalization,
    "LOG_SOFTMAX": _softmax,
    "SOFTMAX": _softmax,
    "TOPK_V2": _top_k,
}
