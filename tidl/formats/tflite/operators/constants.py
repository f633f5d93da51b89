"""Stored forms of weights, and operators whose results are known at load."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tidl.formats.empty import tensor_or_empty
from tidl.formats.tflite.node import Node, stated_encoding
from tidl.formats.tflite.schema import TensorRecord
from tidl.graph.errors import require
from tidl.graph.ops import Broadcast, Cast, Pointwise
from tidl.graph.shapes import along
from tidl.graph.tensor import FLOAT32, INT8, INT16, UINT8, Array


def real_constant(node: Node, position: int) -> Array:
    """Float32 values of a constant that is stored as floats, or as integers with any scales."""
    return real_values(node, node.constant(position), node.record(position))


def real_values(node: Node, value: Array, record: TensorRecord) -> Array:
    if record.dtype.kind == "f":
        node.builder.reserve(0 if value.dtype == FLOAT32 else 4 * value.size)
        return value.astype(FLOAT32, copy=False)
    count = len(record.scales)
    axis = record.channel_axis if value.ndim > 1 else 0
    require(
        record.dtype in (INT8, UINT8, INT16)
        and count == len(record.zero_points)
        and (count == 1 or (axis >= 0 and (count,) == value.shape[axis : axis + 1])),
        f"constant {record.name!r} must be float, or have one scale or one per channel",
    )
    node.builder.reserve(4 * value.size)
    steps = value - along(record.zero_points.astype(FLOAT32), axis, value.ndim)
    return np.asarray(steps * along(record.scales, axis, value.ndim))


def _dequantize(node: Node) -> None:
    require(node.output().dtype == FLOAT32, f"gives {node.output().dtype}, not floats")
    if node.is_constant(0) and not node.follows_size(0):
        node.finish_constant(real_constant(node, 0))
        return
    record = node.record(0)
    is_real = record.dtype.kind == "f" or stated_encoding(record).scale is not None
    require(is_real, f"tensor {record.name!r} is {record.dtype} with no scale")
    node.finish(Pointwise("identity"), [node.input()])


def _densify(node: Node) -> None:
    record = node.record(0)
    require(record.sparsity is not None, f"tensor {record.name!r} is not sparse")
    result = replace(node.output_record(), data=node.reading.dense(record.name).data, sparsity=None)
    node.reading.stored[result.name] = result


def _shape(node: Node) -> None:
    node.repeats("OutType", node.output_record().type_number)
    sides, output = node.input().shape, node.output()
    node.builder.define_sides(tensor_or_empty(output.name, (len(sides),), output.encoding), sides)


def _rank(node: Node) -> None:
    node.finish_constant(np.array(len(node.input().shape)))


def _zeros_like(node: Node) -> None:
    node.finish(Broadcast(node.input().shape), [node.literal(np.zeros((), node.output().dtype))])


def _fill(node: Node) -> None:
    node.finish(Broadcast(tuple(node.integers(0))), [node.input(1)])


def _range(node: Node) -> None:
    require(all(map(node.is_constant, range(3))), "start, limit and step must be constants")
    steps = node.builder.define_range(
        node.builder.fresh_name(f"{node.name}/range"), list(map(node.input, range(3)))
    )
    node.finish(Cast(), [steps])


CONVERTERS = {
    "DENSIFY": _densify,
    "DEQUANTIZE": _dequantize,
    "FILL": _fill,
    "RANGE": _range,
    "RANK": _rank,
    "SHAPE": _shape,
    "ZEROS_LIKE": _zeros_like,
}
