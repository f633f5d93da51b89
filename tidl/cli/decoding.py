"""Recognising a network's outputs as classes, boxes or a mask, and decoding a frame's."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

import numpy as np
import typer

from tidl.cli.box_layouts import (
    BoxLayout,
    BoxOrder,
    Candidates,
    StatedBoxes,
    holds_indices,
    long_sides,
    recorded_layout,
)
from tidl.cli.results import Boxes, Classes, Finding, Result, Segments, Summary
from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.network import Network
from tidl.graph.ops import ArgMax, Cast, NonMaxSuppression, Operation, Pointwise, Reshape, Softmax
from tidl.graph.tensor import Array
from tidl.vision.preprocessing import ImageInput, Region, image_input, seen_region


class Task(StrEnum):
    CLASSIFY = "classify"
    SEGMENT = "segment"
    SUMMARY = "summary"


def _flag(name: str, text: str, **checks: Any) -> Any:
    return typer.Option(name, help=text, rich_help_panel="Results", **checks)


@dataclass(frozen=True)
class ResultFlags:
    task: Annotated[
        Task | None, _flag("--task", "What the output is, where the model does not show it.")
    ] = None
    top: Annotated[int, _flag("--top", "How many classes to show.", min=1)] = 5
    softmax: Annotated[bool, _flag("--softmax", "Turn class logits into probabilities.")] = False
    threshold: Annotated[float, _flag("--threshold", "The least score of a box.", min=0, max=1)] = (
        0.25
    )
    boxes: Annotated[
        BoxOrder | None,
        _flag("--boxes", "The model is a detector, and its boxes are in this order."),
    ] = None
    box_pixels: Annotated[
        bool, _flag("--box-pixels", "Those boxes count the input's pixels, not fractions of it.")
    ] = False
    background: Annotated[
        int | None, _flag("--background", "That detector's class for no object.", min=0)
    ] = None


class Decoder:
    """Decides once what a network's outputs are. What it cannot tell is summarised."""

    def __init__(self, network: Network, flags: ResultFlags) -> None:
        self._network, self._flags = network, flags
        self._input: ImageInput | None = None
        with suppress(TidlError):
            self._input = image_input(network)
        require(flags.task is None or flags.boxes is None, "give --task or --boxes, not both")
        self._layout = self._box_layout() if flags.task is None else None
        self.kind: type[Result] = Boxes if self._layout else self._kind_of_output()
        needed = self._layout.names if self._layout else ()
        inner = [name for name in needed if name not in network.output_names]
        self.network = network.rebuilt(network.layers, output_names=(*network.output_names, *inner))
        """The one to run: its outputs are the model's, then any inner tensors that boxes need."""
        if self.kind is Classes and network.labels:
            classes = network.outputs[0].size
            require(
                len(network.labels) == classes,
                f"there are {len(network.labels)} labels for {classes} classes; each class needs "
                "one, a background class too, and nothing else may stand in the file",
            )

    def decode(self, outputs: Sequence[Array], image: Array | None) -> Result:
        tensors = self.network.outputs
        if self.kind is Segments:
            return self._segments(outputs[0], *self._view(image))
        values = [tensor.dequantize(array) for tensor, array in zip(tensors, outputs, strict=True)]
        if self._layout is not None:
            named = dict(zip(self.network.output_names, values, strict=True))
            return self._boxes(self._layout.candidates(named), *self._view(image))
        return self._classes(values[0]) if self.kind is Classes else Summary(tensors, values)

    def _box_layout(self) -> BoxLayout | None:
        network, flags, image = self._network, self._flags, self._input
        if flags.boxes is not None:
            if image is None:
                raise TidlError("--boxes needs a model whose input is one image")
            extent = (image.width, image.height) if flags.box_pixels else (1, 1)
            return StatedBoxes(flags.boxes, extent, flags.threshold, flags.background).layout(
                network
            )
        require(
            not flags.box_pixels and flags.background is None,
            "--box-pixels and --background go with --boxes",
        )
        if image is not None and any(isinstance(x.op, NonMaxSuppression) for x in network.layers):
            warnings.warn(
                "this detector does not record how its boxes are laid out; to see them, add "
                "--boxes xyxy, yxyx or cxcywh, and --box-pixels if they count the input's pixels",
                TidlWarning,
                stacklevel=2,
            )
        return recorded_layout(network) if image else None

    def _kind_of_output(self) -> type[Result]:
        network, task = self._network, self._flags.task
        output, last = network.outputs[0], self._last_operation()
        sides = long_sides(output) if len(network.outputs) == 1 else ()
        is_index = holds_indices(output)
        fits_classes = len(sides) == 1 and not isinstance(last, ArgMax)
        fits_mask = self._input is not None and (len(sides) == 3 or (len(sides) == 2 and is_index))
        if task is Task.CLASSIFY or self._flags.softmax:
            require(fits_classes, f"classes need one output with a score per class: {network}")
            return Classes
        if task is Task.SEGMENT:
            require(fits_mask, f"a mask needs one output with each pixel's class: {network}")
            return Segments
        suggests_classes = isinstance(last, Softmax) or network.labels or self._input
        if task is None and fits_classes and suggests_classes:
            return Classes
        if task is None and fits_mask:
            labelled = len(sides) == 3 and sides[self._class_axis] == len(network.labels)
            if labelled or (len(sides) == 2 and isinstance(last, ArgMax)):
                return Segments
        return Summary

    def _last_operation(self) -> Operation | None:
        """What computes the first output, before changes of shape and type."""
        name = self._network.output_names[0]
        while layer := self._network.producers.get(name):
            converts = isinstance(layer.op, Pointwise) and layer.op.function == "identity"
            if not converts and not isinstance(layer.op, Reshape | Cast):
                return layer.op
            name = layer.inputs[0]
        return None

    @property
    def _class_axis(self) -> int:
        return 0 if self._input is not None and self._input.channels_first else -1

    def _view(self, image: Array | None) -> tuple[Region, int, int]:
        """What the network saw of a picture, and its width and height. An array is its own."""
        target, recipe = self._input, self._network.preprocessing
        assert target is not None
        if image is None or recipe is None:
            return Region(0, 0, target.width, target.height), target.width, target.height
        height, width = image.shape[:2]
        return seen_region(recipe, target, width, height), width, height

    def _finding(self, number: Any, score: Any, box: Any = None) -> Finding:
        labels, number = self._network.labels, int(number)
        label = labels[number] if 0 <= number < len(labels) else None
        return Finding(number, label or None, float(score), box)

    def _classes(self, values: Array) -> Classes:
        scores, last = values.ravel().astype(np.float64), self._last_operation()
        are_probabilities = isinstance(last, Softmax) and not last.logarithm
        if self._flags.softmax and not are_probabilities:
            weights = np.exp(scores - scores.max())
            scores, are_probabilities = weights / weights.sum(), True
        best = np.argsort(-scores, kind="stable")[: self._flags.top]
        if are_probabilities:
            # The order among zeros says nothing.
            best = best[: max(1, np.count_nonzero(scores[best]))]
        return Classes([self._finding(at, scores[at]) for at in best], are_probabilities)

    def _boxes(self, candidates: Candidates, seen: Region, width: int, height: int) -> Boxes:
        classes, scores, corners = candidates
        if self._flags.boxes and not self._flags.box_pixels and (corners[:, :2] > 1.5).any():
            warnings.warn(
                "boxes lie far outside the picture; if they count pixels, add --box-pixels",
                TidlWarning,
                stacklevel=2,
            )
        pixels = corners * (2 * [seen.width, seen.height]) + (2 * [seen.left, seen.top])
        pixels = np.clip(pixels, 0, 2 * [width, height])
        wanted = (scores >= self._flags.threshold) & (scores > 0) & np.isfinite(pixels).all(axis=1)
        wanted &= classes != self._flags.background
        order = [at for at in np.argsort(-scores, kind="stable") if wanted[at]]
        return Boxes(
            [self._finding(classes[at], scores[at], tuple(pixels[at].tolist())) for at in order]
        )

    def _segments(self, stored: Array, seen: Region, width: int, height: int) -> Segments:
        mask = stored.squeeze()
        mask = mask.argmax(self._class_axis) if mask.ndim == 3 else mask
        # A letterbox's bars are no part of the photo.
        rows = seen.top + (np.arange(mask.shape[0]) + 0.5) * seen.height / mask.shape[0]
        columns = seen.left + (np.arange(mask.shape[1]) + 0.5) * seen.width / mask.shape[1]
        inside = mask[(rows >= 0) & (rows < height)][:, (columns >= 0) & (columns < width)]
        numbers, counts = np.unique(inside, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return Segments(
            mask, seen, [self._finding(numbers[at], counts[at] / inside.size) for at in order]
        )
