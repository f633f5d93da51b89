"""Evens out the weights of neighbouring layers, since the board has one scale for a layer's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from tidl.formats.ti.records import ReluKind
from tidl.quantization.board.drafts import Blob, Draft

# A chain of layers settles in about this many sweeps.
_SWEEPS = 8


def equalize(drafts: Sequence[Draft], spared: Iterable[Blob], weight_bits: int) -> None:
    """Scale each channel between two layers with weights, so that it spans as much in both."""
    # A tensor's channels share one scale too, and lose what the weights gain.
    largest = 4 if weight_bits <= 8 else 2
    readers = Counter(blob for draft in drafts for blob in draft.inputs) + Counter(spared)
    pairs = [
        (first, second, np.ones(len(first.weights)))
        for second in drafts
        if second.weights.size
        and (first := second.inputs[0].producer).weights.size
        and readers[second.inputs[0]] == 1
        and first.fields.get("relu_kind") != ReluKind.RELU6
        and len(first.weights) == len(second.grouped()) * second.weights.shape[1]
    ]
    for first, second, total in pairs * _SWEEPS:
        given = np.abs(first.grouped()).max((2, 3)).ravel()
        taken = np.abs(second.grouped()).max((1, 3)).ravel()
        if not (is_live := (given > 0) & (taken > 0)).any():
            continue
        ratios = taken[is_live] / given[is_live]
        gains = np.ones(len(given))
        gains[is_live] = np.sqrt(ratios / np.median(ratios))
        gains = (total * gains).clip(1 / largest, largest) / total
        total *= gains
        first.scale_outputs(gains)
        second.scale_inputs(1 / gains)
