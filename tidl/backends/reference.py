"""CpuRef, and user-defined layers: steps that see the arena as NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tidl._core.kernel import Kernel, PythonKernel
from tidl.backends.acc.pointwise import convert
from tidl.backends.builder import PlanBuilder
from tidl.backends.steps import UserBinder
from tidl.backends.views import View, model_order
from tidl.graph.errors import TidlError
from tidl.graph.evaluate import compute_layer
from tidl.graph.network import Layer
from tidl.graph.ops import UserDefined
from tidl.graph.ops.base import Arrays
from tidl.graph.tensor import FLOAT32, Array, Tensor


def arena_array(arena: memoryview, view: View, tensor: Tensor) -> Array:
    offset = view.block.offset + view.offset
    return np.ndarray(view.shape, tensor.dtype, arena, offset, view.strides)


def lower_to_numpy(builder: PlanBuilder, layer: Layer) -> str:
    network = builder.network
    computed = [t for t in network.inputs_of(layer) if t.name not in network.constants]

    def compute(values: Arrays) -> Arrays:
        known = {tensor.name: value for tensor, value in zip(computed, values, strict=True)}
        operands = [known[n] if n in known else network.constants[n] for n in layer.inputs]
        return compute_layer(network, layer, operands)

    _emit_numpy(builder, compute, computed, network.outputs_of(layer))
    return "numpy"


def _emit_numpy(
    builder: PlanBuilder,
    compute: Callable[[Arrays], Arrays],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
) -> None:
    sources = [builder.read(tensor, model_order(tensor), flip=0) for tensor in inputs]
    targets = [builder.define(t, builder.temporary(t, model_order(t), flip=0)) for t in outputs]

    def make(arena: memoryview, _: UserBinder | None) -> Kernel:
        values, results = _arrays(arena, sources, inputs), _arrays(arena, targets, outputs)

        def run() -> None:
            for result, value in zip(results, compute(values), strict=True):
                result[...] = value

        return PythonKernel(run)

    builder.emit(make, sources, targets)


def lower_user_layer(builder: PlanBuilder, layer: Layer, op: UserDefined) -> str:
    """The layer sees float32, so other tensors are converted on the way in and out."""
    inputs, outputs = builder.network.inputs_of(layer), builder.network.outputs_of(layer)
    real_inputs = [_real_twin(builder, tensor, "in") for tensor in inputs]
    real_outputs = [_real_twin(builder, tensor, "out") for tensor in outputs]
    for tensor, real in zip(inputs, real_inputs, strict=True):
        _convert(builder, tensor, real)
    sources = [builder.read(real, model_order(real)) for real in real_inputs]
    targets = [builder.define(t, builder.temporary(t, model_order(t))) for t in real_outputs]

    def make(arena: memoryview, bind: UserBinder | None) -> Kernel:
        if bind is None:
            raise TidlError(f"nothing implements layer {layer.name!r} ({op.type}); pass udl=")
        values = _arrays(arena, sources, real_inputs)
        return bind(layer, values, _arrays(arena, targets, real_outputs))

    builder.emit(make, sources, targets)
    for real, tensor in zip(real_outputs, outputs, strict=True):
        _convert(builder, real, tensor)
    return "user-defined"


def _real_twin(builder: PlanBuilder, tensor: Tensor, side: str) -> Tensor:
    if tensor.dtype == FLOAT32:
        return tensor
    name = builder.unused_name(f"{tensor.name} as float, {side}")
    return replace(tensor, name=name, dtype=FLOAT32, scale=None, zero_point=0)


def _convert(builder: PlanBuilder, source: Tensor, target: Tensor) -> None:
    if source.scale is not None or target.scale is not None:
        convert(builder, source, target)
    elif source is not target:
        _emit_numpy(builder, lambda values: [target.quantize(values[0])], [source], [target])


def _arrays(arena: memoryview, views: Sequence[View], tensors: Sequence[Tensor]) -> list[Array]:
    return [arena_array(arena, *pair) for pair in zip(views, tensors, strict=True)]
