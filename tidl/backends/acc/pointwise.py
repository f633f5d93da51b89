"""Lowers functions of one value: tables between bytes, and conversions to and from float32."""

from __future__ import annotations

import numpy as np

from tidl._core.kernels.movement import Conversion
from tidl.backends.plan.builder import Declined, PlanBuilder
from tidl.backends.plan.views import View, unsigned_flip, unsigned_zero
from tidl.graph.ops import Pointwise
from tidl.graph.ops.base import Tensors
from tidl.graph.tensor import FLOAT32, Array, Tensor

_CONVERSION_CYCLES = 0.3  # An estimate for a value, which only sets the number of parts.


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


def real_twin(builder: PlanBuilder, tensor: Tensor) -> Tensor:
    """A float32 tensor to convert this one to or from, unless it is one."""
    if tensor.dtype == FLOAT32:
        return tensor
    return Tensor(builder.unused_name(f"{tensor.name} as float"), tensor.shape, FLOAT32)


def convert(builder: PlanBuilder, source: Tensor, output: Tensor, ties_away: bool = False) -> None:
    """Quantize or dequantize."""
    machine, held = builder.machine, builder.views(source)[0]
    if not (held.is_dense(held.order) and held.flip == unsigned_flip(source)):
        held = builder.read(source, held.order)
    scaled = output if output.is_byte else source
    parts = machine.parts(source.size * _CONVERSION_CYCLES, source.size)
    kernel = Conversion(
        machine.isa,
        source.size,
        scaled.scale or 1.0,
        unsigned_zero(scaled),
        output.is_byte,
        ties_away,
        parts,
    )
    builder.emit(kernel, [held], [builder.write(output, held.order)])
