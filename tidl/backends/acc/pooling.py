"""Lowers maximum and average pooling."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import call

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.pooling import FloatPool, PackedAverage, PackedPool, PlanarHalving
from tidl.backends.acc.conv.lowering import image_order
from tidl.backends.acc.geometry import geometry
from tidl.backends.acc.requantization import require_int32_sums
from tidl.backends.plan.builder import Declined, PlanBuilder
from tidl.backends.plan.views import unsigned_flip, unsigned_zero
from tidl.graph.ops import AveragePool, Averaging, MaxPool, Pool, Window
from tidl.graph.ops.base import Tensors
from tidl.graph.ops.window import image_shape
from tidl.graph.sizes.tape import is_fixed, per_size, same_shape
from tidl.graph.sizes.tracing import smaller
from tidl.graph.tensor import FLOAT32, Array, Tensor

_TIES = {Averaging.RESCALED: "even", Averaging.HALF_UP: "up", Averaging.HALF_AWAY: "away"}
_CYCLES_PER_TAP = 0.03  # An estimate, which only sets the number of parts.


def lower_max_pool(builder: PlanBuilder, op: MaxPool, inputs: Tensors, outputs: Tensors) -> str:
    (source,), (output,), window = inputs, outputs, op.window
    if is_fixed(window) and window == Window((1, 1)) and same_shape(source.shape, output.shape):
        builder.define(output, builder.views(source)[0])
        return "view"
    if source.dtype == FLOAT32:
        _lower_packed(builder, op, source, output, FloatPool)
        return f"float max pool ({builder.machine.name})"
    halves = same_shape((*window.kernel, *window.strides, *window.dilations), (2, 2, 2, 2, 1, 1))
    planar = image_order(op.channels_last, planar=True)
    if not (halves and same_shape(window.pads[:2], (0, 0)) and builder.has(source, planar)):
        _lower_packed(builder, op, source, output, PackedPool)
        return f"max pool ({builder.machine.name})"
    batch, channels, height, width = image_shape(source, op.channels_last)
    size = image_shape(output, op.channels_last)[2:]
    shape = geometry(window, batch * channels, (height, width), size, (1, 1))
    parts = builder.machine.parts(source.size * _CYCLES_PER_TAP * 4, size[0])
    kernel = per_size(PlanarHalving)(
        builder.machine.isa, shape, smaller(parts, builder.machine.threads)
    )
    builder.emit(kernel, [builder.read(source, planar)], [builder.write(output, planar)])
    return f"planar max pool ({builder.machine.name})"


def lower_average_pool(
    builder: PlanBuilder, op: AveragePool, inputs: Tensors, outputs: Tensors
) -> str:
    (source,), (output,) = inputs, outputs
    divisors = _divisors(op, source)
    if source.dtype == output.dtype == FLOAT32:
        _lower_packed(builder, op, source, output, partial(FloatPool, divisors=divisors))
        return f"float average pool ({builder.machine.name})"
    require_int32_sums(255 * op.window.kernel[0] * op.window.kernel[1])
    zeros, gain = (unsigned_flip(source), unsigned_flip(output)), 1.0
    if op.averaging is Averaging.RESCALED:
        if source.scale is None or output.scale is None:
            raise Declined("its average needs a scale on both sides")
        zeros, gain = (unsigned_zero(source), unsigned_zero(output)), source.scale / output.scale
    make = partial(
        PackedAverage,
        divisors=divisors,
        input_zero=zeros[0],
        output_zero=zeros[1],
        gain=gain,
        ties=_TIES[op.averaging],
    )
    _lower_packed(builder, op, source, output, make)
    return f"average pool ({builder.machine.name})"


@per_size
def _divisors(op: AveragePool, source: Tensor) -> Array:
    return op.divisors(source).astype(np.int32)


@per_size
def _columns(op: Pool, width: int, outputs: int, stride: int) -> Array:
    """For each output, the offset of its first tap in the image, and how many taps lie there."""
    positions = op.window.positions(1, outputs)
    first = np.where(positions < 0, width, positions).min(axis=1)
    return np.stack([first * stride, op.tap_counts(1, width, outputs)], axis=1).astype(np.int32)


def _lower_packed(
    builder: PlanBuilder, op: Pool, source: Tensor, output: Tensor, make: Callable[..., Kernel]
) -> None:
    order = image_order(op.channels_last, planar=False)
    image = builder.read(source, order, spaced=not source.is_byte)
    result = builder.write(output, order, spaced=True)
    strides = image.pixel_stride(order) or 0, result.pixel_stride(order) or 0
    batch, channels, height, width = image_shape(source, op.channels_last)
    size = image_shape(output, op.channels_last)[2:]
    columns = _columns(op, width, size[1], strides[0])
    shape = geometry(op.window, channels * image.item_bytes, (height, width), size, strides)
    taps = output.nbytes * op.window.kernel[0] * op.window.kernel[1]
    parts = builder.machine.parts(taps * _CYCLES_PER_TAP, size[0])
    kernel = per_size(call)(make, builder.machine.isa, shape, columns, parts)
    builder.emit_batch(kernel, batch, [image], result)
