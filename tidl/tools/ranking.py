"""The work of an evaluation, the same in a thread and on a cluster: samples to best classes."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidl.backends.options import Backends, Options
from tidl.backends.udl.interface import UDLBundle
from tidl.graph.errors import TidlError
from tidl.graph.network import Network
from tidl.graph.tensor import Array
from tidl.runtime.session import Session
from tidl.vision.datasets import Samples, bgr_from_rgb
from tidl.vision.images import opencv, read_image
from tidl.vision.preprocessing import preprocess

TOP = 5
UNREADABLE = -1


@dataclass(frozen=True)
class Ranker:
    """It pickles, which a Session cannot, so each process opens its own session from it."""

    network: Network
    takes_images: bool
    options: Options
    udl: UDLBundle | None
    backends: Backends

    def open(self, devices: int) -> Session:
        return Session(self.network, devices, 1, self.options, self.udl, self.backends)

    def rank(self, session: Session, samples: Samples) -> Array:
        """A row of classes for each sample, best first and the lower on ties, or UNREADABLE."""
        scores = np.zeros((len(samples), self.network.outputs[0].size))
        readable = np.zeros(len(samples), np.bool_)
        for row, sample in enumerate(samples):
            if (frame := self._frame(sample)) is not None:
                scores[row], readable[row] = session.run(frame)[0].ravel(), True
        best = np.argsort(-scores, axis=1, kind="stable")[:, :TOP]
        return np.where(readable[:, None], best, UNREADABLE)

    def _frame(self, sample: Path | Array) -> Array | None:
        if isinstance(sample, Path):
            image = image_or_none(sample)
            return None if image is None else preprocess(image, self.network)
        return preprocess(bgr_from_rgb(sample), self.network) if self.takes_images else sample


def image_or_none(path: Path) -> Array | None:
    opencv()  # Its absence is no fault of the file.
    try:
        return read_image(path)
    except TidlError:
        return None
