"""CpuRef: steps that see the arena as NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tidl._core.exec.kernel import Kernel, PythonKernel
from tidl.backends.plan.builder import PlanBuilder
from tidl.backends.plan.steps import UserBinder
from tidl.backends.plan.views import View, model_order
from tidl.graph.errors import allocating
from tidl.graph.evaluate import compute_layer
from tidl.graph.network import Layer
from tidl.graph.ops.base import Arrays
from tidl.graph.tensor import Array, Tensor


def arena_array(arena: memoryview, view: View, tensor: Tensor) -> Array:
    offset = view.block.offset + view.offset
    memory = arena if view.block.constant is None else view.block.constant.data.toreadonly()
    return np.ndarray(view.shape, tensor.dtype, memory, offset, view.strides)


def lower_to_numpy(builder: PlanBuilder, layer: Layer) -> str:
    network = builder.network
    computed = [t for t in network.inputs_of(layer) if t.name not in network.constants]

    def compute(values: Arrays) -> Arrays:
        known = {tensor.name: value for tensor, value in zip(computed, values, strict=True)}
        operands = [known[n] if n in known else network.constants[n] for n in layer.inputs]
        return compute_layer(network, layer, operands)

    emit_numpy(builder, compute, computed, network.outputs_of(layer))
    return "numpy"


def emit_numpy(
    builder: PlanBuilder,
    compute: Callable[[Arrays], Arrays],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
) -> None:
    sources = [builder.read(tensor, model_order(tensor), flip=0) for tensor in inputs]
    targets = [builder.define(t, builder.temporary(t, model_order(t), flip=0)) for t in outputs]

    def make(arena: memoryview, _: UserBinder | None) -> Kernel:
        values, results = (
            arena_arrays(arena, sources, inputs),
            arena_arrays(arena, targets, outputs),
        )

        @allocating("a layer on CpuRef")
        def run() -> None:
            for result, value in zip(results, compute(values), strict=True):
                result[...] = value

        return PythonKernel(run)

    builder.emit(make, sources, targets)


def arena_arrays(
    arena: memoryview, views: Sequence[View], tensors: Sequence[Tensor]
) -> list[Array]:
    return [arena_array(arena, *pair) for pair in zip(views, tensors, strict=True)]
