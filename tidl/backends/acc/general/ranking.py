"""Lowers top-k and argmax, in whatever order the input lies."""

from __future__ import annotations

import math

from tidl._core.kernels.ranking import ArgExtreme, TopK
from tidl.backends.plan.builder import Declined, PlanBuilder
from tidl.backends.plan.views import Order, View, model_order
from tidl.graph import ops
from tidl.graph.ops.base import Tensors
from tidl.graph.shapes import with_side
from tidl.graph.sizes.tape import per_size
from tidl.graph.tensor import Tensor

_CYCLES = 4  # An estimate for a value, which only sets the number of parts.


def lower_top_k(builder: PlanBuilder, op: ops.TopK, inputs: Tensors, outputs: Tensors) -> str:
    (source,), (values, indices) = inputs, outputs
    if values.dtype != source.dtype or indices.dtype.kind not in "iu":
        raise Declined("its top_k gives values of its input's type, and integer indices")
    order = builder.views(source)[0].order
    sizes, parts = _lines(builder, source, op.axis, order)
    kernel = per_size(TopK)(
        sizes, source.dtype, indices.dtype.itemsize, op.smallest, parts, keep=op.count
    )
    positions = builder.define(indices, builder.temporary(indices, order, flip=0))
    builder.emit(kernel, [builder.read(source, order)], [builder.write(values, order), positions])
    return "top k"


def lower_argmax(builder: PlanBuilder, op: ops.ArgMax, inputs: Tensors, outputs: Tensors) -> str:
    (source,), (output,) = inputs, outputs
    width = output.dtype.itemsize
    for order in (builder.views(source)[0].order, model_order(source)):
        result = View.dense(with_side(source.shape, op.axis, 1), width, order).reshaped(
            output.shape
        )
        if result:
            break
    assert result
    sizes, parts = _lines(builder, source, op.axis, order)
    kernel = per_size(ArgExtreme)(
        sizes, source.dtype, width, op.smallest, parts, last_on_ties=op.last_on_ties
    )
    builder.emit(kernel, [builder.read(source, order)], [builder.define(output, result)])
    return "argmax"


def _lines(
    builder: PlanBuilder, source: Tensor, axis: int, order: Order
) -> tuple[tuple[int, int, int], int]:
    """The sizes before, across and after the axis in memory, and the number of parts."""
    outer = math.prod(source.shape[other] for other in order[: order.index(axis)])
    lines = source.size // source.shape[axis]
    parts = builder.machine.parts(source.size * _CYCLES, lines)
    return (outer, source.shape[axis], lines // outer), parts
