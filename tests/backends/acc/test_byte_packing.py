"""A step's repeats add up to its weights, and each keeps to the instruction set's rules."""

import numpy as np
import pytest

from tidl._core.kernels.byte_packing import add_weights, mean_repeats, pack_steps


@pytest.mark.parametrize("depth", [4, 8])
@pytest.mark.parametrize(("largest_pair", "widens"), [(128, False), (256, False), (256, True)])
def test_repeats_add_up_to_the_weights(largest_pair, widens, depth):
    rng = np.random.default_rng(depth)
    weights = rng.choice([-128, -128, -127, -1, 0, 64, 127], (5, 9, depth)).astype(np.int16)
    weights[:, 2], weights[:, 3], weights[0, 4, :2] = 0, -60, (-32768, 32767)
    _, origins = pack_steps(weights, 6, largest_pair, widens, 1)
    assert np.bincount(np.frombuffer(origins, np.int32))[2:4].tolist() == [0, 1]
    packed, origins = pack_steps(weights, 6, largest_pair, widens, 0.75)
    repeats = np.bincount(np.frombuffer(origins, np.int32))
    assert repeats[2] == 1
    parts = np.frombuffer(packed, np.int8).reshape(-1, 6, depth).astype(np.int64)
    totals = np.add.reduceat(parts, np.cumsum(repeats) - repeats).swapaxes(0, 1)
    np.testing.assert_array_equal(totals, np.pad(weights, ((0, 1), (0, 0), (0, 0))))
    assert np.abs(parts.reshape(-1, 2).sum(1)).max() <= largest_pair
    if widens:
        assert parts.reshape(-1, 2, 2).sum(1).min() > -256


@pytest.mark.parametrize("steps", [1, 32, 33, 70])
@pytest.mark.parametrize(("largest_pair", "widens"), [(128, False), (256, False), (256, True)])
def test_int8_weights_pack_as_their_int16_copies_do(largest_pair, widens, steps):
    rng = np.random.default_rng(steps)
    for depth in (4, 8, 16):
        weights = rng.choice([-128, -128, -127, -1, 0, 1, 64, 127], (7, steps, depth))
        weights[:, ::3] //= 4
        narrow, wide = (
            pack_steps(weights.astype(dtype), 8, largest_pair, widens, 1) for dtype in ("i1", "i2")
        )
        assert narrow == wide
        assert len(narrow[1]) >= 4 * steps


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize("count", [1, 17, 70_001])
def test_totals_by_sign_never_overflow(dtype, count):
    limits, totals = np.iinfo(dtype), np.full((2, 3), -1)
    weights = np.random.default_rng(count).integers(limits.min, limits.max, (3, count))
    weights[1], weights[2] = limits.min, limits.max
    add_weights(weights.astype(dtype), totals)
    np.testing.assert_array_equal(totals, [weights.clip(0).sum(1), (-weights).clip(0).sum(1)])


def test_the_largest_weight_or_pair_of_a_block_sets_its_repeats():
    weights = np.zeros((3, 2, 4), np.int16)
    weights[0, 0], weights[2, 1, 3] = (100, 100, 0, 0), -300
    assert mean_repeats(weights, 2, True) == (2 + 1 + 1 + 3) / 4
    assert mean_repeats(weights, 2, False) == (1 + 1 + 1 + 3) / 4
    assert mean_repeats(weights, 8, True) == (2 + 3) / 2
