"""A rough count of what a layer asks of the CPU, for refusing models that would never finish."""

from __future__ import annotations

import math

from tidl.graph.ops import Convolution, Operation, Pool
from tidl.graph.ops.base import Tensors

# CpuRef makes a few NumPy calls for each tap of a window, however small the image is.
_WORK_PER_TAP = 1 << 14


def layer_work(op: Operation, inputs: Tensors, outputs: Tensors) -> int:
    work = op.macs(inputs, outputs) + sum(tensor.size for tensor in (*inputs, *outputs))
    if isinstance(op, Convolution | Pool):
        per_tap = _WORK_PER_TAP + (outputs[0].size if isinstance(op, Pool) else 0)
        work += math.prod(op.window.kernel) * per_tap
    return work
