"""Elementary functions from exactly rounded operations, so that every CPU gives the same bits.

NumPy's and the C library's own differ in their last bits from system to system. These work in
float64, to a few units in its last place. They branch on no value, so CpuAcc can record them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidl.graph.tensor import Array

# ln 2 in two parts. The first has 32 bits, so that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")
# The first 234 bits of 2 / pi, 26 at a time: enough to reduce any float32.
_TWO_OVER_PI_BITS = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163ABDEB >> 2
_TWO_OVER_PI = [
    math.ldexp(_TWO_OVER_PI_BITS >> 26 * (8 - n) & (1 << 26) - 1, -26 * (n + 1)) for n in range(9)
]
# Taylor series, each as long as its reduced argument needs.
_EXPM1 = [1 / math.factorial(n) for n in range(2, 14)]
_ATANH = [2 / n for n in range(3, 23, 2)]
_SIN = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)]
_COS = [(-1) ** n / math.factorial(2 * n) for n in range(1, 9)]
_ERF = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(18)]
_EXPONENT_BITS = 6
# So many values stay in the cache through a function's many passes.
_CHUNK = 1 << 13


def in_chunks(function: Callable[[Array], Any], values: Array) -> Array:
    """The same as `function(values)`, element by element, and several times as fast if large."""
    if values.size <= _CHUNK:
        return np.asarray(function(values))
    pieces = np.split(values.ravel(), range(_CHUNK, values.size, _CHUNK))
    return np.concatenate([function(piece) for piece in pieces]).reshape(values.shape)


def _polynomial(x: Array, coefficients: Sequence[float]) -> Any:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _exp_parts(x: Array) -> tuple[Any, Any]:
    """p and n, for which exp(x) is `(1 + p) * 2**n`."""
    x = np.minimum(np.maximum(x, -746.0), 710.0)
    n = np.rint(x * (1 / _LN2_HIGH))
    rest = x - n * _LN2_HIGH - n * _LN2_LOW
    return rest + rest * rest * _polynomial(rest, _EXPM1), n.astype(np.int32)


def exp(x: Array) -> Any:
    p, n = _exp_parts(x)
    return np.ldexp(1 + p, n)


def expm1(x: Array) -> Any:
    """For x up to 709."""
    p, n = _exp_parts(x)
    scale = np.ldexp(1.0, n)
    return np.copysign(p * scale + (scale - 1), x)


def tanh(x: Array) -> Any:
    below_one = expm1(-2.0 * np.abs(x))
    return np.copysign(below_one / (below_one + 2), x)


def log(x: Array) -> Any:
    fraction, exponent = np.frexp(x)
    is_low = fraction < math.sqrt(0.5)
    fraction, n = np.where(is_low, 2 * fraction, fraction), np.where(is_low, -1.0, 0.0) + exponent
    s = (fraction - 1) / (fraction + 1)
    series = 2 * s + s * s * s * _polynomial(s * s, _ATANH)
    # The root is infinite or NaN just where the logarithm is.
    special = np.where(x == 0, -math.inf, np.sqrt(x))
    return np.where((x > 0) & (x < math.inf), n * _LN2_HIGH + (series + n * _LN2_LOW), special)


def softplus(x: Array) -> Any:
    small = exp(-np.abs(x))
    rounded = 1 + small
    return np.maximum(x, 0) + (log(rounded) + (small - (rounded - 1)) / rounded)


def _sine(x: Array, quarters: Any) -> Any:
    """The sine of x plus so many quarter turns. Products of 26 bits reduce x without error."""
    high = x * (2.0**27 + 1)
    high = high - (high - x)
    rest: Any = 0.0
    for bits in _TWO_OVER_PI:
        for part in (high, x - high):
            turned = part * bits
            rest = rest + (turned - 4 * np.rint(turned / 4))
            whole = np.rint(rest)
            rest, quarters = rest - whole, quarters + whole
    angle, quarters = rest * (math.pi / 2), quarters - 4 * np.floor(quarters / 4)
    square = angle * angle
    sine = angle + angle * square * _polynomial(square, _SIN)
    value = np.where(
        (quarters == 0) | (quarters == 2), sine, 1 + square * _polynomial(square, _COS)
    )
    return np.where(quarters < 2, value, -value)


def sin(x: Array) -> Any:
    return np.where(x == 0, x, _sine(x, 0.0))


def cos(x: Array) -> Any:
    return _sine(x, 1.0)


_NODES = np.square(np.arange(12, 0, -1) / 2)
_BELLS = list(zip(_NODES.tolist(), exp(-_NODES).tolist(), strict=True))


def erf(x: Array) -> Any:
    """Below 1 by its series. Above, erfc is the trapezoid rule at steps of 1/2, less its pole."""
    size = np.minimum(np.abs(x), 6.0)
    square = size * size
    near = size * (2 / math.sqrt(math.pi)) * _polynomial(square, _ERF)
    total: Any = 0.0
    for node, weight in (*_BELLS, (0.0, 0.5)):
        total = total + weight / (square + node)
    far = 1 - (size / math.pi * exp(-square) * total - 2 / expm1(4 * math.pi * size))
    return np.copysign(np.where(size < 1, near, far), x)


def power(base: Array, exponent: Array) -> Any:
    """C's pow. Small whole and half exponents are exact where the result fits.

    Otherwise the error is about a unit for each factor of 2 between the result and 1.
    """
    is_one_number = isinstance(exponent, np.ndarray | np.generic) and exponent.size == 1
    if is_one_number and exponent.item() in (2, 3):
        # The usual cases, by the same products as below.
        return base * base * np.where(exponent == 3, base, 1)
    size, times = np.abs(base), np.abs(exponent)
    left = np.where(times < 1 << _EXPONENT_BITS, np.floor(times), 0)
    rest = times - left
    result = np.where(rest == 0.5, np.sqrt(size), exp(rest * log(size)))
    result = np.where((rest == 0) | (size == 1), 1, result)
    for _ in range(_EXPONENT_BITS):
        half = np.floor(left / 2)
        result = np.where(left > 2 * half, result * size, result)
        left, size = half, size * size
    result = np.where(exponent < 0, 1 / result, result)
    is_odd = times - 2 * np.floor(times / 2) == 1
    is_complex = (base < 0) & (base > -math.inf) & (times != np.floor(times))
    return np.where(is_complex, math.nan, np.where(is_odd, np.copysign(result, base), result))
