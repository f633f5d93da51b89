"""Lowers products of two tensors, in bytes or floats, and attention."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import call

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels import products
from tidl.backends.acc.floats.followers import Followers
from tidl.backends.acc.geometry import ceil_div
from tidl.backends.acc.requantization import pack_requantization, require_int32_sums
from tidl.backends.plan.attention import Attention
from tidl.backends.plan.builder import Declined, PlanBuilder
from tidl.backends.plan.views import Order, View, model_order, unsigned_flip, unsigned_zero
from tidl.graph.ops import MatrixProduct, Transpose
from tidl.graph.ops.base import Tensors
from tidl.graph.sizes.tape import per_size
from tidl.graph.sizes.tracing import smaller
from tidl.graph.tensor import FLOAT32, Array, Shape, Tensor

_ROWS_AT_ONCE = 24  # As in _core/kernels/products.pyx.
_CYCLES_PER_MAC = 1 / 32  # An estimate, which only sets the number of parts.


def lower_matrix_product(
    builder: PlanBuilder, op: MatrixProduct, inputs: Tensors, outputs: Tensors
) -> str:
    (output,), finish = outputs, None
    if op.requantization is not None:
        bound = 255 * 255 * inputs[0].shape[-1]
        require_int32_sums(bound)
        # Every block of columns starts at the requantization's first channel.
        start = np.zeros(builder.machine.block_channels, np.int64)
        finish = per_size(pack_requantization)(
            op.requantization, replace(output, shape=()), start, 0, bound
        )
    elif any(tensor.dtype != FLOAT32 for tensor in (*inputs, output)):
        raise Declined("its product has no integer rule")
    _emit(builder, products.Product, finish, inputs, output, op.macs(inputs, outputs))
    return f"{'float ' if finish is None else ''}matrix product ({builder.machine.name})"


def lower_attention(builder: PlanBuilder, op: Attention, inputs: Tensors, outputs: Tensors) -> str:
    values = _matrix(inputs[2], builder.views(inputs[2])[0])
    make = partial(products.Attention, values=values, beta=op.beta, zeroes_nan=op.zeroes_nan)
    _emit(builder, make, None, inputs, outputs[0], op.macs(inputs, outputs))
    return f"attention ({builder.machine.name})"


def _emit(
    builder: PlanBuilder,
    make: Callable[..., Kernel],
    finish: Kernel | None,
    inputs: Tensors,
    output: Tensor,
    macs: int,
) -> None:
    machine, (*batch, rows, _) = builder.machine, output.shape
    sources = [builder.views(tensor)[0] for tensor in inputs]
    result = builder.write(output, _order_wanted(builder, output))
    strides = [view.broadcast((*batch, *view.shape[-2:])).strides for view in (*sources, result)]
    count, runs = math.prod(batch), ceil_div(rows, _ROWS_AT_ONCE)
    parts = machine.parts(macs * _CYCLES_PER_MAC, count * runs)
    chunks = smaller(ceil_div(parts, count), runs)
    kernel = per_size(call)(
        make,
        machine.isa,
        Followers(output).epilogue(None, (result.strides[-2], 0, 0)) if finish is None else finish,
        *map(_matrix, inputs[:2], sources),
        _starts(batch, [each[:-2] for each in strides]),
        result.strides[-2],
        chunks,
        chunks * smaller(parts, count),
    )
    builder.emit(kernel, sources, [result])


@per_size
def _starts(batch: list[int], strides: list[Shape]) -> Array:
    """For each matrix of the batch, its offset in each operand."""
    places = np.indices(batch).reshape(len(batch), -1).T if batch else np.zeros((1, 0), np.int64)
    return np.ascontiguousarray(places @ np.array(strides, np.int64).T)


def _matrix(tensor: Tensor, view: View) -> tuple[int, ...]:
    flip = view.flip ^ unsigned_flip(tensor)
    return *view.shape[-2:], *view.strides[-2:], flip, unsigned_zero(tensor)


def _order_wanted(builder: PlanBuilder, output: Tensor) -> Order:
    """Attention's heads are written side by side, as the next layer reads them."""
    reader = builder.only_reader(output)
    if reader and isinstance(reader.op, Transpose) and reader.op.order[-1] == len(output.shape) - 1:
        return reader.op.order
    return model_order(output)
