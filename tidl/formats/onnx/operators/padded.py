"""Operators whose result is a list of varying length. Here it is padded to its longest."""

from __future__ import annotations

import numpy as np

from tidl.formats.onnx.padding import PaddingSite
from tidl.formats.onnx.registry import Flag, operator
from tidl.graph.errors import require
from tidl.graph.ops import Cast, NonMaxSuppression, TopK
from tidl.graph.tensor import BOOLEANS, INDICES, Array, Tensor


@operator("NonMaxSuppression", inputs=5)
def _non_max_suppression(site: PaddingSite, *, center_point_box: Flag = 0) -> Tensor:
    limit = int(site.scalar(2)) if site.has(2) else 0
    overlap = float(site.scalar(3)) if site.has(3) else 0.0
    floor = float(site.scalar(4)) if site.has(4) else None
    boxes, scores = site.floats(0), site.floats(1)
    require(limit > 0, "max_output_boxes_per_class is not positive, so it would select nothing")
    op = NonMaxSuppression(min((limit, *scores.shape[2:])), overlap, floor, bool(center_point_box))
    selected = site.emit(op, [boxes, scores], INDICES)
    return site.mark(selected, site.combine("greater_equal", selected, 0, encoding=BOOLEANS))


@operator("NonZero")
def _non_zero(site: PaddingSite) -> Tensor | Array:
    if site.is_constant(0):
        value = np.atleast_1d(site.constant(0))
        site.builder.reserve(8 * value.size * value.ndim)
        return np.array(np.nonzero(value), np.int64)
    source = site.filled(site.tensor(0), 0)
    flags = site.emit(Cast(), [site.reshape(source, [source.size])], BOOLEANS)
    # A stable sort brings the true flags first, in their order.
    mask, order = site.emit_several(TopK(0, flags.size), [flags], [BOOLEANS, INDICES])
    sides = np.array(source.shape or (1,), np.int64)[:, None]
    strides = source.size // np.cumprod(sides, axis=0)
    positions = site.combine("floor_modulo", site.combine("floor_divide", order, strides), sides)
    return site.mark(positions, mask)
