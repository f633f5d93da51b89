"""A classifier's top-1 and top-5 accuracy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from tidl.graph.errors import require
from tidl.graph.network import Network
from tidl.graph.tensor import Array
from tidl.runtime.session import Session
from tidl.tools.metrics.base import Figures, Metric, Settings, Work, image_or_none
from tidl.tools.metrics.shifts import found_shift, warn
from tidl.vision.datasets import (
    IMAGENET_CLASSES,
    Dataset,
    Samples,
    bgr_from_rgb,
    needs_preprocessing,
    true_classes,
)
from tidl.vision.labels import is_background
from tidl.vision.preprocessing import preprocess

_TOP = 5
_UNREADABLE = -1


class Accuracy(Metric):
    def __init__(
        self, network: Network, data: Dataset, shift: int | None, settings: Settings
    ) -> None:
        self._count, self._shift, labels = network.outputs[0].size, shift, network.labels
        self._classes, self._is_settled = true_classes(data, labels, self._count, shift)
        if data.class_names and len(labels) not in (0, self._count):
            warn(f"there are {len(labels)} labels for {self._count} classes; each class needs one")
            self._is_settled = shift is not None
        is_marked = is_background(labels[0]) if labels else False
        has_room = self._classes.max() + 1 < self._count
        self._has_background = has_room and (is_marked or self._count == IMAGENET_CLASSES + 1)
        self.samples, self.files = data.samples, data.files
        self.opener = partial(_open, network, takes_images(network, data), settings)

    def figures(self, results: Sequence[Array | None]) -> Figures:
        predictions, classes = ranks_of(results), self._classes
        if self._is_settled:
            return ranked(predictions, classes, self._shift or 0)
        best = predictions[:, 0]
        shift = found_shift(
            lambda shift: int(((best == classes + shift) & (best != _UNREADABLE)).sum()),
            self._has_background,
        )
        return ranked(predictions, classes + shift, shift)


def is_classifier(network: Network) -> bool:
    output = network.outputs[0]
    return len(network.inputs) == len(network.outputs) == 1 and 1 < output.size in output.shape


def takes_images(network: Network, data: Dataset) -> bool:
    require(
        network.preprocessing is not None or not needs_preprocessing(network, data),
        "the data holds images, but the network carries no preprocessing; give it one with "
        "dataclasses.replace(network, preprocessing=tidl.Preprocessing(...))",
    )
    return data.holds_images and network.preprocessing is not None


def decoded(samples: Samples, are_images: bool) -> Iterator[Array | None]:
    """BGR images, or frames."""
    for sample in samples:
        if isinstance(sample, Path):
            yield image_or_none(sample)
        else:
            yield bgr_from_rgb(sample) if are_images else sample


def best_classes(scores: Array) -> Array:
    """Best first, and the lower on ties."""
    return np.argsort(-scores.ravel().astype(np.float64), kind="stable")[:_TOP].copy()


def ranks_of(results: Sequence[Array | None]) -> Array:
    blank = np.full_like(next(row for row in results if row is not None), _UNREADABLE)
    return np.stack([blank if row is None else row for row in results])


def ranked(predictions: Array, classes: Array, shift: int) -> Figures:
    is_read = predictions[:, 0] != _UNREADABLE
    own, hits = classes[is_read], (predictions == classes[:, None])[is_read]
    metrics = {"top1": float(hits[:, 0].mean()), "top5": float(hits.any(1).mean())}
    per_class = {int(number): float(hits[own == number, 0].mean()) for number in np.unique(own)}
    return Figures(metrics, per_class, shift, (predictions, classes))


@contextmanager
def _open(network: Network, are_images: bool, settings: Settings) -> Iterator[Work]:
    def rank(frame: Array) -> Array:
        return best_classes(session.run(preprocess(frame, network) if are_images else frame)[0])

    with Session(network, **settings) as session:
        yield lambda chunk: [None if x is None else rank(x) for x in decoded(chunk, are_images)]
