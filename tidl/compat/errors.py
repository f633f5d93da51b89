"""TidlErrors that are also what programs written for another runtime catch."""

from collections.abc import Iterator
from contextlib import contextmanager

from tidl.graph.errors import TidlError


class BadValue(TidlError, ValueError):
    pass


class BadState(TidlError, RuntimeError):
    pass


@contextmanager
def raised_as(kind: type[TidlError]) -> Iterator[None]:
    try:
        yield
    except TidlError as error:
        raise kind(str(error)) from error.__cause__
