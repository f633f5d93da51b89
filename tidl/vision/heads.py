"""The heads of the families that `Postprocessing.head` names."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tidl.graph.errors import TidlError, require
from tidl.graph.network import Network
from tidl.graph.ops.elementary import exp
from tidl.graph.recipe import Postprocessing
from tidl.graph.tensor import Array, Tensor
from tidl.vision.box_layouts import (
    LARGEST_SCORE,
    Found,
    Layout,
    are_chosen,
    boxes_and_score_rows,
    from_centres,
    long_sides,
    passing,
)
from tidl.vision.preprocessing import ImageInput
from tidl.vision.spelling import setting

_PYRAMIDS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32), (8, 16), (8,))
_ANCHORS_PER_CELL = 3
# Exporters give pixels or fractions. Over a frame's anchors, only pixels ever pass this.
_LARGEST_FRACTION = 4
# Nor does a logarithm of a size pass this.
_LARGEST_LOGARITHM = 16
_MOVENET_ONE, _MOVENET_ROW = (17, 3), 56


def head_layout(network: Network, image: ImageInput, recipe: Postprocessing) -> Layout:
    assert recipe.head is not None
    return _HEADS.get(recipe.head, _yolo)(network, image, recipe)


def likely_heads(network: Network, image: ImageInput) -> list[str]:
    """Those whose shapes fit. Only a hint: several families share each shape."""
    sides = long_sides(network.outputs[0])
    if boxes_and_score_rows(network.outputs):
        return ["detr", "rtdetr"]
    if sides == _MOVENET_ONE or sides == (6, _MOVENET_ROW):
        return ["movenet"]
    if len(sides) != 2:
        return []
    if cells(image, sides[0] / _ANCHORS_PER_CELL) is not None:
        return ["yolov5"]
    if cells(image, sides[0]) is not None:
        return ["yolox", "yolov8"]
    if cells(image, sides[1]) is not None:
        return ["yolov8"]
    return ["yolo26", "rtdetr"] if sides[1] == 6 else []


def cells(image: ImageInput, count: float) -> Array | None:
    """Each anchor's column, row and stride, if a usual pyramid has this many."""
    for strides in _PYRAMIDS:
        sizes = [(-(-image.height // x), -(-image.width // x)) for x in strides]
        if sum(map(math.prod, sizes)) == count:
            levels = zip(sizes, strides, strict=True)
            return np.array(
                [(x, y, stride) for size, stride in levels for y, x in np.ndindex(size)]
            )
    return None


def from_cells(grid: Array, boxes: Array) -> Array:
    """Centres and sizes in pixels, from YOLOX's offsets and logarithms."""
    sizes = exp(boxes[:, 2:].astype(np.float64).clip(-50, 50))
    return np.asarray(np.hstack([boxes[:, :2] + grid[:, :2], sizes]) * grid[:, 2:])


def sigmoid(logits: Array) -> Array:
    return np.asarray(1 / (1 + exp(-logits.astype(np.float64).clip(-50, 50))))


def _misfit(network: Network, image: ImageInput, recipe: Postprocessing) -> TidlError:
    outputs = ", ".join(f"{each.name} {each.shape}" for each in network.outputs)
    others = [setting("head", x) for x in likely_heads(network, image) if x != recipe.head]
    return TidlError(
        f"{setting('head', recipe.head)} does not fit the outputs {outputs}; try "
        f"{' or '.join(others) or setting('boxes')}, and {setting('keypoints')} only for poses"
    )


def _is_table(tensor: Tensor) -> bool:
    return tensor.shape[:-2] in ((), (1,)) and len(tensor.shape) > 1


def _yolo(network: Network, image: ImageInput, recipe: Postprocessing) -> Layout:
    """Each anchor has a box, scores, then a mask's coefficients or keypoints.

    YOLOv5 and YOLOX put objectness before the scores. A model that chooses its own boxes has
    rows of corners, score and class in their place.
    """
    misfit = _misfit(network, image, recipe)
    tables = [x for x in network.outputs if _is_table(x)]
    prototypes = [x for x in network.outputs if len(x.shape) == 4]
    if len(tables) != 1 or len(prototypes) > 1:
        raise misfit
    down, across = tables[0].shape[-2:]
    masks = prototypes[0].shape[1 if image.channels_first else 3] if prototypes else 0
    extra = masks + math.prod(recipe.keypoints or (0,))
    grid, has_objectness = cells(image, down), recipe.head in ("yolov5", "yolox")
    is_yolov5 = cells(image, down / _ANCHORS_PER_CELL) is not None and not are_chosen(network)
    is_chosen = not (has_objectness or is_yolov5) and grid is None and across == 6 + extra
    in_rows = is_chosen or (cells(image, across) is None and (grid is not None or down > across))
    end = (across if in_rows else down) - extra
    first = 5 if has_objectness else 4
    is_yolov5 &= in_rows
    if end <= first or (has_objectness and not in_rows) or (is_yolov5 and recipe.head != "yolov5"):
        raise misfit
    if recipe.head == "yolox" and grid is None:
        raise misfit
    strange = (
        f"{setting('head', recipe.head)} found values that are no sizes or scores; a pose model "
        f"needs {setting('keypoints', 17)} or its own count, and YOLOX {setting('head', 'yolox')}"
    )

    def read(table: Array, prototypes: Array | None = None) -> Found:
        rows = table.reshape(down, across) if in_rows else table.reshape(down, -1).T
        boxes = rows[:, :4]
        if recipe.head == "yolox" and grid is not None and boxes.max() < _LARGEST_LOGARITHM:
            boxes = from_cells(grid, boxes)
        elif in_rows and not is_chosen:
            require(not (boxes[:, 2:] < 0).any(), strange)
        unit = (image.width, image.height) if (boxes > _LARGEST_FRACTION).any() else (1, 1)
        scores = rows[:, 4] if is_chosen else rows[:, first:end].max(axis=1)
        require(not (scores > LARGEST_SCORE).any(), strange)
        scores = scores * rows[:, 4] if has_objectness else scores
        kept = np.flatnonzero(scores >= recipe.threshold)
        rows, boxes = rows[kept], boxes[kept] / (2 * unit)
        keypoints = None
        if recipe.keypoints:
            keypoints = rows[:, end + masks :].reshape(len(rows), *recipe.keypoints)
            keypoints = keypoints / (*unit, 1)[: recipe.keypoints[1]]
        if prototypes is not None:
            prototypes = prototypes[0] if image.channels_first else prototypes[0].transpose(2, 0, 1)
        return Found(
            rows[:, 5] if is_chosen else rows[:, first:end].argmax(axis=1),
            scores[kept],
            boxes if is_chosen else from_centres(boxes),
            keypoints,
            None if prototypes is None else (rows[:, end : end + masks], prototypes),
        )

    names = [tensor.name for tensor in (*tables, *prototypes)]
    return Layout(names, read, None if is_chosen else end - first, not is_chosen, not in_rows)


def _detr(network: Network, image: ImageInput, recipe: Postprocessing) -> Layout:
    """Each query has a box and logits. DETR's share a softmax with a last one for no object."""
    if recipe.head == "rtdetr" and len(network.outputs) == 1:
        return _joined_rtdetr(network, image, recipe)
    if not (names := boxes_and_score_rows(network.outputs)):
        raise _misfit(network, image, recipe)
    width = network.tensors[names[1]].size * 4 // network.tensors[names[0]].size

    def read(boxes: Array, logits: Array) -> Found:
        logits, corners = logits.reshape(-1, width).astype(np.float64), from_centres(boxes)
        if recipe.head == "rtdetr":
            return passing(sigmoid(logits), corners, recipe.threshold)
        weights = exp(logits - logits.max(axis=1, keepdims=True))
        scores = weights[:, :-1] / weights.sum(axis=1, keepdims=True)
        return Found(scores.argmax(axis=1), scores.max(axis=1, initial=0), corners)

    if recipe.head == "detr" and width < 2:
        raise _misfit(network, image, recipe)
    return Layout(names, read, width - (recipe.head == "detr"))


def _joined_rtdetr(network: Network, image: ImageInput, recipe: Postprocessing) -> Layout:
    """Ultralytics' has one table: a box, then each class's score, or the best and its class."""
    (table,) = network.outputs
    if not _is_table(table) or table.shape[-1] < 5 or cells(image, table.shape[-1]) is not None:
        raise _misfit(network, image, recipe)
    width = table.shape[-1]

    def read(values: Array) -> Found:
        rows = values.reshape(-1, width)
        if width == 6 and not (rows[:, 5] % 1).any():
            return Found(rows[:, 5], rows[:, 4], from_centres(rows[:, :4]))
        return Found(rows[:, 4:].argmax(1), rows[:, 4:].max(1), from_centres(rows[:, :4]))

    return Layout([table.name], read, None if width == 6 else width - 4)


def _movenet(network: Network, image: ImageInput, recipe: Postprocessing) -> Layout:
    """Keypoints are y, x and score. With several people, a box and a score follow each one's."""
    output = network.outputs[0]
    is_one = long_sides(output) == _MOVENET_ONE
    if not is_one and output.shape[-1:] != (_MOVENET_ROW,):
        raise _misfit(network, image, recipe)

    def read(values: Array) -> Found:
        rows = values.reshape(1 if is_one else -1, -1 if is_one else _MOVENET_ROW)
        points = rows[:, : math.prod(_MOVENET_ONE)].reshape(-1, *_MOVENET_ONE)[..., [1, 0, 2]]
        if is_one:
            corners = np.hstack([points[..., :2].min(axis=1), points[..., :2].max(axis=1)])
            return Found(np.zeros(1), points[..., 2].mean(axis=1), corners, points)
        return Found(np.zeros(len(rows)), rows[:, -1], rows[:, [-4, -5, -2, -3]], points)

    return Layout([output.name], read, 1)


_HEADS: dict[str, Callable[[Network, ImageInput, Postprocessing], Layout]] = {
    "detr": _detr,
    "rtdetr": _detr,
    "movenet": _movenet,
}
