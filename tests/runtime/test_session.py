import itertools
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import numpy as np
import pytest

import tidl
from tests import ti_networks
from tests.runtime.rigs import (
    FRAME,
    PATIENCE,
    TURNED,
    Gate,
    eventually,
    filled,
    python_session,
    random_frames,
    rotations,
    thread_ids,
    value_of,
)
from tidl.graph.evaluate import evaluate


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
