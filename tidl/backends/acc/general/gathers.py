"""Lowers gathers whose indices are known only when a frame runs."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from tidl._core.kernels.gather import Locate, Pick
from tidl.backends.acc.general.formulas import dense_as
from tidl.backends.plan.builder import PlanBuilder
from tidl.backends.plan.views import View, model_order
from tidl.graph import ops
from tidl.graph.errors import TidlError
from tidl.graph.ops.base import Tensors
from tidl.graph.sizes.tape import per_size
from tidl.graph.tensor import INDICES, Tensor

_CYCLES = 1  # An estimate for a value, which only sets the number of parts.


def lower_gather(
    builder: PlanBuilder, op: ops.Gather | ops.GatherND, inputs: Tensors, outputs: Tensors
) -> str:
    (source, indices), (output,) = inputs, outputs
    first, depth = (op.axis, 1) if isinstance(op, ops.Gather) else (0, indices.shape[-1])
    before, after = math.prod(source.shape[:first]), math.prod(source.shape[first + depth :])
    shape = (before, *source.shape[first : first + depth], after)
    held = next(filter(None, (view.reshaped(shape) for view in builder.views(source))), None)
    held = held or builder.read(source, model_order(source)).reshaped(shape)
    assert held
    outer, *indexed, inner = zip(shape, held.strides, strict=True)
    count, layer = indices.size // depth, f"layer {builder.layer!r} ({op.kind})"
    positions = dense_as(builder, Tensor(indices.name, indices.shape, indices.dtype), INDICES)
    offsets = View.dense((count,), 8, (0,))
    builder.emit(partial(_locate, layer, count, indexed), [positions], [offsets])
    parts = builder.machine.parts(output.size * _CYCLES, before * count)
    result = builder.define(output, builder.temporary(output, model_order(output), held.flip))
    builder.emit(
        per_size(Pick)(outer, count, inner, held.item_bytes, parts), [held, offsets], [result]
    )
    return "gather"


def _locate(layer: str, count: int, axes: list[tuple[int, int]], *_: object) -> Locate:
    def explain(low: int, high: int, size: int) -> TidlError:
        return TidlError(f"{layer}: indices {low}..{high} leave an axis of {size}")

    return Locate(count, np.array(axes, np.int64), explain)
