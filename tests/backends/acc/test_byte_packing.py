"""A step's repeats add up to its weights, and each keeps to the instruction set's rules."""

import numpy as np
import pytest

from tidl._core.kernels.byte_packing import pack_steps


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
