"""Runs a model at whatever size comes, as the other runtimes do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress

from tidl.backends.settings import MAX_THREADS
from tidl.formats.arguments import InputShapes
from tidl.graph.errors import TidlError
from tidl.graph.network import Network
from tidl.graph.tensor import Array, Shape
from tidl.runtime.cores import usable_cores
from tidl.runtime.outputs import Outputs
from tidl.runtime.session import Session

_MOST_SESSIONS = 4


class AnySize:
    """One Session serves the sizes that it can follow. For another, the model is read again.

    The list of sessions is replaced, never changed, so threads need no lock.
    """

    def __init__(self, read: Callable[[InputShapes], Network], threads: int | None) -> None:
        self._read = read
        self._threads = threads and min(threads, usable_cores(), MAX_THREADS)
        self._sessions: list[Session] = []

    def add(self, shapes: InputShapes) -> Session:
        session = Session(self._read(shapes), threads=self._threads or None)
        self._sessions = [session, *self._sessions][:_MOST_SESSIONS]
        return session

    def network(self, shapes: Mapping[str, Shape]) -> Network:
        for session in self._sessions:
            if _was_read_at(session, shapes):
                return session.network
            with suppress(TidlError):
                return session.network.resized(shapes)
        return self.add(shapes).network

    def run(self, frame: dict[str, Array]) -> Outputs:
        for session in self._sessions:
            try:
                return session.run(frame)
            except TidlError:
                if _was_read_at(session, _shapes_of(frame)):
                    raise
        return self.add(_shapes_of(frame)).run(frame)


def _shapes_of(frame: Mapping[str, Array]) -> dict[str, Shape]:
    return {name: array.shape for name, array in frame.items()}


def _was_read_at(session: Session, shapes: Mapping[str, Shape]) -> bool:
    return all(tensor.shape == shapes[tensor.name] for tensor in session.network.inputs)
