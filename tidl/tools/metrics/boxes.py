"""COCO's mean average precision for boxes, instance masks and keypoints, by pycocotools."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tidl.graph.errors import TidlError, require
from tidl.graph.tensor import Array
from tidl.tools.metrics.annotations import Annotated, Object
from tidl.tools.metrics.base import Figures, Metric, Work, image_or_none
from tidl.tools.metrics.shifts import found_shift, warn
from tidl.vision.datasets import by_label
from tidl.vision.labels import is_background
from tidl.vision.predictor import Predictor
from tidl.vision.spelling import setting

_CONFIDENT, _SAME_OBJECT = 0.25, 0.5
# COCO's weights are those of a person's joints.
_JOINTS = 17
# Each of COCOeval's kinds: its figures' prefix, and the annotation that it reads.
_KINDS = {
    "bbox": ("", "bbox"),
    "segm": ("mask_", "segmentation"),
    "keypoints": ("keypoint_", "keypoints"),
}


class _Found(NamedTuple):
    size: tuple[int, int]
    classes: Array
    scores: Array
    boxes: Array
    segmentation: list[Any] | None
    keypoints: Array | None


class MeanAveragePrecision(Metric):
    def __init__(
        self,
        predictor: Callable[[], Predictor],
        labels: Sequence[str],
        count: int | None,
        data: Annotated,
        shift: int | None,
    ) -> None:
        self._data, self._count, self._shift = data, count or len(labels) or None, shift
        self._objects = [each for objects in data.objects for each in objects]
        used = {each["category_id"] for each in self._objects}
        require(bool(used), "the data has no box in any photo, so there is nothing to score")
        self._numbers, is_named, has_spare = _numbers(data.categories, used, labels, self._count)
        self._has_background = has_spare or (bool(labels) and is_background(labels[0]))
        if is_named and shift is None:
            self._shift = 0
        self._require_known(self._shift or 0)
        self.samples = self.files = tuple(data.photos)
        wants_masks = any("segmentation" in each for each in self._objects)
        self.opener = partial(_open, predictor, wants_masks)

    def figures(self, results: Sequence[_Found | None]) -> Figures:
        found = {at: result for at, result in enumerate(results) if result}
        truths = {at: self._truth(at, result.size) for at, result in found.items()}
        require(any(truths.values()), "none of the photos that have boxes can be read")
        shift = self._shift
        if shift is None:
            gaps = np.concatenate([_class_gaps(found[at], truths[at]) for at in found])
            shift = found_shift(lambda shift: int((gaps == shift).sum()), self._has_background)
        wanted = [x | {"category_id": x["category_id"] + shift} for y in truths.values() for x in y]
        metrics: dict[str, float] = {}
        per_class = {}
        for kind in self._kinds(next(iter(found.values()))):
            prefix, scorer = _KINDS[kind][0], _scored(kind, found, wanted)
            sizes = (
                ["_medium", "_large"] if kind == "keypoints" else ["_small", "_medium", "_large"]
            )
            figures = zip(["", "50", "75", *sizes], scorer.stats.tolist(), strict=False)
            metrics |= {f"{prefix}map{name}": value for name, value in figures if value >= 0}
            if kind == "bbox":
                means = scorer.eval["precision"][:, :, :, 0, -1].mean((0, 1)).tolist()
                classes = zip(scorer.params.catIds, means, strict=True)
                per_class = {int(number): mean for number, mean in classes if mean >= 0}
        return Figures(metrics, per_class, shift)

    def _require_known(self, shift: int) -> None:
        for number in self._numbers.values():
            require(
                0 <= number + shift < (self._count or np.inf),
                f"the data has class {number + shift}, which is not one of the model's; "
                f"{setting('class_shift')} adds a number to each of the data's classes",
            )

    def _kinds(self, sample: _Found) -> Iterator[str]:
        yield "bbox"
        if sample.segmentation is not None:
            if all("segmentation" in each for each in self._objects):
                yield "segm"
            else:
                warn("the masks are not scored, since some objects have no segmentation")
        if sample.keypoints is not None and any("keypoints" in each for each in self._objects):
            if {len(x["keypoints"]) for x in self._objects if "keypoints" in x} == {3 * _JOINTS}:
                yield "keypoints"
            else:
                warn(f"the keypoints are not scored, since COCO's measure is for {_JOINTS} joints")

    def _truth(self, at: int, size: tuple[int, int]) -> list[Object]:
        """A photo's objects in its own pixels, with the fields that pycocotools needs."""
        stated, truth = self._data.sizes[at] or size, []
        require(
            stated == size or not self._data.categories,
            f"{self.files[at]} is {size[0]}x{size[1]} when upright, but its annotations are for "
            f"{stated[0]}x{stated[1]}; give the photos that were annotated",
        )
        for each in self._data.objects[at]:
            box = (each["bbox"] * np.tile(np.divide(size, stated), 2)).tolist()
            usual = {"area": box[2] * box[3], "iscrowd": 0, "keypoints": [0] * 3 * _JOINTS}
            own = {"image_id": at, "bbox": box, "category_id": self._numbers[each["category_id"]]}
            truth.append(usual | each | own)
        return truth


