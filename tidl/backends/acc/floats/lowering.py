"""Which layers run in float32. Scaled bytes on either side of one are converted."""

from __future__ import annotations

from functools import partial
from typing import Any

from tidl.backends.acc import pooling, products
from tidl.backends.acc.conv import lowering as convolution
from tidl.backends.acc.floats import elementwise, reduction
from tidl.backends.acc.floats.functions import PAIRS, activation_of
from tidl.backends.acc.pointwise import as_floats, convert, real_twin
from tidl.backends.plan.builder import Lowering, OtherTypes, PlanBuilder
from tidl.backends.plan.norms import Norm
from tidl.graph import ops
from tidl.graph.ops.base import Tensors
from tidl.graph.tensor import FLOAT32

_ON_FLOATS: dict[type[ops.Operation], Lowering] = {
    Norm: reduction.lower_norm,
    ops.AveragePool: pooling.lower_average_pool,
    ops.Convolution: convolution.lower_convolution,
    ops.Dense: convolution.lower_dense,
    ops.Elementwise: elementwise.lower_elementwise,
    ops.MatrixProduct: products.lower_matrix_product,
    ops.MaxPool: pooling.lower_max_pool,
    ops.Pointwise: elementwise.lower_pointwise,
    ops.Reduce: reduction.lower_reduce,
    ops.Softmax: reduction.lower_softmax,
}


def _is_in_floats(op: ops.Operation, tensors: Tensors) -> bool:
    has_rule = any(getattr(op, rule, None) is not None for rule in ("requantization", "table"))
    if has_rule or not all(tensor.dtype == FLOAT32 or tensor.scale for tensor in tensors):
        return False
    match op:
        case ops.Softmax() | ops.MatrixProduct() | ops.Weighted():
            return True
        case _ if all(tensor.is_byte for tensor in tensors):
            # Another kernel gives CpuRef's very bytes.
            return False
        case ops.Pointwise():
            return activation_of(op) is not None
        case ops.Elementwise():
            return op.function in PAIRS and len(tensors) == 3
        case ops.Reduce():
            return op.function in reduction.FOLDS
    return True


def _lower(
    lower: Lowering, builder: PlanBuilder, op: Any, inputs: Tensors, outputs: Tensors
) -> str:
    (output,) = outputs
    if not _is_in_floats(op, (*inputs, output)):
        raise OtherTypes(f"its {op.kind} has no kernel for these types")
    sources, result = [as_floats(builder, tensor) for tensor in inputs], real_twin(builder, output)
    name = lower(builder, op, sources, [result])
    if result is not output:
        convert(builder, result, output)
    return name


LOWERINGS: dict[type[ops.Operation], Lowering] = {
    kind: partial(_lower, lower) for kind, lower in _ON_FLOATS.items()
}
