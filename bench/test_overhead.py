"""What a call costs when there is almost nothing to compute."""

import threading

import numpy as np
import pytest

import tidl
from bench.graphs.to_onnx import OnnxWriter
from bench.peers import compile_openvino, onnxruntime_session, openvino_request
from bench.report import duration
from bench.results import Figure
from bench.timing import race
from tidl.graph.evaluate import evaluate
from tidl.graph.fixed_point import OutputStage
from tidl.graph.network import Layer, Network
from tidl.graph.ops import Dense
from tidl.graph.tensor import UINT8, Tensor

CALLS = 100
FRAME = np.arange(16, dtype=np.uint8)[None]


@pytest.fixture
def one_layer(tmp_path):
    """A dense layer of 16 by 16, as an ONNX file that every runtime reads."""
    weights = np.random.default_rng(0).integers(-127, 128, (16, 16), np.int8)
    dense = Dense(
        weights=weights, bias=np.zeros(16, np.int32), stage=OutputStage.float32([0.01] * 16)
    )
    tensors = {name: Tensor(name, (1, 16), UINT8, 0.1, 128 * (name == "y")) for name in "xy"}
    network = Network(tensors, (Layer("dense", dense, ("x",), ("y",)),), ("x",), ("y",))
    path = tmp_path / "one_layer.onnx"
    path.write_bytes(OnnxWriter(network, interleaved=False).serialize())
    return path


def repeated(function, *arguments):
    def call():
        for _ in range(CALLS):
            function(*arguments)

    return call


def against_best_peer(name, timings, target):
    ours, *peers = (timing.median for timing in timings.values())
    detail = ", ".join(f"{who} {duration(timing.median)}" for who, timing in timings.items())
    return Figure(f"{name}: peer's time over ours", detail, min(peers) / ours, at_least=target)


def test_call(benchmark, results, seconds, one_layer):
    network = tidl.load(one_layer)
    peer = onnxruntime_session(one_layer, 1)
    names = [output.name for output in peer.get_outputs()]
    with tidl.Session(network, devices=1, threads=1) as session:
        np.testing.assert_array_equal(session.run(FRAME)[0], evaluate(network, [FRAME])[0])
        calls = {
            "tidl": repeated(session.run, FRAME),
            "onnxruntime": repeated(peer.run, names, {"input": FRAME}),
        }
        timings = race(benchmark, calls, seconds, CALLS)
    results.figures.append(against_best_peer("A call on one layer", timings, 5.2 / 5))


def test_round_trip(benchmark, results, seconds, one_layer):
    configuration = tidl.Configuration()
    configuration.network = network = tidl.load(one_layer)
    request = openvino_request(compile_openvino(one_layer, 1), FRAME)
    # Its asynchronous calls run on a second thread of its pool.
    session = onnxruntime_session(one_layer, 2)
    names, feed = [output.name for output in session.get_outputs()], {"input": FRAME}
    pending = threading.Lock()
    pending.acquire()

    def on_openvino():
        request.start_async()
        request.wait()

    def on_onnxruntime():
        session.run_async(names, feed, lambda *_: pending.release(), None)
        pending.acquire()

    with tidl.Executor(tidl.DeviceType.EVE, {tidl.DeviceId.ID0}, configuration) as executor:
        device = executor.at(0)
        output = np.zeros_like(FRAME)
        device.set_input_output_buffer(tidl.ArgInfo(FRAME), tidl.ArgInfo(output))

        def on_tidl():
            device.process_frame_start_async()
            device.process_frame_wait()

        on_tidl()
        np.testing.assert_array_equal(output, evaluate(network, [FRAME])[0])
        calls = {
            "tidl": repeated(on_tidl),
            "OpenVINO": repeated(on_openvino),
            "onnxruntime": repeated(on_onnxruntime),
        }
        timings = race(benchmark, calls, seconds, CALLS)
    results.figures.append(against_best_peer("Start and wait", timings, 3))
