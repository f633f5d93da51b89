"""Each model on tidl and on every peer."""

from collections import deque
from contextlib import ExitStack
from functools import partial

import pytest

from bench import machine
from bench.models import MODELS, QUANTIZED_MODELS, ZOO_MODELS
from bench.results import ONE_THREAD, TWO_STREAMS, TWO_THREADS, Race
from bench.timing import frames_per_stream, race, sample

PARALLEL = [key for key, model in MODELS.items() if not model.is_tiny]


@pytest.fixture
def sessions_of():
    """Opens a session for each of a model's rows, and checks its outputs."""
    with ExitStack() as stack:

        def sessions_of(case, devices, threads):
            sessions = {}
            for title, fast_math in case.model.rows.items():
                session = case.session(fast_math, devices=devices, threads=threads)
                sessions[title] = stack.enter_context(session)
                for outputs in (session.run(case.frame), *session.stream([case.frame] * 4)):
                    case.check(outputs, fast_math)
            return sessions

        yield sessions_of


@pytest.fixture
def compete(benchmark, results, seconds):
    def compete(case, mode, rows, peers, frames=1):
        calls = rows | {name: entry.call for name, entry in peers.items()}
        timings = race(benchmark, calls, seconds, frames)
        peak = (1 if mode == ONE_THREAD else 2) * machine.peak()
        results.races += [
            Race(
                title,
                mode,
                fast_math,
                {"tidl": timings[title]} | {name: timings[name] for name in peers},
                {name: entry.note for name, entry in peers.items()},
                [name for name, entry in peers.items() if not entry.is_right],
                case.macs / timings[title].median / peak,
                case.model.group,
            )
            for title, fast_math in case.model.rows.items()
        ]

    return compete


def one_frame_at_a_time(compete, sessions_of, case, mode, threads):
    peers = {peer.name: case.infer(peer, threads) for peer in case.peers}
    sessions = sessions_of(case, devices=1, threads=threads)
    rows = {title: partial(session.run, case.frame) for title, session in sessions.items()}
    compete(case, mode, rows, peers)


@pytest.mark.parametrize("key", [*MODELS, *ZOO_MODELS, *QUANTIZED_MODELS])
def test_one_thread(compete, sessions_of, case_of, key):
    one_frame_at_a_time(compete, sessions_of, case_of(key), ONE_THREAD, threads=1)


@pytest.mark.parametrize("key", [*PARALLEL, *ZOO_MODELS, *QUANTIZED_MODELS])
def test_two_threads(compete, sessions_of, case_of, key):
    one_frame_at_a_time(compete, sessions_of, case_of(key), TWO_THREADS, threads=2)


@pytest.mark.parametrize("key", [*PARALLEL, *QUANTIZED_MODELS])
def test_two_streams(compete, sessions_of, case_of, key):
    case = case_of(key)
    sessions = sessions_of(case, devices=2, threads=1)
    count = frames_per_stream(sample(partial(sessions[case.model.title].run, case.frame), 1)[0])
    peers = {peer.name: case.stream(peer, count) for peer in case.peers}

    def drain(session):
        deque(session.stream([case.frame] * count), 0)

    rows = {title: partial(drain, session) for title, session in sessions.items()}
    compete(case, TWO_STREAMS, rows, peers, count)
