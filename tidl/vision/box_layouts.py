"""The ways in which detectors lay out their boxes, and how to read each."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tidl.graph.errors import TidlError, require
from tidl.graph.network import Layer, Network
from tidl.graph.ops import DetectionOutput, NonMaxSuppression, Select, TopK
from tidl.graph.ops.boxes import suppress
from tidl.graph.ops.postprocess import DetectionPostProcess
from tidl.graph.ops.ssd import RECORD_FLOATS
from tidl.graph.recipe import Postprocessing
from tidl.graph.tensor import Array, Tensor
from tidl.runtime.outputs import Outputs, outputs_named
from tidl.vision.spelling import choosing_outputs, setting

# Suppression compares each box that it keeps with all the candidates.
_MOST_CANDIDATES = 30_000
# A quantized 1 may lie a step above it.
LARGEST_SCORE = 1.05
_YX_TO_XY = [1, 0, 3, 2]

UserFunction = Callable[[Outputs], Mapping[str, ArrayLike]]


class Found(NamedTuple):
    """Candidates, in any order. Places are fractions of the input."""

    classes: Array
    scores: Array
    corners: Array
    """Left, top, right and bottom."""
    keypoints: Array | None = None
    masks: tuple[Array, Array] | None = None
    """Each one's coefficients, and the prototypes that they weigh."""


class Layout(NamedTuple):
    names: Sequence[str]
    read: Callable[..., Found]
    """Takes the real values of the named tensors."""
    classes: int | None = None
    overlaps: bool = False
    """Whether several of its boxes may stand for one object."""
    takes_any_columns: bool = False
    """Whether the first tensor has anchors in columns, and `read` needs only those that pass."""


def best(found: Found, recipe: Postprocessing, overlaps: bool) -> Array:
    """The candidates to keep, best first."""
    classes, scores, corners = found[:3]
    wanted = (scores >= recipe.threshold) & (scores > 0) & (classes != recipe.background)
    order = np.flatnonzero(wanted & np.isfinite(corners).all(axis=1) & np.isfinite(classes))
    order = order[np.argsort(-scores[order], kind="stable")][:_MOST_CANDIDATES]
    if not overlaps:
        return order[: recipe.max_boxes]
    kept = np.zeros(len(scores), bool)
    with np.errstate(all="ignore"):
        for number in np.unique(classes[order]):
            own = order[classes[order] == number]
            kept[suppress(corners, own, recipe.overlap, recipe.max_boxes)] = True
    return np.asarray(order[kept[order]][: recipe.max_boxes])


def passing(scores: Array, corners: Array, threshold: float) -> Found:
    """From a row of scores for each box. A box may pass in several classes."""
    classes, rows = np.nonzero(threshold <= scores.T)
    return Found(classes, scores[rows, classes], corners[rows])


def from_centres(boxes: Array) -> Array:
    centres, sizes = np.hsplit(boxes.reshape(-1, 4), 2)
    return np.hstack([centres - np.abs(sizes) / 2, centres + np.abs(sizes) / 2])


def users_layout(network: Network, extent: tuple[int, int], function: UserFunction) -> Layout:
    def read(*values: Array) -> Found:
        given = function(outputs_named(network.output_names)(values))
        keys = set(given) if isinstance(given, Mapping) else set()
        require(
            {"boxes", "scores"} <= keys <= {"boxes", "scores", "classes", "keypoints"},
            "the postprocessing function must return a dict of boxes and scores, "
            "and optionally classes and keypoints",
        )
        arrays = {key: np.asarray(value, np.float64) for key, value in given.items()}
        boxes, scores, points = arrays["boxes"], arrays["scores"].ravel(), arrays.get("keypoints")
        classes, count = arrays.get("classes", np.zeros_like(scores)).ravel(), len(scores)
        fits = boxes.size == 4 * count == 4 * len(classes) and (not count or boxes.shape[-1] == 4)
        if points is not None:
            points = points if points.size else np.zeros((0, 0, 3))
            fits &= points.ndim == 3 and len(points) == count and points.shape[2] in (2, 3)
        require(
            fits,
            f"the postprocessing function gave { {key: x.shape for key, x in arrays.items()} }; "
            "give N x 4 boxes, N scores, N classes and N x K x 2 or 3 keypoints",
        )
        points = None if points is None else points / (*extent, 1)[: points.shape[2]]
        return Found(classes, scores, boxes.reshape(-1, 4) / (2 * extent), points)

    return Layout(network.output_names, read, overlaps=True)


