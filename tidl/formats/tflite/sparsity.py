"""Makes sparse constants dense."""

from __future__ import annotations

import math
import struct
from dataclasses import replace
from typing import Any

import numpy as np

from tidl.formats.tflite.generated import generated
from tidl.formats.tflite.schema import TensorRecord
from tidl.graph.errors import TidlError, require
from tidl.graph.limits import MAX_RANK
from tidl.graph.tensor import Array, Shape

_INDEX_VECTORS = {1: "Int32Vector", 2: "Uint16Vector", 3: "Uint8Vector"}


def densified(record: TensorRecord) -> TensorRecord:
    values = record.stored((record.data.size // record.dtype.itemsize,))
    try:
        dense = _scattered(values, record.shape, record.sparsity)
    except (struct.error, TypeError, ValueError, LookupError, AttributeError, ArithmeticError):
        raise TidlError(f"the sparse layout of {record.name!r} is damaged") from None
    data = np.ascontiguousarray(dense).reshape(-1).view(np.uint8)
    return replace(record, data=data, sparsity=None)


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
    vector = generated(_INDEX_VECTORS[kind])()
    vector.Init(union.Bytes, union.Pos)
    return np.asarray(vector.ValuesAsNumpy(), np.int64)
