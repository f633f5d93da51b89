"""A classifier's top-1 and top-5 accuracy on labelled data."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tidl.backends.options import BACKENDS, Backends, Options, option_groups
from tidl.backends.udl.interface import UDLBundle
from tidl.graph.errors import allocating, require
from tidl.graph.network import Network, require_network
from tidl.graph.tensor import Array
from tidl.runtime.cores import usable_cores
from tidl.runtime.session import Session
from tidl.tools.ranking import TOP, UNREADABLE, Opener, rank
from tidl.vision.datasets import Dataset, Samples, from_arrays, read_dataset, true_classes
from tidl.vision.extras import optional_imports

_CHUNK = 32


@dataclass(frozen=True, eq=False)
class Evaluation:
    top1: float
    top5: float
    """Shares, from 0 to 1, of the `count` samples that could be read."""
    count: int
    unreadable: tuple[Path, ...]
    predictions: Array = field(repr=False)
    """Each sample's best five classes, best first. An unreadable one has -1."""
    classes: Array = field(repr=False)
    """Each sample's true class."""
    files: tuple[Path, ...] = field(repr=False)
    """Each sample's file. Arrays have none."""


@allocating("this evaluation")
def evaluate(
    network: Network,
    data: str | os.PathLike[str] | tuple[ArrayLike, ArrayLike] | Dataset,
    *,
    scheduler: str | None = None,
    progress: Callable[[int], object] | None = None,
    options: Options = (),
    udl: UDLBundle | None = None,
    backends: Backends = BACKENDS,
) -> Evaluation:
    """Score a classifier on a folder of class folders, an .npz, or `(samples, classes)`.

    It runs on all cores, or on the dask.distributed cluster whose `scheduler` has that address.
    `progress` is called with the number of samples finished since its last call.
    """
    require_network(network)
    count = _class_count(network)
    if not isinstance(data, Dataset):
        data = from_arrays(*data) if isinstance(data, tuple) else read_dataset(data)
    classes = true_classes(data, network.labels, count)
    require(
        network.preprocessing is not None or not needs_preprocessing(network, data),
        "the data holds images, but the network carries no preprocessing; give it one with "
        "dataclasses.replace(network, preprocessing=tidl.Preprocessing(...))",
    )
    are_images = data.holds_images and network.preprocessing is not None
    groups = option_groups(options)
    opener = partial(Session, network, threads=1, options=groups, udl=udl, backends=backends)
    chunks = [data.samples[start : start + _CHUNK] for start in range(0, len(classes), _CHUNK)]
    if scheduler is None:
        results = _rank_here(opener, chunks, are_images)
    else:
        with optional_imports():
            from tidl.tools.cluster import rank_on_cluster
        results = rank_on_cluster(opener, chunks, are_images, scheduler)
    predictions = np.empty((len(classes), min(TOP, count)), np.int64)
    with closing(results):
        for position, best in results:
            predictions[position * _CHUNK :][: len(best)] = best
            if progress:
                progress(len(best))
    files = () if isinstance(data.samples, np.ndarray) else tuple(data.samples)
    return _scored(predictions, classes, files)


def needs_preprocessing(network: Network, dataset: Dataset) -> bool:
    """Whether the samples are images that the network cannot take as they are."""
    samples, source = dataset.samples, network.inputs[0]
    return dataset.holds_images and not (
        isinstance(samples, np.ndarray)
        and samples.dtype == source.dtype
        and source.shape in (samples.shape[1:], (1, *samples.shape[1:]))
    )


def _class_count(network: Network) -> int:
    output = network.outputs[0]
    require(
        len(network.inputs) == len(network.outputs) == 1 and 1 < output.size in output.shape,
        f"accuracy needs a classifier, with one input and one row of scores, not {network!r}; "
        "outputs= in tidl.load, or --output-tensor, cuts a model at its scores",
    )
    return output.size


def _rank_here(
    opener: Opener, chunks: Sequence[Samples], are_images: bool
) -> Generator[tuple[int, Array]]:
    # Decoding, resizing and the network all release the GIL, so threads fill the cores.
    threads = min(usable_cores(), len(chunks))
    with opener(threads) as session, ThreadPoolExecutor(threads) as pool:
        try:
            yield from enumerate(pool.map(partial(rank, session, are_images=are_images), chunks))
        finally:
            pool.shutdown(cancel_futures=True)


def _scored(predictions: Array, classes: Array, files: tuple[Path, ...]) -> Evaluation:
    unreadable = tuple(files[row] for row in np.flatnonzero(predictions[:, 0] == UNREADABLE))
    count = len(classes) - len(unreadable)
    require(
        count > 0, f"none of the {len(files)} images can be read: {', '.join(map(str, files[:3]))}"
    )
    hits = predictions == classes[:, None]
    top1, top5 = int(hits[:, 0].sum()) / count, int(hits.sum()) / count
    return Evaluation(top1, top5, count, unreadable, predictions, classes, files)
