"""Packs a requantization in the cheapest form that gives its defined bytes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tidl._core.kernels.isa import PackedRequantization, has_whole_step
from tidl.backends.plan.builder import Declined
from tidl.backends.plan.views import unsigned_flip, unsigned_zero
from tidl.graph.fixed_point import Requantization, Rounding
from tidl.graph.sizes.tape import per_size
from tidl.graph.tensor import Array, Tensor

# The enums and ScalarChannel of micro/microkernels.h.
_FLOAT, _FIXED, _FIXED_SIGNED, _SCALAR, _EPILOGUE = range(5)
_ROUNDINGS = (Rounding.HALF_UP, Rounding.TWICE, Rounding.FLOAT32, Rounding.FLOAT64)
_SCALAR_CHANNEL = np.dtype(
    [("bias", "i8"), ("slope", "i8"), ("multiplier", "i8"), ("shift", "i8"), ("gain", "f8")]
)
_SPARE_CHANNELS = 64
_LARGEST_FLOAT_RESULT = 2**22 - 512


@per_size
def require_int32_sums(bounds: ArrayLike) -> None:
    if np.max(bounds) >= 2**31:
        raise Declined(f"its sums could reach {np.max(bounds):,}, past 32 bits")


def for_channels(rule: Requantization, channels: Array) -> Requantization:
    """The requantization of a layer whose outputs are these channels of the original's."""

    def chosen(values: Array) -> Array:
        return values[channels] if len(values) > 1 else values

    return replace(
        rule,
        multipliers=chosen(rule.multipliers),
        shifts=None if rule.shifts is None else chosen(rule.shifts),
        slopes=None if rule.slopes is None else chosen(rule.slopes),
    )


def pack_requantization(
    rule: Requantization,
    output: Tensor,
    start: ArrayLike,
    bias: ArrayLike,
    bounds: ArrayLike,
    by_floats: bool = False,
) -> PackedRequantization:
    """For a kernel whose sums, begun at `start`, lie within +-`bounds` before the bias is added.

    Each argument has one entry, or one for each channel. `by_floats` adds the twice rule's form in
    floats, where there is one.
    """
    start, bias, bounds = np.broadcast_arrays(*map(_int64s, (start, bias, bounds)))
    clamp = _clamp_with_activation(rule, output)
    reach = bounds + np.abs(bias)
    if clamp is None or rule.slopes is not None or reach.max() >= 2**31:
        return scalar_requantization(rule, output, start, bias)

    def spread(values: Array, dtype: DTypeLike) -> Array:
        return _spread(values, len(start), dtype)

    low, high = (bound + unsigned_flip(output) for bound in clamp)
    zero, initial, gains = unsigned_zero(output), spread(start + bias, np.int32), rule.gains
    if (reach * np.resize(gains, len(start))).max() < _LARGEST_FLOAT_RESULT:
        scales = spread(gains, np.float32)
        if rule.rounding is Rounding.FLOAT32:
            return PackedRequantization(_FLOAT, zero, low, high, initial, scales=scales)
        if rule.rounding is Rounding.HALF_UP and np.asarray(rule.shifts).max() <= 16:
            # Unsaturated results are multiples of 2^-16, so they are exact in float32. Centred on
            # 128, they leave a bit to spare, which tips ties upward.
            offset = zero - 128 + 2.0**-17
            return PackedRequantization(
                _FLOAT, 128, low, high, initial, scales=scales, offset=offset
            )
    if rule.rounding is Rounding.TWICE:
        assert rule.shifts is not None
        shifts = np.where(rule.multipliers == 0, 32, rule.shifts).astype(np.int64)
        if shifts.min() >= 32:
            nudges, coarse, fine, fine_offsets = (1 << (shifts - 1)) + (1 << 30), None, None, None
            may_lift = by_floats and low >= zero and reach.max() < 2**30
            if may_lift and (found := _in_floats(rule.multipliers, shifts, nudges, bias, bounds)):
                coarse, fine, fine_offsets = (spread(each, np.float32) for each in found[1:])
                initial = spread(start + bias + found[0], np.int32)
                nudges = nudges - found[0] * rule.multipliers
            nudges = spread(nudges, np.int64)
            return PackedRequantization(
                _FIXED_SIGNED if low < zero else _FIXED,
                zero,
                low,
                high,
                initial,
                multipliers=spread(rule.multipliers, np.int32),
                shifts=spread(shifts - 32, np.int32),
                even_nudges=nudges[0::2].copy(),
                odd_nudges=nudges[1::2].copy(),
                scales=coarse,
                fine_scales=fine,
                fine_offsets=fine_offsets,
            )
    return scalar_requantization(rule, output, start, bias)


