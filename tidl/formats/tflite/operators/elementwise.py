"""Activations, conversions and arithmetic."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tidl.formats.builder import carrier
from tidl.formats.tflite import arithmetic
from tidl.formats.tflite.arithmetic import Bounds, scale64
from tidl.formats.tflite.node import Node, stated_encoding
from tidl.graph.errors import require
from tidl.graph.ops import Cast, Elementwise, Pointwise, Reshape, Select
from tidl.graph.passes.integer_rules import integer_rule, twice_rounded
from tidl.graph.tensor import BOOLEANS, EDGE_TYPES, INT16, Encoding, Tensor

UNARY = {
    "ABS": Pointwise("abs"),
    "CEIL": Pointwise("ceil"),
    "COS": Pointwise("cos"),
    "ELU": Pointwise("elu", (1.0,)),
    "EXP": Pointwise("exp"),
    "FLOOR": Pointwise("floor"),
    "HARD_SWISH": Pointwise("hard_swish"),
    "LOG": Pointwise("log"),
    "LOGICAL_NOT": Pointwise("not"),
    "LOGISTIC": Pointwise("sigmoid"),
    "NEG": Pointwise("negate"),
    "RELU": Pointwise("relu"),
    "RELU6": Pointwise("clip", (0.0, 6.0)),
    "RELU_0_TO_1": Pointwise("clip", (0.0, 1.0)),
    "RELU_N1_TO_1": Pointwise("clip", (-1.0, 1.0)),
    "ROUND": Pointwise("round"),
    "RSQRT": Pointwise("rsqrt"),
    "SIGN": Pointwise("sign"),
    "SIN": Pointwise("sin"),
    "SQRT": Pointwise("sqrt"),
    "SQUARE": Pointwise("square"),
    "TANH": Pointwise("tanh"),
}
BINARY = {
    "ADD": "add",
    "DIV": "divide",
    "EQUAL": "equal",
    "FLOOR_DIV": "floor_divide",
    "FLOOR_MOD": "floor_modulo",
    "GREATER": "greater",
    "GREATER_EQUAL": "greater_equal",
    "LESS": "less",
    "LESS_EQUAL": "less_equal",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "MAXIMUM": "maximum",
    "MINIMUM": "minimum",
    "MUL": "multiply",
    "NOT_EQUAL": "not_equal",
    "POW": "power",
    "PRELU": "prelu",
    "SQUARED_DIFFERENCE": "squared_difference",
    "SUB": "subtract",
}
_BLIND_TO_SCALES = ("FLOOR_DIV", "FLOOR_MOD", "NEG")
_TABLE_BYTES = 256 * 256


def _pointwise(node: Node, op: Pointwise) -> None:
    source, output = node.input(), node.output()
    if source.scale is not None and output.scale is not None:
        op = _tabulated(op, source, output)
    node.finish(op, [source])


def _tabulated(op: Pointwise, source: Tensor, output: Tensor) -> Pointwise:
    match op.function, op.parameters:
        case "relu", ():
            table = arithmetic.requantizing_table(source, output, arithmetic.RELU)
        case "clip", (low, high):
            table = arithmetic.requantizing_table(source, output, (low, high))
        case "leaky_relu", (alpha,):
            table = arithmetic.leaky_relu_table(source, output, alpha)
        case "hard_swish", ():
            table = arithmetic.hard_swish_table(source, output)
        case "abs", ():
            table = arithmetic.abs_table(source, output)
        case "sqrt", ():
            table = arithmetic.sqrt_table(source, output)
        case "identity", ():
            table = arithmetic.requantizing_table(source, output)
        case _:
            table = arithmetic.function_table(op, source, output)
    return op.with_table(table, output)


def _require_no_scales(node: Node) -> None:
    is_scaled = stated_encoding(node.record(0)).scale is not None
    require(
        not (is_scaled and node.kind in _BLIND_TO_SCALES),
        "its input has a scale, which LiteRT would pass over; dequantize it first",
    )


def _unary(node: Node) -> None:
    _require_no_scales(node)
    _pointwise(node, UNARY[node.kind])


def _leaky_relu(node: Node) -> None:
    _pointwise(node, Pointwise("leaky_relu", (node.option("Alpha", 0.0),)))


def _gelu(node: Node) -> None:
    _pointwise(node, Pointwise("gelu_tanh" if node.option("Approximate") else "gelu"))


def _quantize(node: Node) -> None:
    is_rounded = node.input().scale is not None or node.output_record().dtype == INT16
    require(node.output_record().scales.size > 0, "its output has no scale")
    op = Pointwise("identity") if is_rounded else Pointwise("round_away", (scale64(node.output()),))
    _pointwise(node, op)


def _cast(node: Node) -> None:
    node.accept("InDataType", "OutDataType")
    source, dtype = node.input(), node.output_record().dtype
    if node.record(0).dtype.kind == "f" and dtype.kind in "iu":
        # Floats saturate, and NaN becomes the largest integer.
        limits, encoding = np.iinfo(dtype), Encoding(carrier(dtype))
        fits = node.combine("less", source, float(limits.max), encoding=BOOLEANS)
        whole = node.emit(Pointwise("clip", (float(limits.min), np.inf)), [source], encoding)
        largest = node.literal(np.array(limits.max, dtype))
        source = node.emit(Select(), [fits, whole, largest], encoding)
    elif dtype in EDGE_TYPES:
        source = node.cast(source, dtype)
    node.finish(Cast(), [source])


def _binary(node: Node) -> None:
    node.accept("PotScaleInt16")
    _require_no_scales(node)
    inputs, output, bounds = [node.input(0), node.input(1)], node.output(), node.fused_bounds()
    op = Elementwise(BINARY[node.kind])
    exact = None if output.scale is None else _on_bytes(op, inputs, output, bounds)
    if exact is None:
        node.finish_activated(op, inputs)
    else:
        node.builder.reserve(_TABLE_BYTES)
        node.finish(exact, inputs)


def _on_bytes(
    op: Elementwise, inputs: list[Tensor], output: Tensor, bounds: Bounds
) -> Elementwise | None:
    first, second = inputs
    clamp = arithmetic.stored_bounds(bounds, output)
    if op.function == "multiply":
        gain = scale64(first) * scale64(second) / scale64(output)
        return replace(op, gains=(1, 1), requantization=twice_rounded(gain, clamp))
    if op.function in ("add", "subtract"):
        sign = 1 if op.function == "add" else -1
        table = arithmetic.sum_table(first, second, sign, output, bounds)
        # The table decides. The requantization remains when FastMathEnabled drops the table.
        fast = integer_rule(op, inputs, [output])
        assert isinstance(fast, Elementwise)
        return replace(
            fast,
            table=table,
            requantization=fast.requantization and replace(fast.requantization, clamp=clamp),
        )
    if bounds != arithmetic.UNBOUNDED:
        return None
    if op.function == "prelu":
        return replace(op, table=arithmetic.prelu_table(first, second, output))
    if op.function == "squared_difference":
        return replace(op, table=arithmetic.squared_difference_table(first, second, output))
    if op.function in ("maximum", "minimum") and first.dtype == second.dtype == output.dtype:
        choose = np.maximum if op.function == "maximum" else np.minimum
        return replace(op, table=choose.outer(first.every_value(), second.every_value()))
    return None


def _add_all(node: Node) -> None:
    node.finish(Elementwise("add"), node.inputs())


def _select(node: Node) -> None:
    inputs = [node.input(position) for position in range(3)]
    rank = len(inputs[1].shape)
    require(inputs[0].dtype == np.bool_, f"the condition is {inputs[0].dtype}, not bool")
    if node.kind == "SELECT" and len(inputs[0].shape) == 1 < rank:
        # The first version lines a vector up with the leading axis.
        inputs[0] = node.reshape(inputs[0], inputs[0].shape + (1,) * (rank - 1))
    # LiteRT chooses between stored values, whatever their scales.
    encoding = node.output().encoding
    inputs[1:] = [
        x if x.encoding == encoding else node.emit(Reshape(), [x], encoding) for x in inputs[1:]
    ]
    node.finish(Select(), inputs)


CONVERTERS = {
    **dict.fromkeys(UNARY, _unary),
    **dict.fromkeys(BINARY, _binary),
    "ADD_N": _add_all,
    "CAST": _cast,
    "GELU": _gelu,
    "LEAKY_RELU": _leaky_relu,
    "QUANTIZE": _quantize,
    "SELECT": _select,
    "SELECT_V2": _select,
}
