"""Reads a detector's boxes well enough to match two networks', even if its layout is not told."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tidl.graph.errors import TidlError
from tidl.graph.network import Network
from tidl.graph.ops.boxes import suppress as suppress_overlaps
from tidl.graph.tensor import Array
from tidl.runtime.outputs import Outputs
from tidl.vision.box_layouts import (
    Found,
    StatedBoxes,
    are_chosen,
    boxes_and_score_rows,
    classes_scores_and_boxes,
    from_centres,
    long_sides,
    recorded_layout,
)
from tidl.vision.heads import cells, from_cells, head_layout, sigmoid
from tidl.vision.preprocessing import image_input

Reader = Callable[[Outputs], Found]

_OVERLAP, _MOST_BOXES = 0.45, 100
_FEWEST_ANCHORS = 100
# Faint boxes are no answer, but one of them may be what a confident box has become.
_FAINT, _MOST_CANDIDATES = 0.1, 1000


def box_reader(network: Network, sample: Outputs) -> Reader | None:
    """`sample` is a frame's outputs in float. None if they do not look like a detector's."""
    outputs = network.outputs
    # A recipe that does not fit is the predictor's to refuse.
    with suppress(TidlError):
        if stated := _stated_reader(network, sample):
            return stated
    if recorded := recorded_layout(network):
        return lambda found: recorded.read(*(found[name] for name in recorded.names))
    if names := classes_scores_and_boxes(outputs):
        corners = _as_corners(sample[names[2]])
        return lambda x: Found(x[names[0]].ravel(), x[names[1]].ravel(), corners(x[names[2]]))
    if names := boxes_and_score_rows(outputs):
        return _separate_reader(names[0], names[1], sample)
    if are_chosen(network) and outputs[0].shape[-1:] == (6,):
        corners = _as_corners(sample[0][..., :4])
        return lambda x: Found(x[0][..., 5].ravel(), x[0][..., 4].ravel(), corners(x[0][..., :4]))
    sides = long_sides(outputs[0])
    # A grey picture or a mask has four axes, or sides that are more alike.
    is_table = len(sides) == 2 and len(outputs[0].shape) < 4 and max(sides) > 3 * min(sides)
    if is_table and max(sides) >= _FEWEST_ANCHORS and min(sides) > 4:
        return _yolo_reader(network, sample[0].squeeze())
    return None


def _stated_reader(network: Network, sample: Outputs) -> Reader | None:
    recipe = network.postprocessing
    if recipe is None or not (recipe.head or recipe.boxes):
        return None
    image, faint = image_input(network), replace(recipe, threshold=_FAINT)
    # Two networks' boxes are only matched with each other, so their unit does not matter.
    layout = (
        head_layout(network, image, faint)
        if recipe.head
        else StatedBoxes(faint, (1, 1)).layout(network)
    )

    def candidates(outputs: Outputs) -> Found:
        found = layout.read(*(network.tensors[x].dequantize(outputs[x]) for x in layout.names))
        return _taken(found, np.flatnonzero(found.classes != recipe.background))

    nothing = _taken(candidates(sample), np.arange(0))

    def read(outputs: Outputs) -> Found:
        """Rounding may ruin the outputs so far that the layout refuses them."""
        try:
            return candidates(outputs)
        except TidlError:
            return nothing

    return read


def _separate_reader(boxes: str, scores: str, sample: Outputs) -> Reader:
    corners, count = _as_corners(sample[boxes]), sample[boxes].size // 4
    are_logits = not _are_shares(sample[scores]).all()

    def shares(outputs: Outputs) -> Array:
        rows = outputs[scores].reshape(count, -1)
        return sigmoid(rows) if are_logits else rows

    # A background class is sure of most anchors.
    objects = np.median(shares(sample), 0) < 0.5
    return lambda outputs: _best(shares(outputs) * objects, corners(outputs[boxes]))


def _yolo_reader(network: Network, sample: Array) -> Reader | None:
    """Each anchor has a box, then scores, then perhaps more. In rows, objectness comes first."""
    in_rows = sample.shape[0] > sample.shape[1]
    rows = sample if in_rows else sample.T
    end = 4 + int(np.logical_and.accumulate(_are_shares(rows[:, 4:]).all(0)).sum())
    if end == 4 or (_are_shares(rows).all() and np.allclose(rows.sum(1), 1, atol=1e-3)):
        return None
    grid = None
    if (rows[:, 2:4] < 0).any():
        with suppress(TidlError):
            grid = cells(image_input(network), len(rows))
    corners = _as_corners(rows[:, :4]) if grid is None else from_centres

    def read(outputs: Outputs) -> Found:
        rows = outputs[0].squeeze() if in_rows else outputs[0].squeeze().T
        scores = rows[:, 4:5] * rows[:, 5:end] if in_rows and end > 5 else rows[:, 4:end]
        return _best(
            scores, corners(rows[:, :4] if grid is None else from_cells(grid, rows[:, :4]))
        )

    return read


def _as_corners(sample: Array) -> Callable[[Array], Array]:
    rows = sample.reshape(-1, 4)
    are_corners = (rows[:, 2:] >= rows[:, :2]).all()
    return (lambda boxes: boxes.reshape(-1, 4)) if are_corners else from_centres


def _are_shares(values: Array) -> Array:
    return np.asarray((values >= 0) & (values <= 1))


def _best(scores: Array, corners: Array) -> Found:
    return Found(scores.argmax(1), scores.max(1), corners)


def strongest(candidates: Found) -> Found:
    """Those that are not faint, best first."""
    order = np.argsort(-candidates[1], kind="stable")[:_MOST_CANDIDATES]
    return _taken(candidates, order[candidates[1][order] >= _FAINT])


def distinct(candidates: Found) -> Found:
    """Of those that are in order, the best on each object."""
    with np.errstate(all="ignore"):
        order = np.arange(len(candidates[1]))
        kept = suppress_overlaps(candidates[2], order, _OVERLAP, _MOST_BOXES)
    return _taken(candidates, kept)


def overlaps(boxes: Found, others: Found) -> Array:
    """Intersection over union for each pair, or 0 where their classes differ."""
    first, second = boxes[2][:, None].astype(np.float64), others[2].astype(np.float64)
    ends = np.minimum(first[..., 2:], second[:, 2:]) - np.maximum(first[..., :2], second[:, :2])
    shared = ends.clip(0).prod(2)
    areas = sum((x[..., 2:] - x[..., :2]).prod(-1) for x in (first, second))
    is_alike = (boxes[0][:, None] == others[0]) & (areas > shared)
    return np.asarray(np.divide(shared, areas - shared, np.zeros_like(shared), where=is_alike))


def _taken(candidates: Found, order: Array) -> Found:
    return Found(candidates[0][order], candidates[1][order], candidates[2][order])
