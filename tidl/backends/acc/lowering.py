"""Which function lowers which operation. Each returns its kernel's name, or raises Declined."""

from __future__ import annotations

from collections.abc import Iterator

from tidl.backends.acc import elementwise, movement, pointwise, pooling, products, reduction
from tidl.backends.acc.conv import lowering as convolution
from tidl.backends.acc.floats import lowering as floats
from tidl.backends.acc.resize import lower_resize
from tidl.backends.acc.ssd import lower_detection_output
from tidl.backends.plan.attention import Attention
from tidl.backends.plan.builder import Declined, Lowering, OtherTypes, PlanBuilder
from tidl.graph import ops
from tidl.graph.network import Layer
from tidl.graph.ops.base import Tensors
from tidl.graph.ops.ssd import DetectionOutput

_ON_ANY_TYPE: dict[type[ops.Operation], Lowering] = {
    Attention: products.lower_attention,
    ops.Broadcast: movement.lower_broadcast,
    ops.ChannelScaling: pointwise.lower_channel_scaling,
    ops.Concat: movement.lower_concat,
    ops.Gather: movement.lower_gather,
    ops.Pad: movement.lower_pad,
    ops.Pointwise: pointwise.lower_pointwise,
    ops.Reshape: movement.lower_reshape,
    ops.Resize: lower_resize,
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
    ops.MatrixProduct: products.lower_matrix_product,
    ops.MaxPool: pooling.lower_max_pool,
    ops.Reduce: reduction.lower_reduce,
    ops.Softmax: reduction.lower_softmax,
}


def _on_bytes(builder: PlanBuilder, op: ops.Operation, inputs: Tensors, outputs: Tensors) -> str:
    for tensor in inputs:
        if not tensor.is_byte:
            raise OtherTypes(f"its {op.kind} takes bytes or float32, not {tensor.dtype}")
    return _ON_BYTES[type(op)](builder, op, inputs, outputs)


def _tables() -> Iterator[dict[type[ops.Operation], Lowering]]:
    """Tried in order. A lowering declines before it emits or reads anything."""
    yield _ON_ANY_TYPE
    yield dict.fromkeys(_ON_BYTES, _on_bytes)
    yield floats.LOWERINGS
    # Most networks need none of these, and start sooner without them.
    from tidl.backends.acc import general

    yield general.LOWERINGS


def lower_to_kernels(builder: PlanBuilder, layer: Layer) -> str:
    inputs, outputs = builder.network.inputs_of(layer), builder.network.outputs_of(layer)
    reasons = []
    for table in _tables():
        if lower := table.get(type(layer.op)):
            try:
                return lower(builder, layer.op, inputs, outputs)
            except Declined as reason:
                reasons.append(reason)
    unknown = Declined(f"it has no kernel for {layer.kind}")
    raise min(reasons, key=lambda reason: isinstance(reason, OtherTypes), default=unknown)
