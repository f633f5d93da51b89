"""Where a resized axis takes its values from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from tidl.graph.errors import require
from tidl.graph.fixed_point import round_half_away
from tidl.graph.limits import MAX_TENSOR_ELEMENTS
from tidl.graph.ops.base import require_choice
from tidl.graph.sizes.tape import per_size
from tidl.graph.tensor import Array

FRACTION_BITS = 10
_LONGEST_SIDE = MAX_TENSOR_ELEMENTS // 64
# A coordinate this close to halfway is a tie, as it is in onnxruntime.
_TIE = 1e-6
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5 - _TIE),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5 + _TIE),
    "round": round_half_away,
    "floor": np.floor,
    "ceil": np.ceil,
}
# Whether the end pixels meet, then what is added to a position before scaling, and taken off after.
_CONVENTIONS = {
    "asymmetric": (False, 0.0, 0.0),
    "half_pixel": (False, 0.5, 0.5),
    "half_pixel_symmetric": (False, 0.5, 0.5),
    "pytorch_half_pixel": (False, 0.5, 0.5),
    "tf_half_pixel_for_nn": (False, 0.5, 0.0),
    "align_corners": (True, 0.0, 0.0),
    "align_corners_half_pixel": (True, 0.5, 0.0),
}


class Stepping(Enum):
    """How a position is scaled. The last bit decides which pixel is nearest."""

    DIVIDED = "divided"
    """By the factor, in float32."""
    MULTIPLIED = "multiplied"
    """By the old size over the new, in float32."""
    FIXED = "fixed"
    """By the same, rounded to 10 bits."""


@dataclass(frozen=True, eq=False)
class Samples:
    """For each output position along an axis: two input positions, and the second one's share."""

    first: Array
    second: Array
    fractions: Array

    @classmethod
    def nearest(cls, positions: Array) -> Samples:
        return cls(positions, positions, np.zeros(len(positions), np.float32))

    @classmethod
    def linear(cls, coordinates: Array, size: int) -> Samples:
        """From real input coordinates, which are clamped to the image."""
        clamped = np.clip(coordinates, 0, size - 1)
        first = np.floor(clamped).astype(np.int64)
        return cls(first, np.minimum(first + 1, size - 1), (clamped - first).astype(np.float32))

    def check(self, size: int) -> None:
        require(
            self.first.shape == self.second.shape == self.fractions.shape == (self.first.size,)
            and self.first.dtype.kind == self.second.dtype.kind == "i"
            and all(at.min() >= 0 and at.max() < size for at in (self.first, self.second))
            and self.fractions.dtype == np.float32
            and bool(np.all((self.fractions >= 0) & (self.fractions <= 1))),
            f"needs sample points inside an axis of {size}",
        )

    def fixed_fractions(self) -> Array:
        return np.asarray(np.rint(self.fractions * (1 << FRACTION_BITS)), np.int32)


@dataclass(frozen=True)
class Sampling:
    """The rule for one axis of any size. Without a size or a factor, the axis stays as it is."""

    mode: str = "linear"
    """Or the way to the nearest pixel."""
    convention: str = "half_pixel"
    size: int | None = None
    factor: float | None = None
    """Scales positions, and gives the size if that is missing."""
    stepping: Stepping = Stepping.DIVIDED
    points: Samples | None = None
    """In place of all the above, where the rule is not known."""

    @per_size
    def count(self, side: int) -> int:
        """The new size of an axis."""
        if self.points is not None:
            self.points.check(side)
            return len(self.points.first)
        require_choice(self.mode, ("linear", *_NEAREST))
        require_choice(self.convention, list(_CONVENTIONS))
        factor = np.float32(1 if self.factor is None else self.factor)
        count = float(np.float32(side) * factor) if self.size is None else self.size
        require(
            1 <= count <= _LONGEST_SIDE and 1 / _LONGEST_SIDE**2 < float(factor) <= _LONGEST_SIDE,
            f"resizes an axis of {side} to {count:.0f}",
        )
        return int(count)

    def samples(self, side: int) -> Samples:
        if self.points is not None:
            return self.points
        count = self.count(side)
        if count == side and self.factor in (None, 1) and self.stepping is Stepping.DIVIDED:
            return Samples.nearest(np.arange(side))
        at = self.coordinates(side)
        if self.mode != "linear":
            nearest = _NEAREST[self.mode](at.astype(np.float64))
            return Samples.nearest(np.clip(nearest, 0, side - 1).astype(np.int64))
        if self.stepping is not Stepping.MULTIPLIED:
            return Samples.linear(at, side)
        first, second = (np.clip(f(at), 0, side - 1).astype(np.int64) for f in (np.floor, np.ceil))
        # Past the last pixel this still blends it with itself, which can move a tie.
        return Samples(first, second, np.clip(at - first.astype(np.float32), 0, 1) * (side > 1))

    def coordinates(self, side: int) -> Array:
        """Where each output lies among the inputs."""
        count = self.count(side)
        corners, before, after = _CONVENTIONS[self.convention]
        old, new = (side - 1, count - 1) if corners and count > 1 else (side, count)
        at = np.arange(count, dtype=np.float32) + before
        if self.stepping is Stepping.FIXED:
            one = 1 << FRACTION_BITS
            step = (one * old + new // 2) // new
            return np.asarray((np.arange(count) * step + int(step * before)) / one - after)
        if self.stepping is Stepping.MULTIPLIED:
            return np.asarray(at * (np.float32(old) / np.float32(new)) - after)
        if corners or (self.convention == "pytorch_half_pixel" and count == 1):
            return np.asarray((at - before) * np.float32(old) / np.float32(new))
        factor = np.float32(self.factor or count / side)
        at /= factor
        if self.convention == "half_pixel_symmetric":
            at += side / 2 * (1 - count / (factor * side))
        return at - after
