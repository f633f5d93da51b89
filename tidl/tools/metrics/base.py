"""What every metric is made of: work on chunks of samples, then figures from its results."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from tidl.graph.errors import TidlError
from tidl.graph.tensor import Array
from tidl.vision.images import opencv, read_image

CHUNK = 32

Work = Callable[[Any], list[Any]]
"""Gives a result for each sample of a chunk, or None if its photo cannot be read."""
Opener = Callable[[], AbstractContextManager[Work]]
"""It pickles, which a Session cannot, so each process opens its own. Threads share the work."""
Settings = Mapping[str, Any]
"""A Session's keywords."""


class Figures(NamedTuple):
    metrics: dict[str, float]
    per_class: dict[int, float]
    class_shift: int = 0
    ranks: tuple[Array, Array] | None = None
    """A classifier's best classes for each sample, and the true ones."""
    measure: str | None = None


class Metric(ABC):
    samples: Sequence[Any] | Array
    files: tuple[Path, ...]
    """Each sample's photo. Arrays have none."""
    opener: Opener

    @abstractmethod
    def figures(self, results: Sequence[Any]) -> Figures:
        """From every sample's result, of which at least one is not None."""


def image_or_none(path: Path) -> Array | None:
    opencv()  # Its absence is no fault of the file.
    try:
        return read_image(path)
    except TidlError:
        return None
