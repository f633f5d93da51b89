"""A convolution's window in the board's terms, which have one pad for both ends of an axis."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tidl.graph.ops import Convolution, Window
from tidl.graph.ops.window import Pair
from tidl.graph.tensor import Array


def pair_fields(**pairs: Pair) -> dict[str, int]:
    return {
        f"{name}_{side}": int(value)
        for name, pair in pairs.items()
        for side, value in zip("hw", pair, strict=True)
    }


def evenly_padded(op: Convolution, size: Pair) -> tuple[Array, Window, int]:
    """Weights, a window with equal pads, and a stride offset method, that do what `op` does."""
    window = op.window
    for method in () if op.transposed else (0, 1):
        top, left = (_pad(window, axis, size, method) for axis in (0, 1))
        if top is not None and left is not None:
            return op.weights, replace(window, pads=(top, left, top, left)), method
    # Otherwise each end gets the larger pad, and the kernel grows by taps of zero to make up.
    before, after = np.array(window.pads[:2]), np.subtract(window.pads[2:], op.extra)
    pads = np.maximum(before, after)
    growth = np.stack([pads - before, pads - after], 1)
    weights, dilations = op.weights, np.array(window.dilations)
    if (growth % dilations[:, None]).any():
        weights = np.zeros((*weights.shape[:2], window.span(0), window.span(1)))
        weights[..., :: dilations[0], :: dilations[1]], dilations = op.weights, np.ones(2, int)
    weights = np.pad(weights, [(0, 0), (0, 0), *(growth // dilations[:, None])])
    (top, left), (rows, columns) = pads.tolist(), dilations.tolist()
    kernel = weights.shape[2], weights.shape[3]
    return weights, Window(kernel, window.strides, (rows, columns), (top, left, top, left)), 0


def _pad(window: Window, axis: int, size: Pair, method: int) -> int | None:
    """One that gives the same outputs, from the same start."""
    outputs, start = window.output_size(*size)[axis], window.pads[axis]
    for pad in (start, start + 1):
        is_shifted = method == 1 and pad > 0 and window.strides[axis] > 1
        found = max(window.reach(axis, outputs) - size[axis], 0) // 2 if is_shifted else pad
        if (found, replace(window, pads=(pad,) * 4).output_size(*size)[axis]) == (start, outputs):
            return pad
    return None
