"""Lowers element-wise layers and reductions on any types, by recording CpuRef's arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tidl._core.kernels.formula import CODES, Formula
from tidl.backends.acc.general.recording import Recording, Value, code_name, record, widest
from tidl.backends.plan.builder import Declined, PlanBuilder
from tidl.backends.plan.copies import merged_axes
from tidl.backends.plan.machine import Machine
from tidl.backends.plan.views import Order, View, model_order
from tidl.graph import ops
from tidl.graph.ops.base import Tensors, stored_values
from tidl.graph.sizes.tape import per_size, same_shape
from tidl.graph.tensor import Array, Encoding, Tensor

_CYCLES_PER_INSTRUCTION = 1.0  # An estimate for a value, which only sets the number of parts.
# A shorter innermost axis would spend more on dispatch than a longer one does on its strides.
_SHORTEST_RUN = 32
# Planning for another size finds them again.
_KEPT_RECORDINGS = 1024
_FOLDS = {"mean": "add", "product": "multiply", "sum": "add"}


class Operand(NamedTuple):
    view: View
    encoding: Encoding


def lower_pointwise(
    builder: PlanBuilder, op: ops.Pointwise, inputs: Tensors, outputs: Tensors
) -> str:
    return _lower(builder, op.apply, inputs, outputs[0])


def lower_elementwise(
    builder: PlanBuilder, op: ops.Elementwise, inputs: Tensors, outputs: Tensors
) -> str:
    """One with a table or a requantization never comes here: the byte kernels take them all."""
    return _lower(builder, op.apply, inputs, outputs[0])


def lower_select(builder: PlanBuilder, op: ops.Select, inputs: Tensors, outputs: Tensors) -> str:
    return _lower(builder, np.where, inputs, outputs[0])


def lower_cast(builder: PlanBuilder, op: ops.Cast, inputs: Tensors, outputs: Tensors) -> str:
    source, output = (replace(t, scale=None, zero_point=0) for t in (*inputs, *outputs))
    return _lower(builder, _same, [source], output)


def lower_concat(builder: PlanBuilder, op: ops.Concat, inputs: Tensors, outputs: Tensors) -> str:
    (output,), start = outputs, 0
    whole = builder.write(output, builder.views(inputs[0])[0].order)
    for source in inputs:
        piece = Operand(whole.sliced(op.axis, start, source.shape[op.axis]), output.encoding)
        emit_formula(builder, _same, [operand_of(builder, source)], piece)
        start += source.shape[op.axis]
    return "formula"


def lower_reduce(builder: PlanBuilder, op: ops.Reduce, inputs: Tensors, outputs: Tensors) -> str:
    (source,), (output,) = inputs, outputs
    if op.requantization is not None:
        raise Declined(f"its {op.function} is too long for 32-bit sums")
    order = [*(axis for axis in model_order(source) if axis not in op.axes), *sorted(op.axes)]
    count, kept = op.count(source), order[: len(order) - len(op.axes)]
    shape = (*(source.shape[axis] for axis in kept), count)
    lines = builder.views(source)[0].transposed(order).reshaped(shape)
    lines = lines or builder.read(source, order).transposed(order).reshaped(shape)
    result = builder.write(output, model_order(output)).reshaped(shape[:-1])
    assert lines and result
    firsts = replace(lines, shape=shape[:-1], strides=lines.strides[:-1])
    recording, fold = per_size(_record_reduction)(
        op.function, count, (source.encoding, lines.flip), (output.encoding, result.flip)
    )
    _emit(builder, recording, [firsts, result], (fold, count, lines.strides[-1]))
    return "formula"


def operand_of(builder: PlanBuilder, tensor: Tensor) -> Operand:
    return Operand(builder.views(tensor)[0], tensor.encoding)


def dense_as(builder: PlanBuilder, tensor: Tensor, encoding: Encoding) -> View:
    """A tensor's real values in the arena, in the model's order and a type that has no scale."""
    if tensor.encoding == encoding:
        return builder.read(tensor, model_order(tensor))
    view = View.dense(tensor.shape, encoding.dtype.itemsize, model_order(tensor))
    emit_formula(builder, _same, [operand_of(builder, tensor)], Operand(view, encoding))
    return view


def emit_formula(
    builder: PlanBuilder,
    function: Callable[..., Any],
    sources: Sequence[Operand | Array],
    target: Operand,
    *leading: int,
) -> None:
    """Write `function(*leading, *real values)`. A source is broadcast, or is one number."""
    operands = [*(x for x in sources if isinstance(x, Operand)), target]
    forms = [
        (x.encoding, x.view.flip) if isinstance(x, Operand) else (x.dtype, x.tobytes())
        for x in (*sources, target)
    ]
    recording = _record(function, leading, tuple(forms))
    _emit(builder, recording, [x.view.broadcast(target.view.shape) for x in operands])


def _same(x: Any) -> Any:
    return x


def _lower(
    builder: PlanBuilder, function: Callable[..., Any], inputs: Tensors, output: Tensor
) -> str:
    constants = builder.network.constants
    computed = [tensor for tensor in inputs if tensor.name not in constants]
    sources = [
        _real(constants[tensor.name].reshape(()), tensor.encoding)
        if tensor.name in builder.network.fixed and tensor.size == 1 and computed
        else operand_of(builder, tensor)
        for tensor in inputs
    ]
    order: Order = next(
        (builder.views(t)[0].order for t in computed if same_shape(t.shape, output.shape)),
        model_order(output),
    )
    emit_formula(builder, function, sources, Operand(builder.write(output, order), output.encoding))
    return "formula"


def _real(stored: Array, encoding: Encoding) -> Array:
    real = Tensor("", (), *encoding).dequantize(stored)
    return real.astype(np.float64) if real.dtype.kind == "f" else real


def _every_value(encoding: Encoding, flip: int) -> Array:
    """The real value of each byte as it is held."""
    held = np.arange(256, dtype=np.uint8) ^ np.uint8(flip)
    return _real(held.astype(encoding.dtype), encoding)


def _load(operand: int, encoding: Encoding, flip: int) -> Value:
    if encoding.dtype.itemsize == 1:
        table = _every_value(encoding, flip)
        return Value("load_byte", table.dtype, table, operand=operand)
    dtype = np.float64 if encoding.dtype.kind == "f" else encoding.dtype
    return Value(f"load_{encoding.dtype}", dtype, operand=operand)


def _store(real: Any, operand: int, encoding: Encoding, flip: int) -> Value:
    """As `Tensor.quantize` does."""
    dtype = encoding.dtype
    if encoding.scale is not None:
        steps = np.rint(real.astype(np.float32) / np.float32(encoding.scale))
        real = np.where(steps == steps, steps, 0) + encoding.zero_point
        real = np.minimum(np.maximum(real, np.iinfo(dtype).min), np.iinfo(dtype).max)
    # The store itself rounds a float, and keeps the low bytes of an integer.
    stored = real if real.dtype.kind == dtype.kind else real.astype(dtype)
    stored = stored.astype(np.int64) + flip if flip else stored
    code = "store_byte" if dtype.itemsize == 1 else f"store_{dtype}"
    return Value(code, dtype, stored, operand=operand)


@lru_cache(_KEPT_RECORDINGS)
def _record(
    function: Callable[..., Any], leading: tuple[int, ...], forms: tuple[Any, ...]
) -> Recording:
    """A form is an operand's encoding and flip, or a number's type and bytes."""
    *sources, (encoding, flip) = forms
    loaded = [at for at, (kind, _) in enumerate(sources) if isinstance(kind, Encoding)]
    has_table = len(loaded) == 1 and sources[loaded[0]][0].dtype.itemsize == 1
    values: list[Any] = []
    for at, (kind, detail) in enumerate(sources):
        if at not in loaded:
            values.append(np.frombuffer(detail, kind)[0])
        else:
            values.append(
                _every_value(kind, detail) if has_table else _load(loaded.index(at), kind, detail)
            )
    with np.errstate(all="ignore"):
        result = function(*leading, *values)
        if not has_table:
            return record(_store(result, len(loaded), encoding, flip))
        table = stored_values(np.broadcast_to(result, 256), Tensor("", (), *encoding))
        looked_up = Value("load_byte", table.dtype, table)
        return record(_store(looked_up, 1, Encoding(table.dtype), flip))


@lru_cache(_KEPT_RECORDINGS)
def _record_reduction(
    function: str, count: int, source: tuple[Encoding, int], target: tuple[Encoding, int]
) -> tuple[Recording, int]:
    """The recording, and the code that folds."""
    total = _load(0, *source)
    total = total.astype(widest(total.dtype))
    fold = CODES.index(code_name(_FOLDS.get(function, function), total.dtype))
    return record(_store(total / count if function == "mean" else total, 1, *target)), fold


def _emit(
    builder: PlanBuilder,
    recording: Recording,
    views: Sequence[View],
    fold: tuple[int, int, int] = (0, 1, 0),
) -> None:
    """The views have one shape, and the last is written."""
    kernel = _kernel(builder.machine, recording, [view.layout for view in views], fold)
    builder.emit(kernel, views[:-1], views[-1:])


@per_size
def _kernel(
    machine: Machine, recording: Recording, views: Sequence[View], fold: tuple[int, int, int]
) -> Formula:
    order, sides = views[-1].order, views[-1].shape
    axes = merged_axes((sides[axis], *(view.strides[axis] for view in views)) for axis in order)
    axes = axes or [(1, *[0] * len(views))]
    if axes[-1][0] < _SHORTEST_RUN:
        axes.append(axes.pop(max(range(len(axes)), key=lambda at: axes[at][0])))
    shape = [axis[0] for axis in axes]
    work = math.prod(shape) * (len(recording.instructions) + 2 * fold[1]) * _CYCLES_PER_INSTRUCTION
    parts = machine.parts(work, math.prod(shape))
    by_operand = np.array([axis[1:] for axis in axes], np.int64).T.copy()
    return Formula(*recording, shape, by_operand, fold, parts)
