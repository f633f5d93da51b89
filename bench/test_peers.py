"""Each model on tidl and on every peer."""

from collections import deque
from functools import partial

import pytest

import tidl
from bench import machine
from bench.models import MODELS
from bench.peers import PEERS
from bench.results import MODES, Race
from bench.timing import race, sample
from tidl.backends.settings import default_instruction_set

PARALLEL = [key for key, model in MODELS.items() if model.parallel_target]


@pytest.fixture
def compete(benchmark, results, seconds):
    def compete(case, mode, ours, peers, frames=1):
        calls = {"tidl": ours} | {name: entry.call for name, entry in peers.items()}
        timings = race(benchmark, calls, seconds, frames)
        cores = 1 if mode == MODES[0] else 2
        target = case.model.target if cores == 1 else case.model.parallel_target
        row = Race(
            case.model.title,
            mode,
            target if default_instruction_set() == "avx512_vnni" else 1.0,
            timings,
            {name: entry.note for name, entry in peers.items()},
            [name for name, entry in peers.items() if not entry.is_right],
            case.macs / timings["tidl"].median / (cores * machine.peak()),
        )
        benchmark.extra_info.update(ratio=row.ratio, best_peer=row.best_peer)
        results.races.append(row)

    return compete


def one_frame_at_a_time(compete, case, threads):
    peers = {peer.name: case.infer(peer, threads) for peer in PEERS}
    options = case.model.options
    with tidl.Session(case.network, devices=1, threads=threads, options=options) as session:
        case.check(session.run(case.frame))
        compete(case, MODES[threads - 1], partial(session.run, case.frame), peers)


@pytest.mark.parametrize("key", MODELS)
def test_one_thread(compete, case_of, key):
    one_frame_at_a_time(compete, case_of(key), threads=1)


@pytest.mark.parametrize("key", PARALLEL)
def test_two_threads(compete, case_of, key):
    one_frame_at_a_time(compete, case_of(key), threads=2)


@pytest.mark.parametrize("key", PARALLEL)
def test_two_streams(compete, case_of, key):
    case = case_of(key)
    with tidl.Session(case.network, devices=2, threads=1, options=case.model.options) as session:
        for outputs in session.stream([case.frame] * 4):
            case.check(outputs)
        # About 30 ms for each stream, so that starting and draining count for little.
        count = 2 * max(round(0.03 / sample(partial(session.run, case.frame), 1)[0]), 2)
        peers = {peer.name: case.stream(peer, count) for peer in PEERS}
        frames = [case.frame] * count
        compete(case, MODES[2], lambda: deque(session.stream(frames), 0), peers, count)
