"""Norms are found in exporters' spellings, and nothing else is taken for one."""

import numpy as np
import pytest

from tests.backends.floats import Graph, assert_close
from tidl.graph import ops


def mean(g, x, axes):
    return g.add(ops.Reduce("mean", axes, keep_axes=True), x)


def onnx_operator(g, x, axes, gain, offset):
    centred = g.combine("subtract", x, mean(g, x, axes))
    variance = mean(g, g.apply("square", centred), axes)
    standard = g.combine("multiply", centred, g.apply("rsqrt", g.combine("add", variance, 1e-2)))
    return g.combine("add", g.combine("multiply", standard, gain), offset)


def old_pytorch(g, x, axes, gain, offset):
    centred = g.combine("subtract", x, mean(g, x, axes))
    variance = mean(g, g.combine("power", centred, 2), axes)
    standard = g.combine("divide", centred, g.apply("sqrt", g.combine("add", variance, 1e-2)))
    return g.combine("add", g.combine("multiply", gain, standard), offset)


def keras(g, x, axes, gain, offset):
    centre = mean(g, x, axes)
    variance = mean(g, g.combine("squared_difference", x, centre), axes)
    factor = g.combine("multiply", g.apply("rsqrt", g.combine("add", variance, 1e-2)), gain)
    rest = g.combine("subtract", offset, g.combine("multiply", centre, factor))
    return g.combine("add", g.combine("multiply", x, factor), rest)


def by_moments(g, x, axes, gain, offset):
    centre, squares = mean(g, x, axes), mean(g, g.combine("multiply", x, x), axes)
    variance = g.combine("subtract", squares, g.apply("square", centre))
    inverse = g.combine("power", g.combine("add", 1e-2, variance), -0.5)
    return g.combine("multiply", g.combine("subtract", x, centre), inverse)


def rms(g, x, axes, gain, offset):
    root = g.apply("sqrt", g.combine("add", mean(g, g.combine("power", x, 2), axes), 1e-2))
    return g.combine("multiply", g.combine("multiply", x, g.apply("reciprocal", root)), gain)


@pytest.mark.parametrize("spelling", [onnx_operator, old_pytorch, keras, by_moments, rms])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2, 9, 48), (2,)), ((1, 21, 3, 5), (1,)), ((2, 3, 41, 37), (2, 3)), ((3, 1 << 11), (1,))],
)
def test_norms(spelling, shape, axes):
    g = Graph(np.random.default_rng(0))
    row = [side if axis in axes else 1 for axis, side in enumerate(shape)]
    x = g.input(*shape)
    y = spelling(g, x, axes, g.noise(*row), g.noise(*row))
    *before, last, _ = assert_close(g.network(g.combine("add", x, y)), g.rng)
    assert (set(before), last) == ({"fused"}, "RMS norm" if spelling is rms else "norm")


def test_gains_across_rows_follow_the_norm():
    g = Graph(np.random.default_rng(0))
    y = onnx_operator(g, g.input(2, 6, 5, 5), (2, 3), g.noise(6, 1, 1), g.noise(6, 1, 1))
    assert assert_close(g.network(y), g.rng)[-3:] == ["norm", "float multiply", "float add"]


def uncentred(g, x, centred, variance):
    return g.combine("multiply", x, g.apply("rsqrt", variance))


def epsilon_outside(g, x, centred, variance):
    return g.combine("divide", centred, g.combine("add", g.apply("sqrt", variance), 0.5))


def unbiased(g, x, centred, variance):
    return g.combine("multiply", centred, g.apply("rsqrt", g.combine("multiply", variance, 1.2)))


def other_axis(g, x, centred, variance):
    return g.combine("multiply", centred, g.apply("rsqrt", mean(g, g.apply("square", x), (0,))))


@pytest.mark.parametrize("spelling", [uncentred, epsilon_outside, unbiased, other_axis])
def test_what_only_resembles_a_norm_keeps_its_result(spelling):
    g = Graph(np.random.default_rng(0))
    x = g.input(6, 6)
    centred = g.combine("subtract", x, mean(g, x, (1,)))
    y = spelling(g, x, centred, mean(g, g.apply("square", centred), (1,)))
    assert not any("norm" in kernel for kernel in assert_close(g.network(y), g.rng))
