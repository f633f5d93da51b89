"""CpuRef: steps that see the arena as NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tidl._core.exec.kernel import Kernel, PythonKernel
from tidl.backends.plan.builder import PlanBuilder
from tidl.backends.plan.steps import UserBinder
from tidl.backends.plan.views import View, model_order
from tidl.graph.errors import allocating
from tidl.graph.evaluate import compute_between
from tidl.graph.network import Layer
from tidl.graph.ops.base import Arrays, Tensors
from tidl.graph.tensor import Array, Tensor

Operands = tuple[Sequence[View], Tensors]


def arena_array(arena: memoryview, view: View, tensor: Tensor) -> Array:
    offset = view.block.offset + view.offset
    memory = arena if view.block.constant is None else view.block.constant.data.toreadonly()
    return np.ndarray(view.shape, tensor.dtype, memory, offset, view.strides)


def lower_to_numpy(builder: PlanBuilder, layer: Layer) -> str:
    network = builder.network
    inputs, outputs = network.inputs_of(layer), network.outputs_of(layer)
    constants = [network.constants.get(name) for name in layer.inputs]
    computed = [tensor for tensor in inputs if tensor.name not in network.constants]
    emit_numpy(builder, partial(_compute, layer, inputs, outputs, constants), computed, outputs)
    return "numpy"


def _compute(
    layer: Layer, inputs: Tensors, outputs: Tensors, constants: list[Array | None], values: Arrays
) -> Arrays:
    computed = iter(values)
    operands = [next(computed) if value is None else value for value in constants]
    return compute_between(layer, inputs, outputs, operands)


def emit_numpy(
    builder: PlanBuilder,
    compute: Callable[[Arrays], Arrays],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
) -> None:
    sources = [builder.read(tensor, model_order(tensor), flip=0) for tensor in inputs]
    targets = [builder.define(t, builder.temporary(t, model_order(t), flip=0)) for t in outputs]
    builder.emit(
        partial(_numpy_kernel, compute, (sources, inputs), (targets, outputs)), sources, targets
    )


def _numpy_kernel(
    compute: Callable[[Arrays], Arrays],
    read: Operands,
    written: Operands,
    arena: memoryview,
    _: UserBinder | None,
) -> Kernel:
    values, results = arena_arrays(arena, *read), arena_arrays(arena, *written)

    @allocating("a layer on CpuRef")
    def run() -> None:
        for result, value in zip(results, compute(values), strict=True):
            result[...] = value

    return PythonKernel(run)


def arena_arrays(
    arena: memoryview, views: Sequence[View], tensors: Sequence[Tensor]
) -> list[Array]:
    return [arena_array(arena, *pair) for pair in zip(views, tensors, strict=True)]
