"""Finds out that a model counts its classes from another start than the data does."""

from __future__ import annotations

import warnings
from collections.abc import Callable

from tidl.graph.errors import TidlWarning
from tidl.vision.spelling import setting

_FEWEST_HITS = 3


def found_shift(hits_at: Callable[[int], int], has_background: bool) -> int:
    """What to add to the data's classes. `hits_at` counts the right answers with so much added.

    Without a sign of a background class, a shift is only named: to pick the best of several
    readings would flatter a poor model.
    """
    hits = {shift: hits_at(shift) for shift in (0, 1, -1)}
    if has_background and hits[1] > hits[0]:
        warn(
            "the model has a background class first and the data has none, so the data's class 0 "
            f"is taken for the model's class 1; {setting('class_shift', 0)} leaves them as they are"
        )
        return 1
    shift = max(hits, key=hits.__getitem__)
    if hits[shift] >= max(_FEWEST_HITS, 2 * hits[0] + 1):
        warn(
            f"the classes look shifted by a background entry: {hits[0]:,} answers are right, "
            f"and {hits[shift]:,} would be with {setting('class_shift', shift)}"
        )
    elif has_background and hits[1] == hits[0]:
        warn(f"if the data lacks the model's background class, give {setting('class_shift', 1)}")
    return 0


def warn(problem: str) -> None:
    warnings.warn(problem, TidlWarning, stacklevel=5)
