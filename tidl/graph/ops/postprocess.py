"""The tail of an SSD detector whose boxes are coded against centre-and-size anchors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tidl.graph.errors import require
from tidl.graph.limits import MAX_FRAME_WORK
from tidl.graph.ops.base import Arrays, Operation, Shapes, Tensors, real_values
from tidl.graph.ops.boxes import suppress
from tidl.graph.ops.elementary import exp
from tidl.graph.tensor import FLOAT32, Array


@dataclass(frozen=True, eq=False)
class DetectionPostProcess(Operation):
    """Codes, scores and anchors give boxes, classes, scores and their count, all float32.

    Codes and anchors are (y, x, height, width); boxes are (top, left, bottom, right). Scores may
    have a leading background column. Unused rows are zero, and equal scores keep their order.
    """

    kind = "detection_postprocess"
    arity = 3
    classes: int
    box_scales: tuple[float, float, float, float]
    score_threshold: float
    overlap_threshold: float
    detections: int
    classes_per_detection: int = 1
    detections_per_class: int | None = None
    """If set, each class is suppressed apart. Otherwise boxes compete by their best class."""

    def infer(self, inputs: Tensors) -> Shapes:
        codes, scores, anchors = (tensor.shape for tensor in inputs)
        require(
            len(codes) == len(scores) == 3
            and codes[:2] == scores[:2] == (1, codes[1])
            and anchors == (codes[1], 4)
            and codes[2] >= 4
            and scores[2] - self.classes in (0, 1),
            f"codes {codes}, scores {scores} and anchors {anchors} do not describe one image's "
            f"boxes in {self.classes} classes",
        )
        counts = (self.classes, self.detections, self.classes_per_detection)
        require(
            min(counts) > 0
            and (self.detections_per_class is None or self.detections_per_class > 0),
            "the numbers of classes and detections must be positive",
        )
        searches = self.classes if self.detections_per_class else 1
        require(
            searches * min(self.detections, codes[1]) * codes[1] <= MAX_FRAME_WORK >> 8,
            f"finding {self.detections:,} detections among {codes[1]:,} boxes is too much work",
        )
        require(0 < self.overlap_threshold <= 1, "the overlap threshold must be above 0, up to 1")
        rows = self.detections * self.classes_per_detection
        return (1, rows, 4), (1, rows), (1, rows), (1,)

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        require(all(output.dtype == FLOAT32 for output in outputs), "its outputs must be float32")

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        codes, scores, anchors = real_values(values, inputs)
        along = [(*codes[0].T[axis:4:2], *anchors.T[axis::2]) for axis in (0, 1)]
        boxes = np.stack([self.corner(column, *along[column % 2]) for column in range(4)], axis=1)
        scores = scores[0, :, -self.classes :].astype(FLOAT32)
        choose = self._by_best_class if self.detections_per_class is None else self._by_class
        chosen, classes, count = choose(boxes, scores)
        results = [np.zeros(output.shape, FLOAT32) for output in outputs]
        found = (boxes[chosen], classes, scores[chosen, classes])
        for result, rows in zip(results, found, strict=False):
            result[0, : len(rows)] = rows
        results[3][0] = count
        return results

    def corner(self, column: int, shift: Array, growth: Array, centre: Array, size: Array) -> Any:
        """One column of the boxes, from the codes and the anchors along its axis."""
        scales = np.array(self.box_scales, FLOAT32).astype(np.float64)[column % 2 :: 2]
        middle = (shift / scales[0] * size + centre).astype(FLOAT32)
        half = (0.5 * exp(growth / scales[1]) * size).astype(FLOAT32)
        return middle - half if column < 2 else middle + half

    def _survivors(self, boxes: Array, scores: Array, limit: int) -> Array:
        candidates = np.flatnonzero(scores >= np.float32(self.score_threshold))
        order = candidates[np.argsort(-scores[candidates], kind="stable")]
        return suppress(boxes, order, self.overlap_threshold, limit)

    def _by_best_class(self, boxes: Array, scores: Array) -> tuple[Array, Array, int]:
        kept = self._survivors(boxes, scores.max(axis=1), self.detections)
        ranked = np.argsort(-scores[kept], axis=1, kind="stable")[:, : self.classes_per_detection]
        return kept.repeat(ranked.shape[1]), ranked.ravel(), len(kept)

    def _by_class(self, boxes: Array, scores: Array) -> tuple[Array, Array, int]:
        limit = min(self.detections_per_class or 0, self.detections)
        kept = [self._survivors(boxes, column, limit) for column in scores.T]
        chosen = np.concatenate(kept)
        classes = np.arange(self.classes).repeat([len(rows) for rows in kept])
        best = np.argsort(-scores[chosen, classes], kind="stable")[: self.detections]
        return chosen[best], classes[best], len(best)
