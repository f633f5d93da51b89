"""Runs networks for the quantizer. CpuAcc does it, so that every CPU sees the same values."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import groupby

import numpy as np

from tidl.backends.plan.machine import WeightStore
from tidl.backends.plan.program import Program
from tidl.backends.settings import Settings
from tidl.backends.udl.binding import BoundWorkspace
from tidl.backends.udl.interface import UDLBundle
from tidl.graph.errors import TidlWarning
from tidl.graph.network import Network
from tidl.graph.ops.base import Arrays
from tidl.graph.tensor import Array
from tidl.runtime.cores import share_cores
from tidl.runtime.outputs import Outputs, outputs_named

Tensors = Callable[[str], Array]
"""Gives a frame's tensors by name. They are good only until the next frame."""


@contextmanager
def quietly() -> Iterator[None]:
    """That a trial's layers fall back to CpuRef is no news: a Session will say so."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* layers fall back to ", TidlWarning)
        yield


def outputs_of(
    network: Network,
    frames: Iterable[Arrays],
    udl: UDLBundle | None,
    *,
    threads: int | None = None,
    store: WeightStore | None = None,
) -> Iterator[Outputs]:
    """Each frame's real outputs."""
    settings = Settings(threads=share_cores(None, threads)[1])
    named = outputs_named(network.output_names)
    for outputs, _ in _run(network, frames, udl, settings, {} if store is None else store):
        yield named(x.dequantize(value) for x, value in zip(network.outputs, outputs, strict=True))


def tensors_of(
    network: Network, frames: Iterable[Arrays], udl: UDLBundle | None
) -> Iterator[Tensors]:
    settings = Settings(threads=share_cores(None, None)[1], keep_tensors=True)
    return (tensors for _, tensors in _run(network, frames, udl, settings, {}))


def _run(
    network: Network,
    frames: Iterable[Arrays],
    udl: UDLBundle | None,
    settings: Settings,
    store: WeightStore,
) -> Iterator[tuple[Arrays, Tensors]]:
    for shapes, alike in groupby(frames, lambda frame: [array.shape for array in frame]):
        sizes = dict(zip(network.input_names, shapes, strict=True))
        sized = network.resized(sizes) if network.open_axes else network
        program = Program(sized, settings, store)
        with closing(BoundWorkspace(program, udl)) as bound:
            for frame in alike:
                outputs = [np.empty(tensor.shape, tensor.dtype) for tensor in sized.outputs]
                bound.workspace.run([*frame, *outputs])
                yield outputs, partial(program.peek, bound.workspace)
