"""OpenVINO, onnxruntime and LiteRT behind one interface, with the settings worth trying."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime
import openvino
from ai_edge_litert.interpreter import Interpreter

from tidl.graph.tensor import Array

Infer = Callable[[], Sequence[Array]]
"""Runs one frame, and gives its outputs."""
Stream = Callable[[int], object]
"""Runs so many frames, two at a time."""
Setting = Mapping[str, Any]


@dataclass(frozen=True)
class Peer:
    name: str
    package: str
    suffixes: tuple[str, ...]
    settings: tuple[Setting, ...]
    """Tried beside the defaults."""
    stream_settings: tuple[Setting, ...]
    prepare: Callable[[Path, Array, int, Setting], Infer]
    prepare_streams: Callable[[Path, Array, Setting], Stream]
    may_saturate: bool = False
    """On x86 without VNNI, its fastest kernels clip each pair of products to 16 bits."""


def on_two_threads(first: Infer, second: Infer) -> Stream:
    pool = ThreadPoolExecutor(1)

    def drain(infer: Infer, tickets: Any) -> None:
        for _ in tickets:
            infer()

    def stream(count: int) -> None:
        tickets = iter(range(count))
        other = pool.submit(drain, second, tickets)
        drain(first, tickets)
        other.result()

    return stream


def compile_openvino(path: Path, threads: int, streams: int = 1, **setting: Any) -> Any:
    config = {
        "PERFORMANCE_HINT": "LATENCY" if streams == 1 else "THROUGHPUT",
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": threads,
        # Left alone, it runs whatever it does not quantize in bfloat16.
        "INFERENCE_PRECISION_HINT": "f32",
    }
    return openvino.Core().compile_model(path, "CPU", config | setting)


def openvino_request(compiled: Any, frame: Array) -> Any:
    """A request that reads the frame in place."""
    request = compiled.create_infer_request()
    request.set_input_tensor(openvino.Tensor(frame, shared_memory=True))
    return request


def _openvino_infer(compiled: Any, frame: Array) -> Infer:
    request = openvino_request(compiled, frame)
    # The binding's own method: its Python wrapper adds 20 µs of argument handling.
    infer = super(openvino.InferRequest, request).infer
    return lambda: list(infer({}, True, False).values())


def _openvino(path: Path, frame: Array, threads: int, setting: Setting) -> Infer:
    return _openvino_infer(compile_openvino(path, threads, **setting), frame)


def _openvino_streams(path: Path, frame: Array, setting: Setting) -> Stream:
    config = dict(setting)
    jobs = config.pop("queued_requests", 0)
    compiled = compile_openvino(path, 2, streams=2, **config)
    if not jobs:
        return on_two_threads(_openvino_infer(compiled, frame), _openvino_infer(compiled, frame))
    queue = openvino.AsyncInferQueue(compiled, jobs)
    for request in queue:
        request.set_input_tensor(openvino.Tensor(frame, shared_memory=True))

    def stream(count: int) -> None:
        for _ in range(count):
            queue.start_async()
        queue.wait_all()

    return stream


def onnxruntime_session(path: Path, threads: int, **setting: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3
    for name, value in setting.items():
        options.add_session_config_entry(name, value)
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def _onnxruntime_infer(session: Any, frame: Array) -> Infer:
    feed = {session.get_inputs()[0].name: frame}
    names = [output.name for output in session.get_outputs()]
    return lambda: session.run(names, feed)


def _onnxruntime(path: Path, frame: Array, threads: int, setting: Setting) -> Infer:
    return _onnxruntime_infer(onnxruntime_session(path, threads, **setting), frame)


def _onnxruntime_streams(path: Path, frame: Array, setting: Setting) -> Stream:
    infer = _onnxruntime(path, frame, 1, setting)
    return on_two_threads(infer, infer)


def _litert(path: Path, frame: Array, threads: int, setting: Setting) -> Infer:
    interpreter = Interpreter(str(path), num_threads=threads, **setting)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    outputs = [output["index"] for output in interpreter.get_output_details()]

    def infer() -> Sequence[Array]:
        interpreter.set_tensor(source, frame)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return infer


def _litert_streams(path: Path, frame: Array, setting: Setting) -> Stream:
    return on_two_threads(_litert(path, frame, 1, setting), _litert(path, frame, 1, setting))


_UNPINNED = {"ENABLE_CPU_PINNING": False}
_FEWER_CONVERSIONS = {"session.enable_quant_qdq_cleanup": "1"}
_LATEST = {"experimental_default_delegate_latest_features": True}

OPENVINO = Peer(
    "OpenVINO",
    "openvino",
    (".onnx", ".tflite"),
    (_UNPINNED, {"ENABLE_CPU_PINNING": True}),
    ({"queued_requests": 2}, {"queued_requests": 4}, {"queued_requests": 4, **_UNPINNED}),
    _openvino,
    _openvino_streams,
    may_saturate=True,
)
ONNXRUNTIME = Peer(
    "onnxruntime",
    "onnxruntime",
    (".onnx",),
    (_FEWER_CONVERSIONS, {"session.dynamic_block_base": "4"}),
    (_FEWER_CONVERSIONS,),
    _onnxruntime,
    _onnxruntime_streams,
    may_saturate=True,
)
LITERT = Peer(
    "LiteRT", "ai-edge-litert", (".tflite",), (_LATEST,), (_LATEST,), _litert, _litert_streams
)
PEERS = (OPENVINO, ONNXRUNTIME, LITERT)
