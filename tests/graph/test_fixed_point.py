"""The requantization against exact rational arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidl import TidlError
from tidl.graph.fixed_point import Requantization, Rounding
from tidl.graph.tensor import Tensor

OUTPUT = Tensor("y", (1,), np.int8, 1.0, 3)


def half_up(value):
    return math.floor(value + Fraction(1, 2))


def half_away(value):
    return half_up(value) if value >= 0 else -half_up(-value)


def integer_requantization(rounding, multiplier, shift, **options):
    return Requantization(rounding, np.array([multiplier]), np.array([shift]), **options)


@given(multiplier=st.integers(0, 2**31 - 1), shift=st.integers(1, 45))
def test_integer_rules(multiplier, shift):
    accumulators = [*range(-40, 40), -(2**29), 2**29 - 1, 123_456, -654_321]
    once = [half_up(Fraction(acc * multiplier, 2**shift)) for acc in accumulators]
    first = min(shift, 31)
    twice = [
        half_away(Fraction(half_up(Fraction(acc * multiplier, 2**first)), 2 ** (shift - first)))
        for acc in accumulators
    ]
    for rounding, expected in ((Rounding.HALF_UP, once), (Rounding.TWICE, twice)):
        requantization = integer_requantization(rounding, multiplier, shift)
        assert requantization.rescale(np.array(accumulators), 0).tolist() == expected


@pytest.mark.parametrize(
    ("requantization", "expected"),
    [
        (integer_requantization(Rounding.HALF_UP, 1, 2), [-1, 0, 0, 0, 1, 2]),
        (integer_requantization(Rounding.TWICE, 2**30, 32), [-2, -1, 0, 1, 1, 2]),
        (Requantization.float32(0.25), [-2, 0, 0, 0, 0, 2]),
        (Requantization(Rounding.FLOAT64, np.array([0.25])), [-2, -1, 0, 0, 1, 2]),
    ],
)
def test_a_quarter_by_each_rule(requantization, expected):
    assert (requantization.apply(np.array([-6, -2, -1, 1, 2, 6]), OUTPUT) - 3).tolist() == expected


def test_activation_comes_first_and_saturation_last():
    options = {"slopes": np.array([64]), "accumulator_maximum": 50, "clamp": (-20, 120)}
    requantization = integer_requantization(Rounding.HALF_UP, 4, 1, **options)
    assert requantization.apply(np.array([-400, -8, 10, 90]), OUTPUT).tolist() == [-20, -1, 23, 103]


def test_huge_accumulators_saturate_rather_than_wrap():
    requantization = integer_requantization(Rounding.HALF_UP, 2**31 - 1, 16)
    assert requantization.apply(np.array([2**59, -(2**59)]), OUTPUT).tolist() == [127, -128]


@pytest.mark.parametrize(
    "requantization",
    [
        Requantization.float32([1, 2, 3]),
        Requantization.float32(np.nan),
        Requantization(Rounding.FLOAT64, np.array([True])),
        Requantization.float32(1, clamp=(0, 200)),
        integer_requantization(Rounding.TWICE, 2**31, 31),
        integer_requantization(Rounding.HALF_UP, 1, 0),
    ],
)
def test_impossible_requantizations_are_refused(requantization):
    with pytest.raises(TidlError):
        requantization.check(2, OUTPUT)
