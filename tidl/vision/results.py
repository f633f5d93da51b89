"""What a model found in a photo."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from tidl.graph.errors import TidlError, require
from tidl.graph.tensor import Array, Tensor
from tidl.graph.text import printable
from tidl.runtime.outputs import Outputs
from tidl.vision.drawing import annotated
from tidl.vision.images import opencv, write_image
from tidl.vision.labels import Colour
from tidl.vision.preprocessing import View
from tidl.vision.sources import Frame

Kind = Literal["classes", "boxes", "segments", "outputs"]
_SHOWN_VALUES = 8


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """One photo's result, best first and in the photo's pixels. What does not apply is None.

    `len` counts what was found.
    """

    kind: Kind
    """"classes", "boxes", "segments", or "outputs" if they are not decoded."""
    _outputs: Outputs | Callable[[], Outputs]
    _frame: Frame
    _view: View
    _tensors: Sequence[Tensor]
    _colours: Mapping[int, Colour]
    classes: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """Class numbers."""
    scores: Array = field(default_factory=lambda: np.zeros(0))
    """A segment's score is its share of what the model saw."""
    labels: tuple[str | None, ...] = ()
    """Their names, or None for a class that has none."""
    boxes: Array | None = None
    """N x 4: left, top, right and bottom, clipped to the photo."""
    keypoints: Array | None = None
    """N x K x 3: x, y and score."""
    _are_logits: bool = False
    _small_mask: Array | None = None
    """A class for each pixel of the output."""
    _mask_parts: tuple[Array, Array] | None = None
    """Each instance's coefficients, and the prototypes that they weigh."""

    @cached_property
    def outputs(self) -> Outputs:
        """The model's own, as it stores them. Boxes that were skipped are computed now."""
        return self._outputs() if callable(self._outputs) else self._outputs

    @property
    def photo(self) -> Array:
        """BGR, and upright."""
        if self._frame.image is None:
            raise TidlError(f"{self.source} holds the model's input, not a photo")
        return self._frame.image

    @property
    def source(self) -> str | None:
        """The file, camera or URL that the photo came from."""
        return None if self._frame.path is None else str(self._frame.path)

    @property
    def index(self) -> int:
        """The photo's place in its video or iterable, counting any that were dropped."""
        return self._frame.index or 0

    @property
    def dropped(self) -> int:
        """How many frames the stream has passed over so far, to keep to the newest."""
        return self._frame.dropped

    @cached_property
    def mask(self) -> Array | None:
        """Each pixel's class, or -1 where a crop hid it from the model."""
        if self._small_mask is None:
            return None
        seen, (down, across) = self._view.seen, self._small_mask.shape
        rows = np.floor((np.arange(self._view.height) + 0.5 - seen.top) * down / seen.height)
        columns = np.floor((np.arange(self._view.width) + 0.5 - seen.left) * across / seen.width)
        edged = np.pad(self._small_mask.astype(np.int32), 1, constant_values=-1)
        mask = edged.take(rows.astype(int) + 1, axis=0, mode="clip")
        return np.asarray(mask.take(columns.astype(int) + 1, axis=1, mode="clip"))

    @cached_property
    def masks(self) -> Array | None:
        """N x height x width: whether each pixel belongs to each box's object."""
        if self._mask_parts is None:
            return None
        masks = np.zeros((len(self), self._view.height, self._view.width), bool)
        for at, mask in enumerate(masks):
            left, top, patch = self._mask_in_box(at)
            mask[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
        return masks

    def to_photo(self, points: ArrayLike) -> Array:
        """From the input's pixels to the photo's. The last axis is x, y, or a box's two corners."""
        given = np.asarray(points, np.float64)
        require(given.shape[-1:] in ((2,), (4,)), f"points are {given.shape}; give ... x 2 or 4")
        return self._view.placed(given.reshape(-1, 2) / self._view.extent).reshape(given.shape)

    def draw(self, path: str | os.PathLike[str] | None = None) -> Array:
        """A BGR copy of the photo with the result on it, also written to `path` if one is given."""
        require(self.kind != "outputs", "there is nothing to draw, as the outputs are not decoded")
        picture = annotated(self.photo, self)
        if path is not None:
            write_image(Path(path), picture)
        return picture

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, numbers and text: what `to_json` writes."""
        if self.kind == "outputs":
            entries = [
                {"name": tensor.name, "dtype": str(tensor.dtype), "shape": list(stored.shape)}
                | {key: _plain(x) for key, x in _summarised(tensor.dequantize(stored)).items()}
                for tensor, stored in zip(self._tensors, self.outputs, strict=True)
            ]
        else:
            entries = list(map(self._entry, range(len(self))))
        return {"input": self.source, "frame": self.index, self.kind: entries}

    def to_json(self) -> str:
        """One line, as `tidl run --json` prints it."""
        return json.dumps(self.to_dict())

    def to_text(self) -> str:
        """A title and a line for each finding, as `tidl run` prints them."""
        lines = [
            f"{self._score_text(at):>8}  {self.classes[at]:>4}  {label or ''}".rstrip()
            for at, label in enumerate(self.labels)
        ]
        if self.boxes is not None:
            width = max(map(len, lines), default=0)
            lines = [
                f"{line:<{width}}  ({', '.join(f'{edge:.0f}' for edge in box)})"
                for line, box in zip(lines, self.boxes, strict=True)
            ] or ["  nothing found"]
        elif self.kind == "outputs":
            for tensor, stored in zip(self._tensors, self.outputs, strict=True):
                values = tensor.dequantize(stored)
                if values.size <= _SHOWN_VALUES:
                    figures = [f"{value:.4g}" for value in values.ravel().tolist()]
                else:
                    figures = [f"{key} {value:.4g}" for key, value in _summarised(values).items()]
                head = f"{tensor.name}: {tensor.dtype} {list(tensor.shape)}"
                lines.append(f"  {head}  {', '.join(figures)}")
        title = (self.source or "photo") + ("" if self._frame.index is None else f" [{self.index}]")
        title += f" ({self.dropped} dropped so far)" if self.dropped else ""
        return printable("\n".join([title, *lines]))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_outputs": self.outputs}

    def __len__(self) -> int:
        return len(self.classes)

    def __repr__(self) -> str:
        best = [f"{self._name(at)} {self._score_text(at)}" for at in range(min(len(self), 5))]
        shown = ", ".join(self.outputs.names if self.kind == "outputs" else best) or "none"
        return f"<Prediction of {self.kind}: {shown}{', ...' * (len(self) > len(best))}>"

    def _name(self, at: int) -> str:
        return self.labels[at] or f"class {self.classes[at]}"

    def _score_text(self, at: int) -> str:
        return f"{self.scores[at]:.4g}" if self._are_logits else f"{self.scores[at]:.2%}"

    def _entry(self, at: int) -> dict[str, Any]:
        entry: dict[str, Any] = {"class": int(self.classes[at]), "label": self.labels[at]}
        entry["share" if self.kind == "segments" else "score"] = _plain(self.scores[at])
        if self.boxes is not None:
            entry["box"] = list(map(_plain, self.boxes[at]))
        if self.keypoints is not None:
            entry["keypoints"] = [list(map(_plain, point)) for point in self.keypoints[at]]
        if self._mask_parts is not None:
            cv2, (left, top, patch) = opencv(), self._mask_in_box(at)
            pixels = np.pad(patch, 1).astype(np.uint8)
            found = cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
            entry["outlines"] = [np.add(x[:, 0], (left - 1, top - 1)).tolist() for x in found]
        return entry

    def _mask_in_box(self, at: int) -> tuple[int, int, Array]:
        """The left and the top of a box, and its mask there. The whole photo would be slow."""
        assert self._mask_parts is not None and self.boxes is not None
        cv2, seen, (coefficients, prototypes) = opencv(), self._view.seen, self._mask_parts
        left, top, right, bottom = map(math.ceil, self.boxes[at])
        if right <= left or bottom <= top:
            return left, top, np.zeros((0, 0), bool)
        logits = np.einsum("c,chw->hw", coefficients[at], prototypes).astype(np.float32)
        x, y = logits.shape[1] / seen.width, logits.shape[0] / seen.height
        shift = (left + 0.5 - seen.left) * x - 0.5, (top + 0.5 - seen.top) * y - 0.5
        patch = cv2.warpAffine(
            logits,
            np.array([[x, 0, shift[0]], [0, y, shift[1]]]),
            (right - left, bottom - top),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return left, top, patch > 0


def _summarised(values: Array) -> dict[str, float]:
    with np.errstate(invalid="ignore"):
        mean = values.mean(dtype=np.float64)
    return {"minimum": float(values.min()), "mean": float(mean), "maximum": float(values.max())}


def _plain(value: float) -> float | None:
    """JSON has no NaN or infinity, and float32 has about seven digits."""
    return float(f"{value:.7g}") if math.isfinite(value) else None
