"""A run of reshapes and transposes moves its values once."""

import math
from itertools import pairwise

import numpy as np
import pytest

from tests.backends.floats import Graph
from tests.backends.layers import assert_exact, pick, seeds
from tidl.graph import ops


def moved(g, x, *steps):
    for op in steps:
        x = g.add(op, x, encoding=(x.dtype, x.scale, x.zero_point))
    return x


@pytest.mark.parametrize("encoding", [(), (np.int8, 0.1, 3)])
def test_mobilevits_patches(encoding):
    g = Graph(np.random.default_rng(0))
    patches = moved(
        g,
        g.input(2, 6, 10, 24, encoding=encoding),
        ops.Transpose((0, 3, 1, 2)),
        ops.Reshape((2 * 24 * 3, 2, 5, 2)),
        ops.Transpose((0, 2, 1, 3)),
        ops.Reshape((2, 24, 15, 4)),
        ops.Transpose((0, 3, 2, 1)),
        ops.Reshape((8, 15, 24)),
    )
    assert assert_exact(g.network(patches), g.rng, "portable") == ["view", "copy", *["fused"] * 4]


@pytest.mark.parametrize("seed", seeds(60))
def test_any_run(seed):
    g = Graph(rng := np.random.default_rng(seed))
    x = g.input(2, 3, 4, 1, 32, encoding=pick(rng, ((), (np.int8, 0.1, 3), (np.uint8, 0.1, 3))))
    for _ in range(3):
        x = moved(g, x, ops.Transpose(tuple(rng.permutation(len(x.shape)).tolist())))
        factors = [f for side in x.shape for f in ((2, side // 2) if side % 4 == 0 else (side,))]
        factors = rng.permutation(factors).tolist() if rng.random() < 0.1 else factors
        cuts = [0, *sorted(rng.integers(len(factors) + 1, size=4)), None]
        x = moved(g, x, ops.Reshape(tuple(math.prod(factors[a:b]) for a, b in pairwise(cuts))))
    assert_exact(g.network(x), rng, "portable")
