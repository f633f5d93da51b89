"""The ways in which detectors lay out their boxes, and how to read each."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from tidl.graph.errors import TidlError, require
from tidl.graph.network import Layer, Network
from tidl.graph.ops import DetectionOutput, NonMaxSuppression, Select, TopK
from tidl.graph.ops.boxes import suppress
from tidl.graph.ops.postprocess import DetectionPostProcess
from tidl.graph.ops.ssd import RECORD_FLOATS
from tidl.graph.tensor import Array, Tensor

OVERLAP_THRESHOLD = 0.45
MAX_BOXES = 100
_YX_TO_XY = [1, 0, 3, 2]

Candidates = tuple[Array, Array, Array]
"""Classes, scores, and corners (left, top, right, bottom) as fractions of the input."""
BoxLayout = tuple[Sequence[str], Callable[..., Candidates]]
"""The names of some tensors, and the function that reads their real values."""


class BoxOrder(StrEnum):
    XYXY = "xyxy"
    YXYX = "yxyx"
    CXCYWH = "cxcywh"


def recorded_layout(network: Network) -> BoxLayout | None:
    """The layout of a detection layer that defines its own."""
    for layer in network.layers:
        names = layer.outputs[:3]
        if set(names) <= set(network.output_names):
            if isinstance(layer.op, DetectionOutput):
                return names, _from_records
            if isinstance(layer.op, DetectionPostProcess):
                return names, _from_columns
    return None


def _from_records(records: Array) -> Candidates:
    rows = records.reshape(-1, RECORD_FLOATS)
    rows = rows[np.logical_and.accumulate(rows[:, 0] >= 0)]
    return rows[:, 1], rows[:, 2], rows[:, 3:]


def _from_columns(boxes: Array, classes: Array, scores: Array) -> Candidates:
    return classes[0], scores[0], boxes[0][:, _YX_TO_XY]


@dataclass(frozen=True)
class StatedBoxes:
    """Reads boxes whose order and unit only the user knows.

    That includes NonMaxSuppression's: overlap is the same with x and y swapped, so exporters
    give it either order.
    """

    order: BoxOrder
    extent: tuple[int, int]
    """The input's width and height, in the boxes' unit."""
    threshold: float
    background: int | None

    def layout(self, network: Network) -> BoxLayout:
        outputs = network.outputs
        if names := classes_scores_and_boxes(outputs):
            return names, self._chosen
        for name in network.output_names:
            if layer := _suppression_behind(network, name):
                return (*layer.inputs, name), self._indexed
        chooses = any(isinstance(layer.op, NonMaxSuppression | TopK) for layer in network.layers)
        if chooses and len(outputs) == 1 and outputs[0].shape[-1:] == (6,):
            return network.output_names, self._rows
        if names := boxes_and_score_rows(outputs):
            return names, self._suppressed
        raise TidlError(
            "--boxes needs outputs that shape, type or name tells apart: N x 4 boxes with "
            "N x classes scores, or with N scores and N classes; N x 6 chosen rows; or "
            "NonMaxSuppression's own result. Choose such tensors with --output-tensor; these are "
            + ", ".join(f"{each.name} {each.shape}" for each in outputs)
        )

    def _corners(self, boxes: Array) -> Array:
        corners = boxes.reshape(-1, 4).astype(np.float64)
        if self.order == BoxOrder.YXYX:
            corners = corners[:, _YX_TO_XY]
        elif self.order == BoxOrder.CXCYWH:
            centres, halves = corners[:, :2], corners[:, 2:] / 2
            corners = np.hstack([centres - halves, centres + halves])
        return np.sort(corners.reshape(-1, 2, 2) / self.extent, axis=1).reshape(-1, 4)

    def _chosen(self, classes: Array, scores: Array, boxes: Array) -> Candidates:
        require(
            not (classes % 1 > 0).any() and not (scores > 1).any(),
            "--boxes found scores above 1 or classes that are not whole numbers, so the model has "
            "another layout; choose its boxes, scores and classes with --output-tensor",
        )
        return classes.ravel(), scores.ravel(), self._corners(boxes)

    def _rows(self, rows: Array) -> Candidates:
        return self._chosen(rows[..., 5], rows[..., 4], rows[..., :4])

    def _indexed(self, boxes: Array, scores: Array, rows: Array) -> Candidates:
        _, classes, chosen = rows[rows[:, 0] == 0].astype(int).T
        return classes, scores[0, classes, chosen], self._corners(boxes[0, chosen])

    def _suppressed(self, boxes: Array, scores: Array) -> Candidates:
        corners = self._corners(boxes)
        scores = scores.reshape(len(corners), -1)
        kept: list[tuple[int, int]] = []
        for number, column in enumerate(scores.T):
            if number != self.background:
                order = np.argsort(-column, kind="stable")
                order = order[column[order] >= self.threshold]
                survivors = suppress(corners, order, OVERLAP_THRESHOLD, MAX_BOXES)
                kept.extend((row, number) for row in survivors)
        rows, classes = np.array(kept, int).reshape(-1, 2).T
        return classes, scores[rows, classes], corners[rows]


def long_sides(tensor: Tensor) -> tuple[int, ...]:
    return tuple(side for side in tensor.shape if side > 1)


def holds_indices(tensor: Tensor) -> bool:
    return tensor.scale is None and tensor.dtype.kind in "iub"


def _suppression_behind(network: Network, name: str) -> Layer | None:
    """The layer whose rows these are. An output's padding is filled in by a Select."""
    layer = network.producers.get(name)
    if layer is not None and isinstance(layer.op, Select):
        layer = network.producers.get(layer.inputs[1])
    return layer if layer is not None and isinstance(layer.op, NonMaxSuppression) else None


def classes_scores_and_boxes(outputs: Sequence[Tensor]) -> tuple[str, ...]:
    def holds_classes(tensor: Tensor) -> bool:
        name = tensor.name.lower()
        return holds_indices(tensor) or (
            "score" not in name and bool(re.search("class|label", name))
        )

    alike: dict[tuple[bool, int], list[str]] = {}
    for tensor in outputs:
        alike.setdefault((holds_classes(tensor), 4 * tensor.size), []).append(tensor.name)
    # Two of a kind already make the choice ambiguous.
    fitting = [
        (classes, scores, boxes.name)
        for boxes in outputs
        if boxes.shape[-1:] == (4,)
        for classes in alike.get((True, boxes.size), [])[:2]
        for scores in alike.get((False, boxes.size), [])[:2]
    ]
    return fitting[0] if len(fitting) == 1 else ()


def boxes_and_score_rows(outputs: Sequence[Tensor]) -> tuple[str, ...]:
    orders = [outputs, outputs[::-1]] if len(outputs) == 2 else []
    fitting = [
        (boxes.name, scores.name)
        for boxes, scores in orders
        if long_sides(boxes)[1:] == (4,)
        and long_sides(scores)[:1] == long_sides(boxes)[:1]
        and "score" not in boxes.name.lower()
    ]
    return fitting[0] if len(fitting) == 1 else ()
