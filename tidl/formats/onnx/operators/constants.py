"""Operators whose results are known once the inputs' sizes are."""

from __future__ import annotations

import math

import numpy as np

from tidl.formats.onnx.registry import Floats, Integers, operator
from tidl.formats.onnx.site import Result, Site
from tidl.graph.errors import require
from tidl.graph.ops import Broadcast
from tidl.graph.sizes.formula import is_open
from tidl.graph.tensor import INDICES, Array, Shape, Tensor


@operator("Constant", inputs=0)
def _constant(
    site: Site,
    *,
    sparse_value: Array | None = None,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Integers | None = None,
) -> Array:
    require(len(site.node.attributes) == 1, "needs exactly one value")
    for tensor in (value, sparse_value):
        if tensor is not None:
            return tensor
    if value_float is not None or value_floats is not None:
        return np.array(value_floats if value_float is None else value_float, np.float32)
    return np.array(value_ints if value_int is None else value_int, np.int64)


@operator("ConstantOfShape")
def _constant_of_shape(site: Site, *, value: Array | None = None) -> Result:
    fill, shape = np.float32(0) if value is None else value.reshape(()), site.integers(0)
    if is_open(shape) and all(shape):
        return site.emit(Broadcast(shape), [site.literal(fill)])
    site.builder.reserve(abs(math.prod(shape)) * fill.itemsize)
    return np.broadcast_to(fill, shape)


@operator("Shape")
def _shape(site: Site, *, start: int = 0, end: int | None = None) -> Result:
    sides = site.value(0).shape[start:end]
    return _listed(site, sides, (len(sides),))


@operator("Size")
def _size(site: Site) -> Result:
    return _listed(site, (math.prod(site.value(0).shape),), ())


def _listed(site: Site, sides: Shape, shape: Shape) -> Result:
    if not is_open(sides):
        return np.array(sides, np.int64).reshape(shape)
    name = site.builder.fresh_name(f"{site.name}/sides")
    return site.builder.define_sides(Tensor(name, shape, *INDICES), sides)


@operator("Range", inputs=3)
def _range(site: Site, *, stash_type: int = 1) -> Result:
    """Steps are added in 64 bits, which is at least what `stash_type` can ask for."""
    builder, follows = site.builder, list(map(site.follows_size, range(3)))
    if any(follows) and all(follows[at] or site.is_constant(at) for at in range(3)):
        bounds = list(map(site.stored, range(3)))
        if len(builder.range(*(builder.constants[x.name] for x in bounds))):
            return builder.define_range(builder.fresh_name(f"{site.name}/range"), bounds)
    return builder.range(*map(site.constant, range(3)))
