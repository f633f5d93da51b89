"""A progress bar on stderr, so that stdout holds only results."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import length_hint
from typing import TypeVar

_Item = TypeVar("_Item")


@contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Give a function that advances the bar. Terminals and notebooks show it, while it lasts."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not (console.is_terminal or console.is_jupyter),
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        yield partial(bar.advance, bar.add_task(description, total=total))


def tracked(description: str, items: Iterable[_Item], total: int = 0) -> Iterator[_Item]:
    with progress_bar(description, total or length_hint(items) or None) as advance:
        for item in items:
            yield item
            advance(1)
