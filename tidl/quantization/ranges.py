"""From what a tensor held to the scale and zero point of its bytes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tidl.graph.tensor import UINT8, Array, Tensor
from tidl.quantization.statistics import Distribution

Range = tuple[float, float]

_STEPS = 255
_SCALE_BITS = 12
_SMALLEST_SPAN = 1e-20
# Shares of an extreme that are tried as the end of the range: finer where they are small.
_CANDIDATES = np.square(np.arange(96, 0, -1) / 96)


@dataclass(frozen=True)
class Grid:
    """The 256 real values of a uint8 tensor."""

    scale: float
    zero_point: int

    @classmethod
    def covering(cls, low: float, high: float) -> Grid:
        """The finest grid that holds zero exactly and reaches both ends within half a step."""
        low, high = min(low, 0.0), max(high, 0.0)
        if high - low < _SMALLEST_SPAN:
            low, high = 0.0, 1.0
        # Few bits, so that the last bits of another CPU's float results make no difference.
        fraction, exponent = math.frexp((high - low) / _STEPS)
        scale = math.ldexp(round(fraction * 2**_SCALE_BITS), exponent - _SCALE_BITS)
        return cls(scale, min(round(-low / scale), _STEPS))

    @classmethod
    def through(cls, levels: Array) -> Grid | None:
        """The grid that holds these rising values exactly, as one does for most 8-bit images."""
        if len(levels) < 2:
            return None
        low, high = min(float(levels[0]), 0.0), max(float(levels[-1]), 0.0)
        steps = round((high - low) / float(np.diff(levels.astype(np.float64)).min()))
        if not _STEPS // 2 < steps <= _STEPS or high - low < _SMALLEST_SPAN:
            return None
        scale = float(np.float32((high - low) / steps))
        if np.abs(levels / scale - np.rint(levels / scale)).max() > 0.01:
            return None
        return cls(scale, round(-low / scale) + (_STEPS - steps) // 2 if low < 0 else 0)

    @property
    def range(self) -> Range:
        return -self.zero_point * self.scale, (_STEPS - self.zero_point) * self.scale

    def describe(self, name: str, like: Tensor) -> Tensor:
        return Tensor(name, like.shape, UINT8, self.scale, self.zero_point)


def least_error_range(seen: Distribution) -> Range:
    """The range with the least squared error from rounding and clipping together."""
    highs, above = _clipping_errors(seen.values, seen.counts)
    lows, below = _clipping_errors(-seen.values[::-1], seen.counts[::-1])
    steps = (highs[:, None] + lows) / _STEPS
    rounding = seen.counts[seen.values != 0].sum() * np.square(steps) / 12
    errors = rounding + above[:, None] + below
    high, low = np.unravel_index(errors.argmin(), errors.shape)
    return -float(lows[low]), float(highs[high])


def _clipping_errors(values: Array, counts: Array) -> tuple[Array, Array]:
    """Candidates for the upper end, and the squared error of clipping at each."""
    ends = max(values[-1], 0.0) * _CANDIDATES
    beyond = len(values) - np.searchsorted(values, ends, side="right")
    count, total, squares = (
        np.cumsum(np.append(0, terms[::-1]))[beyond]
        for terms in (counts, counts * values, counts * np.square(values))
    )
    return ends, squares - 2 * ends * total + np.square(ends) * count
