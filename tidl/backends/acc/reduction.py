"""Lowers sums, argmax and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tidl._core.kernels.reduction import ArgMax, Softmax, Sum
from tidl.backends.acc.requantization import pack_requantization, require_int32_sums
from tidl.backends.plan.builder import Declined, PlanBuilder
from tidl.backends.plan.machine import Machine
from tidl.backends.plan.views import Order, View, model_order, unsigned_zero
from tidl.graph import ops
from tidl.graph.ops.base import Tensors
from tidl.graph.sizes.tape import at_first, per_size
from tidl.graph.sizes.tracing import larger
from tidl.graph.tensor import INT8, Tensor

_VECTOR_CYCLES, _SOFTMAX_CYCLES = 0.05, 8  # Estimates for a value, which only set the parts.
_LONG_RUN = 16


def lower_reduce(builder: PlanBuilder, op: ops.Reduce, inputs: Tensors, outputs: Tensors) -> str:
    (source,), (output,), machine = inputs, outputs, builder.machine
    if op.requantization is None:
        raise Declined(f"its {op.function} has no integer rule")
    weight = op.count(source) * op.gain
    require_int32_sums(255 * weight)
    requant = per_size(pack_requantization)(
        op.requantization,
        replace(output, shape=()),
        -unsigned_zero(source) * weight,
        0,
        255 * weight,
    )
    held, sizes, result = reduced_views(builder, source, output, op.axes)
    parts = machine.parts(source.size * _VECTOR_CYCLES, larger(sizes[0], sizes[2] // 64))
    builder.emit(per_size(Sum)(machine.isa, sizes, parts, requant, gain=op.gain), [held], [result])
    return f"sum ({machine.name})"


def lower_argmax(builder: PlanBuilder, op: ops.ArgMax, inputs: Tensors, outputs: Tensors) -> str:
    (source,), (output,), machine = inputs, outputs, builder.machine
    if op.smallest or op.last_on_ties or output.dtype == INT8:
        raise Declined("its argmax finds the first largest value, as uint8, int32 or int64")
    held, sizes, result = reduced_views(builder, source, output, (op.axis,))
    parts = machine.parts(source.size * _VECTOR_CYCLES, larger(sizes[0], sizes[2] // 64))
    kernel = per_size(ArgMax)(machine.isa, sizes, parts, index_bytes=output.dtype.itemsize)
    builder.emit(kernel, [held], [result])
    return f"argmax ({machine.name})"


def lower_softmax(builder: PlanBuilder, op: ops.Softmax, inputs: Tensors, outputs: Tensors) -> str:
    (source,), (output,), machine = inputs, outputs, builder.machine
    if output.scale is None or not op.is_tabulated(source, output):
        raise Declined("its softmax is between scaled bytes, and takes no logarithm")
    kernel = softmax_kernel(machine, op, source, output, op.split(source))
    held = builder.read(source, model_order(source))
    builder.emit(kernel, [held], [builder.write(output, model_order(output))])
    return "softmax"


def softmax_kernel(
    machine: Machine, op: ops.Softmax, source: Tensor, output: Tensor, sizes: tuple[int, int, int]
) -> Softmax:
    size, step, scale = math.prod(sizes), op.beta * (source.scale or 1), output.scale or 1
    # Outside these bounds an estimate saves nothing, or its error is not known.
    may_estimate = at_first(size) > 64 and not op.round_down and 1e-5 < scale < 1 and step < 1e6
    return per_size(Softmax)(
        machine.isa,
        sizes,
        machine.parts(size * _SOFTMAX_CYCLES, larger(sizes[0], sizes[2] // 64)),
        exponentials=op.exponentials(source),
        steps_per_unit=1 / scale,
        zero_point=unsigned_zero(output),
        rounds_down=op.round_down,
        step=step if may_estimate else 0,
    )


def reduced_views(
    builder: PlanBuilder, source: Tensor, output: Tensor, axes: Sequence[int]
) -> tuple[View, tuple[int, int, int], View]:
    """The input as (outer, reduced, inner) with a long inner run, those sizes, and the output."""
    kept = [axis for axis in range(len(source.shape)) if axis not in axes]
    # Floats are added in the model's order, whatever the layout.
    own_order = builder.views(source)[0].order if source.is_byte else model_order(source)
    reduced = [axis for axis in own_order if axis in axes]

    def order_at(cut: int) -> Order:
        return (*kept[:cut], *reduced, *kept[cut:])

    def inner_at(cut: int) -> int:
        return math.prod(source.shape[axis] for axis in kept[cut:])

    def is_at_hand(cut: int) -> bool:
        is_long = at_first(inner_at(cut)) >= min(_LONG_RUN, at_first(output.size))
        # Without an inner run floats are added in another order, so the layout may not choose it.
        return is_long and builder.has(source, order_at(cut)) and (not cut or inner_at(cut) > 1)

    def needs_copy(cut: int) -> bool:
        return not any(view.is_dense(order_at(cut)) for view in builder.views(source))

    cut = min(filter(is_at_hand, range(len(kept))), key=needs_copy, default=0)
    count = math.prod(source.shape[axis] for axis in axes)
    sizes = (output.size // inner_at(cut), count, inner_at(cut))
    return builder.read(source, order_at(cut)), sizes, builder.write(output, model_order(output))
