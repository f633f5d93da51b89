"""A session's plans for other sizes."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import tidl
from tests.tflite_models import classifier
from tidl.graph.evaluate import evaluate
from tidl.runtime import plans


@pytest.fixture(scope="module")
def network():
    model = classifier()
    model.graph.tensors[0].shapeSignature = [-1, -1, -1, 3]
    return tidl.load(model.content(), input_shapes={"image": (1, 16, 16, 3)}, outputs=["logits"])


def frame_of(width, batch=1):
    return np.random.default_rng(width).integers(-128, 127, (batch, 16, width, 3), np.int8)


def expected(network, frame):
    return evaluate(network.resized({"image": frame.shape}), [frame])[0]


@pytest.fixture
def planned(monkeypatch):
    monkeypatch.setattr(plans, "Plan", spy := mock.Mock(wraps=plans.Plan))
    return lambda: [call.args[0].schedule.inputs[0].shape[2] for call in spy.call_args_list]


def test_frames_come_in_every_form_at_any_size(network):
    frame = frame_of(21)
    with tidl.Session(network) as session:
        for given in (frame, frame[0], {"image": frame}, [np.asfortranarray(frame)]):
            np.testing.assert_array_equal(session.run(given)["logits"], expected(network, frame))
        with pytest.raises(tidl.TidlError, match="must be int8, not float32"):
            session.run(frame.astype(np.float32))
    with pytest.raises(tidl.TidlError, match="closed"):
        session.run(frame)


def test_out_has_the_shapes_of_its_frames_size(network):
    frame, out = frame_of(9, batch=3), np.empty((3, 10), np.int8)
    with tidl.Session(network) as session:
        assert session.run(frame, out=out)[0] is out
        np.testing.assert_array_equal(out, expected(network, frame))
        with pytest.raises(tidl.TidlError, match=r"must have shape \(2, 10\), not \(3, 10\)"):
            session.run(frame[:2], out=out)


def test_the_least_recent_plan_goes_and_the_first_stays(network, planned, monkeypatch):
    monkeypatch.setattr(plans, "MOST_PLANS", 2)
    with tidl.Session(network) as session:
        for width in (8, 9, 8, 10, 8, 16, 9):
            session.run(frame_of(width))
    assert planned() == [16, 8, 9, 10, 9]


def test_large_arenas_leave_room_for_fewer_plans(network, planned, monkeypatch):
    monkeypatch.setattr(plans, "MOST_ARENA_BYTES", 1)
    with tidl.Session(network) as session:
        for width in (8, 8, 9, 8):
            session.run(frame_of(width))
    assert planned() == [16, 8, 9, 8]


def test_a_stream_keeps_its_order_through_sizes_and_evictions(network, monkeypatch):
    monkeypatch.setattr(plans, "MOST_PLANS", 1)
    frames = [frame_of(width) for width in (9, 9, 16, 30, 9, 12, 12, 12, 16, 9)]
    with tidl.Session(network, devices=2) as session:
        stream = session.stream([*frames, frame_of(1)])
        for frame in frames:
            np.testing.assert_array_equal(next(stream)[0], expected(network, frame))
        with pytest.raises(tidl.TidlError, match="1 on axis 'axis_2' of 'image'"):
            next(stream)


def test_submitted_frames_may_mix_sizes(network):
    frames = [frame_of(width) for width in (9, 16, 30, 9)]
    with tidl.Session(network, devices=2) as session:
        refused, *futures = map(session.submit, [frame_of(1), *frames])
    assert "1 on axis 'axis_2'" in str(refused.exception())
    np.testing.assert_equal(
        [x.result()[0] for x in futures], [expected(network, x) for x in frames]
    )


def test_threads_share_a_session_whose_plans_come_and_go(network, monkeypatch):
    monkeypatch.setattr(plans, "MOST_PLANS", 1)
    frames = [frame_of(width) for width in range(8, 14)]
    wanted = [expected(network, frame) for frame in frames]
    with tidl.Session(network, threads=2) as session, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda frame: session.run(frame)[0], frames * 4))
    np.testing.assert_equal(results, wanted * 4)


def test_a_plan_that_is_displaced_at_once_still_runs_its_frame(network, monkeypatch):
    monkeypatch.setattr(plans, "MOST_PLANS", 0)
    with tidl.Session(network) as session:
        np.testing.assert_equal(session.run(frame_of(9))[0], expected(network, frame_of(9)))


def test_a_dropped_plan_closes_its_user_defined_layers(network, monkeypatch):
    monkeypatch.setattr(plans, "MOST_PLANS", 1)
    registry, widths = tidl.UDLRegistry(), []

    @registry.register("Copy")
    class Copy(tidl.IUDL):
        def setup(self, cookie, in_dims, out_dims):
            self.width = in_dims[0][2]
            widths.append(self.width)
            return True

        def execute(self, cookie, inputs, outputs):
            outputs[0][...] = inputs[0]
            return True

        def close(self, cookie):
            widths.remove(self.width)

    with tidl.Session(tidl.insert_layer(network, "image", "Copy"), udl=registry) as session:
        for frame in (frame_of(9), frame_of(10)):
            np.testing.assert_array_equal(session.run(frame)[0], expected(network, frame))
        assert widths == [16, 10]
    assert not widths
