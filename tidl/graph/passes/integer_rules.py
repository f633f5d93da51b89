"""Integer arithmetic for sums, products and means whose model prescribes none."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from tidl.graph.errors import require
from tidl.graph.fixed_point import Requantization, Rounding
from tidl.graph.network import Network
from tidl.graph.ops import Elementwise, MatrixProduct, Operation, Reduce
from tidl.graph.ops.base import Tensors
from tidl.graph.tensor import Tensor

# The larger of two gains. It fits the 16-bit multipliers of vector units.
FULL_GAIN = 1 << 14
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
    if isinstance(op, MatrixProduct) and op.requantization is None:
        return replace(op, requantization=Requantization.float32(scales[0] * scales[1] / scales[2]))
    if not isinstance(op, Elementwise) or op.requantization is not None or len(inputs) != 2:
        return op
    first, second, output = scales
    if op.function == "multiply":
        return replace(
            op, gains=(1, 1), requantization=Requantization.float32(first * second / output)
        )
    if op.function in ("add", "subtract") and max(first, second) <= _LARGEST_RATIO * output:
        unit = max(first, second) / FULL_GAIN
        gains = (round(first / unit), round(second / unit))
        return replace(op, gains=gains, requantization=Requantization.float32(unit / output))
    return op


def twice_rounded(gains: ArrayLike, clamp: tuple[int, int] | None = None) -> Requantization:
    real = np.asarray(gains, np.float64).reshape(-1)
    require(
        bool(np.all((real >= 0) & (real < 2**29))),
        "the scales give a multiplier that is negative, not finite or above 2**29",
    )
    fractions, exponents = np.frexp(real)
    multipliers = np.floor(fractions * 2**31 + 0.5).astype(np.int64)
    carried = multipliers >> 31
    multipliers, shifts = multipliers >> carried, 31 - exponents - carried
    multipliers[shifts > 62] = 0
    return Requantization(
        Rounding.TWICE, multipliers.astype(np.int32), np.minimum(shifts, 62).astype(np.int8), clamp
    )


def twice_rounded_mean(gain: float, count: int) -> Requantization:
    """The division by the count goes into the multiplier, which is truncated."""
    rule = twice_rounded(gain)
    assert rule.shifts is not None
    extra = min(count.bit_length() - 1, 62 - int(rule.shifts[0]))
    multipliers = np.array([(int(rule.multipliers[0]) << extra) // count], np.int32)
    return Requantization(Rounding.TWICE, multipliers, rule.shifts + extra)


def recounted_mean(op: Reduce, source: Tensor, output: Tensor) -> Reduce:
    """`op` for an input of another size. A mean's requantization has the count built in."""
    if op.function != "mean" or op.requantization is None:
        return op
    gain, count = (source.scale or 1) / (output.scale or 1) / op.gain, op.count(source)
    is_twice = op.requantization.rounding is Rounding.TWICE
    rule = twice_rounded_mean(gain, count) if is_twice else Requantization.float32(gain / count)
    return replace(op, requantization=replace(rule, clamp=op.requantization.clamp))


def add_integer_rules(network: Network) -> Network:
    return network.rebuilt(
        replace(
            layer, op=integer_rule(layer.op, network.inputs_of(layer), network.outputs_of(layer))
        )
        for layer in network.layers
    )
