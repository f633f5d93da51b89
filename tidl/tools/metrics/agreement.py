"""How far a network agrees with a reference, by the quantizer's measure for its task."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tidl.graph.errors import require
from tidl.graph.network import Network
from tidl.graph.tensor import Array
from tidl.quantization.tasks import choose_task
from tidl.runtime.outputs import Outputs, outputs_named
from tidl.runtime.session import Session
from tidl.tools.metrics.base import CHUNK, Figures, Metric, Settings, Work
from tidl.tools.metrics.classes import (
    best_classes,
    decoded,
    is_classifier,
    ranked,
    ranks_of,
    takes_images,
)
from tidl.tools.metrics.shifts import warn
from tidl.vision.datasets import Dataset, Samples
from tidl.vision.labels import is_background
from tidl.vision.preprocessing import preprocess
from tidl.vision.spelling import setting

_TOP_CLASS = "top class"


class _Judged(NamedTuple):
    """Its chunk's agreement, and its part in that chunk's weight."""

    measure: str
    agreement: float
    weight: float


class Agreement(Metric):
    def __init__(
        self,
        network: Network,
        reference: Network,
        data: Dataset,
        shift: int | None,
        settings: Settings,
    ) -> None:
        self._shift = _lined_up(network, reference) if shift is None else shift
        recipes = network.preprocessing, reference.preprocessing
        network = replace(network, preprocessing=recipes[0] or recipes[1])
        reference = replace(reference, preprocessing=recipes[1] or recipes[0])
        are_images = takes_images(network, data) and takes_images(reference, data)
        self.samples, self.files = data.samples, data.files
        first = data.samples if data.files else data.samples[:CHUNK]
        self.opener = partial(_open, network, reference, first, are_images, settings)

    def figures(self, results: Sequence[Any]) -> Figures:
        read = [result for result in results if result is not None]
        if isinstance(read[0], _Judged):
            measures, shares, weights = zip(*read, strict=True)
            agreement = float(np.average(shares, weights=weights))
            return Figures({"agreement": agreement}, {}, measure=measures[0])
        # With this many frames a plain count serves, where the quantizer must estimate.
        table = ranks_of(results)
        classes = np.where(table[:, 0] < 0, -1, table[:, 0] + self._shift)
        figures = ranked(table[:, 1:], classes, self._shift)
        metrics = {"agreement": figures.metrics["top1"], **figures.metrics}
        return figures._replace(metrics=metrics, measure=_TOP_CLASS)


def _lined_up(network: Network, reference: Network) -> int:
    """Of two classifiers, one may have a background class more."""
    shift = network.outputs[0].size - reference.outputs[0].size
    if not (is_classifier(network) and is_classifier(reference) and shift):
        return 0
    require(
        abs(shift) == 1,
        f"the model has {network.outputs[0].size} classes, "
        f"but the reference has {reference.outputs[0].size}",
    )
    labels = (network if shift > 0 else reference).labels
    shift = 0 if labels and is_background(labels[-1]) else shift
    warn(
        "one model has a class more, which is taken for a background; the reference's class 1 is "
        f"then the model's class {1 + shift}, unless you give {setting('class_shift')}"
    )
    return shift


@contextmanager
def _running(
    network: Network, are_images: bool, settings: Settings
) -> Iterator[Callable[[Array], Outputs]]:
    """Frames and outputs are real values, whichever of the networks is quantized."""
    named, source = outputs_named(network.output_names), network.inputs[0]

    def run(sample: Array) -> Outputs:
        frame = preprocess(sample, network) if are_images else sample
        is_real = frame.dtype.kind == "f" and source.scale is not None
        outputs = session.run(source.quantize(frame) if is_real else frame)
        return named(x.dequantize(y) for x, y in zip(network.outputs, outputs, strict=True))

    with Session(network, **settings) as session:
        yield run


@contextmanager
def _open(
    network: Network, reference: Network, first: Samples, are_images: bool, settings: Settings
) -> Iterator[Work]:
    with (
        _running(network, are_images, settings) as run,
        _running(reference, are_images, settings) as run_exact,
    ):
        # Every process chooses from the same samples, so all choose alike.
        readable = (x for x in decoded(first, are_images) if x is not None)
        probes = list(map(run_exact, islice(readable, CHUNK)))
        if not probes:
            yield lambda chunk: [None] * len(chunk)
            return
        task = choose_task(reference, probes, None)
        del probes
        are_ranked = task.name == _TOP_CLASS and is_classifier(network) and is_classifier(reference)

        def work(chunk: Samples) -> list[Any]:
            pairs = [x if x is None else (run_exact(x), run(x)) for x in decoded(chunk, are_images)]
            if are_ranked:
                return [x and np.r_[best_classes(x[0][0])[0], best_classes(x[1][0])] for x in pairs]
            if not (read := [pair for pair in pairs if pair]):
                return pairs
            own = task.on([exact for exact, _ in read])
            verdict = own.judge(enumerate(_in_order(*pair) for pair in read))
            judged = _Judged(task.name, verdict.agreement, own.weight / len(read))
            return [pair and judged for pair in pairs]

        yield work


def _in_order(exact: Outputs, found: Outputs) -> Outputs:
    """Outputs are paired by name if they have the same names, and else by position."""
    arrays = [found[x] for x in exact.names] if set(found.names) == set(exact.names) else found
    shapes, wanted = [x.shape for x in arrays], [x.shape for x in exact]
    require(shapes == wanted, f"the model's outputs are {shapes}, but the reference's are {wanted}")
    return type(exact)(arrays)
