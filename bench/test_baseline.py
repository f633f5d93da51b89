"""This tidl against an earlier one. Both run in workers, so that their processes are alike."""

import time
from functools import partial

import pytest

from bench import one_layer
from bench.models import MODELS, ROOT
from bench.processes import answer, measure, start
from bench.results import MODES, ONE_THREAD, ROUND_TRIP, TWO_STREAMS, Change
from bench.timing import frames_per_stream, sample

# Where a process's memory happens to lie moves its time by a few percent.
PAIRS_OF_WORKERS = 3


def two_pairs(turn, baseline, ours):
    """Each side goes first once."""
    first, second, third, fourth = map(turn, (baseline, ours, ours, baseline))
    return [(first, second), (fourth, third)]


def take_turn(worker):
    print(file=worker.stdin, flush=True)
    return answer(worker)


@pytest.fixture
def duel(results, seconds, baseline):
    def duel(title, mode, model, frame, fast_math=False, frames=1):
        pairs, row = [], (mode, model, frame, fast_math, frames)
        for _ in range(PAIRS_OF_WORKERS):
            with (
                start("bench.worker", baseline, *row) as theirs,
                start("bench.worker", ROOT, *row) as ours,
            ):
                assert answer(ours) == answer(theirs), "the output bytes have changed"
                end = time.perf_counter() + seconds / PAIRS_OF_WORKERS
                while time.perf_counter() < end:
                    pairs += two_pairs(take_turn, theirs, ours)
        results.changes.append(Change.of(title, mode, pairs, frames))

    return duel


@pytest.mark.parametrize(
    ("mode", "key"),
    [
        (mode, key)
        for mode in MODES
        for key, model in MODELS.items()
        if mode == ONE_THREAD or not model.is_tiny
    ],
)
def test_frames(duel, case_of, mode, key):
    case, frames = case_of(key), 1
    if mode == TWO_STREAMS:
        with case.session(False, devices=1, threads=1) as session:
            frames = frames_per_stream(sample(partial(session.run, case.frame), 1)[0])
    for title, fast_math in case.model.rows.items():
        duel(title, mode, case.model.path, case.frame, fast_math, frames)


@pytest.mark.parametrize("mode", [ONE_THREAD, ROUND_TRIP])
def test_calls(duel, tmp_path, mode):
    path, _ = one_layer.write(tmp_path)
    duel("One layer", mode, path, one_layer.FRAME, frames=one_layer.CALLS)


@pytest.mark.parametrize("key", MODELS)
def test_start_up(results, starts, baseline, case_of, key):
    case = case_of(key)
    first_frame = partial(measure, "first_frame_on_tidl", case.model.path, case.frame)
    # These compile the bytecode.
    first_frame(baseline), first_frame(ROOT)
    runs = [pair for _ in range(0, starts, 2) for pair in two_pairs(first_frame, baseline, ROOT)]
    for field, mode in (("load", "Load and first frame"), ("with_import", "The same with import")):
        pairs = [([theirs[field]], [ours[field]]) for theirs, ours in runs]
        results.changes.append(Change.of(case.model.title, mode, pairs))
