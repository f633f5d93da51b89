import contextvars
import itertools
import os
import pickle
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import MappingProxyType

import numpy as np
import pytest

import tidl
from tests import ti_networks
from tests.runtime.rigs import (
    PATIENCE,
    Gate,
    eventually,
    filled,
    random_frames,
    rotations,
    thread_ids,
    value_of,
)
from tests.systems import needs
from tests.user_layers import chain, registry_of
from tidl.graph.evaluate import evaluate
from tidl.runtime import cores

FRAME = np.arange(24, dtype=np.uint8).reshape(1, 4, 6)
TURNED = FRAME.transpose(1, 2, 0)


@pytest.fixture
def session():
    with tidl.Session(rotations(shape=FRAME.shape), devices=2) as session:
        yield session


def python_session(function, **options):
    return tidl.Session(chain("f"), udl=registry_of(f=function), **options)


def test_run_gives_a_tuple_of_new_arrays(session):
    first, second = session.run(FRAME), session.run(FRAME + 1)
    assert isinstance(first, tuple)
    np.testing.assert_array_equal(first[0], TURNED, strict=True)
    np.testing.assert_array_equal(second[0], TURNED + 1, strict=True)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME[0],
        (FRAME,),
        [FRAME],
        np.asfortranarray(FRAME),
        np.repeat(FRAME, 2, axis=2)[:, :, ::2],
        FRAME[:, ::-1].copy()[:, ::-1],
        np.frombuffer(FRAME.tobytes(), np.uint8).reshape(FRAME.shape),
        pickle.loads(pickle.dumps(FRAME)),
        memoryview(FRAME),
        {"t0": FRAME},
        MappingProxyType({"t0": np.asfortranarray(FRAME)}),
    ],
    ids=[
        "unbatched",
        "tuple",
        "list",
        "fortran",
        "strided",
        "reversed",
        "read-only",
        "unpickled",
        "memoryview",
        "dict",
        "mapping",
    ],
)
def test_any_layout_of_the_right_values_is_accepted(session, frame):
    np.testing.assert_array_equal(session.run(frame)[0], TURNED)
    np.testing.assert_array_equal(next(session.stream([frame]))[0], TURNED)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.reshape(1, 6, 4), r"'t0' must have shape \(1, 4, 6\), not \(1, 6, 4\)"),
        (FRAME.ravel(), "must have shape"),
        (FRAME[None], "must have shape"),
        (FRAME.view(np.int8), "must be uint8, not int8"),
        (FRAME.astype(np.float32), "must be uint8, not float32"),
        (FRAME.astype(object), "must be uint8, not object"),
        ((FRAME, FRAME), "need one array, but 2 came"),
        ((), "need one array, but 0 came"),
        (FRAME.tolist(), "not list"),
        (None, "not NoneType"),
        ({"image": FRAME}, r"'image' is not one of the network's inputs \('t0'\)"),
        ({"t0": FRAME, 1: FRAME}, "1 is not one of the network's inputs"),
        ({}, r"inputs \('t0'\) need an array for 't0'"),
        ({"t0": FRAME.ravel()}, "must have shape"),
    ],
)
def test_a_wrong_frame_is_refused(session, frame, message):
    with pytest.raises(tidl.TidlError, match=message):
        session.run(frame)
    with pytest.raises(tidl.TidlError, match=message):
        next(session.stream([frame]))


def test_floats_may_be_unaligned_but_not_byte_swapped():
    unaligned = np.frombuffer(b"\0" + filled(3).tobytes(), np.float32, offset=1).reshape(1, 2, 3)
    with python_session(lambda x: x * 2) as session:
        assert value_of(session.run(unaligned)[0]) == 6
        with pytest.raises(tidl.TidlError, match="must be float32"):
            session.run(filled(3).astype(filled(3).dtype.newbyteorder()))


def test_out_is_filled_and_nothing_around_it(session):
    memory = np.full(26, 0xAA, np.uint8)
    out = memory[1:-1].reshape(TURNED.shape)
    assert session.run(FRAME, out=out)[0] is out
    assert memory.tolist() == [0xAA, *TURNED.ravel(), 0xAA]


def test_a_wrong_out_is_refused(session):
    read_only = np.zeros_like(TURNED, order="C")
    read_only.flags.writeable = False
    memory = np.zeros(47, np.uint8)
    frame = memory[:24].reshape(FRAME.shape)
    for out, message in [
        (np.zeros((4, 6, 2), np.uint8)[:, :, :1], "C-contiguous and writable"),
        (read_only, "C-contiguous and writable"),
        (np.zeros(TURNED.shape, np.int8), "must be uint8"),
        (np.zeros(24, np.uint8), "must have shape"),
        (bytearray(24), "must be an array"),
        ([], "need one array"),
        (memory[23:].reshape(TURNED.shape), "shares memory"),
    ]:
        with pytest.raises(tidl.TidlError, match=message):
            session.run(frame, out=out)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_several_inputs_and_outputs(tmp_path, threads):
    pair = ti_networks.every_layer(tmp_path)
    network = pair.load()
    expected = evaluate(network, pair.inputs)
    out = [np.empty_like(array, order="C") for array in expected]
    with tidl.Session(network, threads=threads) as session:
        assert [place.layer for place in session.placement] == [x.name for x in network.layers]
        session.run(pair.inputs, out=out)
        for outputs in (session.run(pair.inputs), out, *session.stream([pair.inputs] * 3)):
            for got, wanted in zip(outputs, expected, strict=True):
                np.testing.assert_array_equal(got, wanted, strict=True)
        with pytest.raises(tidl.TidlError, match="a tuple of 2 arrays, but 1 came"):
            session.run(pair.frame)


