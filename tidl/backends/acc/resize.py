"""Lowers nearest and bilinear resizing."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.resize import Bilinear, FloatBilinear
from tidl.backends.acc.conv.lowering import image_order
from tidl.backends.acc.movement import take
from tidl.backends.plan.builder import Declined, PlanBuilder
from tidl.backends.plan.machine import Machine
from tidl.backends.plan.views import Order, unsigned_flip
from tidl.graph.ops import ArgMax, Blending, Resize, Samples
from tidl.graph.ops.base import Tensors
from tidl.graph.ops.sampling import FRACTION_BITS
from tidl.graph.ops.window import image_axes, image_shape
from tidl.graph.sizes.tape import per_size, surely_equal
from tidl.graph.tensor import FLOAT32, Array, Tensor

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
    batch, channels, height, width = image_shape(source, op.channels_last)
    rows, columns = per_size(Resize.samples_at)(op, height, width)
    down, across = image_axes(op.channels_last)[2:]
    is_nearest = _is_nearest(rows) and _is_nearest(columns)
    if not (is_nearest or source.is_byte or source.dtype == FLOAT32):
        raise Declined(f"it blends only bytes and float32, not {source.dtype}")
    may_repeat = is_nearest and not planar and (not source.is_byte or channels >= 16)
    if may_repeat and surely_equal(_strays(rows, height) + _strays(columns, width), 0):
        return _lower_repeating(builder, source, output, order)
    image = builder.read(source, order)
    if is_nearest:
        for axis, along in ((across, columns), (down, rows)):
            image = take(builder, image, axis, _positions(along), output.shape[axis])
        builder.define(output, image)
        return "gather"
    sizes = (batch * channels, height, width, 1) if planar else (batch, height, width, channels)
    kernel = _bilinear(
        machine,
        sizes,
        rows,
        columns,
        replace(source, shape=()),
        op.blending,
        machine.parts(output.size * _CYCLES_PER_OUTPUT, output.shape[down]),
    )
    builder.emit(kernel, [image], [builder.write(output, order)])
    return f"{'' if source.is_byte else 'float '}bilinear ({machine.name})"


@per_size
def _is_nearest(samples: Samples) -> bool:
    return not samples.fractions.any()


@per_size
def _positions(samples: Samples) -> Array:
    return samples.first


@per_size
def _strays(samples: Samples, side: int) -> int:
    """How many positions are not those that repeating each pixel equally often gives."""
    if len(samples.first) % side:
        return len(samples.first)
    return int(np.count_nonzero(np.arange(side) != samples.first.reshape(side, -1).T))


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


@per_size
def _bilinear(
    machine: Machine,
    sizes: tuple[int, int, int, int],
    rows: Samples,
    columns: Samples,
    source: Tensor,
    blending: Blending,
    parts: int,
) -> Kernel:
    may_round = source.is_byte and blending is Blending.FLOAT32
    in_floats = may_round and _bits(rows) + _bits(columns) >= _SPARE_BITS
    return (Bilinear if source.is_byte else FloatBilinear)(
        machine.isa, sizes, _packed(rows), _packed(columns), unsigned_flip(source), in_floats, parts
    )


def _bits(samples: Samples) -> int:
    """What holds every fraction exactly in fixed point, or more than float32 can spare."""
    exact = (n for n in range(FRACTION_BITS + 1) if not np.any(samples.fractions * (1 << n) % 1))
    return next(exact, _SPARE_BITS)


def _packed(samples: Samples) -> Array:
    packed = np.zeros(len(samples.first), _SAMPLE)
    packed["first"], packed["second"] = samples.first, samples.second
    packed["share"], packed["fraction"] = samples.fixed_fractions(), samples.fractions
    return packed
