"""Reads a source's frames on a thread of its own, so that decoding overlaps the rest.

A session's stream has a reader too, which preprocesses. That one takes a frame only when a device
has room, so it can neither decode ahead nor see that a frame has grown old.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator
from contextlib import closing
from contextvars import copy_context
from dataclasses import replace
from threading import Condition, Thread, current_thread

from tidl.graph.errors import require
from tidl.runtime.streaming import FORKED
from tidl.vision.sources import Frame

_DEPTH = 2
# A source may never give another frame. Its thread is then left to end when it does.
_SECONDS_TO_END = 1.0


class ReadAhead:
    """With `newest`, a frame that still waits when the next one comes is dropped."""

    def __init__(self, frames: Generator[Frame], newest: bool) -> None:
        self._newest = newest
        self._waiting: deque[Frame] = deque()
        self._changed = Condition()
        self._has_ended = False
        self._problem: BaseException | None = None
        self._thread = Thread(
            target=copy_context().run, args=(self._read, frames), name="tidl-source", daemon=True
        )
        self._thread.start()

    def __iter__(self) -> Generator[Frame]:
        while True:
            with self._changed:
                while not self._changed.wait_for(self._has_news, _SECONDS_TO_END):
                    require(self._thread.is_alive(), FORKED)
                if not self._waiting:
                    break
                frame = self._waiting.popleft()
                self._changed.notify_all()
            yield frame
        if self._problem is not None:
            raise self._problem

    def close(self) -> None:
        self._end()
        # The collector may end a stream on any thread.
        if self._thread is not current_thread():
            self._thread.join(_SECONDS_TO_END)

    def _has_news(self) -> bool:
        return bool(self._waiting) or self._has_ended

    def _end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def _read(self, frames: Generator[Frame]) -> None:
        dropped = 0
        try:
            with closing(frames):
                for frame in frames:
                    with self._changed:
                        if self._newest:
                            dropped += len(self._waiting)
                            self._waiting.clear()
                        self._waiting.append(replace(frame, dropped=dropped))
                        self._changed.notify_all()
                        self._changed.wait_for(
                            lambda: len(self._waiting) < _DEPTH or self._has_ended
                        )
                        if self._has_ended:
                            return
        except BaseException as error:
            self._problem = error
        finally:
            self._end()
