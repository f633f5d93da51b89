"""Operators whose results are known at load, because every shape is."""

from __future__ import annotations

import math

import numpy as np

from tidl.formats.onnx.registry import Floats, Integers, operator
from tidl.formats.onnx.site import Site
from tidl.graph.errors import require
from tidl.graph.tensor import Array


@operator("Constant", inputs=0)
def _constant(
    site: Site,
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Integers | None = None,
) -> Array:
    require(len(site.node.attributes) == 1, "needs exactly one value")
    if value is not None:
        return value
    if value_float is not None or value_floats is not None:
        return np.array(value_floats if value_float is None else value_float, np.float32)
    return np.array(value_ints if value_int is None else value_int, np.int64)


@operator("ConstantOfShape")
def _constant_of_shape(site: Site, *, value: Array | None = None) -> Array:
    fill, shape = np.float32(0) if value is None else value.reshape(()), site.integers(0)
    site.builder.reserve(abs(math.prod(shape)) * fill.itemsize)
    return np.broadcast_to(fill, shape)


@operator("Shape")
def _shape(site: Site, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(site.value(0).shape[start:end], np.int64)


@operator("Size")
def _size(site: Site) -> Array:
    return np.array(math.prod(site.value(0).shape), np.int64)


@operator("Range", inputs=3)
def _range(site: Site, *, stash_type: int = 1) -> Array:
    """Steps are added in 64 bits, which is at least what `stash_type` can ask for."""
    start, limit, delta = map(site.scalar, range(3))
    count = max(math.ceil((limit - start) / delta), 0)
    site.builder.reserve(8 * count)
    return np.asarray(start + np.arange(count) * delta).astype(site.constant(0).dtype)