def test_run_stays_on_the_callers_thread_and_starts_no_device():
    callers = []
    before = thread_ids()
    with python_session(lambda x: callers.append(threading.get_ident()) or x, threads=1) as session:
        session.run(filled(0))
        assert thread_ids() <= before
    assert callers == [threading.get_ident()]


def test_concurrent_callers_run_at_once_and_get_their_own_results():
    together = threading.Barrier(4, timeout=PATIENCE)

    def meet(x):
        together.wait()
        return x * 2

    with python_session(meet) as session, ThreadPoolExecutor(4) as callers:
        results = callers.map(lambda n: value_of(session.run(filled(n))[0]), range(40))
        assert list(results) == list(range(0, 80, 2))


def test_concurrent_runs_and_streams_of_native_layers(tmp_path):
    network = ti_networks.segmenter(tmp_path, size=128).load()
    frames = random_frames(network, 12)
    expected = [evaluate(network, [frame])[0].tobytes() for frame in frames]
    assert len(set(expected)) == len(frames)
    with tidl.Session(network, devices=2, threads=2) as session, ThreadPoolExecutor(4) as callers:

        def work(turn):
            results = session.stream(frames) if turn % 2 else map(session.run, frames)
            return [output.tobytes() for (output,) in results]

        assert list(callers.map(work, range(8))) == [expected] * 8


def test_a_stream_uses_every_device_and_keeps_order():
    together, overtaken = threading.Barrier(3, timeout=PATIENCE), threading.Event()

    def meet(x):
        if x.flat[0] < 3:
            together.wait()
        if x.flat[0] == 0:
            assert overtaken.wait(PATIENCE)
        if x.flat[0] == 4:
            overtaken.set()
        return x

    with python_session(meet, devices=3) as session:
        results = session.stream(map(filled, range(20)))
        assert [value_of(output) for (output,) in results] == list(range(20))


def test_a_stream_may_read_temporaries_or_one_reused_buffer(session):
    def camera():
        buffer = np.empty_like(FRAME)
        for number in range(200):
            buffer[...] = FRAME + number
            yield buffer
            buffer[...] = 0

    expected = [TURNED + number for number in range(200)]
    for frames in (camera(), (FRAME + number for number in range(200))):
        np.testing.assert_array_equal([output for (output,) in session.stream(frames)], expected)


def test_a_stream_reads_a_bounded_way_ahead(session):
    taken = itertools.count()
    read = 0

    def endless():
        nonlocal read
        for read in itertools.count(1):  # noqa: B007
            yield FRAME

    leads = [read - next(taken) for _ in itertools.islice(session.stream(endless()), 1000)]
    assert max(leads[:4]) <= 2 * session.devices
    assert max(leads) <= 16 * session.devices


def test_results_catch_up_with_a_slow_camera():
    gate, results, lags = Gate(), [], []

    def camera():
        yield from map(filled, range(5))
        gate.let_through(100)
        for read in itertools.count(5):
            time.sleep(0.005)
            lags.append(read - len(results))
            yield filled(read)

    with python_session(gate.layer, devices=3) as session:
        for outputs in itertools.islice(session.stream(camera()), 90):
            results.append(outputs)
            if lags[-1] == 0:
                break
    assert (lags[0], lags[-1]) == (5, 0)


@pytest.mark.parametrize("burst", [1, 3])
def test_results_come_while_the_source_is_blocked(burst):
    delivered = threading.Semaphore(0)

    def camera():
        for first in range(0, 12, burst):
            yield from map(filled, range(first, first + burst))
            assert all(delivered.acquire(timeout=PATIENCE) for _ in range(burst))

    with python_session(lambda x: x * 2, devices=2) as session:
        stream = session.stream(camera(), same_thread=False)
        results = [delivered.release() or value_of(x) for (x,) in stream]
    assert results == list(range(0, 24, 2))


def test_a_left_stream_lets_go_of_its_source(session):
    before, is_reading, states = threading.active_count(), threading.Event(), []

    def camera():
        try:
            yield FRAME
            is_reading.set()
            time.sleep(0.05)
            yield FRAME
            states.append("read again")
        finally:
            states.append("released")

    for _ in session.stream(camera(), same_thread=False):
        assert is_reading.wait(PATIENCE)
        break
    assert (states, threading.active_count()) == (["released"], before)


