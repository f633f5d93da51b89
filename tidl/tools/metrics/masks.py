"""A segmenter's mean intersection over union, on the pixels of the photos themselves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from tidl.graph.errors import TidlError, require
from tidl.graph.tensor import Array
from tidl.tools.metrics.annotations import paired_files
from tidl.tools.metrics.base import Figures, Metric, Work, image_or_none
from tidl.tools.metrics.shifts import found_shift, warn
from tidl.vision.labels import is_background
from tidl.vision.predictor import Predictor
from tidl.vision.spelling import setting

_FOLDERS = ("masks", "labels", "annotations", "segmentationclass")
_IGNORED = 255
_Pixels = Counter[tuple[int, int]]
"""How many have each true class and found class."""


class MeanOverlap(Metric):
    def __init__(
        self,
        predictor: Callable[[], Predictor],
        labels: Sequence[str],
        count: int | None,
        data: Path,
        images: Path | None,
        shift: int | None,
    ) -> None:
        pairs = paired_files(data, images, _FOLDERS, ".png")
        if lone := [photo for photo, mask in pairs if not mask]:
            warn(f"left out {len(lone):,} photos that have no mask, such as {lone[0]}")
        self.samples = [(photo, mask) for photo, mask in pairs if mask]
        self.files = tuple(photo for photo, _ in self.samples)
        self.opener = partial(_open, predictor)
        self._count, self._shift = count or len(labels) or None, shift
        self._has_background = bool(labels) and is_background(labels[0])

    def figures(self, results: Sequence[_Pixels | None]) -> Figures:
        total: _Pixels = Counter()
        for result in results:
            total.update(result)
        (true, found), pixels = np.array(list(total)).T, np.array(list(total.values()))
        # Masks of black and white have one object, and nothing to ignore.
        if set(true.tolist()) <= {0, _IGNORED} and self._count in (2, None):
            true = np.minimum(true, 1)
        kept = (true != _IGNORED) | (self._count is not None and self._count > _IGNORED)
        true, found, pixels = true[kept], found[kept], pixels[kept]
        require(len(true) > 0, f"every pixel of the masks is {_IGNORED}, which is not scored")
        shift = self._shift
        if shift is None:
            has_room = self._count is None or true.max() + 1 < self._count
            shift = found_shift(
                lambda shift: int(pixels[(found == true + shift) & (found >= 0)].sum()),
                self._has_background and has_room,
            )
        kept = true + shift >= 0
        true, found, pixels = true[kept] + shift, found[kept], pixels[kept]
        self._require_known(true, shift, results)
        if hidden := pixels[found < 0].sum() / pixels.sum():
            warn(f"the recipe crops {hidden:.1%} of the pixels away, and they count as wrong")
        is_right = true == found
        per_class = {
            int(x): float(
                pixels[is_right & (true == x)].sum() / pixels[(true == x) | (found == x)].sum()
            )
            for x in np.union1d(true, found[found >= 0])
        }
        accuracy = float(pixels[is_right].sum() / pixels.sum())
        metrics = {"miou": float(np.mean(list(per_class.values()))), "pixel_accuracy": accuracy}
        return Figures(metrics, per_class, shift)

    def _require_known(self, true: Array, shift: int, results: Sequence[_Pixels | None]) -> None:
        require(len(true) > 0, f"{setting('class_shift', shift)} leaves no pixel to score")
        if self._count and (most := true.max() - shift) + shift >= self._count:
            at = next(at for at, x in enumerate(results) if any(most == key[0] for key in x or ()))
            raise TidlError(
                f"{self.samples[at][1]} has class {most}, but the model's are 0 to "
                f"{self._count - 1}; mark pixels to ignore with {_IGNORED}, or give "
                f"{setting('class_shift', -1)} if the masks count from 1"
            )


def _read_mask(path: Path) -> Array:
    """Pillow keeps a palette's indices, where OpenCV gives its colours."""
    try:
        with Image.open(path) as image:
            mask: Array = np.atleast_3d(np.asarray(image))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise TidlError(f"cannot read the mask {path}: {error}") from None
    require(
        mask.shape[2] < 3 or bool((mask[..., :3] == mask[..., :1]).all()),
        f"the mask {path} holds colours; save each pixel's class, as grey or in a palette",
    )
    return mask[..., 0].astype(np.int64)


@contextmanager
def _open(predictor: Callable[[], Predictor]) -> Iterator[Work]:
    def count(photo: Path, path: Path) -> _Pixels | None:
        if (image := image_or_none(photo)) is None:
            return None
        true, found = _read_mask(path), model(image).mask
        assert found is not None
        require(
            true.shape == found.shape,
            f"the mask {path} is {true.shape[1]}x{true.shape[0]}, but its photo is "
            f"{found.shape[1]}x{found.shape[0]}; give both the same size",
        )
        width = int(found.max()) + 2
        keys, counts = np.unique(true * width + found.clip(-1) + 1, return_counts=True)
        pairs = zip(keys.tolist(), counts.tolist(), strict=True)
        return Counter({(key // width, key % width - 1): pixels for key, pixels in pairs})

    with predictor() as model:
        yield lambda chunk: [count(*pair) for pair in chunk]
