"""What a run measures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import median

from bench.timing import Timing

ONE_THREAD, TWO_THREADS, TWO_STREAMS = MODES = ("One thread", "Two threads", "Two streams")
ROUND_TRIP = "Start and wait"


@dataclass(frozen=True)
class Race:
    """One model in one mode, on tidl and every peer."""

    model: str
    mode: str
    fast_math: bool
    """Or any other option that departs from the defaults. Such a row is in no mean."""
    timings: dict[str, Timing]
    notes: dict[str, str]
    """The form and the setting that each peer was fastest with."""
    wrong_peers: list[str]
    """They saturated, and their times count all the same."""
    share_of_peak: float
    group: str = ""

    @property
    def best_peer(self) -> str:
        return min(self.notes, key=lambda peer: self.timings[peer].median)

    @property
    def ratio(self) -> float:
        return self.timings[self.best_peer].median / self.timings["tidl"].median

    @property
    def ratio_of_minima(self) -> float:
        return min(self.timings[peer].minimum for peer in self.notes) / self.timings["tidl"].minimum


@dataclass(frozen=True)
class Figure:
    """Any other measurement: a ratio, with the quantities that it comes from."""

    name: str
    detail: str
    value: float


@dataclass(frozen=True)
class Change:
    """One row, on an earlier commit and on this one."""

    model: str
    mode: str
    baseline: Timing
    ours: Timing
    ratio: float
    """The median, over pairs of turns, of the baseline's time over ours. Drift cancels in it."""

    @classmethod
    def of(
        cls, model: str, mode: str, pairs: Sequence[Sequence[list[float]]], frames: int = 1
    ) -> Change:
        """Each pair holds the seconds of the baseline's calls in one turn, and of ours."""
        sides = (Timing.of(list(chain(*turns)), frames) for turns in zip(*pairs, strict=True))
        return cls(model, mode, *sides, median(median(old) / median(new) for old, new in pairs))

    @property
    def ratio_of_minima(self) -> float:
        return self.baseline.minimum / self.ours.minimum


@dataclass(frozen=True)
class Start:
    """What each runtime needs for one model's first frame, in a new process."""

    model: str
    seconds: dict[str, float]
    peak_bytes: dict[str, float]


@dataclass
class Results:
    machine: dict[str, str]
    races: list[Race] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    starts: list[Start] = field(default_factory=list)
    baseline: str | None = None
    changes: list[Change] = field(default_factory=list)
