"""What a call costs when there is almost nothing to compute."""

import threading
from functools import partial

import numpy as np

import tidl
from bench import one_layer
from bench.one_layer import CALLS, FRAME
from bench.peers import PEERS, compile_openvino, onnxruntime_session, openvino_request, runnable
from bench.report import against_best_peer, duration
from bench.timing import fastest, race, repeated
from tidl.graph.evaluate import evaluate


def figure(name, benchmark, calls, seconds):
    calls = {runtime: repeated(call, CALLS) for runtime, call in calls.items()}
    timings = race(benchmark, calls, seconds, CALLS)
    return against_best_peer(name, {who: each.median for who, each in timings.items()}, duration)


def test_call(benchmark, results, seconds, tmp_path):
    onnx, tflite = one_layer.write(tmp_path)
    network = tidl.load(onnx)
    frames = {onnx: FRAME, tflite: (FRAME ^ 128).view(np.int8)}
    with tidl.Session(network, devices=1, threads=1) as session:
        np.testing.assert_array_equal(session.run(FRAME)[0], evaluate(network, [FRAME])[0])
        calls = {"tidl": partial(session.run, FRAME)}
        for peer in PEERS:
            ways = [
                peer.prepare(path, frame, 1, setting)
                for path, frame in frames.items()
                if path.suffix in peer.suffixes
                for setting in ({}, *runnable(peer.settings, tidl.instruction_sets()[0]))
            ]
            calls[peer.name] = ways[fastest(ways)]
        results.figures.append(figure("A call on one layer", benchmark, calls, seconds))


def test_round_trip(benchmark, results, seconds, tmp_path):
    path, _ = one_layer.write(tmp_path)
    configuration = tidl.Configuration()
    configuration.network = network = tidl.load(path)
    request = openvino_request(compile_openvino(path, 1), FRAME)
    # Its asynchronous calls run on a second thread of its pool.
    session = onnxruntime_session(path, 2)
    names, feed = [output.name for output in session.get_outputs()], {network.input_names[0]: FRAME}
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
        # LiteRT has no asynchronous call in Python.
        calls = {"tidl": on_tidl, "OpenVINO": on_openvino, "onnxruntime": on_onnxruntime}
        results.figures.append(figure("Start and wait", benchmark, calls, seconds))
