"""Lowers rearrangements. Most cost nothing here: the reader copies only if it needs to."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from operator import call

import numpy as np

from tidl._core.kernels.movement import Take
from tidl.backends.acc.pointwise import held_tables, is_identity
from tidl.backends.acc.regrouping import copy_once
from tidl.backends.plan.builder import Declined, PlanBuilder
from tidl.backends.plan.machine import Machine
from tidl.backends.plan.views import View, model_order
from tidl.graph import ops
from tidl.graph.ops.base import Tensors
from tidl.graph.shapes import with_side
from tidl.graph.sizes.tape import at_first, per_size, same_shape
from tidl.graph.tensor import Array, Tensor

# Piece of micro/microkernels.h.
_PIECE = np.dtype([("picks", "u1", 16), ("source", "i4"), ("completes", "i4")])
_TAKING_CYCLES = 0.3  # An estimate for a byte, which only sets the number of parts.
_LONGEST_PERMUTATION = 1 << 14


def lower_reshape(builder: PlanBuilder, op: ops.Reshape, inputs: Tensors, outputs: Tensors) -> str:
    (source,), (output,) = inputs, outputs
    view = next(filter(None, (v.reshaped(output.shape) for v in builder.views(source))), None)
    if view is None and copy_once(builder, builder.views(source)[0], output):
        return "copy"
    view = view or builder.read(source, model_order(source)).reshaped(output.shape)
    assert view is not None
    builder.define(output, view)
    return "view"


def lower_transpose(
    builder: PlanBuilder, op: ops.Transpose, inputs: Tensors, outputs: Tensors
) -> str:
    builder.define(outputs[0], builder.views(inputs[0])[0].transposed(op.order))
    return "view"


def lower_broadcast(
    builder: PlanBuilder, op: ops.Broadcast, inputs: Tensors, outputs: Tensors
) -> str:
    (output,) = outputs
    source = builder.views(inputs[0])[0].broadcast(output.shape)
    builder.copy(source, builder.write(output, model_order(output)))
    return "copy"


def lower_slice(builder: PlanBuilder, op: ops.Slice, inputs: Tensors, outputs: Tensors) -> str:
    view = builder.views(inputs[0])[0]
    for axis, (start, _, step) in enumerate(op.runs(view.shape)):
        view = view.sliced(axis, start, outputs[0].shape[axis], step)
    builder.define(outputs[0], view)
    return "view"


def lower_split(builder: PlanBuilder, op: ops.Split, inputs: Tensors, outputs: Tensors) -> str:
    view, start = builder.views(inputs[0])[0], 0
    for output in outputs:
        builder.define(output, view.sliced(op.axis, start, output.shape[op.axis]))
        start += output.shape[op.axis]
    return "view"


def lower_concat(builder: PlanBuilder, op: ops.Concat, inputs: Tensors, outputs: Tensors) -> str:
    (output,) = outputs
    on_bytes = all(tensor.is_byte for tensor in (output, *inputs))
    if not on_bytes and any(tensor.dtype != output.dtype for tensor in inputs):
        raise Declined("its concat joins bytes, or tensors of one type")
    largest = max(inputs, key=lambda tensor: at_first(tensor.size))
    whole = builder.define(output, builder.joined(output, builder.views(largest)[0].order))
    start = 0
    for position, source in enumerate(inputs):
        piece = whole.sliced(op.axis, start, source.shape[op.axis])
        start += source.shape[op.axis]
        held = builder.views(source)[0]
        if on_bytes:
            table = held_tables(
                op.conversion(position).tabulate(source, output), source, held, piece
            )
            if not is_identity(table):
                builder.look_up(held, piece, table)
                continue
        if held.block is not piece.block or held.offset != piece.offset:
            builder.copy(replace(held, flip=piece.flip), piece)
    return "concat"


def lower_pad(builder: PlanBuilder, op: ops.Pad, inputs: Tensors, outputs: Tensors) -> str:
    (source,), (output,) = inputs, outputs
    held = builder.views(source)[0]
    if op.mode != "constant":
        held = builder.read(source, held.order)
        for axis, pads in enumerate(op.pads):
            if not same_shape(pads, (0, 0)):
                along = _padded_positions(source.shape[axis], pads, op.mode)
                held = take(builder, held, axis, along, output.shape[axis])
        builder.define(output, held)
        return "gather"
    result = builder.write(output, held.order)
    with np.errstate(all="ignore"):
        fill = builder.literal(np.array(op.value).astype(output.dtype), replace(output, shape=()))
    builder.copy(fill.broadcast(output.shape), result)
    for axis, (before, _) in enumerate(op.pads):
        result = result.sliced(axis, before, source.shape[axis])
    builder.copy(held, result)
    return "copy"


@per_size
def _padded_positions(side: int, pads: tuple[int, int], mode: str) -> Array:
    line = Tensor("", (side,), np.dtype(np.int64))
    return ops.Pad((pads,), mode).compute([np.arange(side)], [line], [line])[0]


def lower_gather(builder: PlanBuilder, op: ops.Gather, inputs: Tensors, outputs: Tensors) -> str:
    (source, positions), (output,) = inputs, outputs
    indices, size = builder.network.constants.get(positions.name), source.shape[op.axis]
    if indices is None or not _lies_inside(indices, size):
        raise Declined("its gather needs constant indices that lie inside the axis")
    held = builder.read(source, builder.views(source)[0].order)
    view = take(builder, held, op.axis, indices, positions.size).reshaped(output.shape)
    assert view is not None
    builder.define(output, view)
    return "gather"


@per_size
def _lies_inside(indices: Array, size: int) -> bool:
    return -size <= int(indices.min()) and int(indices.max()) < size


def take(builder: PlanBuilder, source: View, axis: int, indices: Array, count: int) -> View:
    """Gather along an axis of a dense view in the arena, into a new one of the same order."""
    order, machine, side = source.order, builder.machine, source.shape[axis]
    assert source.is_dense(order)
    result = View.dense(with_side(source.shape, axis, count), source.item_bytes, order, source.flip)
    rows = math.prod(source.shape[outer] for outer in order[: order.index(axis)])
    parts = machine.parts(result.block.size * _TAKING_CYCLES, rows)
    make = _taking(machine, side, result.strides[axis], indices)
    builder.emit(per_size(call)(make, rows, parts), [source], [result])
    return result


@per_size
def _taking(machine: Machine, side: int, item_bytes: int, indices: Array) -> Callable[..., Take]:
    """All that the number of rows leaves alone."""
    indices, pieces = (indices.ravel().astype(np.int64) % side).astype(np.int32), None
    if item_bytes < 16 and len(indices) * item_bytes <= _LONGEST_PERMUTATION:
        sources = indices[:, None].astype(np.int64) * item_bytes + np.arange(item_bytes)
        pieces = _pieces(sources.ravel().tolist())
    return lambda rows, parts: Take(machine.isa, rows, side, item_bytes, indices, pieces, parts)


def _pieces(sources: list[int]) -> Array:
    """Cover each 16 output bytes with the fewest runs of 16 input bytes."""
    pieces = []
    for first in range(0, len(sources), 16):
        wanted = sources[first : first + 16]
        missing = sorted(wanted)
        while missing:
            start = missing[0]
            missing = [at for at in missing if at >= start + 16]
            picks = [at - start if 0 <= at - start < 16 else 128 for at in wanted]
            pieces.append(
                (picks + [128] * (16 - len(wanted)), start, 0 if missing else len(wanted))
            )
    return np.array(pieces, _PIECE)
