"""Non-maximum suppression for each image and class, with a result of fixed size."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tidl.graph.errors import require
from tidl.graph.ops.base import Arrays, Operation, Shapes, Tensors, require_shape
from tidl.graph.ops.boxes import suppress
from tidl.graph.tensor import Array


@dataclass(frozen=True, eq=False)
class NonMaxSuppression(Operation):
    """From boxes (images, boxes, 4) and scores (images, classes, boxes), rows (image, class, box).

    Rows are in order of image, class and falling score. Those that are left over hold -1.
    """

    kind = "non_max_suppression"
    arity = 2
    per_class: int
    overlap_threshold: float
    score_threshold: float | None = None
    """A score must be above it."""
    centred: bool = False
    """Boxes are a centre and a size, not two opposite corners."""

    def infer(self, inputs: Tensors) -> Shapes:
        require(len(inputs[1].shape) == 3, f"scores need 3 axes, not {inputs[1].shape}")
        images, classes, count = inputs[1].shape
        require_shape(inputs[0], (images, count, 4))
        return [(images * classes * self.per_class, 3)]

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        require(all(t.scale or t.dtype.kind == "f" for t in inputs), "needs real boxes and scores")
        require(outputs[0].dtype in (np.int32, np.int64), "gives int32 or int64 rows")
        require(
            0 <= self.overlap_threshold <= 1,
            f"the overlap threshold is {self.overlap_threshold}; it must be from 0 to 1",
        )

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        boxes, scores = (tensor.dequantize(v) for v, tensor in zip(values, inputs, strict=True))
        corners = np.dstack([self.corner(end, boxes[..., :2], boxes[..., 2:]) for end in (0, 1)])
        floor = self.score_threshold
        eligible = np.ones(scores.shape, np.bool_) if floor is None else scores > np.float32(floor)
        rows, used = np.full(outputs[0].shape, -1, outputs[0].dtype), 0
        for image, category in np.argwhere(eligible.any(axis=2)):
            candidates = np.flatnonzero(eligible[image, category])
            order = candidates[np.argsort(-scores[image, category, candidates], kind="stable")]
            kept = suppress(corners[image], order, self.overlap_threshold, self.per_class)
            rows[used : used + len(kept), :2] = image, category
            rows[used : used + len(kept), 2] = kept
            used += len(kept)
        return [rows]

    def corner(self, end: int, first: Array, second: Array) -> Any:
        """The boxes' minima at end 0 and maxima at end 1, from their two pairs of numbers."""
        if self.centred:
            return first + second * (end - 0.5)
        return np.maximum(first, second) if end else np.minimum(first, second)
