"""Lowers functions of several byte tensors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.elementwise import FittedSum, Fold, Pair, PairTable
from tidl.backends.acc.linear_fit import LinearFit, fit_table
from tidl.backends.acc.requantization import pack_requantization, scalar_requantization
from tidl.backends.plan.builder import Declined, PlanBuilder
from tidl.backends.plan.machine import Machine
from tidl.backends.plan.views import Order, View, model_order, unsigned_flip, unsigned_zero
from tidl.graph.ops import Elementwise
from tidl.graph.ops.base import Tensors
from tidl.graph.sizes.tape import per_size, same_shape
from tidl.graph.tensor import Array, Tensor

_VECTOR_CYCLES, _SCALAR_CYCLES = 0.15, 1.0  # Estimates for a value, which only set the parts.


def lower_elementwise(
    builder: PlanBuilder, op: Elementwise, inputs: Tensors, outputs: Tensors
) -> str:
    (output,) = outputs
    if not output.is_byte:
        raise Declined(f"its {op.function} gives int8 or uint8, not {output.dtype}")
    name, kernel = elementwise_kernel(builder.machine, op, inputs, output)
    whole = [
        t
        for t in inputs
        if same_shape(t.shape, output.shape) and t.name not in builder.network.constants
    ]
    order = builder.views(whole[0])[0].order if whole else model_order(output)
    operands = [_expanded(builder, tensor, output, order) for tensor in inputs]
    builder.emit(kernel, operands, [builder.write(output, order)], in_place=True)
    return name


def _expanded(builder: PlanBuilder, tensor: Tensor, output: Tensor, order: Order) -> View:
    if same_shape(tensor.shape, output.shape):
        return builder.read(tensor, order)
    expanded = builder.temporary(replace(tensor, shape=output.shape), order)
    builder.copy(builder.views(tensor)[0].broadcast(output.shape), expanded)
    return expanded


def elementwise_kernel(
    machine: Machine, op: Elementwise, inputs: Tensors, output: Tensor
) -> tuple[str, Kernel]:
    isa, count, zeros = machine.isa, output.size, [unsigned_zero(tensor) for tensor in inputs]
    parts = machine.parts(count * _VECTOR_CYCLES, count)
    if op.requantization is not None and op.table is None and len(inputs) == 2:
        first, second = op.gains[0], -op.gains[1] if op.function == "subtract" else op.gains[1]
        if op.function in ("add", "subtract") and max(abs(first), abs(second)) < 2**15:
            start, bound = -first * zeros[0] - second * zeros[1], 255 * (abs(first) + abs(second))
            requant = pack_requantization(op.requantization, output, start, 0, bound)
            kernel = per_size(Pair)(isa, requant, count, first, second, False, parts)
            return f"add ({machine.name})", kernel
        if op.function == "multiply" and op.gains == (1, 1):
            requant = pack_requantization(op.requantization, output, 0, 0, 255 * 255)
            kernel = per_size(Pair)(isa, requant, count, zeros[0], zeros[1], True, parts)
            return f"multiply ({machine.name})", kernel

    scalar_parts = machine.parts(count * _SCALAR_CYCLES, count)
    if len(inputs) == 2:
        values = [inputs[0].every_value()[:, None], inputs[1].every_value()]
        with np.errstate(all="ignore"):
            table = (
                op.table
                if op.table is not None
                else op.compute(values, inputs, [replace(output, shape=(256, 256))])[0]
            )
        held = np.ascontiguousarray(table.view(np.uint8) ^ np.uint8(unsigned_flip(output)))
        if fit := _as_sum(op, held, inputs, output):
            return f"add ({machine.name})", per_size(FittedSum)(isa, fit._asdict(), count, parts)
        return "table of pairs", per_size(PairTable)(isa, held, count, scalar_parts)
    if op.requantization is None:
        raise Declined(f"its {op.function} of {len(inputs)} inputs has no integer rule")
    terms = (np.arange(256) - np.array(zeros)[:, None]) * np.array(op.gains, np.int64)[:, None]
    return "fold", per_size(Fold)(
        isa,
        scalar_requantization(op.requantization, output),
        op.function,
        terms,
        count,
        scalar_parts,
    )


def _as_sum(op: Elementwise, table: Array, inputs: Tensors, output: Tensor) -> LinearFit | None:
    if op.function not in ("add", "subtract"):
        return None
    first, second = ((tensor.scale or 1) / (output.scale or 1) for tensor in inputs)
    second = -second if op.function == "subtract" else second
    zero = first * unsigned_zero(inputs[0]) + second * unsigned_zero(inputs[1])
    return fit_table(table, (first, second), unsigned_zero(output) - zero)
