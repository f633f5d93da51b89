"""Our elementary functions against the C library's."""

import math

import numpy as np
import pytest

from tidl.graph.ops import elementary

SPECIAL = np.array([0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 65, -65, np.inf, -np.inf, np.nan])
PEERS = {
    "cos": np.cos,
    "erf": np.vectorize(math.erf),
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "sin": np.sin,
    "softplus": lambda x: np.logaddexp(0, x),
    "tanh": np.tanh,
}


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def assert_within(got, wanted, units):
    np.testing.assert_allclose(got, wanted, rtol=units * 2.0**-52, atol=1e-320)
    np.testing.assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize("name", PEERS)
def test_a_function_is_within_a_few_units(name):
    rng = np.random.default_rng(0)
    any_float32 = rng.integers(0, 2**32, 20_000, np.uint32).view(np.float32)
    near_zeros = (np.arange(2000) * np.pi / 2).astype(np.float32)
    x = np.concatenate([SPECIAL, any_float32, near_zeros, rng.normal(0, 3, 20_000)])
    x = x[~(x > 709)] if name == "expm1" else x
    assert_within(getattr(elementary, name)(x), PEERS[name](x), 4)


def test_powers_follow_c():
    base, exponent = np.meshgrid(SPECIAL, SPECIAL)
    assert_within(elementary.power(base, exponent), np.power(base, exponent), 100)
    base, exponent = np.random.default_rng(0).normal(0, 4, (2, 20_000))
    assert_within(elementary.power(base, exponent), np.power(base, exponent), 16)


def test_whole_powers_are_exact():
    pairs = [(base, n) for base in range(-12, 13) for n in range(15)]
    got = elementary.power(*np.array(pairs, np.float64).T)
    assert got.tolist() == [base**n for base, n in pairs]
    assert elementary.power(np.array([9.0, 49]), np.array(1.5)).tolist() == [27, 343]


def test_chunks_change_nothing():
    x = np.random.default_rng(0).normal(0, 3, (3, 7001)).T
    np.testing.assert_array_equal(elementary.in_chunks(elementary.exp, x), elementary.exp(x))
