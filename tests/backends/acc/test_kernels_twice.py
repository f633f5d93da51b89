"""The twice rule's form in floats steps exactly where the rule does."""

import numpy as np
import pytest

from tests.backends.layers import assert_exact, network_of
from tidl._core.kernels.isa import has_whole_step
from tidl.backends.acc import requantization
from tidl.backends.settings import instruction_sets
from tidl.graph import ops
from tidl.graph.fixed_point import Requantization, Rounding
from tidl.graph.tensor import UINT8, Tensor

CHANNELS, DIGITS = 16, (1, 256, 16384)


def around_every_step(multipliers, shifts, bias):
    """A layer whose sum is the number that a pixel's bytes spell, and pixels for it."""
    sums = [
        -((2**30 + 2 ** (shift - 1) - (level << shift)) // multiplier) - below
        for multiplier, shift in zip(multipliers.tolist(), shifts.tolist(), strict=True)
        for level in range(1, 256 if multiplier else 0)
        for below in (0, 1)
    ]
    pixels = np.stack([np.mod(sums, 256), np.mod(sums, 16384) // 256, np.array(sums) // 16384], 1)
    pixels = pixels[pixels[:, 2] < 256].astype(np.uint8)
    weights = np.tile(np.array(DIGITS, np.int16), (CHANNELS, 1))
    rule = Requantization(Rounding.TWICE, multipliers, shifts)
    op = ops.Dense(weights=weights, bias=bias, requantization=rule)
    source = Tensor("x", pixels.shape, UINT8, 1.0, 0)
    return network_of((op, [source], [Tensor("y", (len(pixels), CHANNELS), UINT8, 1.0, 0)])), pixels


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize(
    "kind", ["any", "dead channel", "one result", "steps on whole sums", "tiny gain"]
)
def test_each_step_is_at_the_rules_own_sum(monkeypatch, isa, kind):
    found, in_floats = [], requantization._in_floats

    def watched(*arguments):
        found.append(in_floats(*arguments))
        return found[-1]

    monkeypatch.setattr(requantization, "_in_floats", watched)
    for rng in map(np.random.default_rng, range(4)):
        multipliers, shifts = rng.integers(2**30, 2**31, CHANNELS), rng.integers(32, 45, CHANNELS)
        multipliers[3] = {"dead channel": 0, "steps on whole sums": 2**30}.get(kind, multipliers[3])
        shifts[5] = {"tiny gain": 46, "one result": 55}.get(kind, shifts[5])
        bias = np.zeros(CHANNELS, np.int32)
        if kind == "one result":
            multipliers[5], bias[5] = 2**30, 3 * 2**25
        network, pixels = around_every_step(multipliers, shifts, bias)
        assert_exact(network, rng, isa, [pixels])
    assert bool(found) == isa.startswith("avx")
    assert all(
        (each is not None) == (kind in ("any", "dead channel", "one result")) for each in found
    )


def test_a_step_is_whole_only_within_its_margin():
    # Only the last result comes near a whole number.
    gain, margin = 1024.0, 2.0**-20
    far = (gain, 0.5, margin)
    for gap, is_whole in ((margin, True), (-margin, True), (2 * margin, False)):
        assert has_whole_step(np.array([far, (gain, 255 / gain + gap, margin)])) == is_whole
    assert not has_whole_step(np.empty((0, 3)))
