"""Runs a network on NumPy arrays."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self, cast

from tidl.backends.options import BACKENDS, Backends, Options, resolve_settings
from tidl.backends.plan.placement import Placement
from tidl.backends.settings import CPU_ACC, MAX_THREADS
from tidl.backends.udl.interface import UDLBundle
from tidl.backends.udl.tables import tabulate_layers
from tidl.graph.errors import out_of_memory, require
from tidl.graph.network import Network, require_network
from tidl.graph.tensor import Array
from tidl.runtime.cores import share_cores
from tidl.runtime.flights import Launcher
from tidl.runtime.frames import Frame
from tidl.runtime.outputs import Outputs
from tidl.runtime.plans import OtherSize, Plans, require_open
from tidl.runtime.streaming import IN_MEMORY, stream_at_once, stream_in_turns

if TYPE_CHECKING:
    from tidl.runtime.futures import FrameQueue, Future

_MAX_DEVICES = 1024


class Session:
    """A compiled network. Any number of threads may share one.

    Without `devices` and `threads`, `run` spreads its frame over the usable cores, and `stream`
    puts a frame on each.

    Args:
        devices: How many frames of a stream run at once.
        threads: How many threads share each.
        options: Backend options, such as `{"CpuAcc": {"FastMathEnabled": True}}`.
        udl: The code of user-defined layers.
        backends: In order of preference.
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
        self._plans = Plans(tabulate_layers(network, udl), self._settings, udl, device_threads)
        self._program, self._runner = self._plans.first.program, self._plans.first.runner
        self._queues: dict[int, FrameQueue] = {}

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
        """Each layer's backend and kernel at the first size, with the reason for any fallback."""
        return self._program.placement

    def run(
        self, frame: Frame, *, out: Array | Sequence[Array] | Mapping[str, Array] | None = None
    ) -> Outputs:
        """Compute one frame on the calling thread, into new arrays or into `out`.

        A frame is an array, or one for each input: in a tuple, or in a dict by name. It may have
        any size on the network's open axes.
        """
        try:
            try:
                outputs: Outputs = self._runner.run(frame, out)
                return outputs
            except OtherSize as other:
                arrays = other.arrays
            # Held by name, or another thread's new size could displace and close it meanwhile.
            plan = self._plans.fitting(arrays)
            return cast(Outputs, plan.runner.run(arrays, out))
        # `allocating` would cost a call several times what all the rest does.
        except MemoryError as error:
            raise out_of_memory("a frame", error) from error

    def stream(
        self, frames: Iterable[Frame], *, same_thread: bool = True
    ) -> Generator[Outputs, None, None]:
        """Yield each frame's outputs in order, while later frames run on all the devices.

        A frame is copied before the next is asked for. An error is raised in its frame's turn.
        The source is read between results. With `same_thread=False` a thread of its own reads it,
        so that no result ever waits for it.
        """
        first = self._plans.first
        require_open(first)
        source = iter(frames)
        # With open axes, no frame may have the first size.
        if not self._network.open_axes:
            first.pool(self.devices)
        launcher, may_block = Launcher(self._plans, self.devices), type(frames) not in IN_MEMORY
        if may_block and not same_thread:
            return stream_at_once(launcher, source)
        return stream_in_turns(launcher, source, may_block)

    def submit(self, frame: Frame, *, block: bool = True) -> Future[Outputs]:
        """Copy a frame, and queue it for the devices. asyncio can await the future.

        With 64 frames for each device unfinished, this waits for room, or raises `queue.Full` if
        `block` is false. A frame can be cancelled until it begins.
        """
        require_open(self._plans.first)
        # A forked child has none of its parent's threads.
        process = os.getpid()
        if process not in self._queues:
            # Imported late, since concurrent.futures brings in logging.
            from tidl.runtime.futures import FrameQueue

            self._queues.setdefault(process, FrameQueue(self._plans, self.devices))
        return self._queues[process].submit(frame, block)

    def close(self) -> None:
        """Finish the submitted frames, join every thread and close the user-defined layers.

        Closing twice is harmless.
        """
        if queue := self._queues.get(os.getpid()):
            queue.close()
        self._plans.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def planner_like(session: Session) -> Callable[[Network], Session]:
    """Makes sessions with the same arithmetic and no threads, which so need no closing."""
    own = session._settings
    chosen = {"InstructionSet": own.instruction_set, "FastMathEnabled": own.fast_math}
    return lambda network: Session(network, 1, 1, {CPU_ACC: chosen}, backends=own.backends)


def _count(name: str, given: int | None, most: int) -> int | None:
    if given is None:
        return None
    count = operator.index(given)
    require(1 <= count <= most, f"{name} is {count}, but must be from 1 to {most}, or None")
    return count
