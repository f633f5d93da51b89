"""The requantization: how an accumulator becomes a byte. docs/arithmetic.md explains the rules."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

import numpy as np
from numpy.typing import ArrayLike

from tidl.graph.errors import TidlError, require
from tidl.graph.shapes import along
from tidl.graph.tensor import Array, Tensor

# Keeps `accumulator * multiplier` inside int64.
_PRODUCT_LIMIT = 1 << 61


class Rounding(Enum):
    HALF_UP = "half_up"
    """`(acc * multiplier + half) >> shift`. TI's rule, with a shift of 16."""
    TWICE = "twice"
    """To 31 fewer bits with ties up, then by the rest of the shift with ties away from zero."""
    FLOAT32 = "float32"
    """`float32(acc) * float32(multiplier)`, ties to even. ONNX's rule."""
    FLOAT64 = "float64"
    """`acc * multiplier` in float64, ties away from zero."""


@dataclass(frozen=True, eq=False)
class Requantization:
    """Activation, rescaling, the output's zero point, then saturation, in that order.

    Each array has one element, or one per channel.
    """

    rounding: Rounding
    multipliers: Array
    """Integers below 2**31 for HALF_UP and TWICE, floats otherwise."""
    shifts: Array | None = None
    """Integer rules only: the gain is `multiplier / 2**shift`."""
    clamp: tuple[int, int] | None = None
    """Bounds on the stored result, where they are tighter than its type's."""
    accumulator_minimum: int | None = None
    accumulator_maximum: int | None = None
    slopes: Array | None = None
    """A negative accumulator becomes `(acc * slope) >> 8`."""

    @classmethod
    def float32(cls, gains: ArrayLike, clamp: tuple[int, int] | None = None) -> Requantization:
        return cls(Rounding.FLOAT32, np.asarray(gains, np.float32).reshape(-1), clamp=clamp)

    @property
    def gains(self) -> Array:
        """Output steps per accumulator step, as float64."""
        gains = self.multipliers.astype(np.float64)
        return gains if self.shifts is None else np.ldexp(gains, -self.shifts.astype(np.int32))

    def check(self, channels: int, output: Tensor) -> None:
        if not output.is_byte:
            raise TidlError(f"a requantization gives int8 or uint8, not {output.dtype}")
        for values in (self.multipliers, self.shifts, self.slopes):
            require(
                values is None or values.shape in ((1,), (channels,)),
                f"the requantization needs one value, or one for each of {channels} channels",
            )
        if self.rounding in (Rounding.HALF_UP, Rounding.TWICE):
            require(_within(self.multipliers, 0, 2**31 - 1), "multipliers must fit 31 bits")
            require(_within(self.shifts, 1, 62), "shifts must be integers from 1 to 62")
        else:
            require(self.shifts is None, "a float rounding rule takes no shifts")
            require(self.multipliers.dtype.kind == "f", "a float rounding rule needs float gains")
            require(
                bool(np.all((self.multipliers >= 0) & (self.multipliers <= 2.0**64))),
                "the scales give a multiplier that is negative or not finite",
            )
        require(
            self.slopes is None or _within(self.slopes, -(2**24), 2**24), "slopes must fit 24 bits"
        )
        for bound in (self.accumulator_minimum, self.accumulator_maximum):
            require(abs(bound or 0) < 2**62, "accumulator bounds must fit 62 bits")
        low, high = self.clamp or output.limits
        if not output.limits[0] <= low <= high <= output.limits[1]:
            raise TidlError(f"the clamp {low}..{high} does not fit {output.dtype}")

    def activate(self, accumulators: Array, axis: int) -> Array:
        """Apply the activation to int64 accumulators whose channels lie along `axis`."""
        if self.slopes is not None:
            slopes = along(self.slopes.astype(np.int64), axis, accumulators.ndim)
            sloped = _saturating_product(accumulators, slopes) >> 8
            accumulators = np.where(accumulators < 0, sloped, accumulators)
        if self.accumulator_minimum is not None:
            accumulators = np.maximum(accumulators, self.accumulator_minimum)
        if self.accumulator_maximum is not None:
            accumulators = np.minimum(accumulators, self.accumulator_maximum)
        return accumulators

    def rescale(self, accumulators: Array, axis: int) -> Array:
        """Multiply and round. The result is whole, but neither offset nor saturated."""
        multipliers = along(self.multipliers, axis, accumulators.ndim)
        if self.shifts is None:
            if self.rounding is Rounding.FLOAT32:
                return np.rint(accumulators.astype(np.float32) * multipliers.astype(np.float32))
            return round_half_away(accumulators * multipliers.astype(np.float64))
        shifts = along(self.shifts.astype(np.int64), axis, accumulators.ndim)
        product = _saturating_product(accumulators, multipliers.astype(np.int64))
        if self.rounding is Rounding.HALF_UP:
            return _shift_half_up(product, shifts)
        first = np.minimum(shifts, 31)
        once = _shift_half_up(product, first)
        return np.asarray(np.sign(once) * _shift_half_up(np.abs(once), shifts - first))

    def apply(self, accumulators: Array, output: Tensor, axis: int = -1) -> Array:
        steps = self.rescale(self.activate(accumulators, axis), axis)
        low, high = self.clamp or output.limits
        return np.asarray(np.clip(steps + output.zero_point, low, high)).astype(output.dtype)


def round_half_away(values: Array) -> Array:
    whole = np.trunc(values)
    rounded: Array = whole + np.sign(values) * (np.abs(values - whole) >= 0.5)
    return rounded


def _within(values: Array | None, low: int, high: int) -> bool:
    if values is None or values.dtype.kind not in "iu":
        return False
    return low <= int(values.min()) and int(values.max()) <= high


def _saturating_product(values: Array, factors: Array) -> Array:
    limit = _PRODUCT_LIMIT // np.maximum(np.abs(factors), 1)
    return np.asarray(np.clip(values, -limit, limit) * factors)


def _shift_half_up(values: Array, shifts: Array) -> Array:
    return np.asarray((values + ((1 << shifts) >> 1)) >> shifts)
