"""The exception and the warning that tidl raises."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


class TidlError(Exception):
    """A model, file, frame or call was refused. The message says what would work."""

    __module__ = "tidl"

    def __reduce__(self) -> tuple[Any, ...]:
        """Past the constructor, which in a subclass may take other arguments than the message."""
        return _rebuilt, (type(self), self.args), vars(self)


def _rebuilt(kind: type[TidlError], arguments: tuple[Any, ...]) -> TidlError:
    return kind.__new__(kind, *arguments)


class TidlWarning(UserWarning):
    """Something works, but perhaps not as fast or as accurately as expected."""

    __module__ = "tidl"


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise TidlError(problem)


@contextmanager
def allocating(what: str) -> Iterator[None]:
    """Refused memory becomes a TidlError, in a block or in a whole function."""
    try:
        yield
    except MemoryError as error:
        raise out_of_memory(what, error) from error


def out_of_memory(what: str, error: MemoryError) -> TidlError:
    return TidlError(f"there is not enough memory for {what}: {error}".removesuffix(": "))


def require_memory(size: int) -> None:
    """Raise MemoryError for a library that would abort without this much, or blame its input."""
    np.empty(size, np.uint8)


def require_name(name: str, known: Collection[str], problem: str) -> None:
    if name not in known:
        import difflib

        nearest = ", ".join(map(repr, difflib.get_close_matches(str(name), set(known))))
        hint = f"the nearest names are {nearest}" if nearest else "`tidl inspect` lists the names"
        raise TidlError(f"{problem}; {hint}")
