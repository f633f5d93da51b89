"""Greedy suppression of overlapping boxes, shared by the detection operations."""

from __future__ import annotations

import numpy as np

from tidl.graph.tensor import Array


def suppress(boxes: Array, order: Array, threshold: float, limit: int, eta: float = 1.0) -> Array:
    """Of the boxes at `order`, the first `limit` that overlap no kept one by over `threshold`.

    Rows are two minima, then two maxima. Overlap is intersection over union, in the boxes' own
    float type, and 0 where they do not meet. With `eta` below 1, each kept box multiplies a
    threshold that is above 0.5 by it.
    """
    ranked = boxes[order]
    areas = (ranked[:, 2] - ranked[:, 0]) * (ranked[:, 3] - ranked[:, 1])
    worst = np.zeros(len(order), boxes.dtype)
    kept: list[int] = []
    for at in range(len(order)):
        if len(kept) >= limit:
            break
        if kept and worst[at] > threshold:
            continue
        kept.append(at)
        sides = np.minimum(ranked[:, 2:], ranked[at, 2:]) - np.maximum(
            ranked[:, :2], ranked[at, :2]
        )
        shared = sides[:, 0] * sides[:, 1]
        overlaps = np.where((sides > 0).all(axis=1), shared / (areas + areas[at] - shared), 0)
        worst = np.fmax(worst, overlaps)
        if eta < 1 and threshold > 0.5:
            threshold *= eta
    return order[kept]
