"""Recognising a network's outputs as classes, boxes or a mask, and decoding a frame's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

import numpy as np
import typer

from tidl.cli.results import Boxes, Classes, Finding, Result, Segments, Summary
from tidl.graph.errors import TidlError, require
from tidl.graph.network import Network
from tidl.graph.ops import ArgMax, Cast, Operation, Pointwise, Reshape, Softmax
from tidl.graph.ops.boxes import suppress as suppress_overlaps
from tidl.graph.ops.postprocess import DetectionPostProcess
from tidl.graph.ops.ssd import RECORD_FLOATS, DetectionOutput
from tidl.graph.tensor import Array, Tensor
from tidl.runtime.preprocessing import ImageInput, Region, image_input, seen_region

OVERLAP_THRESHOLD = 0.45
MAX_BOXES = 100
_YX_TO_XY = [1, 0, 3, 2]

Values = Mapping[str, Array]
Candidates = tuple[Array, Array, Array]
"""Classes, scores, and corners (left, top, right, bottom) as fractions of the input."""


class Task(StrEnum):
    CLASSIFY = "classify"
    SEGMENT = "segment"
    SUMMARY = "summary"


class BoxOrder(StrEnum):
    XYXY = "xyxy"
    YXYX = "yxyx"
    CXCYWH = "cxcywh"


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
        _flag("--boxes", "Two outputs hold N boxes, in this order, and N rows of class scores."),
    ] = None
    box_pixels: Annotated[
        bool, _flag("--box-pixels", "Those boxes count the input's pixels, not fractions of it.")
    ] = False
    background: Annotated[
        int | None, _flag("--background", "The class in those scores that is no object.", min=0)
    ] = None


class Decoder:
    """Decides once what a network's outputs are. What it cannot tell is summarised."""

    def __init__(self, network: Network, flags: ResultFlags) -> None:
        self._network, self._flags = network, flags
        self._input: ImageInput | None = None
        with suppress(TidlError):
            self._input = image_input(network)
        require(flags.task is None or flags.boxes is None, "give --task or --boxes, not both")
        self._candidates = self._box_reader() if flags.task is None else None
        self.kind: type[Result] = Boxes if self._candidates else self._kind_of_output()
        if self.kind is Classes and network.labels:
            classes = network.outputs[0].size
            require(
                len(network.labels) == classes,
                f"there are {len(network.labels)} labels for {classes} classes; each class needs "
                "one, a background class too, and nothing else may stand in the file",
            )

    def decode(self, outputs: Sequence[Array], image: Array | None) -> Result:
        tensors = self._network.outputs
        if self.kind is Segments:
            return self._segments(outputs[0], *self._view(image))
        values = [tensor.dequantize(array) for tensor, array in zip(tensors, outputs, strict=True)]
        if self._candidates is not None:
            named = dict(zip(self._network.output_names, values, strict=True))
            return self._boxes(self._candidates(named), *self._view(image))
        return self._classes(values[0]) if self.kind is Classes else Summary(tensors, values)

    def _box_reader(self) -> Callable[[Values], Candidates] | None:
        network = self._network
        if self._flags.boxes is not None:
            require(self._input is not None, "--boxes needs a model whose input is one image")
            boxes, scores = _boxes_and_scores(network.outputs)
            return lambda values: self._suppressed(values[boxes.name], values[scores.name])
        require(
            not self._flags.box_pixels and self._flags.background is None,
            "--box-pixels and --background go with --boxes",
        )
        for layer in network.layers if self._input else ():
            names = layer.outputs[:3]
            if set(names) <= set(network.output_names):
                if isinstance(layer.op, DetectionOutput):
                    return lambda values: _from_records(values[names[0]])
                if isinstance(layer.op, DetectionPostProcess):
                    return lambda values: _from_columns(*(values[name] for name in names))
        return None

    def _kind_of_output(self) -> type[Result]:
        network, task = self._network, self._flags.task
        output, last = network.outputs[0], self._last_operation()
        sides = _long_sides(output) if len(network.outputs) == 1 else ()
        is_index = output.scale is None and output.dtype.kind in "iub"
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
        pixels = corners * (2 * [seen.width, seen.height]) + (2 * [seen.left, seen.top])
        pixels = np.clip(pixels, 0, 2 * [width, height])
        wanted = (scores >= self._flags.threshold) & (scores > 0) & np.isfinite(pixels).all(axis=1)
        order = [at for at in np.argsort(-scores, kind="stable") if wanted[at]]
        return Boxes(
            [self._finding(classes[at], scores[at], tuple(pixels[at].tolist())) for at in order]
        )

    def _suppressed(self, boxes: Array, scores: Array) -> Candidates:
        corners = boxes.reshape(-1, 4).astype(np.float64)
        scores = scores.reshape(len(corners), -1)
        if self._flags.boxes is BoxOrder.YXYX:
            corners = corners[:, _YX_TO_XY]
        elif self._flags.boxes is BoxOrder.CXCYWH:
            centres, halves = corners[:, :2], corners[:, 2:] / 2
            corners = np.hstack([centres - halves, centres + halves])
        if self._flags.box_pixels and self._input is not None:
            corners = corners / (2 * [self._input.width, self._input.height])
        kept: list[tuple[int, int]] = []
        for number, column in enumerate(scores.T):
            if number != self._flags.background:
                order = np.argsort(-column, kind="stable")
                order = order[column[order] >= self._flags.threshold]
                survivors = suppress_overlaps(corners, order, OVERLAP_THRESHOLD, MAX_BOXES)
                kept.extend((row, number) for row in survivors)
        rows, classes = np.array(kept, int).reshape(-1, 2).T
        return classes, scores[rows, classes], corners[rows]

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


def _long_sides(tensor: Tensor) -> tuple[int, ...]:
    return tuple(side for side in tensor.shape if side > 1)


def _boxes_and_scores(outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    orders = [outputs, outputs[::-1]] if len(outputs) == 2 else []
    fitting = [
        (boxes, scores)
        for boxes, scores in orders
        if _long_sides(boxes)[1:] == (4,)
        and _long_sides(scores)[:1] == _long_sides(boxes)[:1]
        and "score" not in boxes.name.lower()
    ]
    require(
        len(fitting) == 1,
        "--boxes needs two outputs, N x 4 boxes and N x classes scores, that shape or name tells "
        f"apart; these are {', '.join(f'{each.name} {each.shape}' for each in outputs)}",
    )
    return fitting[0]


def _from_records(records: Array) -> Candidates:
    rows = records.reshape(-1, RECORD_FLOATS)
    rows = rows[np.logical_and.accumulate(rows[:, 0] >= 0)]
    return rows[:, 1], rows[:, 2], rows[:, 3:]


def _from_columns(boxes: Array, classes: Array, scores: Array) -> Candidates:
    return classes[0], scores[0], boxes[0][:, _YX_TO_XY]
