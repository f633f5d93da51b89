"""Integer arithmetic for sums, products and means whose model prescribes none."""

from __future__ import annotations

from dataclasses import replace

from tidl.graph.fixed_point import Requantization
from tidl.graph.network import Network
from tidl.graph.ops import Elementwise, Operation, Reduce
from tidl.graph.ops.base import Tensors

# The larger of two gains. It fits the 16-bit multipliers of vector units.
_FULL_GAIN = 1 << 14
# Past this many output steps per input step, a rounded gain could cost a whole step.
_LARGEST_RATIO = 64


def integer_rule(op: Operation, inputs: Tensors, outputs: Tensors) -> Operation:
    """`op` with a requantization that is within one step of real arithmetic, where one applies."""
    scales = [tensor.scale for tensor in (*inputs, *outputs) if tensor.scale is not None]
    if len(scales) < len(inputs) + len(outputs):
        return op
    if isinstance(op, Reduce) and op.requantization is None and op.function in ("mean", "sum"):
        count = op.count(inputs[0]) if op.function == "mean" else 1
        return replace(op, requantization=Requantization.float32(scales[0] / scales[1] / count))
    if not isinstance(op, Elementwise) or op.requantization is not None or len(inputs) != 2:
        return op
    first, second, output = scales
    if op.function == "multiply":
        return replace(
            op, gains=(1, 1), requantization=Requantization.float32(first * second / output)
        )
    if op.function in ("add", "subtract") and max(first, second) <= _LARGEST_RATIO * output:
        unit = max(first, second) / _FULL_GAIN
        gains = (round(first / unit), round(second / unit))
        return replace(op, gains=gains, requantization=Requantization.float32(unit / output))
    return op


def add_integer_rules(network: Network) -> Network:
    return network.rebuilt(
        replace(
            layer, op=integer_rule(layer.op, network.inputs_of(layer), network.outputs_of(layer))
        )
        for layer in network.layers
    )
