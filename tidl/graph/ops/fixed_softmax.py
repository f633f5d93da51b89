"""A softmax of bytes in gemmlowp's fixed point, as LiteRT's reference kernel computes it.

Numbers are int64 arrays. A fraction has 31 bits after the point, unless a comment says otherwise.
"""

from __future__ import annotations

import math

import numpy as np

from tidl.graph.ops.elementary import exp
from tidl.graph.tensor import Array

_ONE = 2**31 - 1
# Exponents have 26 bits after the point, so these steps are the least and the most that it takes.
SMALLEST_STEP, _LARGEST_STEP = 2.0**-26, _ONE / 2**26


def exponentials(step: float) -> Array:
    """exp(-step * n) for n from 0 to 255. Those whose exponent might not fit are 0."""
    fraction, shift = math.frexp(min(step, _LARGEST_STEP) * 2**26)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    multiplier, shift = multiplier >> (multiplier >> 31), shift + (multiplier >> 31)
    exponents = _times(-np.arange(1, min(31 << 26 >> shift, 255) + 1) << shift, multiplier)
    # A polynomial takes up to a quarter, and each higher bit is a factor.
    within = exponents % (1 << 24) - (1 << 24)
    results, factors = _near_zero(within << 5), _fraction(exp(-np.exp2(np.arange(-2.0, 5))))
    for bit, factor in enumerate(factors, 24):
        results = np.where((within - exponents) >> bit & 1, _times(results, factor), results)
    return np.concatenate(([_ONE], results, np.zeros(255 - len(results), np.int64)))


def shares(weights: Array, axis: int) -> Array:
    """Each weight over their total, in 256ths."""
    total = _halved(weights, 12).sum(axis, keepdims=True)
    bits = np.frexp(total)[1].astype(np.int64)
    # Newton's method finds the reciprocal of the total's leading bits, with 29 after the point.
    half = np.ldexp(total, 31 - bits).astype(np.int64)
    inverse = round(48 / 17 * 2**29) + _times(half, round(-32 / 17 * 2**29))
    for _ in range(3):
        inverse += 4 * _times(inverse, (1 << 29) - _times(half, inverse))
    return _halved(_times(np.minimum(2 * inverse, _ONE), weights), bits + 3)


def _near_zero(exponents: Array) -> Array:
    """Taylor's series about -1/8, to the fourth power."""
    x = exponents + (1 << 28)
    square = _times(x, x)
    higher = _halved(_times(square, square), 2) + _times(square, x)
    rest = _halved(_times(higher, round(2**31 / 3)) + square, 1)
    centre = _fraction(exp(np.array([-1 / 8])))
    return np.asarray(centre + _times(centre, x + rest))


def _fraction(values: Array) -> Array:
    return np.asarray(np.rint(values * 2**31), np.int64)


def _times(first: Array, second: Array | int) -> Array:
    return np.asarray(first * second + (1 << 30), np.int64) >> 31


def _halved(values: Array, times: Array | int) -> Array:
    """Ties away from zero."""
    return np.asarray((values - (values < 0) + (1 << (times - 1))) >> times)
