"""A thread that has gone to sleep is woken when it is needed, and only then."""

import threading
import time
from pathlib import Path

import pytest

import tidl
from tests import ti_networks
from tests.runtime.rigs import (
    PATIENCE,
    eventually,
    filled,
    random_frames,
    reference_bytes,
    rotations,
    thread_ids,
    value_of,
)
from tests.systems import needs
from tests.user_layers import chain, registry_of


def activity(threads):
    return {id: Path(f"/proc/self/task/{id}/schedstat").read_text() for id in threads}


def at_rest(threads):
    """Their activity, once none has run for a while or is waiting for a core."""
    deadline = time.monotonic() + PATIENCE
    while True:
        earlier = activity(threads)
        time.sleep(0.02)
        states = [Path(f"/proc/self/task/{id}/status").read_text() for id in threads]
        if all("(sleeping)" in state for state in states) and activity(threads) == earlier:
            return earlier
        assert time.monotonic() < deadline


def woken_since(rest):
    return sum(now != rest[id] for id, now in at_rest(rest).items())


@needs("/proc to show which threads ran")
def test_a_step_wakes_every_helper(tmp_path):
    network, before = ti_networks.segmenter(tmp_path, size=128).load(), thread_ids()
    (frame,) = random_frames(network, 1)
    with tidl.Session(network, threads=3) as session:
        for _ in range(3):
            rest = at_rest(thread_ids() - before)
            session.run(frame)
            assert woken_since(rest) == 2


@needs("/proc to show which threads ran")
@pytest.mark.parametrize("count", [1, 3, 4])
def test_each_frame_wakes_one_device(count):
    together, before = threading.Barrier(count, timeout=PATIENCE), thread_ids()
    udl = registry_of(f=lambda x: (together.wait(), x)[1])
    with tidl.Session(chain("f"), devices=4, threads=1, udl=udl) as session:
        assert not list(session.stream([]))
        for _ in range(3):
            rest = at_rest(thread_ids() - before)
            results = session.stream(map(filled, range(count)))
            assert [value_of(output) for (output,) in results] == list(range(count))
            assert woken_since(rest) == count


def test_frames_and_closing_reach_threads_as_they_fall_asleep():
    network, before = rotations(), thread_ids()
    frames = random_frames(network, 3)
    expected = [reference_bytes(network, frame) for frame in frames]
    # Threads spin for 200 microseconds.
    for microseconds in range(0, 400, 4):
        with tidl.Session(network, devices=2, threads=2) as session:
            for _ in range(5):
                assert [output.tobytes() for (output,) in session.stream(frames)] == expected
                time.sleep(microseconds / 1e6)
    eventually(lambda: thread_ids() <= before)
