"""The work of an evaluation, the same in a thread and on a cluster: samples to best classes."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from tidl.graph.errors import TidlError
from tidl.graph.tensor import Array
from tidl.runtime.session import Session
from tidl.vision.datasets import Samples, bgr_from_rgb
from tidl.vision.images import opencv, read_image
from tidl.vision.preprocessing import preprocess

TOP = 5
UNREADABLE = -1

Opener = Callable[[int], Session]
"""Takes a count of devices. It pickles, which a Session cannot, so each process opens its own."""


def rank(session: Session, samples: Samples, are_images: bool) -> Array:
    """A row of classes for each sample, best first and the lower on ties, or UNREADABLE."""
    network = session.network
    scores = np.zeros((len(samples), network.outputs[0].size))
    readable = np.zeros(len(samples), np.bool_)
    for row, sample in enumerate(samples):
        if isinstance(sample, Path):
            frame = image_or_none(sample)
        else:
            frame = bgr_from_rgb(sample) if are_images else sample
        if frame is not None:
            outputs = session.run(preprocess(frame, network) if are_images else frame)
            scores[row], readable[row] = outputs[0].ravel(), True
    best = np.argsort(-scores, axis=1, kind="stable")[:, :TOP]
    return np.where(readable[:, None], best, UNREADABLE)


def image_or_none(path: Path) -> Array | None:
    opencv()  # Its absence is no fault of the file.
    try:
        return read_image(path)
    except TidlError:
        return None
