"""How far a quantized network agrees with its float one, by what the network is for."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from tidl.graph.errors import require
from tidl.graph.network import Network
from tidl.graph.ops import ArgMax, Elementwise, Softmax
from tidl.graph.ops.elementary import log
from tidl.graph.tensor import Array
from tidl.quantization import boxes
from tidl.quantization.scoring import Score, joined_parts
from tidl.quantization.structure import channel_axes, is_sigmoid
from tidl.runtime.outputs import Outputs
from tidl.vision.box_layouts import Found, are_chosen, holds_indices, long_sides
from tidl.vision.decoding import last_operation

Metric = Callable[[Outputs, Outputs], float]
"""Takes one frame's outputs in float and quantized, and gives their agreement, from 0 to 1."""

_FEWEST_FRAMES_FOR_CLASSES, _FEWEST_BOXES = 8, 8
_CONFIDENT, _SAME_OBJECT = 0.5, 0.5
# Without this, one box that sits on the threshold would drive a sound network to float.
_HARMLESS_FALL = 0.02
# What a frame's commonest class counts for, beside each other pixel.
_BACKGROUND_WEIGHT = 0.25
_MOST_PIXEL_CLASSES = 256


class Verdict(NamedTuple):
    agreement: float
    noise: float
    """Unlike the agreement, it is smooth, and adds up over causes. 0 is none."""


class Task:
    """Holds the float network's outputs for some frames. This one judges each output's error."""

    name = "outputs"
    fewest_frames = 2

    def __init__(self, network: Network, exact: Sequence[Outputs]) -> None:
        self._exact = exact
        self._parts = {name: joined_parts(network, name) for name in network.output_names}

    @property
    def weight(self) -> int:
        """What its verdict counts for, beside the same task's on other frames."""
        return len(self._exact)

    def on(self, exact: Sequence[Outputs]) -> Task:
        """The same task, for other frames."""
        other = copy.copy(self)
        other._exact = exact
        return other

    def telling_frames(self) -> list[int]:
        """Those that show the most come first."""
        return list(range(len(self._exact)))

    def judge(self, given: Iterable[tuple[int, Outputs]]) -> Verdict:
        """Each frame's number and outputs."""
        score = Score(self._parts)
        for index, outputs in given:
            score.add(*(dict(zip(x.names, x, strict=True)) for x in (self._exact[index], outputs)))
        worst = max(meter.noise_share for meter in score.meters.values())
        return Verdict(max(1 - math.sqrt(worst), 0), score.noise_share)


class _TopClass(Task):
    """A few dozen frames hold too few close calls to count. So every frame's errors, by the float
    classes' ranks, are tried on every frame's scores."""

    name = "top class"
    fewest_frames = _FEWEST_FRAMES_FOR_CLASSES

    def __init__(self, network: Network, exact: Sequence[Outputs]) -> None:
        last = last_operation(network)
        self._are_shares = isinstance(last, Softmax) and not last.logarithm
        self._exact, self._classes = exact, long_sides(network.outputs[0])[0]

    def _logits(self, outputs: Outputs) -> Array:
        rows = np.nan_to_num(outputs[0].reshape(-1, self._classes)).astype(np.float64)
        # Bytes hold no share below this, and no winner is so faint.
        return log(rows + 1 / 512) if self._are_shares else rows

    def judge(self, given: Iterable[tuple[int, Outputs]]) -> Verdict:
        pairs = [(self._logits(self._exact[index]), self._logits(x)) for index, x in given]
        exact, found = map(np.concatenate, zip(*pairs, strict=True))
        ranks = np.argsort(-exact, 1, kind="stable")
        scores, errors = (np.take_along_axis(x, ranks, 1) for x in (exact, found - exact))
        kept = np.mean([(scores + each).argmax(1) == 0 for each in errors])
        return Verdict(float(kept), float(errors.var(1).mean() / (scores.var(1).mean() or 1)))


class _Boxes(Task):
    """Either network's confident boxes must be confident in the other too."""

    name = "boxes"

    def __init__(self, read: boxes.Reader, exact: Sequence[Outputs]) -> None:
        self._read = read
        self._found = [boxes.strongest(read(outputs)) for outputs in exact]
        self.counts = [int((boxes.distinct(x)[1] >= _CONFIDENT).sum()) for x in self._found]

    @property
    def weight(self) -> int:
        return max(sum(self.counts), 1)

    def on(self, exact: Sequence[Outputs]) -> Task:
        return _Boxes(self._read, exact)

    def telling_frames(self) -> list[int]:
        return sorted(range(len(self.counts)), key=lambda index: -self.counts[index])

    def judge(self, given: Iterable[tuple[int, Outputs]]) -> Verdict:
        sides = []
        for index, outputs in given:
            exact, found = self._found[index], boxes.strongest(self._read(outputs))
            sides.append((_matches(exact, found), _matches(found, exact)))
        lost, invented = (np.concatenate(side) for side in zip(*sides, strict=True))
        share = min(_staying_confident(*side[:, :2].T) for side in (lost, invented))
        return Verdict(share, float(lost[:, 2].mean()) if len(lost) else 0.0)


