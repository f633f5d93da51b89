import os

import pytest

import tidl
from tests.runtime.rigs import (
    eventually,
    rotations,
    thread_ids,
)
from tests.systems import needs
from tidl.runtime import cores


@pytest.mark.parametrize(
    ("usable", "asked", "devices", "threads", "stream_threads"),
    [
        (1, {}, 1, 1, 1),
        (4, {}, 4, 4, 4),
        (12, {}, 12, 8, 12),
        (4, {"devices": 2}, 2, 2, 4),
        (4, {"devices": 6}, 6, 1, 6),
        (7, {"threads": 3}, 2, 3, 6),
        (2, {"threads": 5}, 1, 5, 5),
    ],
)
def test_cores_are_shared_out(monkeypatch, usable, asked, devices, threads, stream_threads):
    monkeypatch.setattr(cores, "usable_cores", lambda: usable)
    with tidl.Session(rotations(), **asked) as session:
        assert (session.devices, session.threads) == (devices, threads)
        before = thread_ids()
        session.stream([])
        eventually(lambda: len(thread_ids() - before) == stream_threads)


def test_the_thread_option_overrides_the_argument(monkeypatch):
    monkeypatch.setattr(cores, "usable_cores", lambda: 6)
    options = tidl.BackendOptions("CpuAcc")
    options.AddOption(tidl.BackendOption("NumberOfThreads", 3))
    with tidl.Session(rotations(), threads=1, options=[options]) as session:
        assert (session.devices, session.threads) == (2, 3)


@needs("cgroups")
@pytest.mark.parametrize(("text", "count"), [("max 100000\n", 16), ("250000 100000\n", 3)])
def test_a_containers_quota_caps_the_cores(monkeypatch, tmp_path, text, count):
    (tmp_path / "cpu.max").write_text(text)
    monkeypatch.setattr(cores, "_QUOTA_FILE", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    assert cores.usable_cores() == count


@needs("/sys")
@pytest.mark.parametrize(
    ("capacities", "allowed", "count"),
    [
        ([414] * 4 + [1024] * 4, range(8), 4),
        ([414] * 4 + [1024] * 4, range(4), 4),
        ([414] * 4 + [1024] * 4, range(5), 1),
        ([280] * 4 + [850] * 3 + [1024], range(8), 4),
        ([1024] * 4, range(6), 6),
    ],
)
def test_little_cores_are_left_out(monkeypatch, tmp_path, capacities, allowed, count):
    for cpu, capacity in enumerate(capacities):
        (tmp_path / f"cpu{cpu}").mkdir()
        (tmp_path / f"cpu{cpu}/cpu_capacity").write_text(f"{capacity}\n")
    monkeypatch.setattr(cores, "_CPUS", tmp_path)
    monkeypatch.setattr(cores, "_QUOTA_FILE", tmp_path / "none")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed))
    with tidl.Session(rotations()) as session:
        assert (session.devices, session.threads) == (count, count)
