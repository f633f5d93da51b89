"""Which function lowers which operation. Each returns its kernel's name, or raises Declined."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tidl.backends.acc import elementwise, movement, pointwise, pooling, reduction
from tidl.backends.acc.conv import lowering as convolution
from tidl.backends.acc.resize import lower_resize
from tidl.backends.acc.ssd import lower_detection_output
from tidl.backends.plan.builder import Declined, PlanBuilder
from tidl.graph import ops
from tidl.graph.network import Layer
from tidl.graph.ops.base import Tensors
from tidl.graph.ops.ssd import DetectionOutput

Lowering = Callable[[PlanBuilder, Any, Tensors, Tensors], str]

_ON_ANY_TYPE: dict[type[ops.Operation], Lowering] = {
    ops.Broadcast: movement.lower_broadcast,
    ops.Concat: movement.lower_concat,
    ops.Gather: movement.lower_gather,
    ops.Pad: movement.lower_pad,
    ops.Pointwise: pointwise.lower_pointwise,
    ops.Reshape: movement.lower_reshape,
    ops.Slice: movement.lower_slice,
    ops.Split: movement.lower_split,
    ops.Transpose: movement.lower_transpose,
}
_ON_BYTES: dict[type[ops.Operation], Lowering] = {
    DetectionOutput: lower_detection_output,
    ops.ArgMax: reduction.lower_argmax,
    ops.AveragePool: pooling.lower_average_pool,
    ops.Convolution: convolution.lower_convolution,
    ops.Dense: convolution.lower_dense,
    ops.Elementwise: elementwise.lower_elementwise,
    ops.MaxPool: pooling.lower_max_pool,
    ops.Reduce: reduction.lower_reduce,
    ops.Resize: lower_resize,
    ops.Softmax: reduction.lower_softmax,
}


def lower_to_kernels(builder: PlanBuilder, layer: Layer) -> str:
    inputs, outputs = builder.network.inputs_of(layer), builder.network.outputs_of(layer)
    kind = type(layer.op)
    if kind in _ON_ANY_TYPE:
        return _ON_ANY_TYPE[kind](builder, layer.op, inputs, outputs)
    if kind not in _ON_BYTES:
        raise Declined(f"it has no kernel for {layer.kind}")
    for tensor in inputs:
        if not tensor.is_byte:
            remedy = "; tidl.quantize converts it" if isinstance(layer.op, ops.Weighted) else ""
            raise Declined(f"its {layer.kind} takes int8 or uint8, not {tensor.dtype}{remedy}")
    return _ON_BYTES[kind](builder, layer.op, inputs, outputs)
