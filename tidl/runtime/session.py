"""Runs a network on NumPy arrays."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

from tidl._core.exec.device_arrays import Ports, Runner
from tidl.backends.options import BACKENDS, Backends, Options, resolve_settings
from tidl.backends.plan.placement import Placement
from tidl.backends.plan.program import Program
from tidl.backends.settings import MAX_THREADS
from tidl.backends.udl.binding import BoundWorkspace
from tidl.backends.udl.interface import UDLBundle
from tidl.backends.udl.tables import tabulate_layers
from tidl.graph.errors import TidlError, require
from tidl.graph.network import Network, require_network
from tidl.graph.tensor import Array
from tidl.runtime.cores import share_cores
from tidl.runtime.devices import DevicePool, allocating
from tidl.runtime.frames import Frame, contiguous_inputs, fillable_outputs
from tidl.runtime.outputs import Outputs, outputs_named
from tidl.runtime.streaming import stream_through

_MAX_DEVICES = 1024
# Each stream bounds its own frames, so the queue need not.
_UNLIMITED_CONTEXTS = 1 << 30


class Session:
    """A compiled network. `devices` frames of a stream run at once, each on `threads` threads.

    With both left out, `run` spreads its frame over the usable cores, and `stream` puts a frame on
    each. Any number of threads may share a session.
    """

    def __init__(
        self,
        network: Network,
        devices: int | None = None,
        threads: int | None = None,
        options: Options = (),
        udl: UDLBundle | None = None,
        backends: Backends = BACKENDS,
    ) -> None:
        require_network(network)
        devices = _count("devices", devices, _MAX_DEVICES)
        threads = _count("threads", threads, MAX_THREADS)
        settings = resolve_settings(options, backends, threads=threads or 0)
        self._devices, threads, device_threads = share_cores(devices, settings.threads or None)
        self._settings = replace(settings, threads=threads)
        self._network = network
        self._pools: list[DevicePool] = []
        self._ports = Ports(
            network.inputs,
            network.outputs,
            partial(contiguous_inputs, network.inputs),
            partial(fillable_outputs, network.outputs),
            outputs_named(network.output_names),
        )
        with allocating("this network"):
            self._program = program = Program(tabulate_layers(network, udl), self._settings)
            first = BoundWorkspace(program, udl)
        self._bind = partial(_bind_beside_others, program, udl, device_threads)
        self._runner = Runner(self._ports, first, self._bind, TidlError)
        self._finalizer = weakref.finalize(self, self._runner.close)

    @property
    def network(self) -> Network:
        return self._network

    @property
    def devices(self) -> int:
        """How many frames of a stream run at once."""
        return self._devices

    @property
    def threads(self) -> int:
        """How many threads share a frame of `run`."""
        return self._settings.threads

    @property
    def placement(self) -> tuple[Placement, ...]:
        """Each layer's backend and kernel, with the reason for any fallback."""
        return self._program.placement

    def run(
        self, frame: Frame, *, out: Array | Sequence[Array] | Mapping[str, Array] | None = None
    ) -> Outputs:
        """Compute one frame on the calling thread, into new arrays or into `out`.

        A frame is an array, or one for each input: in a tuple, or in a dict by name.
        """
        outputs: Outputs = self._runner.run(frame, out)
        return outputs

    def stream(self, frames: Iterable[Frame]) -> Generator[Outputs, None, None]:
        """Yield each frame's outputs in order, while later frames run on all the devices.

        A frame is copied before the next is asked for. An error is raised in its frame's turn.
        """
        require(not self._runner.closed, "the session is closed, and takes no more frames")
        source = iter(frames)
        if not self._pools:
            pool = DevicePool(self._bind, self.devices, _UNLIMITED_CONTEXTS, "the session")
            self._pools.append(pool)
            # Another thread may have started devices too, or closed the session, meanwhile.
            if self._pools[0] is not pool or self._runner.closed:
                pool.close()
        return stream_through(self._pools[0], self.devices, self._ports, source)

    def close(self) -> None:
        """Join every thread and close the user-defined layers. Closing twice is harmless."""
        self._finalizer()
        for pool in self._pools:
            pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _count(name: str, given: int | None, most: int) -> int | None:
    if given is None:
        return None
    count = operator.index(given)
    require(1 <= count <= most, f"{name} is {count}, but must be from 1 to {most}, or None")
    return count


def _bind_beside_others(program: Program, udl: UDLBundle | None, threads: int) -> BoundWorkspace:
    with allocating("another frame of this network"):
        bound = BoundWorkspace(program, udl)
    if threads == 1:
        # The program may be planned for more, for `run`. Without helpers it runs all the same.
        bound.workspace.close()
    return bound
