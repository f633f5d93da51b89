"""Recognising a network's outputs as classes, boxes or a mask, and decoding a frame's."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.network import Network
from tidl.graph.ops import ArgMax, Cast, NonMaxSuppression, Operation, Pointwise, Reshape, Softmax
from tidl.graph.tensor import Array
from tidl.runtime.outputs import Outputs
from tidl.runtime.session import Session
from tidl.vision import box_layouts
from tidl.vision.box_layouts import BoxLayout, BoxOrder, Candidates
from tidl.vision.preprocessing import ImageInput, Region, image_input, seen_region
from tidl.vision.results import Kind, Prediction, Result
from tidl.vision.sources import Frame


class Task(StrEnum):
    CLASSIFY = "classify"
    SEGMENT = "segment"
    SUMMARY = "summary"


@dataclass(eq=False)
class Decoder:
    """Decides once what a model's outputs are. The other fields are as `tidl run`'s flags."""

    model: Network
    task: Task | None = None
    top: int = 5
    softmax: bool = False
    threshold: float = 0.25
    boxes: BoxOrder | None = None
    box_pixels: bool = False
    background: int | None = None

    def __post_init__(self) -> None:
        model = self.model
        self._input: ImageInput | None = None
        with suppress(TidlError):
            self._input = image_input(model)
        require(self.task is None or self.boxes is None, "give --task or --boxes, not both")
        self._last = last_operation(model)
        self._class_axis = 0 if self._input is not None and self._input.channels_first else -1
        self._layout = self._box_layout() if self.task is None else None
        self.kind: Kind = "boxes" if self._layout else self._kind_of_output()
        needed = self._layout[0] if self._layout else ()
        inner = [name for name in needed if name not in model.output_names]
        self.network = model.rebuilt(model.layers, output_names=(*model.output_names, *inner))
        """The one to run: its outputs are the model's, then any inner tensors that boxes need."""
        labels, classes = len(model.labels), model.outputs[0].size
        require(
            self.kind != "classes" or labels in (0, classes),
            f"there are {labels} labels for {classes} classes; each class needs "
            "one, a background class too, and nothing else may stand in the file",
        )

    def stream(self, session: Session, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Result]]:
        """Each frame with its result, from a session of `network`."""
        in_flight: deque[Frame] = deque()

        def feeds() -> Iterator[tuple[Array, ...]]:
            for frame in frames:
                in_flight.append(frame)
                yield frame.arrays

        for outputs in session.stream(feeds()):
            frame = in_flight.popleft()
            yield frame, self.decode(outputs, frame.image)

    def decode(self, outputs: Outputs, image: Array | None) -> Result:
        def real(name: str) -> Array:
            return self.network.tensors[name].dequantize(outputs[name])

        own = outputs[: len(self.model.outputs)]
        if self._layout is not None:
            names, read = self._layout
            return Result("boxes", own, self._boxes(read(*map(real, names)), *self._view(image)))
        if self.kind == "segments":
            return self._segments(own, *self._view(image))
        if self.kind == "classes":
            return Result("classes", own, *self._classes(real(outputs.names[0])))
        return Result("outputs", own)

    def _box_layout(self) -> BoxLayout | None:
        network, image = self.model, self._input
        if self.boxes is not None:
            if image is None:
                raise TidlError("--boxes needs a model whose input is one image")
            extent = (image.width, image.height) if self.box_pixels else (1, 1)
            stated = box_layouts.StatedBoxes(self.boxes, extent, self.threshold, self.background)
            return stated.layout(network)
        require(
            not self.box_pixels and self.background is None,
            "--box-pixels and --background go with --boxes",
        )
        if image is not None and any(isinstance(x.op, NonMaxSuppression) for x in network.layers):
            warnings.warn(
                "this detector does not record how its boxes are laid out; to see them, add "
                "--boxes xyxy, yxyx or cxcywh, and --box-pixels if they count the input's pixels",
                TidlWarning,
                stacklevel=2,
            )
        return box_layouts.recorded_layout(network) if image else None

    def _kind_of_output(self) -> Kind:
        network, task, last = self.model, self.task, self._last
        output = network.outputs[0]
        sides = box_layouts.long_sides(output) if len(network.outputs) == 1 else ()
        is_index = box_layouts.holds_indices(output)
        fits_classes = len(sides) == 1 and not isinstance(last, ArgMax)
        fits_mask = self._input is not None and (len(sides) == 3 or (len(sides) == 2 and is_index))
        if task == Task.CLASSIFY or self.softmax:
            require(fits_classes, f"classes need one output with a score per class: {network}")
            return "classes"
        if task == Task.SEGMENT:
            require(fits_mask, f"a mask needs one output with each pixel's class: {network}")
            return "segments"
        suggests_classes = isinstance(last, Softmax) or network.labels or self._input
        if task is None and fits_classes and suggests_classes:
            return "classes"
        if task is None and fits_mask:
            labelled = len(sides) == 3 and sides[self._class_axis] == len(network.labels)
            if labelled or (len(sides) == 2 and isinstance(last, ArgMax)):
                return "segments"
        return "outputs"

    def _view(self, image: Array | None) -> tuple[Region, int, int]:
        """What the network saw of a picture, and its width and height. An array is its own."""
        target, recipe = self._input, self.model.preprocessing
        assert target is not None
        if image is None or recipe is None:
            return Region(0, 0, target.width, target.height), target.width, target.height
        height, width = image.shape[:2]
        return seen_region(recipe, target, width, height), width, height

    def _predict(self, number: Any, score: Any, *box: float) -> Prediction:
        labels, number = self.model.labels, int(number)
        label = labels[number] if 0 <= number < len(labels) else None
        return Prediction(number, label or None, float(score), box)

    def _classes(self, values: Array) -> tuple[list[Prediction], bool]:
        scores = values.ravel().astype(np.float64)
        are_logits = not isinstance(self._last, Softmax) or self._last.logarithm
        if self.softmax and are_logits:
            weights = np.exp(scores - scores.max())
            scores, are_logits = weights / weights.sum(), False
        best = np.argsort(-scores, kind="stable")[: self.top]
        if not are_logits:
            # The order among zeros says nothing.
            best = best[: max(1, np.count_nonzero(scores[best]))]
        return [self._predict(at, scores[at]) for at in best], are_logits

    def _boxes(
        self, candidates: Candidates, seen: Region, width: int, height: int
    ) -> list[Prediction]:
        classes, scores, corners = candidates
        if self.boxes and not self.box_pixels and (corners[:, :2] > 1.5).any():
            warnings.warn(
                "boxes lie far outside the picture; if they count pixels, add --box-pixels",
                TidlWarning,
                stacklevel=2,
            )
        pixels = corners * (2 * [seen.width, seen.height]) + (2 * [seen.left, seen.top])
        pixels = np.clip(pixels, 0, 2 * [width, height])
        wanted = (scores >= self.threshold) & (scores > 0) & np.isfinite(pixels).all(axis=1)
        wanted &= classes != self.background
        order = [at for at in np.argsort(-scores, kind="stable") if wanted[at]]
        return [self._predict(classes[at], scores[at], *pixels[at].tolist()) for at in order]

    def _segments(self, outputs: Sequence[Array], seen: Region, width: int, height: int) -> Result:
        mask = outputs[0].squeeze()
        mask = mask.argmax(self._class_axis) if mask.ndim == 3 else mask
        # A letterbox's bars are no part of the photo.
        rows = seen.top + (np.arange(mask.shape[0]) + 0.5) * seen.height / mask.shape[0]
        columns = seen.left + (np.arange(mask.shape[1]) + 0.5) * seen.width / mask.shape[1]
        inside = mask[(rows >= 0) & (rows < height)][:, (columns >= 0) & (columns < width)]
        numbers, counts = np.unique(inside, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        shares = [self._predict(numbers[at], counts[at] / inside.size) for at in order]
        return Result("segments", outputs, shares, mask=(mask, seen))


def last_operation(network: Network) -> Operation | None:
    """What computes the first output, before changes of shape and type."""
    name = network.output_names[0]
    while layer := network.producers.get(name):
        converts = isinstance(layer.op, Pointwise) and layer.op.function == "identity"
        if not converts and not isinstance(layer.op, Reshape | Cast):
            return layer.op
        name = layer.inputs[0]
    return None
