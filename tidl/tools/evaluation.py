"""`tidl.evaluate`: chooses a metric for the model and the data, and shares out its work."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tidl.backends.options import BACKENDS, Backends, Options, option_groups
from tidl.backends.udl.interface import UDLBundle
from tidl.graph.errors import TidlError, allocating, require
from tidl.graph.network import Network, require_network
from tidl.graph.tensor import Array
from tidl.runtime.cores import usable_cores
from tidl.runtime.futures import Workers
from tidl.tools.metrics.agreement import Agreement
from tidl.tools.metrics.annotations import read_boxes
from tidl.tools.metrics.base import CHUNK, Metric, Opener, Settings, image_or_none
from tidl.tools.metrics.classes import Accuracy, is_classifier
from tidl.vision.box_layouts import UserFunction
from tidl.vision.datasets import Dataset, from_arrays, read_dataset, unlabelled
from tidl.vision.decoding import Decoder
from tidl.vision.extras import optional_imports
from tidl.vision.predictor import Predictor
from tidl.vision.recipes import with_postprocessing, with_recipe
from tidl.vision.spelling import choosing_outputs, setting

LEAST_SCORE = 0.001
"""mAP rewards faint boxes too, so published figures keep them."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `evaluate` gives, and `tidl eval --json` prints."""

    top1: float
    """A share, from 0 to 1. NaN, or null in JSON, for any model but a classifier."""
    top5: float
    """Likewise."""
    count: int
    """The samples that were scored."""
    unreadable: tuple[Path, ...]
    """The files that were not."""
    predictions: Array = field(repr=False)
    """Each sample's best five classes, best first. An unreadable one has -1."""
    classes: Array = field(repr=False)
    """Each sample's true class. Only a classifier has these two."""
    files: tuple[Path, ...] = field(repr=False)
    """Each sample's file. Arrays have none."""
    metrics: dict[str, float]
    """Figures from 0 to 1: "top1" and "top5"; "miou" and "pixel_accuracy"; "agreement"; or "map",
    "map50", "map75", and "map_small", "map_medium" and "map_large" where there are such objects,
    also after "mask_" and "keypoint_".
    """
    per_class: dict[int, float] = field(repr=False)
    """The first of those figures, for each of the model's classes that was scored."""
    class_shift: int
    """What was added to the data's classes to line them up with the model's."""
    measure: str | None
    """What an agreement compares: "top class", "boxes", "pixels" or "outputs"."""


@allocating("this evaluation")
def evaluate(
    network: Network,
    data: str | os.PathLike[str] | tuple[ArrayLike, ArrayLike] | Array | Dataset,
    *,
    scheduler: str | None = None,
    progress: Callable[[int], object] | None = None,
    options: Options = (),
    udl: UDLBundle | None = None,
    backends: Backends = BACKENDS,
    reference: Network | None = None,
    images: str | os.PathLike[str] | None = None,
    class_shift: int | None = None,
    threshold: float = LEAST_SCORE,
    postprocessing: UserFunction | None = None,
) -> Evaluation:
    """Score a classifier, detector or segmenter on labelled data, or any model against `reference`.

    The network's own recipes prepare and decode each photo. It runs on all cores.

    Args:
        data: A path, a tuple `(x, y)`, or with `reference` an array.
        scheduler: The address of a dask.distributed cluster to run on instead.
        progress: Called with the number of samples finished since its last call.
        reference: A float network to measure agreement with. Labels are then ignored.
        images: The photos' folder, where the data's layout does not tell it.
        class_shift: Added to each of the data's classes.
        threshold: The least score of a box that counts.
        postprocessing: A detector's function, as `Predictor` takes it.
    """
    settings = {"options": option_groups(options), "udl": udl, "backends": backends}
    metric = choose_metric(
        network, data, settings, reference, images, class_shift, threshold, postprocessing
    )
    return measured(metric, scheduler, progress)


