"""Operators along whole axes."""

from __future__ import annotations

from dataclasses import replace

from tidl.formats.tflite import arithmetic
from tidl.formats.tflite.node import Node
from tidl.graph.errors import require
from tidl.graph.ops import ArgMax, Elementwise, Pointwise, Reduce, Softmax, TopK
from tidl.graph.passes.integer_rules import twice_rounded_mean
from tidl.graph.shapes import axis_of
from tidl.graph.sizes.tracing import value_of
from tidl.graph.tensor import FLOATS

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
    source, keep = node.input(), bool(node.option("KeepDims"))
    axes = tuple(sorted({axis_of(axis, len(source.shape)) for axis in node.integers(1)}))
    op = Reduce(_FUNCTIONS[node.kind], axes, keep_axes=keep)
    if source.scale is not None and op.function in ("mean", "sum"):
        # At another size, `recounted_mean` makes the rule anew.
        count = value_of(op.count(source)) if op.function == "mean" else 1
        gain = source.scale / arithmetic.scale64(node.output())
        op = replace(op, requantization=twice_rounded_mean(gain, count))
    node.finish(op, [source])


def _argmax(node: Node) -> None:
    node.repeats("OutputType", node.output_record().type_number)
    source = node.input()
    axis = axis_of(node.integers(1, 1)[0], len(source.shape))
    node.finish(ArgMax(axis, smallest=node.kind == "ARG_MIN"), [source])


def _softmax(node: Node) -> None:
    source, logarithm = node.input(), node.kind == "LOG_SOFTMAX"
    beta = 1.0 if logarithm else node.option("Beta", 0.0)
    op = Softmax((axis_of(-1, len(source.shape)),), beta, logarithm)
    node.finish(replace(op, fixed_point=op.suits_fixed_point(source, node.output())), [source])


def _top_k(node: Node) -> None:
    source = node.input()
    node.finish(TopK(axis_of(-1, len(source.shape)), node.integers(1, 1)[0]), [source])


def _l2_normalization(node: Node) -> None:
    require(not node.option("FusedActivationFunction"), "it takes no fused activation")
    source = node.input()
    squares = node.emit(Pointwise("square"), [source], FLOATS)
    total = node.emit(Reduce("sum", (axis_of(-1, len(source.shape)),), keep_axes=True), [squares])
    norm = node.combine("maximum", node.apply("sqrt", total), _SMALLEST_NORM)
    node.finish(Elementwise("divide"), [source, norm])


CONVERTERS = {
    **dict.fromkeys(_FUNCTIONS, _reduce),
    "ARG_MAX": _argmax,
    "ARG_MIN": _argmax,
    "L2_NORMALIZATION": _l2_normalization,
    "LOG_SOFTMAX": _softmax,
    "SOFTMAX": _softmax,
    "TOPK_V2": _top_k,
}
