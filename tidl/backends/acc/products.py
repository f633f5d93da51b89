"""Lowers products of two tensors, in bytes or floats, and attention."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import call

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels import products
from tidl.backends.acc.floats.followers import Followers
from tidl.backends.acc.geometry import ceil_div
from tidl.backends.acc.pointwise import as_floats, convert, real_twin
from tidl.backends.acc.requantization import pack_requantization, require_int32_sums
from tidl.backends.acc.scores import Operand, Stages
from tidl.backends.plan.attention import Attention, Link
from tidl.backends.plan.builder import Declined, PlanBuilder
from tidl.backends.plan.machine import Machine
from tidl.backends.plan.views import Order, model_order, unsigned_flip, unsigned_zero
from tidl.graph.fixed_point import Requantization, Rounding
from tidl.graph.ops import MatrixProduct, Transpose
from tidl.graph.ops.base import Tensors
from tidl.graph.sizes.tape import per_size
from tidl.graph.sizes.tracing import smaller
from tidl.graph.tensor import FLOAT32, Array, Shape, Tensor

_ROWS_AT_ONCE = 24  # As in _core/kernels/scores.pxd.
_CYCLES_PER_MAC = 1 / 32  # An estimate, which only sets the number of parts.


def lower_matrix_product(
    builder: PlanBuilder, op: MatrixProduct, inputs: Tensors, outputs: Tensors
) -> str:
    (output,), machine = outputs, builder.machine
    if op.requantization is not None:
        require_int32_sums(255 * 255 * inputs[0].shape[-1])
    elif any(tensor.dtype != FLOAT32 for tensor in (*inputs, output)):
        raise Declined("its product has no integer rule")
    left, right = (Operand(x, builder.views(x)[0], output.shape[:-2]) for x in inputs)
    view = builder.write(output, _order_wanted(builder, output))
    first = _multiplier(machine, op, _matrix(left), _matrix(right), output, view.strides[-2])
    operands = [left, right, Operand(output, view, output.shape[:-2])]
    _emit(builder, products.Product, first, operands, op.macs(inputs, outputs))
    return f"{'' if op.requantization else 'float '}matrix product ({machine.name})"


def lower_attention(builder: PlanBuilder, op: Attention, inputs: Tensors, outputs: Tensors) -> str:
    (first, *_, last), machine = op.links, builder.machine
    assert isinstance(first.op, MatrixProduct) and isinstance(last.op, MatrixProduct)
    queries, keys = _factors(builder, first.op, first)[:: -1 if first.is_transposed else 1]
    (values,) = _factors(builder, last.op, last)
    rows, count = queries.view.shape[-2], keys.view.shape[-1]
    # As floats, an odd number of cache lines keeps the rows out of each other's sets.
    pitch = (count + 15) // 32 * 32 + 16
    stages = Stages(builder, op, count)

    output = outputs[0] if last.op.requantization else real_twin(builder, outputs[0])
    view = builder.write(output, _order_wanted(builder, output, last.is_transposed))
    result = Operand(output, view, values.batch).transposed(last.is_transposed)
    scores, weights = first.output, last.inputs[last.place]
    size = 1 if last.op.requantization else 4
    band = rows, count, size * pitch, size, 0, unsigned_zero(weights)
    second = _multiplier(machine, last.op, band, _matrix(values), output, result.view.strides[-2])
    make = partial(products.Attention, stages=stages.chain(), second=second, pitch=pitch)
    if first.op.requantization:
        scorer = _multiplier(machine, first.op, _matrix(queries), _matrix(keys), scores, pitch)
    else:
        scorer = per_size(products.Multiplier)(
            machine.isa, None, _matrix(queries), _matrix(keys), 4 * pitch
        )
    operands = [queries, keys, *stages.masks, values, result]
    _emit(builder, make, scorer, operands, op.macs(inputs, outputs))
    if output is not outputs[0]:
        convert(builder, output, outputs[0])
    has_rules = first.op.requantization is not None and last.op.requantization is not None
    is_exact = has_rules and all(link.is_in_bytes for link in op.links)
    return f"attention{' in bytes' if is_exact else ''} ({machine.name})"


def _factors(builder: PlanBuilder, op: MatrixProduct, link: Link) -> list[Operand]:
    """Those besides the scores, turned as if each query's scores lay along a row."""
    tensors = [x if op.requantization else as_floats(builder, x) for x in link.others]
    factors = [Operand(x, builder.views(x)[0], link.output.shape[:-2]) for x in tensors]
    return [factor.transposed(link.is_transposed) for factor in factors]


