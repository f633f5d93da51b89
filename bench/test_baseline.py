"""This tidl against an earlier one. Both run in workers, so that their processes are alike."""

import time
from contextlib import ExitStack
from functools import partial

import pytest

from bench import one_layer
from bench.models import MODELS, ROOT
from bench.processes import answer, measure, start
from bench.results import MODES, ONE_THREAD, ROUND_TRIP, TWO_STREAMS, Change
from bench.timing import Timing, frames_per_stream, sample

# Where a process's memory happens to lie moves its time by a few percent.
PAIRS_OF_WORKERS = 3


@pytest.fixture
def duel(results, seconds, baseline):
    def duel(title, mode, model, frame, fast_math=False, frames=1):
        trees, samples = (baseline, ROOT), ([], [])
        for _ in range(PAIRS_OF_WORKERS):
            with ExitStack() as stack:
                row = mode, model, frame, fast_math, frames
                workers = [stack.enter_context(start("bench.worker", t, *row)) for t in trees]
                theirs, ours = map(answer, workers)
                assert ours == theirs, "the output bytes have changed"
                end = time.perf_counter() + seconds / PAIRS_OF_WORKERS
                while time.perf_counter() < end:
                    for side in (0, 1, 1, 0):
                        print(file=workers[side].stdin, flush=True)
                        samples[side].extend(answer(workers[side]))
        results.changes.append(Change(title, mode, *(Timing.of(s, frames) for s in samples)))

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
    # The first pair compiles the bytecode.
    _, *pairs = ((first_frame(baseline), first_frame(ROOT)) for _ in range(starts + 1))
    for field, mode in (("load", "Load and first frame"), ("with_import", "The same with import")):
        sides = (Timing.of([run[field] for run in runs]) for runs in zip(*pairs, strict=True))
        results.changes.append(Change(case.model.title, mode, *sides))
