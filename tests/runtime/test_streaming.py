import contextvars
import itertools
import sqlite3
import threading
import time
from contextlib import closing

import numpy as np
import pytest

import tidl
from tests.runtime.rigs import (
    FRAME,
    PATIENCE,
    TURNED,
    Gate,
    eventually,
    filled,
    python_session,
    value_of,
)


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
