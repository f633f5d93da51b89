"""Lowers nearest and bilinear resizing."""

from __future__ import annotations

import numpy as np

from tidl._core.kernels.resize import Bilinear
from tidl.backends.acc.conv.lowering import image_order
from tidl.backends.acc.movement import take
from tidl.backends.plan.builder import PlanBuilder
from tidl.backends.plan.views import unsigned_flip
from tidl.graph.ops import ArgMax, Blending, Resize, Samples
from tidl.graph.ops.base import Tensors
from tidl.graph.ops.window import image_axes, image_shape
from tidl.graph.tensor import Array

# Sample of _core/kernels/resize.pyx.
_SAMPLE = np.dtype([("first", "i4"), ("second", "i4"), ("share", "i4"), ("fraction", "f4")])
_CYCLES_PER_OUTPUT = 0.3


def lower_resize(builder: PlanBuilder, op: Resize, inputs: Tensors, outputs: Tensors) -> str:
    (source,), (output,), machine = inputs, outputs, builder.machine
    # An argmax wants planes, and the transposition is cheaper before the image grows.
    feeds_argmax = any(isinstance(r.op, ArgMax) for r in builder.network.consumers[output.name])
    planar = feeds_argmax or not builder.has(source, image_order(op.channels_last, planar=False))
    order = image_order(op.channels_last, planar)
    image = builder.read(source, order)
    if op.is_nearest:
        rows, columns = image_axes(op.channels_last)[2:]
        wider = take(builder, image, columns, op.columns.first)
        builder.define(output, take(builder, wider, rows, op.rows.first))
        return "gather"
    batch, channels, height, width = image_shape(source, op.channels_last)
    kernel = Bilinear(
        machine.isa,
        (batch * channels, height, width, 1) if planar else (batch, height, width, channels),
        _packed(op.rows),
        _packed(op.columns),
        unsigned_flip(source),
        op.blending is Blending.FLOAT32,
        machine.parts(output.size * _CYCLES_PER_OUTPUT, len(op.rows.first)),
    )
    builder.emit(kernel, [image], [builder.write(output, order)])
    return f"bilinear ({machine.name})"


def _packed(samples: Samples) -> Array:
    packed = np.zeros(len(samples.first), _SAMPLE)
    packed["first"], packed["second"] = samples.first, samples.second
    packed["share"], packed["fraction"] = samples.fixed_fractions(), samples.fractions
    return packed
