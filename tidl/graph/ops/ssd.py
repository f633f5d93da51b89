"""The output layer of a single-shot detector: decode, score and suppress."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tidl.graph.errors import require
from tidl.graph.ops.base import Arrays, Operation, Shapes, Tensors
from tidl.graph.ops.boxes import suppress
from tidl.graph.ops.elementary import exp
from tidl.graph.ops.reduction import Softmax
from tidl.graph.tensor import FLOAT32, Array, Tensor

RECORD_FLOATS = 7
# With this and float32 geometry, no box overflows float64.
_LARGEST_EXPONENT = 64.0
_FLOAT32 = np.finfo(np.float32)


@dataclass(frozen=True)
class Head:
    """A grid of prior boxes. Pairs are (x, y), and lengths are in pixels."""

    grid: tuple[int, int]
    image: tuple[float, float]
    steps: tuple[float, float]
    offset: float
    """Where a prior's centre lies in its cell, as a fraction of the step."""
    variances: tuple[float, ...]
    """Gains for a box's four offsets: centre x, centre y, width and height."""
    sizes: tuple[tuple[float, float], ...]
    """One for each prior of a cell."""

    @property
    def cells(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def priors(self) -> int:
        return self.cells * len(self.sizes)

    def check(self) -> None:
        lengths = (*self.image, *self.steps, *(side for size in self.sizes for side in size))
        require(
            min(self.grid) >= 1 and len(self.sizes) >= 1 and len(self.variances) == 4,
            "a head needs a grid, at least one prior size and four variances",
        )
        require(
            all(float(_FLOAT32.tiny) <= length <= float(_FLOAT32.max) for length in lengths)
            and all(abs(x) <= float(_FLOAT32.max) for x in (self.offset, *self.variances)),
            "a head's numbers must be finite, and its image size, steps and prior sizes positive",
        )

    def tables(self, offsets: Tensor) -> Array:
        """What each stored value does as each of the four offsets: two shifts, then two factors."""
        real = (offsets.every_value().astype(np.float64) - offsets.zero_point) * (
            offsets.scale or 1
        )
        tables = np.outer(self.variances, real)
        tables[2:] = exp(np.minimum(tables[2:], _LARGEST_EXPONENT))
        return tables

    def decode(self, stored: Array, offsets: Tensor) -> Array:
        """From offsets laid out (prior size, 4, cell) to a row of corners per prior."""
        entries = stored.reshape(-1, 4, self.cells).astype(np.intp) - offsets.limits[0]
        moves = self.tables(offsets)[np.arange(4)[:, None], entries]
        rows, columns = np.divmod(np.arange(self.cells), self.grid[0])
        steps, image = np.reshape(self.steps, (2, 1)), np.reshape(self.image, (2, 1))
        sizes = np.reshape(self.sizes, (-1, 2, 1))
        centres = (np.stack([columns, rows]) + self.offset) * steps + moves[:, :2] * sizes
        halves = moves[:, 2:] * sizes / 2
        corners = np.concatenate([(centres - halves) / image, (centres + halves) / image], 1)
        return corners.transpose(0, 2, 1).reshape(-1, 4)


@dataclass(frozen=True, eq=False)
class DetectionOutput(Operation):
    """Inputs are box offsets (prior size, 4, y, x) and class scores (prior size, class, y, x),
    each with its heads end to end. All arithmetic is float64.

    Output rows are 0, class, score, xmin, ymin, xmax, ymax, by falling score. Ties go to the lower
    class, then to the prior that comes first in the input. Corners are fractions of the image,
    and may lie outside it. Spare rows are -1 and six zeros.
    """

    kind = "detection_output"
    arity = 2
    heads: tuple[Head, ...]
    classes: int
    background: int
    """The class that is never reported, or -1."""
    score_threshold: float
    overlap_threshold: float
    detections: int
    eta: float = 1.0
    top_k: int | None = None
    """How many candidates of each class enter suppression."""

    @property
    def priors(self) -> int:
        return sum(head.priors for head in self.heads)

    def infer(self, inputs: Tensors) -> Shapes:
        return [(self.detections, RECORD_FLOATS)]

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        for head in self.heads:
            head.check()
        require(
            -1 <= self.background < self.classes,
            f"the background is class {self.background}, but there are {self.classes} classes",
        )
        for tensor, per_prior in zip(inputs, (4, self.classes), strict=True):
            require(tensor.scale is not None, f"tensor {tensor.name!r} must be quantized")
            require(
                tensor.size == self.priors * per_prior,
                f"its {self.priors:,} priors need {per_prior} values each, "
                f"but tensor {tensor.name!r} holds {tensor.size:,}",
            )
        for name in ("score_threshold", "overlap_threshold", "eta"):
            value = getattr(self, name)
            require(0 <= value <= 1, f"its {name.replace('_', ' ')} is {value}, not from 0 to 1")
        require(self.top_k is None or self.top_k >= 1, f"its top k is {self.top_k}, not positive")
        require(outputs[0].dtype == FLOAT32, "its output must be float32")

    def exponentials(self, scores: Tensor) -> Array:
        return Softmax((0,)).exponentials(scores)

    def _pieces(self, value: Array, per_prior: int) -> list[tuple[Head, Array]]:
        ends = np.cumsum([head.priors * per_prior for head in self.heads])
        return list(zip(self.heads, np.split(value.reshape(-1), ends[:-1]), strict=True))

    def _probabilities(self, value: Array, scores: Tensor) -> Array:
        """Shaped (class, prior)."""
        stored = np.hstack(
            [
                piece.reshape(-1, self.classes, head.cells).swapaxes(0, 1).reshape(self.classes, -1)
                for head, piece in self._pieces(value, self.classes)
            ]
        ).astype(np.intp)
        weights = self.exponentials(scores)[stored.max(0) - stored]
        # cumsum adds strictly in order, which a native loop can repeat bit for bit.
        return np.asarray(weights / weights.cumsum(0)[-1])

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        pieces = self._pieces(values[0], 4)
        boxes = np.concatenate([head.decode(piece, inputs[0]) for head, piece in pieces])
        found = []
        for label, scores in enumerate(self._probabilities(values[1], inputs[1])):
            if label != self.background:
                passing = np.flatnonzero(scores > self.score_threshold)
                order = passing[np.argsort(-scores[passing], kind="stable")][: self.top_k]
                kept = suppress(boxes, order, self.overlap_threshold, self.detections, self.eta)
                found += [(scores[prior], label, prior) for prior in kept]
        found.sort(key=lambda detection: -detection[0])
        records = np.zeros(outputs[0].shape, np.float32)
        records[:, 0] = -1
        for record, (score, label, prior) in zip(records, found, strict=False):
            record[:] = (0, label, score, *boxes[prior])
        return [records]
