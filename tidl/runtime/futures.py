"""Futures, their workers, and the queue behind `Session.submit`."""

from __future__ import annotations

import concurrent.futures
import queue
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from tidl.graph.errors import allocating
from tidl.graph.tensor import Array
from tidl.runtime.devices import refusal
from tidl.runtime.flights import Launcher
from tidl.runtime.outputs import Outputs
from tidl.runtime.plans import OtherSize, Plans

_FRAMES_PER_DEVICE = 64
_Result = TypeVar("_Result")


class Future(concurrent.futures.Future[_Result]):
    """A future that asyncio can await as it is."""

    def __await__(self) -> Generator[Any, None, _Result]:
        import asyncio

        return asyncio.wrap_future(self).__await__()


class Workers(concurrent.futures.ThreadPoolExecutor):
    """A pool whose refusal is tidl's own, and so ends a daemon thread quietly at exit."""

    def __init__(self, count: int, owner: str) -> None:
        super().__init__(count, f"tidl: {owner}")
        self._owner = owner

    def submit(
        self, function: Callable[..., _Result], /, *arguments: Any, **keywords: Any
    ) -> concurrent.futures.Future[_Result]:
        try:
            return super().submit(function, *arguments, **keywords)
        except RuntimeError as error:
            if threading.current_thread().daemon:
                # Exit stops the workers a moment before the main thread counts as ended.
                threading.main_thread().join(1)
            raise refusal(f"{self._owner} is closed, or has no thread to spare: {error}") from None


class FrameQueue:
    """A worker for each device hands it one frame at a time, so the rest can still be cancelled."""

    def __init__(self, plans: Plans, device_count: int) -> None:
        self._plans, self._device_count = plans, device_count
        self._limit = _FRAMES_PER_DEVICE * device_count
        self._room = threading.Semaphore(self._limit)
        # Only workers have a launcher here.
        self._local = threading.local()
        self._workers = Workers(device_count, "the session")

    def submit(self, frame: object, block: bool) -> Future[Outputs]:
        with allocating("a frame in flight"):
            try:
                arrays = self._plans.first.mend_inputs(frame)
            except OtherSize as other:
                arrays = other.arrays
            copies = [array.copy() for array in arrays]
        future: Future[Outputs] = Future()
        future.add_done_callback(lambda _: copies.clear())
        # A callback that waited for room would hold up the very worker that makes it.
        if not self._is_worker():
            room = self._room
            if not room.acquire(block):
                raise queue.Full(f"the session already has {self._limit} unfinished frames")
            future.add_done_callback(lambda _: room.release())
        try:
            self._workers.submit(self._compute, future, copies)
        except BaseException:
            future.cancel()
            raise
        return future

    def close(self) -> None:
        self._workers.shutdown(wait=not self._is_worker())

    def _is_worker(self) -> bool:
        return hasattr(self._local, "launcher")

    def _compute(self, future: Future[Outputs], arrays: list[Array]) -> None:
        if not self._is_worker():
            self._local.launcher = Launcher(self._plans, self._device_count)
        if future.set_running_or_notify_cancel():
            launcher = self._local.launcher
            try:
                outputs = launcher.land(launcher.start(tuple(arrays)))
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(outputs)
