import asyncio
import concurrent.futures
import queue
import threading

import pytest

import tidl
from tests.runtime.rigs import PATIENCE, Gate, eventually, filled, thread_ids, value_of
from tests.user_layers import chain, registry_of


def session_of(function, devices=1):
    return tidl.Session(chain("f"), devices=devices, udl=registry_of(f=function))


def value(future):
    return value_of(future.result(PATIENCE)[0])


def test_frames_are_copied_and_closing_finishes_them():
    buffer, futures, before = filled(0), [], thread_ids()
    with session_of(lambda x: x * 2, devices=2) as session:
        for number in range(300):
            buffer[...] = number
            futures.append(session.submit(buffer))
    assert not concurrent.futures.wait(futures, timeout=0).not_done
    assert list(map(value, futures)) == list(range(0, 600, 2))
    eventually(lambda: thread_ids() <= before)
    with pytest.raises(tidl.TidlError, match="closed"):
        session.submit(buffer)


def test_asyncio_awaits_frames_that_run_together():
    together = threading.Barrier(3, timeout=PATIENCE)

    async def serve(session):
        return await asyncio.gather(*(session.submit(filled(number)) for number in range(6)))

    with session_of(lambda x: (together.wait(), -x)[1], devices=3) as session:
        assert [value_of(x) for (x,) in asyncio.run(serve(session))] == [0, -1, -2, -3, -4, -5]


def test_the_limit_and_cancellation():
    gate = Gate()
    with session_of(gate.layer) as session:
        running, *waiting = (session.submit(filled(number)) for number in range(64))
        gate.await_arrival()
        with pytest.raises(queue.Full, match="64 unfinished"):
            session.submit(filled(0), block=False)
        assert not running.cancel()
        assert all(future.cancel() for future in waiting)
        last = session.submit(filled(70), block=False)
        gate.let_through(2)
        assert (value(running), value(last)) == (1, 71)
    assert gate.seen == [0, 70]


def test_a_cancelled_task_drops_its_frame():
    gate = Gate()

    async def impatient(session):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(session.submit(filled(2)), 0.01)

    with session_of(gate.layer) as session:
        session.submit(filled(1))
        asyncio.run(impatient(session))
        gate.let_through(2)
    assert gate.seen == [1]


def test_errors_belong_to_their_frames():
    with session_of(lambda x: x + [1][int(x.flat[0])]) as session:
        with pytest.raises(tidl.TidlError, match="must be float32"):
            session.submit(filled(0).astype(int))
        bad, good = session.submit(filled(1)), session.submit(filled(0))
        assert isinstance(bad.exception(PATIENCE).__cause__, IndexError)
        assert value(good) == 1


def test_a_callback_may_submit_past_the_limit_and_close():
    gate, later = Gate(), queue.SimpleQueue()
    session = session_of(gate.layer)
    first = session.submit(filled(0))
    first.add_done_callback(lambda _: later.put([session.submit(filled(1)) for _ in range(70)]))
    gate.let_through()
    *_, last = later.get(timeout=PATIENCE)
    last.add_done_callback(lambda _: later.put(session.close()))
    gate.let_through(70)
    assert (later.get(timeout=PATIENCE), value(last)) == (None, 2)


def test_a_future_outlives_its_session():
    before = thread_ids()
    assert value(session_of(lambda x: x + 1).submit(filled(1))) == 2
    eventually(lambda: thread_ids() <= before)
