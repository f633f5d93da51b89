"""A user-defined layer's steps: its own kernel, between conversions to and from float32."""

from __future__ import annotations

from functools import partial

from tidl._core.exec.kernel import Kernel
from tidl.backends.acc.pointwise import convert, real_twin
from tidl.backends.plan.builder import PlanBuilder
from tidl.backends.plan.steps import UserBinder
from tidl.backends.plan.views import model_order
from tidl.backends.reference import Operands, arena_arrays, emit_numpy
from tidl.graph.errors import TidlError
from tidl.graph.network import Layer
from tidl.graph.ops import UserDefined
from tidl.graph.ops.base import Arrays
from tidl.graph.tensor import Tensor


def lower_user_layer(builder: PlanBuilder, layer: Layer, op: UserDefined) -> str:
    inputs, outputs = builder.network.inputs_of(layer), builder.network.outputs_of(layer)
    real_inputs = [real_twin(builder, tensor) for tensor in inputs]
    real_outputs = [real_twin(builder, tensor) for tensor in outputs]
    for tensor, real in zip(inputs, real_inputs, strict=True):
        _convert(builder, tensor, real)
    sources = [builder.read(real, model_order(real)) for real in real_inputs]
    targets = [builder.define(t, builder.temporary(t, model_order(t))) for t in real_outputs]
    make = partial(_user_kernel, layer, op, (sources, real_inputs), (targets, real_outputs))
    builder.emit(make, sources, targets)
    for real, tensor in zip(real_outputs, outputs, strict=True):
        _convert(builder, real, tensor)
    return "user-defined"


def _user_kernel(
    layer: Layer,
    op: UserDefined,
    read: Operands,
    written: Operands,
    arena: memoryview,
    bind: UserBinder | None,
) -> Kernel:
    if bind is None:
        raise TidlError(f"nothing implements layer {layer.name!r} ({op.type}); pass udl=")
    return bind(layer, arena_arrays(arena, *read), arena_arrays(arena, *written))


def _quantized(target: Tensor, values: Arrays) -> Arrays:
    return [target.quantize(values[0])]


def _convert(builder: PlanBuilder, source: Tensor, target: Tensor) -> None:
    if source.scale is not None or target.scale is not None:
        convert(builder, source, target)
    elif source is not target:
        emit_numpy(builder, partial(_quantized, target), [source], [target])