def _in_floats(
    multipliers: Array, shifts: Array, nudges: Array, bias: Array, bounds: Array
) -> tuple[Array, ...] | None:
    """What to add to each sum, and the floats that then give `(sum * multiplier + nudge) >> shift`.

    Two floats hold a gain exactly. The addition lifts results by 256, where floats all have one
    spacing, so the outer multiply-add's rounding only moves every step by 2^-16. It also leaves the
    inner one so small that its rounding matters only to a sum that lies almost on a step.
    """
    ends = (((bias + side * bounds) * multipliers + nudges) >> shifts for side in (-1, 1))
    least, most = (np.clip(each, 0, 255) for each in ends)
    # A channel whose weights have vanished has a gain too small for this form, and only one result.
    is_live = least != most
    whole, units = np.where(is_live, multipliers, 1 << 30).astype(np.int64), np.exp2(-shifts)
    gains = whole * units
    if (gains[is_live] < 2.0**-14).any():
        return None
    margins = 2.0**-24 * (1.1 + 2.0**-14 / gains)
    if has_whole_step(np.stack((gains, nudges / whole, margins), axis=1)[is_live]):
        return None
    raised = (nudges + (256 << shifts) - (1 << (shifts - 16))) * is_live
    lifts, coarse = (raised + whole // 2) // whole, gains.astype(np.float32)
    offsets = np.where(is_live, (raised - lifts * whole) * units, 256 + least)
    return lifts, coarse * is_live, (gains - coarse) * is_live, offsets


def for_epilogue(gains: Array, start: Array) -> PackedRequantization:
    """Sums, begun at `start`, become floats."""
    initial, scales = _spread(start, len(start), np.int32), _spread(gains, len(start), np.float32)
    return PackedRequantization(_EPILOGUE, 0, 0, 255, initial, scales=scales)


def scalar_requantization(
    rule: Requantization, output: Tensor, start: ArrayLike = 0, bias: ArrayLike = 0
) -> PackedRequantization:
    """The form that holds any rule, at a few cycles for each value."""
    count = np.size(start)
    channels = np.zeros(count, _SCALAR_CHANNEL)
    channels["bias"] = bias
    channels["slope"] = 256 if rule.slopes is None else np.resize(rule.slopes, count)
    if rule.shifts is None:
        channels["gain"] = np.resize(rule.multipliers, count)
    else:
        channels["multiplier"] = np.resize(rule.multipliers, count)
        channels["shift"] = np.resize(rule.shifts, count)
    low, high = (bound + unsigned_flip(output) for bound in rule.clamp or output.limits)
    minimum, maximum = _accumulator_bounds(rule)
    return PackedRequantization(
        _SCALAR,
        unsigned_zero(output),
        low,
        high,
        _spread(_int64s(start), count, np.int32),
        channels=channels,
        rounding=_ROUNDINGS.index(rule.rounding),
        minimum=minimum,
        maximum=maximum,
        is_linear=rule.slopes is None and (minimum, maximum) == (-(2**62), 2**62),
    )


def _accumulator_bounds(rule: Requantization) -> tuple[int, int]:
    low, high = rule.accumulator_minimum, rule.accumulator_maximum
    return -(2**62) if low is None else low, 2**62 if high is None else high


def _clamp_with_activation(rule: Requantization, output: Tensor) -> tuple[int, int] | None:
    """Rescaling is monotonic, so bounds on the accumulator are bounds on the result."""
    clamp = list(rule.clamp or output.limits)
    for side, bound in enumerate((rule.accumulator_minimum, rule.accumulator_maximum)):
        if bound is not None:
            results = rule.apply(np.array([bound], np.int64), output)
            if results.min() != results.max():
                return None
            clamp[side] = int(results[0])
    return clamp[0], clamp[1]


def _int64s(values: ArrayLike) -> Array:
    return np.atleast_1d(np.asarray(values, np.int64))


def _spread(values: Array, count: int, dtype: DTypeLike) -> Array:
    """`count` entries, then spare ones. Integers wrap, as the sums do."""
    spread = np.zeros(count + _SPARE_CHANNELS, dtype)
    spread[:count].reshape(-1, len(values))[:] = values
    return spread