def choose_metric(
    network: Network,
    data: Any,
    settings: Settings,
    reference: Network | None,
    images: str | os.PathLike[str] | None,
    shift: int | None,
    threshold: float,
    function: UserFunction | None = None,
) -> Metric:
    require_network(network)
    settings, shift = {**settings, "threads": 1}, None if shift is None else operator.index(shift)
    if reference is None and not is_classifier(network):
        folder = None if images is None else Path(images)
        network = with_postprocessing(network, threshold=threshold)
        return _photo_metric(network, function, data, folder, shift, settings)
    require(images is None, f"{setting('images')} goes with a detector's or a segmenter's labels")
    if reference is not None:
        require_network(reference)
        return Agreement(network, reference, unlabelled(data), shift, settings)
    if not isinstance(data, Dataset):
        require(
            not isinstance(data, np.ndarray),
            f"give (samples, classes), or a float model to agree with as {setting('reference')}",
        )
        data = from_arrays(*data) if isinstance(data, tuple) else read_dataset(data)
    return Accuracy(network, data, shift, settings)


def _photo_metric(
    network: Network,
    function: UserFunction | None,
    data: object,
    images: Path | None,
    shift: int | None,
    settings: Settings,
) -> Metric:
    decoder = Decoder(network, None, function)
    require(
        decoder.kind in ("boxes", "segments"),
        f"accuracy needs a classifier, a detector or a segmenter, not {network!r}; say what its "
        f"outputs are with {setting('head')}, {setting('boxes')} or {setting('task', 'segment')}, "
        f"cut it at its scores with {choosing_outputs()}, or give a float model to agree with as "
        f"{setting('reference')}",
    )
    if not isinstance(data, str | os.PathLike):
        raise TidlError("a detector or a segmenter is scored on files; give their path")
    path, network = Path(data), with_recipe(decoder.model)
    require(path.exists(), f"{path} does not exist")
    predictor = partial(Predictor, network, postprocessing=function, **settings)
    known = predictor, network.labels, decoder.class_count
    with optional_imports():
        if decoder.kind == "boxes":
            from tidl.tools.metrics.boxes import MeanAveragePrecision

            return MeanAveragePrecision(*known, read_boxes(path, images), shift)
        from tidl.tools.metrics.masks import MeanOverlap

        return MeanOverlap(*known, path, images, shift)


def measured(
    metric: Metric, scheduler: str | None, progress: Callable[[int], object] | None
) -> Evaluation:
    samples, files = metric.samples, metric.files
    chunks = [samples[start : start + CHUNK] for start in range(0, len(samples), CHUNK)]
    if scheduler is None:
        finished = _work_here(metric.opener, chunks)
    else:
        with optional_imports():
            from tidl.tools.metrics.cluster import work_on_cluster
        finished = work_on_cluster(metric.opener, chunks, scheduler)
    results: list[Any] = [None] * len(samples)
    with closing(finished):
        for position, part in finished:
            for at, result in enumerate(part, position * CHUNK):
                results[at] = result
                if scheduler is not None and result is None:
                    require(
                        image_or_none(files[at]) is None,
                        f"a worker cannot read {files[at]}, though this machine can; "
                        "every worker needs the folder at the same path, or else use an .npz",
                    )
            if progress:
                progress(len(part))
    unreadable = tuple(files[at] for at, result in enumerate(results) if result is None)
    count = len(results) - len(unreadable)
    require(
        count > 0, f"none of the {len(files)} images can be read: {', '.join(map(str, files[:3]))}"
    )
    metrics, per_class, shift, ranks, measure = metric.figures(results)
    top1, top5 = (metrics.get(name, math.nan) for name in ("top1", "top5"))
    ranks = ranks or (np.empty((0, 0), np.int64), np.empty(0, np.int64))
    return Evaluation(
        top1, top5, count, unreadable, *ranks, files, metrics, per_class, shift, measure
    )


def _work_here(opener: Opener, chunks: Sequence[Any]) -> Generator[tuple[int, list[Any]]]:
    # Decoding, resizing and the network all release the GIL, so threads fill the cores.
    with opener() as work, Workers(usable_cores(), "the evaluation") as pool:
        try:
            yield from enumerate(pool.map(work, chunks))
        finally:
            pool.shutdown(cancel_futures=True)
