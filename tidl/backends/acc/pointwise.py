"""Lowers functions of one value: tables between bytes, and conversions to and from float32."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tidl._core.kernels.movement import Conversion, GatedConversion, RowConversion
from tidl.backends.plan.builder import Declined, PlanBuilder
from tidl.backends.plan.machine import Machine
from tidl.backends.plan.views import Order, View, unsigned_flip, unsigned_zero
from tidl.graph.ops import ChannelScaling, Pointwise
from tidl.graph.ops.base import Tensors
from tidl.graph.sizes.tape import per_size, same_shape
from tidl.graph.tensor import FLOAT32, UINT8, Array, Tensor

_CONVERSION_CYCLES = 0.3  # An estimate for a value, which only sets the number of parts.
_TOKEN_BYTES = 8  # Token of micro/microkernels.h.


def held_tables(results: Array, source: Tensor, held: View, target: View) -> Array:
    """Tables in the order of `Tensor.every_value`, remade for bytes as two views hold them."""
    entries = np.arange(256) ^ held.flip ^ unsigned_flip(source)
    return np.asarray(results.view(np.uint8)[..., entries] ^ np.uint8(target.flip))


def is_identity(table: Array) -> bool:
    return bool(np.array_equal(table, np.arange(256)))


def lower_pointwise(builder: PlanBuilder, op: Pointwise, inputs: Tensors, outputs: Tensors) -> str:
    (source,), (output,) = inputs, outputs
    if source.is_byte and output.is_byte:
        held = builder.views(source)[0]
        result = builder.write(output, held.order, spaced=bool(held.shape))
        table = held_tables(op.tabulate(source, output), source, held, result)
        builder.look_up(held, result, table)
        return f"table ({builder.machine.name})"
    ties_away = op.function == "round_away" and op.parameters == (output.scale,)
    scaled = [tensor for tensor in (source, output) if tensor.scale is not None]
    if (
        scaled
        and FLOAT32 in (source.dtype, output.dtype)
        and (op.function == "identity" or ties_away)
    ):
        convert(builder, source, output, ties_away)
        return f"{'quantize' if output.is_byte else 'dequantize'} ({builder.machine.name})"
    raise Declined(f"it has no kernel for {op.function} from {source.dtype} to {output.dtype}")


def pack_scaling(machine: Machine, op: ChannelScaling, stored: Tensor, quantizes: bool) -> Array:
    """Its gains and its offsets, between floats and the bytes as kernels hold them."""
    gains, offsets = op.gains.astype(np.float64), op.offsets.astype(np.float64)
    scale, zero = stored.scale or 1.0, unsigned_zero(stored)
    packed = machine.allocate(2 * (len(gains) + machine.block_channels), np.float32).reshape(2, -1)
    with np.errstate(all="ignore"):
        packed[:, : len(gains)] = (
            (gains / scale, offsets / scale + zero)
            if quantizes
            else (gains * scale, offsets - zero * scale * gains)
        )
    return packed


def channels_innermost(builder: PlanBuilder, tensor: Tensor, axis: int) -> Order:
    return (*(other for other in builder.views(tensor)[0].order if other != axis), axis)


def lower_channel_scaling(
    builder: PlanBuilder, op: ChannelScaling, inputs: Tensors, outputs: Tensors
) -> str:
    (source,), (output,), quantizes = inputs, outputs, outputs[0].is_byte
    stored = replace(output if quantizes else source, shape=())
    scaling = builder.machine.packed(pack_scaling, op, stored, quantizes)
    order = channels_innermost(builder, source, op.axis)
    held = builder.read(source, order, spaced=True)
    _convert_rows(builder, held, builder.write(output, order, spaced=True), order, scaling)
    return f"{'quantize' if quantizes else 'dequantize'} by channel ({builder.machine.name})"


def fuse_gate(builder: PlanBuilder, inputs: Tensors, product: Tensor) -> bool:
    """Squeeze-and-excite: takes on a product by a gate for each channel, if it is quantized."""
    layer, machine = builder.only_reader(product), builder.machine
    if not (layer and isinstance(layer.op, ChannelScaling) and layer.op.axis > 0):
        return False
    axis, images = layer.op.axis, product.shape[0]
    each = tuple(side if at in (0, axis) else 1 for at, side in enumerate(product.shape))
    source, gates = inputs if same_shape(inputs[0].shape, product.shape) else inputs[::-1]
    if not (same_shape(source.shape, product.shape) and same_shape(gates.shape, each)):
        return False
    output = builder.fuse(layer)
    order = (*(at for at in range(len(each)) if at != axis), axis)
    held, result = (
        builder.read(source, order, spaced=True),
        builder.write(output, order, spaced=True),
    )
    scaling = machine.packed(pack_scaling, layer.op, replace(output, shape=()), True)
    rows = source.size // gates.size
    kernel = _row_kernel(GatedConversion, machine, rows, held, result, order, scaling)
    builder.emit_batch(kernel, images, [held, builder.read(gates, order)], result)
    return True


def as_tokens(builder: PlanBuilder, rows: View) -> View:
    """A matrix of floats as bytes. After each row come its step and its least value."""
    count, depth = rows.shape
    spaced = Tensor("", (count, (depth + _TOKEN_BYTES + 7) // 8 * 8), UINT8)
    tokens = builder.temporary(spaced, (0, 1))
    _convert_rows(builder, rows, tokens, (0, 1), None)
    return tokens


def _convert_rows(
    builder: PlanBuilder, source: View, target: View, order: Order, scaling: Array | None
) -> None:
    rows = source.size // source.shape[order[-1]]
    kernel = _row_kernel(RowConversion, builder.machine, rows, source, target, order, scaling)
    builder.emit(kernel, [source], [target])


def _row_kernel(
    kind: type[RowConversion],
    machine: Machine,
    rows: int,
    source: View,
    target: View,
    order: Order,
    scaling: Array | None,
) -> RowConversion:
    sizes = rows, source.shape[order[-1]]
    strides = source.pixel_stride(order) or 0, target.pixel_stride(order) or 0
    parts = machine.parts(rows * sizes[1] * _CONVERSION_CYCLES, rows)
    return per_size(kind)(machine.isa, sizes, strides, scaling, target.item_bytes == 1, parts)


def real_twin(builder: PlanBuilder, tensor: Tensor) -> Tensor:
    """A float32 tensor to convert this one to or from, unless it is one."""
    if tensor.dtype == FLOAT32:
        return tensor
    return Tensor(builder.unused_name(f"{tensor.name} as float"), tensor.shape, FLOAT32)


def as_floats(builder: PlanBuilder, tensor: Tensor) -> Tensor:
    if (twin := real_twin(builder, tensor)) is not tensor:
        convert(builder, tensor, twin)
    return twin


def convert(builder: PlanBuilder, source: Tensor, output: Tensor, ties_away: bool = False) -> None:
    """Quantize or dequantize."""
    machine, held = builder.machine, builder.views(source)[0]
    if not (held.is_dense(held.order) and held.flip == unsigned_flip(source)):
        held = builder.read(source, held.order)
    scaled = output if output.is_byte else source
    parts = machine.parts(source.size * _CONVERSION_CYCLES, source.size)
    kernel = per_size(Conversion)(
        machine.isa,
        source.size,
        scaled.scale or 1.0,
        unsigned_zero(scaled),
        output.is_byte,
        ties_away,
        parts,
    )
    builder.emit(kernel, [held], [builder.write(output, held.order)])
