"""Times several runtimes in alternating short rounds."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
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


def wait_until_idle() -> None:
    """Let the last runtime's threads stop spinning, so that the next has the cores to itself."""
    window = 0.01
    for _ in range(200):
        before = time.process_time()
        time.sleep(window)
        if time.process_time() - before < window / 10:
            return
    raise TimeoutError("a thread of this process is still busy after two idle seconds")


def sample(call: Call, count: int) -> list[float]:
    """One turn: a call to wake the threads and fill the caches, then `count` timed ones."""
    wait_until_idle()
    call()
    seconds = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds


def calls_per_turn(call: Call) -> int:
    return max(round(TURN_SECONDS / sample(call, 1)[0]), LEAST_CALLS_PER_TURN)


def fastest(calls: Mapping[Any, Call], rounds: int = 3) -> Any:
    """The key of the call with the best lower quartile. Calls far behind get only one try."""
    first = {key: min(sample(call, 2)) for key, call in calls.items()}
    close = {key: seconds for key, seconds in first.items() if seconds < 2 * min(first.values())}
    if len(close) == 1:
        return next(iter(close))
    samples = {key: [seconds] for key, seconds in close.items()}
    for _ in range(rounds):
        for key, seconds in close.items():
            samples[key] += sample(calls[key], max(round(TURN_SECONDS / 2 / seconds), 1))
    return min(samples, key=lambda key: statistics.quantiles(samples[key])[0])


def race(
    benchmark: Any, calls: Mapping[str, Call], seconds: float, frames: int = 1
) -> dict[str, Timing]:
    """Give the calls turns for about `seconds`, and at least three each.

    pytest-benchmark times the first call. The others take their turns in its setup hook.
    Each call runs `frames` frames.
    """
    (first, timed), *others = calls.items()
    counts = {name: calls_per_turn(call) for name, call in calls.items()}
    round_seconds = sum(
        sample(call, 1)[0] * (counts[name] + 1) + 0.01 for name, call in calls.items()
    )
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
    return {
        name: Timing(statistics.median(values) / frames, min(values) / frames)
        for name, values in samples.items()
    }
