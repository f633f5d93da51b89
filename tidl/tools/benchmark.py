"""Measures a network's latency, its throughput and each layer's time."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from tidl.backends.options import BACKENDS, Backends, Options
from tidl.backends.plan.program import Program
from tidl.backends.udl.binding import BoundWorkspace
from tidl.backends.udl.interface import UDLBundle
from tidl.graph.errors import allocating, require
from tidl.graph.network import Network, require_network
from tidl.graph.tensor import Array, Tensor
from tidl.runtime.frames import Frame, contiguous_inputs
from tidl.runtime.session import Session

_LEAST_FRAMES = 3
_MOST_TIMED_FRAMES = 1000


@dataclass(frozen=True)
class LayerTime:
    """One layer of a `Benchmark`."""

    name: str
    kind: str
    backend: str
    kernel: str
    macs: int
    milliseconds: float
    """The median. It is 0 for a layer that a neighbour's kernel computes, or that moves nothing."""

    @property
    def gmacs_per_second(self) -> float:
        """Of the layer as the model states it, so a kernel that skips work can pass the peak."""
        return self.macs / self.milliseconds / 1e6 if self.milliseconds else 0.0


@dataclass(frozen=True)
class Benchmark:
    """What `benchmark` gives."""

    instruction_set: str
    threads: int
    devices: int
    macs: int
    median_ms: float
    """Of one `Session.run`, on `threads` threads."""
    minimum_ms: float
    p99_ms: float
    frames_per_second: float
    """Of `Session.stream`, on `devices` devices."""
    layers: tuple[LayerTime, ...]


@allocating("this benchmark")
def benchmark(
    network: Network,
    frame: Frame | None = None,
    *,
    seconds: float = 3.0,
    devices: int | None = None,
    threads: int = 1,
    options: Options = (),
    udl: UDLBundle | None = None,
    backends: Backends = BACKENDS,
) -> Benchmark:
    """Time a network for about `seconds`, on `frame` or else on seeded noise.

    The other arguments are `Session`'s.
    """
    require_network(network)
    require(0 < seconds < math.inf, f"seconds is {seconds}; it must be a positive number")
    if frame is None:
        frame = tuple(map(_noise, network.inputs))
    inputs = contiguous_inputs(network.inputs, frame)
    share = seconds / 3
    with Session(network, devices, threads, options, udl, backends) as session:
        latencies = _latencies(session, inputs, share)
        frames_per_second = _throughput(session, inputs, share)
    layers = _layer_times(session._program, udl, inputs, share)
    return Benchmark(
        instruction_set=session._settings.instruction_set,
        threads=session.threads,
        devices=session.devices,
        macs=sum(layer.macs for layer in layers),
        median_ms=float(np.median(latencies)),
        minimum_ms=min(latencies),
        p99_ms=float(np.percentile(latencies, 99)),
        frames_per_second=frames_per_second,
        layers=layers,
    )


def _noise(tensor: Tensor) -> Array:
    random = np.random.default_rng(0)
    if tensor.is_byte:
        return random.choice(tensor.every_value(), tensor.shape)
    # Other integers become 0, which is also a valid index.
    return np.asarray(random.random(tensor.shape)).astype(tensor.dtype)


def _for_about(seconds: float, least: int = _LEAST_FRAMES) -> Iterator[int]:
    deadline, count = time.perf_counter() + seconds, 0
    while count < least or time.perf_counter() < deadline:
        yield count
        count += 1


def _latencies(session: Session, inputs: tuple[Array, ...], seconds: float) -> list[float]:
    session.run(inputs)
    milliseconds = []
    for _ in _for_about(seconds):
        start = time.perf_counter()
        session.run(inputs)
        milliseconds.append((time.perf_counter() - start) * 1e3)
    return milliseconds


def _throughput(session: Session, inputs: tuple[Array, ...], seconds: float) -> float:
    def count_streamed(ticks: Iterable[int]) -> int:
        return sum(1 for _ in session.stream(inputs for _ in ticks))

    count_streamed(range(session.devices))
    start = time.perf_counter()
    count = count_streamed(_for_about(seconds, _LEAST_FRAMES * session.devices))
    return count / (time.perf_counter() - start)


def _layer_times(
    program: Program, udl: UDLBundle | None, inputs: tuple[Array, ...], seconds: float
) -> tuple[LayerTime, ...]:
    network = program.network
    edges = [*inputs, *(np.empty(tensor.shape, tensor.dtype) for tensor in network.outputs)]
    stamps = []
    with closing(BoundWorkspace(program, udl)) as bound:
        bound.workspace.run(edges)
        bound.workspace.timed = True
        for _ in zip(_for_about(seconds), range(_MOST_TIMED_FRAMES), strict=False):
            bound.workspace.run(edges)
            stamps.append(bound.workspace.step_stamps())
    milliseconds = dict.fromkeys((layer.name for layer in network.layers), 0.0)
    for name, nanoseconds in zip(program.step_layers, np.median(np.diff(stamps), 0), strict=True):
        # Copies between the edges of a network without layers belong to no layer.
        if name in milliseconds:
            milliseconds[name] += float(nanoseconds) / 1e6
    return tuple(
        LayerTime(
            layer.name,
            layer.kind,
            place.backend,
            place.kernel,
            layer.op.macs(network.inputs_of(layer), network.outputs_of(layer)),
            milliseconds[layer.name],
        )
        for layer, place in zip(network.layers, program.placement, strict=True)
    )
