"""Lowers nearest and bilinear resizing."""

from __future__ import annotations

import numpy as np

from tidl._core.kernels.resize import Bilinear, FloatBilinear
from tidl.backends.acc.conv.lowering import image_order
from tidl.backends.acc.movement import take
from tidl.backends.plan.builder import PlanBuilder
from tidl.backends.plan.views import Order, unsigned_flip
from tidl.graph.ops import ArgMax, Blending, Resize, Samples
from tidl.graph.ops.base import Tensors
from tidl.graph.ops.sampling import FRACTION_BITS
from tidl.graph.ops.window import image_axes, image_shape
from tidl.graph.tensor import Array, Tensor

# Sample of _core/kernels/resize.pyx.
_SAMPLE = np.dtype([("first", "i4"), ("second", "i4"), ("share", "i4"), ("fraction", "f4")])
# If a byte, both fractions and a half fit float32's 24 bits, the faster fixed blend equals it.
_SPARE_BITS = 16
_CYCLES_PER_OUTPUT = 0.3  # An estimate, which only sets the number of parts.


def lower_resize(builder: PlanBuilder, op: Resize, inputs: Tensors, outputs: Tensors) -> str:
    (source,), (output,), machine = inputs, outputs, builder.machine
    # An argmax wants planes, and the transposition is cheaper before the image grows.
    feeds_argmax = any(isinstance(r.op, ArgMax) for r in builder.network.consumers[output.name])
    planar = feeds_argmax or not builder.has(source, image_order(op.channels_last, planar=False))
    order = image_order(op.channels_last, planar)
    rows, columns = op.samples(source)
    down, across = image_axes(op.channels_last)[2:]
    if op.is_nearest(source) and not (planar or source.is_byte):
        sides = zip((rows, columns), (down, across), strict=True)
        if all(_repeats_each(samples.first, source.shape[axis]) for samples, axis in sides):
            return _lower_repeating(builder, source, output, order)
    image = builder.read(source, order)
    if op.is_nearest(source):
        wider = take(builder, image, across, columns.first)
        builder.define(output, take(builder, wider, down, rows.first))
        return "gather"
    batch, channels, height, width = image_shape(source, op.channels_last)
    kernel = (Bilinear if source.is_byte else FloatBilinear)(
        machine.isa,
        (batch * channels, height, width, 1) if planar else (batch, height, width, channels),
        _packed(rows),
        _packed(columns),
        unsigned_flip(source),
        source.is_byte
        and op.blending is Blending.FLOAT32
        and _bits(rows) + _bits(columns) >= _SPARE_BITS,
        machine.parts(output.size * _CYCLES_PER_OUTPUT, len(rows.first)),
    )
    builder.emit(kernel, [image], [builder.write(output, order)])
    return f"{'' if source.is_byte else 'float '}bilinear ({machine.name})"


def _repeats_each(positions: Array, side: int) -> bool:
    return bool(np.array_equal(positions, np.arange(side).repeat(len(positions) // side)))


def _lower_repeating(builder: PlanBuilder, source: Tensor, output: Tensor, order: Order) -> str:
    """One copy, which may go straight into a concatenation."""
    image = builder.read(source, order, spaced=True).transposed(order)
    batch, height, width, channels = image.shape
    result = builder.write(output, order, spaced=True).transposed(order)
    shape = (batch, height, result.shape[1] // height, width, result.shape[2] // width, channels)
    once, repeated = image.reshaped((batch, height, 1, width, 1, channels)), result.reshaped(shape)
    assert once and repeated
    builder.copy(once.broadcast(shape), repeated)
    return "copy"


def _bits(samples: Samples) -> int:
    """What holds every fraction exactly in fixed point, or more than float32 can spare."""
    exact = (n for n in range(FRACTION_BITS + 1) if not np.any(samples.fractions * (1 << n) % 1))
    return next(exact, _SPARE_BITS)


def _packed(samples: Samples) -> Array:
    packed = np.zeros(len(samples.first), _SAMPLE)
    packed["first"], packed["second"] = samples.first, samples.second
    packed["share"], packed["fraction"] = samples.fixed_fractions(), samples.fractions
    return packed
