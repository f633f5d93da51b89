"""OpenVINO, onnxruntime and LiteRT behind one interface, with the settings worth trying."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from ai_edge_litert.compiled_model import CompiledModel, CpuOptions, HardwareAccelerator, Options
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
    """Tried in order, each on top of those that helped."""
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
    # Imported late, here and below, since bench.arm runs the other two without it.
    import openvino

    config = {
        "PERFORMANCE_HINT": "LATENCY" if streams == 1 else "THROUGHPUT",
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": threads,
        # Its default of bfloat16 cannot compile every form, so that is a setting.
        "INFERENCE_PRECISION_HINT": "f32",
    }
    return openvino.Core().compile_model(path, "CPU", config | setting)


def openvino_request(compiled: Any, frame: Array) -> Any:
    """A request that reads the frame in place."""
    import openvino

    request = compiled.create_infer_request()
    request.set_input_tensor(openvino.Tensor(frame, shared_memory=True))
    return request


def _openvino_infer(compiled: Any, frame: Array) -> Infer:
    import openvino

    request = openvino_request(compiled, frame)
    # The binding's own method: its Python wrapper adds 20 µs of argument handling.
    infer = super(openvino.InferRequest, request).infer
    return lambda: list(infer({}, True, False).values())


def _openvino(path: Path, frame: Array, threads: int, setting: Setting) -> Infer:
    config = dict(setting)
    config.pop("queued_requests", None)
    return _openvino_infer(compile_openvino(path, threads, **config), frame)


def _openvino_streams(path: Path, frame: Array, setting: Setting) -> Stream:
    import openvino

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


def _onnxruntime_infer(session: Any, frame: Array, is_bound: bool) -> Infer:
    feed = {session.get_inputs()[0].name: frame}
    names = [output.name for output in session.get_outputs()]
    if not is_bound:
        return partial(session.run, names, feed)
    binding, outputs = session.io_binding(), session.run(names, feed)
    binding.bind_cpu_input(*feed, frame)
    for name, output in zip(names, outputs, strict=True):
        output.fill(0)
        binding.bind_output(name, "cpu", 0, output.dtype, output.shape, output.ctypes.data)

    def infer() -> Sequence[Array]:
        session.run_with_iobinding(binding)
        return outputs

    return infer


def _onnxruntime(path: Path, frame: Array, threads: int, setting: Setting) -> Infer:
    config = dict(setting)
    is_bound = config.pop("io_binding", False)
    return _onnxruntime_infer(onnxruntime_session(path, threads, **config), frame, is_bound)


def _onnxruntime_streams(path: Path, frame: Array, setting: Setting) -> Stream:
    """The threads share one session, and so one copy of the weights."""
    config = dict(setting)
    is_bound = config.pop("io_binding", False)
    session = onnxruntime_session(path, 1, **config)
    return on_two_threads(*(_onnxruntime_infer(session, frame, is_bound) for _ in range(2)))


def _litert_compiled(path: Path, frame: Array, threads: int) -> Infer:
    options = Options(
        hardware_accelerators=HardwareAccelerator.CPU, cpu_options=CpuOptions(num_threads=threads)
    )
    model = CompiledModel.from_file(str(path), options=options)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    inputs[0].write(frame)
    reads = [
        partial(buffer.read, int(np.prod(output["shape"])), output["dtype"])
        for buffer, output in zip(outputs, Interpreter(str(path)).get_output_details(), strict=True)
    ]

    def infer() -> Sequence[Array]:
        model.run_by_index(0, inputs, outputs)
        return [read() for read in reads]

    return infer


def _litert(path: Path, frame: Array, threads: int, setting: Setting) -> Infer:
    if "api" in setting:
        return _litert_compiled(path, frame, threads)
    interpreter = Interpreter(str(path), num_threads=threads, **setting)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    views = [interpreter.tensor(output["index"]) for output in interpreter.get_output_details()]

    def infer() -> Sequence[Array]:
        interpreter.set_tensor(source, frame)
        interpreter.invoke()
        return [view() for view in views]

    return infer


def _litert_streams(path: Path, frame: Array, setting: Setting) -> Stream:
    return on_two_threads(_litert(path, frame, 1, setting), _litert(path, frame, 1, setting))


_UNPINNED = {"ENABLE_CPU_PINNING": False}
_PINNED = {"ENABLE_CPU_PINNING": True}
_BFLOAT16 = {"INFERENCE_PRECISION_HINT": "bf16"}
_FEWER_CONVERSIONS = {"session.enable_quant_qdq_cleanup": "1"}
_BOUND = {"io_binding": True}
_SMALL_BLOCKS = {"session.dynamic_block_base": "4"}
_COMPILED_MODEL = {"api": "CompiledModel"}
_LATEST = {"experimental_default_delegate_latest_features": True}


def runnable(settings: Sequence[Setting], best_instruction_set: str) -> list[Setting]:
    """CompiledModel loads a GPU library, which stops a Cortex-A72 with an illegal instruction."""
    return [s for s in settings if s != _COMPILED_MODEL or best_instruction_set != "neon"]


OPENVINO = Peer(
    "OpenVINO",
    "openvino",
    (".onnx", ".tflite", ".xml"),
    (_UNPINNED, _PINNED, _BFLOAT16),
    ({"queued_requests": 2}, {"queued_requests": 4}, _UNPINNED, _BFLOAT16),
    _openvino,
    _openvino_streams,
    may_saturate=True,
)
ONNXRUNTIME = Peer(
    "onnxruntime",
    "onnxruntime",
    (".onnx",),
    (_FEWER_CONVERSIONS, _BOUND, _SMALL_BLOCKS),
    (_FEWER_CONVERSIONS, _BOUND),
    _onnxruntime,
    _onnxruntime_streams,
    may_saturate=True,
)
LITERT = Peer(
    "LiteRT",
    "ai-edge-litert",
    (".tflite",),
    (_LATEST, _COMPILED_MODEL),
    (_LATEST, _COMPILED_MODEL),
    _litert,
    _litert_streams,
)
PEERS = (OPENVINO, ONNXRUNTIME, LITERT)
FLOAT32_PEERS = (
    replace(OPENVINO, settings=(_UNPINNED, _PINNED), may_saturate=False),
    replace(ONNXRUNTIME, settings=(_BOUND, _SMALL_BLOCKS), may_saturate=False),
)
