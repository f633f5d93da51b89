"""Lowers resampling by weighted taps."""

from __future__ import annotations

import math

from tidl._core.kernels.interpolation import GridSample, Interpolate
from tidl.backends.plan.builder import PlanBuilder
from tidl.backends.plan.views import ARENA, model_order
from tidl.graph import ops
from tidl.graph.ops.base import Tensors
from tidl.graph.ops.interpolation import PADDINGS, TAPS
from tidl.graph.sizes.tape import per_size, surely_equal

_CYCLES_PER_MAC = 1  # An estimate, which only sets the number of parts.
_CHANNELS_LAST = (0, 2, 3, 1)


def lower_grid_sample(
    builder: PlanBuilder, op: ops.GridSample, inputs: Tensors, outputs: Tensors
) -> str:
    (source, grid), (output,) = inputs, outputs
    # Deformable attention samples a slice of each head's channels, which can stay where it lies.
    usable = (
        v for v in builder.views(source) if v.block.edge == ARENA and surely_equal(v.strides[1], 4)
    )
    image = next(usable, None) or builder.read(source, _CHANNELS_LAST)
    kernel = per_size(GridSample)(
        source.shape,
        [image.strides[axis] // 4 for axis in _CHANNELS_LAST[:3]],
        math.prod(grid.shape[1:3]),
        TAPS[op.mode],
        PADDINGS.index(op.padding),
        op.align_corners,
        builder.machine.parts(op.macs(inputs, outputs) * _CYCLES_PER_MAC, grid.size // 2),
    )
    operands = [image, builder.read(grid, model_order(grid))]
    builder.emit(kernel, operands, [builder.write(output, _CHANNELS_LAST)])
    return "grid sample"


def lower_interpolate(
    builder: PlanBuilder, op: ops.Interpolate, inputs: Tensors, outputs: Tensors
) -> str:
    (source,), (output,) = inputs, outputs
    order, side = builder.views(source)[0].order, source.shape[op.axis]
    outer = math.prod(source.shape[axis] for axis in order[: order.index(op.axis)])
    parts = builder.machine.parts(
        op.macs(inputs, outputs) * _CYCLES_PER_MAC, outer * output.shape[op.axis]
    )
    kernel = per_size(Interpolate)(
        (outer, side, source.size // (outer * side)),
        *per_size(ops.Interpolate.taps)(op, side),
        parts,
    )
    builder.emit(kernel, [builder.read(source, order)], [builder.write(output, order)])
    return "interpolate"