def _numbers(
    categories: dict[int, str], used: set[int], labels: Sequence[str], count: int | None
) -> tuple[dict[int, int], bool, bool]:
    """Each used category's class, whether names show it, and whether the model has a class more."""
    if not categories:
        return {number: number for number in used}, False, False
    by_name = by_label(list(categories.values()), labels)
    named = {key: by_name[categories[key]] for key in used if categories[key] in by_name}
    if len(named) == len(used):
        return named, True, False
    first, last = min(categories), max(categories)
    if count in (len(categories), len(categories) + 1, None):
        numbers = {key: place for place, key in enumerate(categories)}
    elif first == 1 and count in (last, last + 1, last + 2):
        # COCO's 80 ids reach 90, and TensorFlow's and DETR's models keep the gaps.
        numbers = {key: key - 1 for key in categories}
    else:
        numbers = {}
    gaps = {number - numbers.get(key, -9) for key, number in named.items()}
    if not numbers or gaps not in (set(), {0}, {1}) or (not count and last - first >= len(numbers)):
        raise TidlError(
            f"cannot tell which of the model's classes the category "
            f"{categories[min(used - named.keys())]!r} is; give the model labels with the "
            "categories' names"
        )
    has_spare = not count or count > max(numbers.values()) + 1
    return {key: numbers[key] + max(gaps, default=0) for key in used}, bool(gaps), has_spare


def _class_gaps(found: _Found, truth: Sequence[Object]) -> Array:
    """For each confident box on an object, its class less the object's."""
    is_sure = found.scores >= _CONFIDENT
    if not truth or not is_sure.any():
        return np.empty(0, int)
    corners = found.boxes[is_sure]
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    overlaps = coco_masks.iou(boxes, [each["bbox"] for each in truth], [0] * len(truth))
    gaps = found.classes[is_sure, None] - np.array([each["category_id"] for each in truth])
    return np.asarray(gaps[overlaps >= _SAME_OBJECT])


def _detections(kind: str, at: int, found: _Found) -> Iterator[Object]:
    for row, (left, top, right, bottom) in enumerate(found.boxes.tolist()):
        box, area, rest = (
            [left, top, right - left, bottom - top],
            (right - left) * (bottom - top),
            {},
        )
        if kind == "segm" and found.segmentation:
            rest["segmentation"] = found.segmentation[row]
            area = coco_masks.area(found.segmentation[row])
        elif kind == "keypoints" and found.keypoints is not None:
            rest["keypoints"] = found.keypoints[row].ravel().tolist()
            area = np.ptp(found.keypoints[row, :, :2], axis=0).prod()
        number, score = int(found.classes[row]), float(found.scores[row])
        yield {
            "image_id": at,
            "category_id": number,
            "score": score,
            "bbox": box,
            "area": area,
        } | rest


def _scored(kind: str, found: dict[int, _Found], wanted: list[Object]) -> Any:
    images = [{"id": at, "width": x.size[0], "height": x.size[1]} for at, x in found.items()]
    categories = [{"id": number} for number in {each["category_id"] for each in wanted}]

    def indexed(objects: list[Object]) -> Any:
        coco = COCO()
        # It takes an id of 0 for no match.
        numbered = [each | {"id": number} for number, each in enumerate(objects, 1)]
        coco.dataset = {"images": images, "categories": categories, "annotations": numbered}
        coco.createIndex()
        return coco

    try:
        # It prints as it goes.
        with redirect_stdout(io.StringIO()):
            if kind == "keypoints":
                wanted = [
                    x | {"num_keypoints": np.count_nonzero(x["keypoints"][2::3])} for x in wanted
                ]
            detections = [each for at, x in found.items() for each in _detections(kind, at, x)]
            scorer = COCOeval(indexed(wanted), indexed(detections), kind)
            scorer.evaluate()
            scorer.accumulate()
            scorer.summarize()
    except MemoryError:
        raise
    # For a polygon that is none, it raises Exception itself.
    except Exception as error:
        raise TidlError(f"cannot score the annotations' {_KINDS[kind][1]}: {error!r}") from error
    return scorer


@contextmanager
def _open(predictor: Callable[[], Predictor], wants_masks: bool) -> Iterator[Work]:
    def detect(path: Path) -> _Found | None:
        if (image := image_or_none(path)) is None:
            return None
        result, masks = model(image), None
        assert result.boxes is not None
        if wants_masks and result.masks is not None:
            masks = [coco_masks.encode(np.asfortranarray(x, np.uint8)) for x in result.masks]
        size = image.shape[1], image.shape[0]
        return _Found(size, result.classes, result.scores, result.boxes, masks, result.keypoints)

    with predictor() as model:
        yield lambda chunk: list(map(detect, chunk))
