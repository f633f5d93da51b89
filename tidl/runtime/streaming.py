"""Keeps a Session's devices fed, and gives their results in order."""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue

import numpy as np

from tidl._core.platform import clock
from tidl.graph.errors import TidlError
from tidl.runtime.flights import Flight, Launcher
from tidl.runtime.outputs import Outputs
from tidl.runtime.plans import require_open

IN_MEMORY = (list, tuple, deque, np.ndarray, itertools.repeat)
"""Sources that never block, so any care for that would only slow them."""
FORKED = "the process forked while this stream was being read; start it again"

# How long a thread sleeps between looks at Ctrl-C, and at what became of the other.
_NAP_SECONDS = 0.02
# A camera's read ends well within this, and its owner may release it once the stream is left.
_LAST_READ_SECONDS = 1.0
# The longest wait for the first result, before a source that may block is asked again.
_FIRST_RESULT_NANOSECONDS = 250_000_000


def stream_in_turns(
    launcher: Launcher, frames: Iterator[object], may_block: bool = True
) -> Generator[Outputs, None, None]:
    """Reads the frames on the caller's thread, between results.

    A source that kept it idle, as a camera does, is not asked again before the results are out.
    """
    flying: deque[Flight] = deque()
    reading, idle, untried = 0, 0, _FIRST_RESULT_NANOSECONDS * may_block
    problem: Exception | None = None
    has_more = True
    try:
        while has_more or flying:
            if is_waited_for := flying and (untried or idle > launcher.computing):
                flying[0].job.doze(untried or idle)
                untried = 0
            # Devices are fed first, unless the source is the slower: results would lag behind it.
            is_slower = is_waited_for or reading > launcher.computing
            is_overdue = is_slower and flying and flying[0].job.is_done()
            if has_more and len(flying) < launcher.depth and not is_overdue:
                try:
                    worked, asked = may_block and time.thread_time_ns(), clock()
                    frame = next(frames)
                    reading = clock() - asked
                    idle = may_block and reading - (time.thread_time_ns() - worked)
                    flying.append(launcher.start(frame))
                except StopIteration:
                    has_more = False
                except Exception as error:
                    # The frames before it are owed their results first.
                    has_more, problem = False, error
                if not flying or not flying[0].job.is_done():
                    continue
            elif not flying[0].job.is_done():
                launcher.await_batch(flying[len(flying) // 2])
            outputs = launcher.land(flying[0])
            flying.popleft()
            yield outputs
    finally:
        for flight in flying:
            flight.job.cancel()
    if problem is not None:
        raise problem


def stream_at_once(launcher: Launcher, frames: Iterator[object]) -> Generator[Outputs, None, None]:
    """Reads the frames on a thread of their own, so that no result waits for the source."""
    reader = _Reader(launcher, frames)
    try:
        reader.start()
    except RuntimeError:
        # The interpreter is ending, or has no thread to spare.
        yield from stream_in_turns(launcher, frames)
        return
    allowed = 0
    flight = None
    try:
        while True:
            while allowed < launcher.depth:
                reader.turns.put(None)
                allowed += 1
            if (flight := reader.next_flight()) is None:
                return
            while not flight.job.is_done():
                flight.job.doze(int(_NAP_SECONDS * 1e9))
                if reader.problem and not isinstance(reader.problem, Exception):
                    raise reader.problem
            outputs, flight = launcher.land(flight), None
            allowed -= 1
            yield outputs
    finally:
        if flight is not None:
            flight.job.cancel()
        reader.stop()


class _Reader(threading.Thread):
    """Reads and starts one frame for each turn that it is given."""

    def __init__(self, launcher: Launcher, frames: Iterator[object]) -> None:
        # A source may block for ever, and must not keep the program from ending.
        super().__init__(name="tidl stream", daemon=True)
        self._launcher, self._frames, self._variables = launcher, frames, copy_context()
        self.turns: SimpleQueue[None] = SimpleQueue()
        self.problem: BaseException | None = None
        self._flights: SimpleQueue[Flight | None] = SimpleQueue()
        self._is_wanted = True

    def run(self) -> None:
        try:
            self._variables.run(self._read)
        except StopIteration:
            pass
        except BaseException as error:
            self.problem = error
        del self._launcher, self._frames
        self._flights.put(None)

    def next_flight(self) -> Flight | None:
        """None after the last. The source's error comes in its turn."""
        while self.is_alive() or not self._flights.empty():
            try:
                flight = self._flights.get(timeout=_NAP_SECONDS)
            except Empty:
                continue
            if flight is None and self.problem is not None:
                raise self.problem
            return flight
        raise TidlError(FORKED)

    def stop(self) -> None:
        self._is_wanted = False
        self.turns.put(None)
        self._cancel()
        # The collector may end a stream on any thread.
        if self is not threading.current_thread():
            self.join(_LAST_READ_SECONDS)
        self._cancel()
        self.problem = None

    def _cancel(self) -> None:
        with suppress(Empty):
            while flight := self._flights.get_nowait():
                flight.job.cancel()

    def _read(self) -> None:
        while self._await_turn():
            frame = next(self._frames)
            if self._is_wanted:
                self._flights.put(self._launcher.start(frame))

    def _await_turn(self) -> bool:
        while True:
            try:
                self.turns.get(timeout=_NAP_SECONDS)
            except Empty:
                require_open(self._launcher.plans.first)
            else:
                return self._is_wanted
