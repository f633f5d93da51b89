"""The API trace. As on a board it is process-wide, and the newest executor sets it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

enabled = False


def trace(line: str) -> None:
    if enabled:
        # One write, so that threads' lines do not mingle.
        sys.stdout.write(f"{line}\n")


@contextmanager
def traced(call: str) -> Iterator[None]:
    trace(f"-> {call}")
    try:
        yield
    finally:
        trace(f"<- {call}")
