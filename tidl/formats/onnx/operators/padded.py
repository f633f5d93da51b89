"""Operators whose result is a list of varying length. Here it is padded to its longest."""

from __future__ import annotations

import numpy as np

from tidl.formats.onnx.draft import Site
from tidl.formats.onnx.registry import Flag, operator
from tidl.graph.errors import require
from tidl.graph.ops import Cast, NonMaxSuppression, Select, Slice, TopK
from tidl.graph.tensor import Array, Tensor

PADDING = -1


@operator("NonMaxSuppression", inputs=5)
def _non_max_suppression(site: Site, *, center_point_box: Flag = 0) -> Tensor:
    limit = int(site.scalar(2)) if site.has(2) else 0
    overlap = float(site.scalar(3)) if site.has(3) else 0.0
    floor = float(site.scalar(4)) if site.has(4) else None
    boxes, scores = site.floats(0), site.floats(1)
    require(limit > 0, "max_output_boxes_per_class is not positive, so it would select nothing")
    require(len(scores.shape) == 3, f"scores need 3 axes, not {scores.shape}")
    batch, classes, count = scores.shape
    op = NonMaxSuppression(min(limit, count), overlap, floor, bool(center_point_box))
    rows = batch * classes * op.per_class
    selected = site.emit(op, [boxes, scores], (rows, 3), np.int64)
    images = site.emit(Slice((0, 0), (1, 1)), [selected], (rows, 1))
    site.real_rows = site.combine("not_equal", images, PADDING, dtype=np.bool_)
    return selected


@operator("NonZero")
def _non_zero(site: Site) -> Tensor | Array:
    if site.is_constant(0):
        value = np.atleast_1d(site.constant(0))
        site.reserve(8 * value.size * value.ndim)
        return np.array(np.nonzero(value), np.int64)
    source = site.tensor(0)
    flags = site.emit(Cast(), [site.reshape(source, [source.size])], [source.size], np.bool_)
    # A stable sort brings the true flags first, in their order.
    outputs = [(flags.shape, np.bool_), (flags.shape, np.int64)]
    real_rows, order = site.emit_several(TopK(0), [flags], outputs)
    sides = np.array(source.shape or (1,), np.int64)[:, None]
    strides = source.size // np.cumprod(sides, axis=0)
    positions = site.combine("floor_modulo", site.combine("floor_divide", order, strides), sides)
    site.real_rows = real_rows
    return blank_padding(site, positions, 1, real_rows, PADDING)


def blank_padding(
    site: Site, tensor: Tensor, axis: int, real_rows: Tensor, fill: int = 0
) -> Tensor:
    """`tensor` with `fill` in the padding rows along an axis."""
    flags = site.reshape(real_rows, (real_rows.size, *[1] * (len(tensor.shape) - axis - 1)))
    blank = site.literal(np.array(fill, tensor.dtype if tensor.scale is None else np.float32))
    encoding = (tensor.dtype, tensor.scale, tensor.zero_point)
    return site.emit(Select(), [flags, tensor, blank], tensor.shape, *encoding)
