"""Lowers float functions of one tensor or two."""

from __future__ import annotations

import math

import numpy as np

from tidl._core.kernels.float_maps import FloatMap
from tidl.backends.acc.floats.followers import fuse_activation
from tidl.backends.acc.floats.functions import IDENTITY, PAIRS, Activation, activation_of
from tidl.backends.acc.pointwise import fuse_gate
from tidl.backends.plan.builder import PlanBuilder
from tidl.backends.plan.copies import divided_axis, merged_axes
from tidl.backends.plan.machine import Machine
from tidl.backends.plan.views import Order, View, model_order
from tidl.graph.ops import Elementwise, Pointwise
from tidl.graph.ops.base import Tensors
from tidl.graph.sizes.tape import is_one, per_size, same_shape, surely_equal
from tidl.graph.tensor import Tensor

_CYCLES_PER_VALUE = 0.5  # An estimate, which only sets the number of parts.


def lower_pointwise(builder: PlanBuilder, op: Pointwise, inputs: Tensors, outputs: Tensors) -> str:
    _emit(builder, -1, activation_of(op) or IDENTITY, inputs, outputs[0])
    return f"float {op.function} ({builder.machine.name})"


def lower_elementwise(
    builder: PlanBuilder, op: Elementwise, inputs: Tensors, outputs: Tensors
) -> str:
    if op.function == "multiply" and fuse_gate(builder, inputs, outputs[0]):
        return f"gate and quantize ({builder.machine.name})"
    followers = fuse_activation(builder, outputs[0])
    _emit(builder, PAIRS.index(op.function), followers.activation, inputs, followers.output)
    return f"float {op.function} ({builder.machine.name})"


def _emit(
    builder: PlanBuilder, pair: int, activation: Activation, inputs: Tensors, output: Tensor
) -> None:
    computed = [tensor for tensor in inputs if tensor.name not in builder.network.constants]
    whole = [tensor for tensor in computed if same_shape(tensor.shape, output.shape)]
    order = builder.views(whole[0])[0].order if whole else model_order(output)
    sources = [_in_rows(builder, tensor, output, order) for tensor in inputs]
    result = builder.write(output, order, spaced=bool(output.shape))
    strides = (sources[0].strides, sources[-1].strides, result.strides)
    axes = [(output.shape[at], *(each[at] for each in strides)) for at in order]
    builder.emit(_kernel(builder.machine, pair, activation, axes), sources, [result], in_place=True)


@per_size
def _kernel(
    machine: Machine, pair: int, activation: Activation, axes: list[tuple[int, ...]]
) -> FloatMap:
    """Each axis is a size, and the strides of both sources and the target."""
    axes = merged_axes(axes)
    if not axes or axes[-1][3] != 4 or {*axes[-1][1:3]} not in ({4}, {0, 4}):
        axes.append((1, 4, 4, 4))
    if len(axes) == 1:
        axes.insert(0, (1, 0, 0, 0))
    divided = divided_axis([(axis[0], axis[3]) for axis in axes])
    work = math.prod([axis[0] for axis in axes]) * _CYCLES_PER_VALUE
    parts = machine.parts(work, axes[divided][0])
    return FloatMap(machine.isa, np.array(axes, np.int64), pair, activation, divided, parts)


def _in_rows(builder: PlanBuilder, tensor: Tensor, output: Tensor, order: Order) -> View:
    """The tensor in the output's shape, adjacent or unmoving along the innermost axis."""
    added = len(output.shape) - len(tensor.shape)
    innermost = [axis for axis in order if not is_one(output.shape[axis])][-1:]
    for view in builder.views(tensor):
        view = view.broadcast(output.shape)
        steps = (4,) if surely_equal(tensor.size, output.size) else (4, 0)
        if all(any(surely_equal(view.strides[axis], x) for x in steps) for axis in innermost):
            return view
    own_order = [axis - added for axis in order if axis >= added]
    return builder.read(tensor, own_order).broadcast(output.shape)
