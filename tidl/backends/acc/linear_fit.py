"""Finds a cheap formula for a table of pairs that is really a rounded sum, as TFLite's add is."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from tidl.graph.tensor import Array

_NUDGES = (0, -1, 1, -2, 2, -3, 3)
# Only pairs this near a rounding step can tell two close formulas apart.
_NEAR_A_STEP = 2.0**-9


class LinearFit(NamedTuple):
    """`clip((a * first + b * second + constant) >> shift, low, high)`, within 32 bits."""

    first: int
    second: int
    constant: int
    shift: int
    low: int
    high: int


def fit_table(table: Array, slopes: tuple[float, float], intercept: float) -> LinearFit | None:
    """A formula that gives every entry of a uint8 table, sought near the given plane."""
    reach = abs(intercept) + 255 * (abs(slopes[0]) + abs(slopes[1])) + 2
    if not reach < 2**20:
        return None
    shift = min(30 - int(math.log2(reach)), 23)
    low, high = int(table.min()), int(table.max())
    values = np.arange(256)
    real = (values * slopes[0] + intercept)[:, None] + values * slopes[1]
    a, b = np.nonzero(np.abs(real - np.floor(real) - 0.5) < _NEAR_A_STEP)
    wanted = table[a, b].astype(np.int64)
    centre = round((intercept + 0.5) * 2**shift)
    for nudges in itertools.product(_NUDGES, repeat=2):
        first, second = (round(s * 2**shift) + n for s, n in zip(slopes, nudges, strict=True))
        least = (wanted << shift) - a * first - b * second
        smallest = int(least[wanted > low].max(initial=centre - 2048))
        largest = int(least[wanted < high].min(initial=centre + 2048 - 2**shift)) + 2**shift - 1
        if smallest <= largest:
            fit = LinearFit(first, second, (smallest + largest) // 2, shift, low, high)
            sums = (values * first + fit.constant)[:, None] + values * second
            is_exact = np.array_equal((sums >> shift).clip(low, high), table)
            return fit if is_exact and np.abs(sums).max() < 2**31 else None
    return None
