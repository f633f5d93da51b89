"""Fits any weights to the byte microkernels, exactly, by splitting those that are too large.

A weight must fit int8. Where the instruction set clips pairs, two neighbours must also add up to
at most 128 either way, since 255 times that is the most that 16 bits hold. Where it widens, two
weights whose products meet must not both be -128.
"""

from __future__ import annotations

import numpy as np

from tidl._core.kernels.byte_packing import mean_repeats
from tidl.backends.acc.geometry import ceil_div
from tidl.graph.tensor import Array

LARGEST_PAIR = 128
_SAMPLED_OUTPUTS, _SAMPLED_STEPS = 192, 32


def repeats_of_steps(weights: Array, block: int, depth: int, clips_pairs: bool) -> float:
    """About how many times a byte microkernel runs each step, with so many outputs to a block."""
    if weights.dtype == np.int8 and not clips_pairs:
        return 1.0
    rows, columns = weights.shape[2:]
    sample = weights[:_SAMPLED_OUTPUTS, : depth * ceil_div(_SAMPLED_STEPS, rows * columns)]
    # Each row of a window starts a step.
    sample = sample.transpose(0, 2, 3, 1).reshape(len(sample), rows, -1)
    steps = np.zeros((len(sample), rows, ceil_div(sample.shape[2], depth) * depth), np.int16)
    steps[..., : sample.shape[2]] = sample
    return mean_repeats(steps.reshape(len(steps), -1, depth), block, clips_pairs)


def terms_of(weights: Array) -> Array:
    """How many int8 values add up to each int16 weight."""
    magnitudes = np.abs(weights).view(np.uint16)
    return np.asarray((magnitudes + np.uint16(126)) // np.uint16(127))


def split_taps(taps: Array, values: Array) -> tuple[Array, Array]:
    """Repeats each tap whose weight is outside int8."""
    terms = terms_of(values)
    full = (127 * np.sign(values)).astype(np.int32)
    parts = np.repeat(full, terms)
    parts[np.cumsum(terms, dtype=np.int64) - 1] = values - full * (terms - 1)
    return np.repeat(taps, terms), parts


def pair_taps(taps: Array, values: Array, per_list: int) -> tuple[Array, Array]:
    """Reorders each list of taps into pairs that cannot clip: its least weight with its greatest.

    Taps ascend, and tap t is in list `t // per_list`. A tap without a partner gets a zero weight.
    """
    lists = taps // per_list
    order = np.argsort(lists.astype(np.int64) * 256 + values, kind="stable")
    lengths = np.bincount(lists)
    positions = np.arange(len(taps))
    mirrored = (2 * np.cumsum(lengths) - lengths - 1)[lists] - positions
    pairs = order[np.stack((positions, mirrored), axis=1)[positions <= mirrored]]
    weights = values[pairs].astype(np.int16)
    weights[pairs[:, 0] == pairs[:, 1], 1] = 0
    too_large = np.abs(weights[:, 0] + weights[:, 1]) > LARGEST_PAIR
    pairs, weights = (np.repeat(each, 1 + too_large, axis=0) for each in (pairs, weights))
    seconds = np.cumsum(1 + too_large)[too_large] - 1
    weights[seconds - 1, 1] = weights[seconds, 0] = 0
    return taps[pairs.ravel()], weights.ravel()
