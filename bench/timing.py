"""Times several runtimes in alternating short rounds."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Call = Callable[[], object]

TURN_SECONDS = 0.04
LEAST_CALLS_PER_TURN = 2


@dataclass(frozen=True)
class Timing:
    """Seconds per frame."""

    median: float
    minimum: float

    @classmethod
    def of(cls, seconds: Sequence[float], frames: int = 1) -> Timing:
        return cls(statistics.median(seconds) / frames, min(seconds) / frames)


def wait_until_idle() -> None:
    """Let the last runtime's threads stop spinning, so that the next has the cores to itself."""
    window = 0.01
    for _ in range(200):
        before = time.process_time()
        time.sleep(window)
        if time.process_time() - before < window / 10:
            return
    raise TimeoutError("a thread of this process is still busy after two idle seconds")


def sample(call: Call, count: int, warm: bool = True) -> list[float]:
    """One turn: a call to wake the threads and fill the caches, then `count` timed ones."""
    wait_until_idle()
    if warm:
        call()
    seconds = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds


def calls_per_turn(call_seconds: float) -> int:
    return max(round(TURN_SECONDS / call_seconds), LEAST_CALLS_PER_TURN)


def survey(calls: Sequence[Call], rounds: int = 4) -> list[float]:
    """Each call's median in its best turn, in seconds.

    Calls far behind get only two turns. One would not do: on a shared host, AMX runs at a third
    of its speed for moments at a time.
    """
    best = [sample(call, 1, warm=False)[0] for call in calls]
    for turn in range(1, rounds):
        for index, call in enumerate(calls):
            if turn == 1 or best[index] < 2 * min(best):
                count = max(round(TURN_SECONDS / 2 / best[index]), 1)
                seconds = sample(call, count, warm=count > 1)
                best[index] = min(best[index], statistics.median(seconds))
    return best


def fastest(calls: Sequence[Call]) -> int:
    seconds = survey(calls) if len(calls) > 1 else [0.0]
    return seconds.index(min(seconds))


def repeated(call: Call, count: int) -> Call:
    def repeat() -> None:
        for _ in range(count):
            call()

    return repeat


def frames_per_stream(frame_seconds: float) -> int:
    """About 30 ms for each of two streams, so that starting and draining count for little."""
    return 2 * max(round(0.03 / frame_seconds), 2)


def race(
    benchmark: Any, calls: Mapping[str, Call], seconds: float, frames: int = 1
) -> dict[str, Timing]:
    """Give the calls turns for about `seconds`, and at least three each.

    pytest-benchmark times the first call. The others take their turns in its setup hook.
    Each call runs `frames` frames.
    """
    (first, timed), *others = calls.items()
    once = {name: sample(call, 1)[0] for name, call in calls.items()}
    counts = {name: calls_per_turn(taken) for name, taken in once.items()}
    round_seconds = sum(once[name] * (counts[name] + 1) + 0.01 for name in calls)
    rounds = max(round(seconds / round_seconds), 3)
    samples: dict[str, list[float]] = {name: [] for name in calls}

    def schedule() -> Iterator[None]:
        while True:
            for name, call in others:
                samples[name] += sample(call, counts[name])
            sample(timed, 0)
            for _ in range(counts[first]):
                yield

    benchmark.pedantic(timed, setup=schedule().__next__, rounds=rounds * counts[first])
    samples[first] = list(benchmark.stats.stats.data)
    return {name: Timing.of(values, frames) for name, values in samples.items()}
