"""The integer arithmetic of LiteRT's reference kernels, as requantizations and tables.

Which quotients are taken in float32 and which in float64 differs from kernel to kernel. It decides
the last bits of a multiplier, and so now and then a byte.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from tidl.graph.errors import TidlError, require
from tidl.graph.fixed_point import round_half_away
from tidl.graph.ops import Pointwise
from tidl.graph.passes.integer_rules import twice_rounded
from tidl.graph.tensor import Array, Tensor

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-np.inf, np.inf)
RELU: Bounds = (0.0, np.inf)
FUSED_BOUNDS: dict[int, Bounds] = {0: UNBOUNDED, 1: RELU, 2: (-1.0, 1.0), 3: (0.0, 6.0)}
# Sums are formed this many bits above the inputs' steps.
_SUM_BITS = 20
_DIFFERENCE_BITS = 7


def fused_bounds(code: int) -> Bounds:
    require(code in FUSED_BOUNDS, f"fused activation {code} is not RELU, RELU6 or RELU_N1_TO_1")
    return FUSED_BOUNDS[code]


def scale32(tensor: Tensor) -> np.float32:
    if tensor.scale is None:
        raise TidlError(f"tensor {tensor.name!r} is {tensor.dtype} with no scale")
    return np.float32(tensor.scale)


def scale64(tensor: Tensor) -> float:
    return float(scale32(tensor))


def stored_bounds(bounds: Bounds, output: Tensor) -> tuple[int, int]:
    steps = round_half_away(np.clip(np.array(bounds, np.float32) / scale32(output), -512, 512))
    low, high = np.clip(steps + output.zero_point, *output.limits)
    return int(low), int(high)


def clamping(bounds: Bounds, output: Tensor) -> Pointwise | None:
    if bounds == UNBOUNDED:
        return None
    op = Pointwise("relu") if bounds == RELU else Pointwise("clip", bounds)
    if output.scale is None:
        return op
    stored = stored_bounds(bounds, output)
    if stored == output.limits:
        return None
    return op.with_table(np.clip(output.every_value(), *stored), output)


def _steps(tensor: Tensor) -> Array:
    return np.asarray(tensor.every_value().astype(np.int64) - tensor.zero_point)


def _rescaled(values: Array, gain: ArrayLike) -> Array:
    """Exact without saturation, for values below 2**31."""
    rule = twice_rounded(gain)
    assert rule.shifts is not None
    first = min(int(rule.shifts[0]), 31)
    once = values * int(rule.multipliers[0])
    once += 1 << (first - 1)
    once >>= first
    return _halved(once, int(rule.shifts[0]) - first)


def _halved(values: Array, times: int) -> Array:
    """Ties away from zero. It works in place, since a model can need dozens of 64 KB tables."""
    if times:
        values -= values < 0
        values += 1 << (times - 1)
        values >>= times
    return values


def _stored(steps: Array, output: Tensor, bounds: Bounds = UNBOUNDED) -> Array:
    steps += output.zero_point
    return np.asarray(np.clip(steps, *stored_bounds(bounds, output), steps).astype(output.dtype))


def _on_common_scale(first: Tensor, second: Tensor, bits: int) -> tuple[Array, Array, float]:
    common = 2 * max(scale64(first), scale64(second))
    rows, columns = (_rescaled(_steps(t) << bits, scale64(t) / common) for t in (first, second))
    return rows[:, None], columns, common / (1 << bits)


def sum_table(first: Tensor, second: Tensor, sign: int, output: Tensor, bounds: Bounds) -> Array:
    rows, columns, unit = _on_common_scale(first, second, _SUM_BITS)
    return _stored(_rescaled(rows + sign * columns, unit / scale64(output)), output, bounds)


def squared_difference_table(first: Tensor, second: Tensor, output: Tensor) -> Array:
    rows, columns, unit = _on_common_scale(first, second, _DIFFERENCE_BITS)
    return _stored(_rescaled((rows - columns) ** 2, unit * unit / scale64(output)), output)


def prelu_table(source: Tensor, slope: Tensor, output: Tensor) -> Array:
    steps = _steps(source)[:, None]
    above = _rescaled(steps, scale64(source) / scale64(output))
    below = _rescaled(steps * _steps(slope), scale64(source) * scale64(slope) / scale64(output))
    return _stored(np.where(steps >= 0, above, below), output)


def requantizing_table(source: Tensor, output: Tensor, bounds: Bounds = UNBOUNDED) -> Array:
    return _stored(_rescaled(_steps(source), scale64(source) / scale64(output)), output, bounds)


def abs_table(source: Tensor, output: Tensor) -> Array:
    return _stored(_rescaled(np.abs(_steps(source)), scale64(source) / scale64(output)), output)


def leaky_relu_table(source: Tensor, output: Tensor, alpha: float) -> Array:
    steps = _steps(source)
    above = _rescaled(steps, scale64(source) / scale64(output))
    gain = scale64(source) * alpha / scale64(output)
    below = _rescaled(steps if gain >= 0 else -steps, abs(gain))
    return _stored(np.where(steps >= 0, above, below), output)


def function_table(op: Pointwise, source: Tensor, output: Tensor) -> Array:
    """The function in float32, times the reciprocal of the output's scale. NaN is the least."""
    real = op.tabulate(source, Tensor(output.name, (), np.dtype(np.float32)))
    steps = np.nan_to_num(real * (np.float32(1) / scale32(output)), nan=-np.inf)
    return _stored(round_half_away(np.clip(steps, -512, 512)), output)


def sqrt_table(source: Tensor, output: Tensor) -> Array:
    """Alone among the functions, it rounds down."""
    real = np.maximum(source.dequantize(source.every_value()), 0)
    return _stored(np.floor(np.minimum(np.sqrt(real) / scale32(output), 512)), output)


def concatenation_table(source: Tensor, output: Tensor) -> Array:
    if (source.scale, source.zero_point) == (output.scale, output.zero_point):
        return source.every_value()
    gain = scale32(source) * (np.float32(1) / scale32(output))
    steps = source.every_value() * gain + np.float32(-source.zero_point) * gain
    return _stored(round_half_away(np.clip(np.nan_to_num(steps), -512, 512)), output)


def hard_swish_table(source: Tensor, output: Tensor) -> Array:
    """In 16-bit fixed point: the input on the output's scale, times a gate from 0 to 1."""
    fine_scale = scale32(source) / np.float32(128)
    fine = _steps(source) << 7
    multiplier, exponent = _sixteen_bits(fine_scale / np.float32(3 / 32768))
    gate = _high_half(_saturated(fine << max(exponent - 1, 0)), multiplier)
    gate = _saturated(gate << 1) if exponent > 0 else _halved(gate, -exponent)
    gate = (gate + (1 << 15)) >> 1
    multiplier, exponent = _sixteen_bits(fine_scale / scale32(output))
    require(exponent <= 0, "the output's scale is over 128 times finer than the input's")
    product = gate * _high_half(fine, multiplier)
    return _stored(_halved(np.sign(product) * (np.abs(product) >> 15), -exponent), output)


def _sixteen_bits(gain: np.float32) -> tuple[int, int]:
    rule = twice_rounded(gain)
    assert rule.shifts is not None
    return min((int(rule.multipliers[0]) + (1 << 15)) >> 16, 32767), 31 - int(rule.shifts[0])


def _high_half(values: Array, multiplier: int) -> Array:
    return np.asarray((values * multiplier + (1 << 14)) >> 15)


def _saturated(values: Array) -> Array:
    return np.asarray(np.clip(values, -32768, 32767))
