"""Stored forms of weights, and operators whose results are known at load."""

from __future__ import annotations

import math
import struct
from dataclasses import replace
from typing import Any

import numpy as np

from tidl.formats.tflite.generated import generated
from tidl.formats.tflite.node import Node
from tidl.graph.errors import TidlError, require
from tidl.graph.limits import MAX_RANK
from tidl.graph.ops import Broadcast, Cast, Pointwise
from tidl.graph.tensor import FLOAT32, INT8, UINT8, Array, Shape

_INDEX_VECTORS = {
    1: generated("Int32Vector"),
    2: generated("Uint16Vector"),
    3: generated("Uint8Vector"),
}


def real_constant(node: Node, position: int) -> Array:
    """Float32 values of a constant that is stored as floats, or as bytes with any scales."""
    value, record = node.constant(position), node.record(position)
    node.builder.reserve(4 * value.size)
    if value.dtype.kind == "f":
        return value.astype(FLOAT32, copy=False)
    count = len(record.scales)
    axis = record.channel_axis if value.ndim > 1 else 0
    require(
        value.dtype in (INT8, UINT8)
        and count == len(record.zero_points)
        and (count == 1 or (axis >= 0 and (count,) == value.shape[axis : axis + 1])),
        f"constant {record.name!r} must be float, or bytes with one scale or one per channel",
    )
    along = [count if side == axis else 1 for side in range(value.ndim)]
    steps = value - record.zero_points.astype(FLOAT32).reshape(along)
    return np.asarray(steps * record.scales.reshape(along))


def _dequantize(node: Node) -> None:
    if node.is_constant(0) and not node.follows_size(0):
        node.finish_constant(real_constant(node, 0))
    else:
        node.finish(Pointwise("identity"), [node.input()])


def _densify(node: Node) -> None:
    record = node.record(0)
    require(record.sparsity is not None, f"tensor {record.name!r} is not sparse")
    require(all(side > 0 for side in record.shape), f"{record.shape} is not a shape")
    node.builder.reserve(8 * math.prod(record.shape))
    values = record.stored((record.data.size // record.dtype.itemsize,))
    try:
        dense = _scattered(values, record.shape, record.sparsity)
    except (struct.error, TypeError, ValueError, LookupError, AttributeError, ArithmeticError):
        raise TidlError(f"the sparse layout of {record.name!r} is damaged") from None
    result = node.reading.records[node.operator.outputs[0]]
    data = np.ascontiguousarray(dense).reshape(-1).view(np.uint8)
    node.reading.stored[result.name] = replace(result, data=data, sparsity=None)


def _scattered(values: Array, shape: Shape, sparsity: Any) -> Array:
    """Each level is an axis of the blocked tensor: dense, or a list of the indices present."""
    require(sparsity.DimMetadataLength() <= 2 * MAX_RANK, "the sparse layout has too many levels")
    levels = [sparsity.DimMetadata(at) for at in range(sparsity.DimMetadataLength())]
    order = sparsity.TraversalOrderAsNumpy()[: 2 * MAX_RANK].tolist()
    blocked = [sparsity.BlockMap(at) for at in range(len(order) - len(shape))]
    blocks = [levels[order.index(len(shape) + at)].DenseSize() for at in range(len(blocked))]
    sides, joined = [*shape, *blocks], [[axis] for axis in range(len(shape))]
    for at, axis in enumerate(blocked):
        sides[axis] //= blocks[at]
        joined[axis].append(len(shape) + at)
    if min(sides) < 1 or math.prod(sides) != math.prod(shape) or len(set(order)) != len(sides):
        raise ValueError(sides)
    positions = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.Format() == generated("DimensionType").DENSE:
            positions = (positions[:, None] * sides[axis] + np.arange(sides[axis])).ravel()
            continue
        counts = np.diff(_indices(level.ArraySegmentsType(), level.ArraySegments()))
        indices = _indices(level.ArrayIndicesType(), level.ArrayIndices())
        if counts.sum() != len(indices) or len(indices) > len(positions) * sides[axis]:
            raise ValueError(counts)
        positions = np.repeat(positions, counts) * sides[axis] + indices
    dense = np.zeros([sides[axis] for axis in order], values.dtype)
    dense.reshape(-1)[positions] = values.reshape(positions.shape)
    return dense.transpose([order.index(axis) for axes in joined for axis in axes]).reshape(shape)


def _indices(kind: int, union: Any) -> Array:
    vector = _INDEX_VECTORS[kind]()
    vector.Init(union.Bytes, union.Pos)
    return np.asarray(vector.ValuesAsNumpy(), np.int64)


def _shape(node: Node) -> None:
    node.accept("OutType")
    sides = node.input().shape
    node.builder.define_sides(replace(node.output(), shape=(len(sides),)), sides)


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