def test_closing_ends_the_reader_of_a_paused_stream(session):
    before = threading.active_count()
    results = session.stream((FRAME for _ in itertools.count()), same_thread=False)
    next(results)
    session.close()
    eventually(lambda: threading.active_count() == before)
    with pytest.raises(tidl.TidlError, match="closed"):
        list(results)


def test_a_source_sees_the_callers_context(session):
    offset = contextvars.ContextVar("offset", default=0)
    offset.set(7)
    ((output,),) = session.stream((FRAME + offset.get() for _ in range(1)), same_thread=False)
    np.testing.assert_array_equal(output, TURNED + 7)


def test_a_source_that_is_bound_to_its_thread(session):
    with closing(sqlite3.connect(":memory:")) as database:

        def rows():
            return (FRAME + number for (number,) in database.execute("values (1), (2)"))

        results = [output for (output,) in session.stream(rows())]
        np.testing.assert_array_equal(results, [TURNED + 1, TURNED + 2])


def test_no_result_waits_for_a_cameras_next_frame():
    results, lags = [], []

    def camera():
        for read in range(5):
            lags.append(read - len(results))
            time.sleep(0.1 * (read > 0))
            yield filled(read)

    with python_session(lambda x: time.sleep(0.002) or x, devices=2) as session:
        results.extend(session.stream(camera()))
    assert lags == [0] * 5


def test_an_error_comes_in_its_turn_and_the_session_goes_on():
    def fussy(x):
        if x.flat[0] == 3:
            raise KeyError("three")
        return x

    def broken_camera():
        yield from map(filled, range(3))
        raise OSError("unplugged")

    with python_session(fussy, devices=2) as session:
        for frames, error in [
            (map(filled, range(9)), "layer0"),
            ([*map(filled, range(3)), "frame"], "not str"),
            (broken_camera(), "unplugged"),
        ]:
            results = session.stream(frames)
            assert [value_of(next(results)[0]) for _ in range(3)] == [0, 1, 2]
            with pytest.raises((tidl.TidlError, OSError), match=error):
                next(results)
        with pytest.raises(tidl.TidlError, match="layer0") as caught:
            session.run(filled(3))
        assert isinstance(caught.value.__cause__, KeyError)
        assert value_of(session.run(filled(4))[0]) == 4
        assert list(session.stream([])) == []


def test_an_abandoned_stream_drops_its_queued_frames():
    gate = Gate()

    def interrupted():
        yield from map(filled, (0, 1))
        gate.await_arrival()
        gate.await_arrival()
        yield filled(2)
        raise KeyboardInterrupt

    with python_session(gate.layer, devices=2) as session:
        with pytest.raises(KeyboardInterrupt):
            next(session.stream(interrupted()))
        gate.let_through(10)
        results = session.stream(map(filled, itertools.count(50)))
        assert value_of(next(results)[0]) == 51
        del results
        assert [value_of(output) for (output,) in session.stream([filled(90)])] == [91]
    assert 2 not in gate.seen


def test_closing_ends_threads_and_refuses_frames():
    before = thread_ids()
    session = tidl.Session(rotations(shape=FRAME.shape), devices=2, threads=2)
    results = session.stream(itertools.repeat(FRAME))
    next(results)
    assert len(thread_ids() - before) == 1 + 2 * 2
    session.close()
    session.close()
    eventually(lambda: thread_ids() <= before)
    for call in (lambda: session.run(FRAME), lambda: session.stream([]), lambda: list(results)):
        with pytest.raises(tidl.TidlError, match="closed"):
            call()


def test_a_stream_outlives_the_name_of_its_session():
    results = tidl.Session(rotations(shape=FRAME.shape)).stream([FRAME] * 9)
    np.testing.assert_array_equal([output for (output,) in results], [TURNED] * 9)


def test_closing_lets_a_running_frame_finish():
    gate = Gate()
    session = python_session(gate.layer)
    with ThreadPoolExecutor(1) as caller:
        result = caller.submit(session.run, filled(1))
        gate.await_arrival()
        session.close()
        gate.let_through()
        assert value_of(result.result()[0]) == 2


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


def test_bad_arguments():
    for asked in ({"devices": 0}, {"threads": 0}, {"threads": 65}, {"devices": -1}):
        with pytest.raises(tidl.TidlError, match="must be from 1 to"):
            tidl.Session(rotations(), **asked)
    with pytest.raises(TypeError, match=r"tidl\.load"):
        tidl.Session("model.onnx")
    with pytest.raises(TypeError):
        tidl.Session(rotations(), devices=1.5)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (tidl.benchmark, ()),
        (tidl.evaluate, ("photos",)),
        (tidl.record_timeline, ()),
        (tidl.insert_layer, (1, "Swish")),
        (tidl.replace_layer, (1, "Swish")),
        (tidl.tabulate_layers, (None,)),
    ],
)
def test_a_path_in_place_of_a_network_points_to_load(function, arguments):
    with pytest.raises(TypeError, match=r"tidl\.load"):
        function("model.tidl", *arguments)
