"""Trained models, their photos, and scoring that shares no code with tidl's own check."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageOps

from bench.models import DATA
from bench.zoo import ZOO, about, read_photo
from tidl.graph.tensor import Array

CALIBRATION = sorted((DATA / "imagenet" / "calibration").glob("*.jpg"))
VALIDATION = sorted((DATA / "imagenet" / "validation").glob("*/*.jpg"))
CONFIDENT, FOUND = 0.5, 0.25


class Score(NamedTuple):
    agreement: float
    other: float
    """A classifier's top-1, or the share of a detector's confident boxes that stay confident."""


@dataclass(frozen=True)
class Classifier:
    path: Path

    def frames(self, photos: Iterable[Path]) -> Iterator[Array]:
        return (read_photo(photo, **about(self.path)["recipe"]) for photo in photos)

    def answer(self, output: Array) -> Array:
        return np.asarray(output.argmax())

    def score(self, exact: list[Array], given: list[Array]) -> Score:
        labels = [int(photo.parent.name) for photo in VALIDATION]
        return Score(float(np.equal(exact, given).mean()), float(np.equal(labels, given).mean()))


@dataclass(frozen=True)
class Detector:
    path: Path
    size: int
    is_yolox: bool

    def frames(self, photos: Iterable[Path]) -> Iterator[Array]:
        for path in photos:
            with Image.open(path) as photo:
                boxed = ImageOps.pad(photo.convert("RGB"), (self.size,) * 2, color=(114,) * 3)
            planes = np.asarray(boxed, np.float32).transpose(2, 0, 1)
            yield np.ascontiguousarray((planes[::-1] if self.is_yolox else planes / 255)[None])

    def answer(self, output: Array) -> Array:
        """A row for each box: left, top, width, height, score and class."""
        rows = output[0] if self.is_yolox else output[0].T
        centres, sizes, scores = rows[:, :2], rows[:, 2:4], rows[:, 4:]
        if self.is_yolox:
            cells = np.array(
                [(x, y, s) for s in (8, 16, 32) for y, x in np.ndindex((self.size // s,) * 2)]
            )
            centres, sizes = (centres + cells[:, :2]) * cells[:, 2:], np.exp(sizes) * cells[:, 2:]
            scores = scores[:, :1] * scores[:, 1:]
        boxes = np.column_stack([centres - sizes / 2, sizes, scores.max(1), scores.argmax(1)])
        kept = cv2.dnn.NMSBoxesBatched(boxes[:, :4], boxes[:, 4], scores.argmax(1), FOUND, 0.45)
        return np.asarray(boxes[np.asarray(kept, int)])

    def score(self, exact: list[Array], given: list[Array]) -> Score:
        matched = np.array(
            [
                max((other[4] for other in found if _is_same(box, other)), default=0)
                for boxes, found in zip(exact, given, strict=True)
                for box in boxes[boxes[:, 4] >= CONFIDENT]
            ]
        )
        return Score(float((matched > 0).mean()), float((matched >= CONFIDENT).mean()))


def _is_same(one: Array, other: Array) -> bool:
    ends = np.minimum(one[:2] + one[2:4], other[:2] + other[2:4])
    shared = (ends - np.maximum(one[:2], other[:2])).clip(0).prod()
    return bool(one[5] == other[5] and 3 * shared >= one[2:4].prod() + other[2:4].prod())


Task = Classifier | Detector
TASKS: dict[str, Task] = {
    "MobileNetV4": Classifier(ZOO / "mobilenetv4.onnx"),
    "EfficientNet-B0": Classifier(ZOO / "efficientnet_b0.onnx"),
    "ConvNeXt-Atto": Classifier(ZOO / "convnext_atto.onnx"),
    "MobileNetV3-Small": Classifier(ZOO / "mobilenetv3_small.onnx"),
    "DeiT-Tiny": Classifier(ZOO / "deit_tiny.onnx"),
    "YOLOv8n": Detector(DATA / "models" / "yolov8n_float.onnx", 640, is_yolox=False),
    "YOLOX-nano": Detector(DATA / "models" / "yolox_nano_float.onnx", 416, is_yolox=True),
}