def recorded_layout(network: Network) -> Layout | None:
    """The layout of a detection layer that defines its own."""
    for layer in network.layers:
        names = layer.outputs[:3]
        if set(names) <= set(network.output_names):
            if isinstance(layer.op, DetectionOutput):
                return Layout(names, _from_records)
            if isinstance(layer.op, DetectionPostProcess):
                return Layout(names, _from_columns, layer.op.classes)
    return None


def _from_records(records: Array) -> Found:
    rows = records.reshape(-1, RECORD_FLOATS)
    rows = rows[np.logical_and.accumulate(rows[:, 0] >= 0)]
    return Found(rows[:, 1], rows[:, 2], rows[:, 3:])


def _from_columns(boxes: Array, classes: Array, scores: Array) -> Found:
    return Found(classes[0], scores[0], boxes[0][:, _YX_TO_XY])


@dataclass(frozen=True)
class StatedBoxes:
    """Reads boxes whose order and unit only the user knows.

    That includes NonMaxSuppression's: overlap is the same with x and y swapped, so exporters
    give it either order.
    """

    recipe: Postprocessing
    extent: tuple[int, int]
    """The input's width and height, in the boxes' unit."""

    def layout(self, network: Network) -> Layout:
        outputs = network.outputs
        if names := classes_scores_and_boxes(outputs):
            return Layout(names, self._chosen)
        for name in network.output_names:
            if layer := _suppression_behind(network, name):
                classes = network.tensors[layer.inputs[1]].shape[1]
                return Layout((*layer.inputs, name), self._indexed, classes)
        if are_chosen(network) and len(outputs) == 1 and outputs[0].shape[-1:] == (6,):
            return Layout(network.output_names, self._rows)
        if names := boxes_and_score_rows(outputs):
            boxes, scores = (network.tensors[name].size for name in names)
            return Layout(names, self._scored, 4 * scores // boxes, overlaps=True)
        sides = long_sides(outputs[0]) if len(outputs) == 1 else ()
        if len(sides) == 2 and 4 < sides[0] < sides[1]:
            return Layout(network.output_names, self._columns, sides[0] - 4, overlaps=True)
        raise TidlError(
            f"{setting('boxes')} needs outputs that shape, type or name tells apart: N x 4 boxes "
            "with N x classes scores, or with N scores and N classes; (4 + classes) x N; N x 6 "
            f"chosen rows; or NonMaxSuppression's own result. Give {setting('head')} in its place, "
            f"or choose such tensors with {choosing_outputs()}; these are "
            + ", ".join(f"{each.name} {each.shape}" for each in outputs)
        )

    def _corners(self, boxes: Array) -> Array:
        corners = boxes.reshape(-1, 4).astype(np.float64)
        if self.recipe.boxes == "yxyx":
            corners = corners[:, _YX_TO_XY]
        elif self.recipe.boxes == "cxcywh":
            corners = from_centres(corners)
        return np.sort(corners.reshape(-1, 2, 2) / self.extent, axis=1).reshape(-1, 4)

    def _chosen(self, classes: Array, scores: Array, boxes: Array) -> Found:
        require(
            not (classes % 1 > 0).any() and not (scores > 1).any(),
            f"{setting('boxes')} found scores above 1 or classes that are not whole numbers, so "
            "the model has another layout; choose its boxes, scores and classes with "
            + choosing_outputs(),
        )
        return Found(classes.ravel(), scores.ravel(), self._corners(boxes))

    def _rows(self, rows: Array) -> Found:
        return self._chosen(rows[..., 5], rows[..., 4], rows[..., :4])

    def _indexed(self, boxes: Array, scores: Array, rows: Array) -> Found:
        _, classes, chosen = rows[rows[:, 0] == 0].astype(int).T
        return Found(classes, scores[0, classes, chosen], self._corners(boxes[0, chosen]))

    def _scored(self, boxes: Array, scores: Array) -> Found:
        corners = self._corners(boxes)
        return passing(scores.reshape(len(corners), -1), corners, self.recipe.threshold)

    def _columns(self, table: Array) -> Found:
        rows = table.squeeze().T
        return self._chosen(rows[:, 4:].argmax(axis=1), rows[:, 4:].max(axis=1), rows[:, :4])


def are_chosen(network: Network) -> bool:
    """Whether the network ranks its own boxes."""
    choosing = NonMaxSuppression | TopK | DetectionOutput | DetectionPostProcess
    return any(isinstance(layer.op, choosing) for layer in network.layers)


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