def _multiplier(
    machine: Machine, op: MatrixProduct, left: Shape, right: Shape, output: Tensor, stride: int
) -> products.Multiplier:
    finish: Kernel
    if op.requantization is None:
        finish = Followers(output).epilogue(None, (stride, 0, 0))
    else:
        finish = _packed(machine, op.requantization, replace(output, shape=()), left[1])
    return per_size(products.Multiplier)(machine.isa, finish, left, right, stride)


@per_size
def _packed(machine: Machine, rule: Requantization, output: Tensor, depth: int) -> Kernel:
    # Every block of columns starts at the requantization's first channel.
    start = np.zeros(machine.block_channels, np.int64)
    return pack_requantization(_in_float32(rule, output), output, start, 0, 255 * 255 * depth)


def _in_float32(rule: Requantization, output: Tensor) -> Requantization:
    """A float32 rule with the very bytes of a float64 one, which is scalar. Else the rule itself.

    Both only rise, so they are equal if they agree on either side of every step.
    """
    if rule.rounding is not Rounding.FLOAT64 or rule.slopes is not None:
        return rule
    gain = float(rule.gains[0])
    if not 2**-22 < gain < 1:
        return rule
    steps = np.floor((np.arange(-256, 256) + 0.5) / gain).astype(np.int64)
    sums, nearest = np.add.outer(steps, (-1, 0, 1, 2)).ravel(), np.array([gain], np.float32)
    wanted = rule.apply(sums, output)
    for gains in (nearest, np.nextafter(nearest, 1), np.nextafter(nearest, 0)):
        cheaper = replace(rule, rounding=Rounding.FLOAT32, multipliers=gains)
        if np.array_equal(cheaper.apply(sums, output), wanted):
            return cheaper
    return rule


def _emit(
    builder: PlanBuilder,
    make: Callable[..., Kernel],
    first: products.Multiplier,
    operands: Sequence[Operand],
    macs: int,
) -> None:
    machine, (*sources, result) = builder.machine, [operand.view for operand in operands]
    *batch, rows, _ = result.shape
    count, runs = math.prod(batch), ceil_div(rows, _ROWS_AT_ONCE)
    parts = machine.parts(macs * _CYCLES_PER_MAC, count * runs)
    chunks = smaller(ceil_div(parts, count), runs)
    strides = [x.view.broadcast((*x.batch, *x.view.shape[-2:])).strides[:-2] for x in operands]
    starts = _starts(count, [x.batch for x in operands], strides, [x.first for x in operands])
    kernel = per_size(call)(
        make, machine.isa, first, starts, chunks, chunks * smaller(parts, count)
    )
    builder.emit(kernel, sources, [result])


@per_size
def _starts(count: int, batches: list[Shape], strides: list[Shape], firsts: list[int]) -> Array:
    """For each matrix, its offset in each operand."""
    starts = np.zeros((count, len(batches)), np.int64)
    for column, batch, steps, first in zip(starts.T, batches, strides, firsts, strict=True):
        if batch:
            column[:] = np.dot(steps, np.unravel_index(np.arange(first, first + count), batch))
    return starts


def _matrix(operand: Operand) -> Shape:
    tensor, view = operand.tensor, operand.view
    flip = view.flip ^ unsigned_flip(tensor)
    return *view.shape[-2:], *view.strides[-2:], flip, unsigned_zero(tensor)


def _order_wanted(builder: PlanBuilder, output: Tensor, is_transposed: bool = False) -> Order:
    """Attention's heads are written side by side, as the next layer reads them."""
    rank = len(output.shape)
    if is_transposed:
        # Its heads and their rows are an image's channels.
        outer = rank - 2 - (rank > 3)
        return *range(outer), rank - 1, *range(outer, rank - 1)
    reader = builder.only_reader(output)
    if reader and isinstance(reader.op, Transpose) and reader.op.order[-1] == rank - 1:
        return reader.op.order
    return model_order(output)