def _matches(candidates: Found, others: Found) -> Array:
    """For each object: its score, the others' score for it, and their squared error."""
    own = boxes.distinct(candidates)
    overlaps, scores = boxes.overlaps(own, others), own[1].astype(np.float64)
    best = np.where(overlaps >= _SAME_OBJECT, others[1], 0).max(1, initial=0)
    errors = np.square(best - scores) + np.square(scores * (1 - overlaps.max(1, initial=0)))
    return np.column_stack([scores, best, errors])


def _staying_confident(scores: Array, others: Array) -> float:
    """Few boxes are close calls, so every box's change of odds is tried on every other."""
    is_confident = scores >= _CONFIDENT
    scores, others = scores[is_confident], others[is_confident]
    if not len(scores):
        return 1.0
    changes = np.sort(_odds(others) / _odds(scores))
    needed = _odds(np.minimum(_CONFIDENT, scores - _HARMLESS_FALL)) / _odds(scores)
    return float(1 - np.searchsorted(changes, needed).mean() / len(changes))


def _odds(scores: Array) -> Array:
    return np.asarray(scores / (1 + 1e-6 - scores))


class _Pixels(Task):
    name = "pixels"

    def __init__(self, exact: Sequence[Outputs], classes: Callable[[Array], Array]) -> None:
        self._exact, self._classes = exact, classes

    def judge(self, given: Iterable[tuple[int, Outputs]]) -> Verdict:
        wrong = total = 0.0
        for index, outputs in given:
            exact, found = self._classes(self._exact[index][0]), self._classes(outputs[0])
            counts = np.unique(exact, return_counts=True)[1]
            wrong += np.count_nonzero(exact != found)
            total += exact.size - (1 - _BACKGROUND_WEIGHT) * counts.max()
        # The pixels that change are about proportional to the error's size.
        return Verdict(max(1 - wrong / total, 0), (wrong / total) ** 2)


class _UserMetric(Task):
    name = "metric"

    def __init__(self, network: Network, exact: Sequence[Outputs], metric: Metric) -> None:
        self._exact, self._metric = exact, metric
        self._own = choose_task(network, exact, None)

    def judge(self, given: Iterable[tuple[int, Outputs]]) -> Verdict:
        frames = list(given)
        values = [self._metric(self._exact[index], outputs) for index, outputs in frames]
        for value in values:
            require(
                isinstance(value, Real | np.bool_) and math.isfinite(value),
                f"the metric gave {value!r}; it must give one number, where 1 is full agreement",
            )
        return Verdict(float(np.mean(values)), self._own.judge(frames).noise)


def choose_task(network: Network, exact: Sequence[Outputs], metric: Metric | None) -> Task:
    """From the network, and from its outputs on some frames."""
    if metric is not None:
        return _UserMetric(network, exact, metric)
    output, last = network.outputs[0], last_operation(network)
    sides, is_sized_alike = long_sides(output), all(x[0].shape == output.shape for x in exact)
    if is_sized_alike and (read := boxes.box_reader(network, exact[0])):
        task = _Boxes(read, exact)
        # Chosen boxes change places, so their errors would mean nothing.
        has_boxes = sum(task.counts) >= (1 if are_chosen(network) else _FEWEST_BOXES)
        # What is misread as boxes may not even match itself.
        if has_boxes and task.judge(enumerate(exact)).agreement == 1:
            return task
    elif len(network.outputs) == 1 and sides:
        is_declared = isinstance(last, Softmax) or len(network.labels) in sides
        if holds_indices(output):
            is_classes = isinstance(last, ArgMax)
            return _Pixels(exact, np.asarray) if is_classes else Task(network, exact)
        if len(sides) == 2 and len(output.shape) == 4 and is_sigmoid(last):
            return _Pixels(exact, lambda shares: shares > _CONFIDENT)
        # An embedding ends in a norm.
        if len(sides) == 1 and is_sized_alike and not isinstance(last, Elementwise):
            # A vector whose largest entry is always the same one is hardly scores.
            if is_declared or len({int(x[0].argmax()) for x in exact}) > 1 + (len(exact) >= 8):
                return _TopClass(network, exact)
        elif len(sides) == 3 and len(output.shape) == 4:
            axis = 1 if channel_axes(network)[output.name] == 1 else 3
            # One channel or three are more likely a picture, and many are features.
            if is_declared or output.shape[axis] in (2, *range(4, _MOST_PIXEL_CLASSES)):
                return _Pixels(exact, lambda scores: scores.argmax(axis))
    return Task(network, exact)
