"""Checks the indices that TI's API takes."""

from __future__ import annotations

import operator

from tidl.graph.errors import TidlError


class OutOfRange(TidlError, IndexError):
    """An IndexError too, so that iteration by `[i]` ends."""


def checked_index(given: int, count: int, what: str) -> int:
    index = operator.index(given)
    if not 0 <= index < count:
        raise OutOfRange(f"there is no {what} {index}; use an index from 0 to {count - 1}")
    return index
