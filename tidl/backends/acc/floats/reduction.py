"""Lowers float sums, softmax and norms.

The network alone decides whether a kernel runs along rows or down columns. The layout at hand may
not, since it depends on the instruction set, and the two add in different orders.
"""

from __future__ import annotations

import math

import numpy as np

from tidl._core.kernels.float_reduction import FloatFold, FloatNorm, FloatSoftmax
from tidl.backends.acc.floats.functions import PAIRS
from tidl.backends.acc.reduction import reduced_views
from tidl.backends.plan.builder import PlanBuilder
from tidl.backends.plan.machine import Machine
from tidl.backends.plan.norms import Norm
from tidl.backends.plan.views import model_order
from tidl.graph import ops
from tidl.graph.ops.base import Tensors
from tidl.graph.sizes.tape import per_size
from tidl.graph.sizes.tracing import smaller
from tidl.graph.tensor import Array

FOLDS = {"sum": "add", "mean": "add", "maximum": "maximum", "minimum": "minimum"}
# Estimates for a value, which only set the parts.
_FOLD_CYCLES, _NORM_CYCLES, _SOFTMAX_CYCLES = 0.25, 0.6, 1.2


def lower_reduce(builder: PlanBuilder, op: ops.Reduce, inputs: Tensors, outputs: Tensors) -> str:
    (source,), (output,), machine = inputs, outputs, builder.machine
    held, sizes, result = reduced_views(builder, source, output, op.axes)
    kernel = per_size(FloatFold)(
        machine.isa,
        sizes,
        smaller(machine.parts(source.size * _FOLD_CYCLES, _most_parts(sizes)), machine.threads),
        function=PAIRS.index(FOLDS[op.function]),
        divisor=sizes[1] if op.function == "mean" else 1,
    )
    builder.emit(kernel, [held], [result])
    return f"float {op.function} ({machine.name})"


def lower_softmax(builder: PlanBuilder, op: ops.Softmax, inputs: Tensors, outputs: Tensors) -> str:
    (source,), (output,), machine = inputs, outputs, builder.machine
    sizes = op.split(source)
    parts = machine.parts(source.size * _SOFTMAX_CYCLES, _most_parts(sizes))
    kernel = per_size(FloatSoftmax)(machine.isa, sizes, parts, beta=op.beta, logarithm=op.logarithm)
    held = builder.read(source, model_order(source))
    builder.emit(kernel, [held], [builder.write(output, model_order(output))])
    return f"float softmax ({machine.name})"


def lower_norm(builder: PlanBuilder, op: Norm, inputs: Tensors, outputs: Tensors) -> str:
    (source,), (output,), machine = inputs, outputs, builder.machine
    kept = [axis for axis in builder.views(source)[0].order if axis not in op.axes]
    order = (*kept, *op.axes)
    row = [side if axis in op.axes else 1 for axis, side in enumerate(source.shape)]
    count = math.prod(row)
    is_plain = bool((op.gains == 1).all() and not op.offsets.any())
    kernel = per_size(FloatNorm)(
        machine.isa,
        (source.size // count, count, 1),
        machine.parts(source.size * _NORM_CYCLES, source.size // count),
        gains=None if is_plain else _along_row(machine, op.gains, row),
        offsets=None if is_plain else _along_row(machine, op.offsets, row),
        epsilon=op.epsilon,
        centres=op.centres,
    )
    builder.emit(kernel, [builder.read(source, order)], [builder.write(output, order)])
    return f"{'norm' if op.centres else 'RMS norm'} ({machine.name})"


@per_size
def _along_row(machine: Machine, values: Array, row: list[int]) -> Array:
    count = math.prod(row)
    packed = machine.allocate(count + machine.lanes, np.float32)
    packed[:count].reshape(row)[...] = values
    return packed


def _most_parts(sizes: tuple[int, int, int]) -> int:
    return sizes[0] * -(-sizes[2] // 16)
