"""Measurements that need a process of their own. Prints one as JSON.

Usage: python -m bench.fresh TREE MEASUREMENT MODEL FRAME.npy

TREE is the folder that tidl is imported from.
"""

from __future__ import annotations

import json
import re
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Frame = NDArray[Any]


def memory(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", status)[0])


def first_frame_on_tidl(model: str, frame: Frame) -> dict[str, float]:
    start = time.perf_counter()
    import tidl

    imported = time.perf_counter()
    tidl.Session(tidl.load(model), devices=1, threads=1).run(frame)
    return _since(start, imported)


def first_frame_on_openvino(model: str, frame: Frame) -> dict[str, float]:
    start = time.perf_counter()
    import openvino

    imported = time.perf_counter()
    config = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    openvino.Core().compile_model(model, "CPU", config)(frame)
    return _since(start, imported)


def first_frame_on_onnxruntime(model: str, frame: Frame) -> dict[str, float]:
    start = time.perf_counter()
    import onnxruntime

    imported = time.perf_counter()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    session.run(None, {session.get_inputs()[0].name: frame})
    return _since(start, imported)


def first_frame_on_litert(model: str, frame: Frame) -> dict[str, float]:
    start = time.perf_counter()
    from ai_edge_litert.interpreter import Interpreter

    imported = time.perf_counter()
    interpreter = Interpreter(model, num_threads=1)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], frame)
    interpreter.invoke()
    return _since(start, imported)


def _since(start: float, imported: float) -> dict[str, float]:
    now = time.perf_counter()
    return {"with_import": now - start, "load": now - imported, "peak": memory("VmHWM")}


def two_devices(model: str, frame: Frame) -> dict[str, float]:
    return _devices(model, frame, 2)


def one_device(model: str, frame: Frame) -> dict[str, float]:
    return _devices(model, frame, 1)


def _devices(model: str, frame: Frame, count: int) -> dict[str, float]:
    """The memory in use once each device has run a frame, and the CPU that they then use idle."""
    import ctypes

    import tidl

    configuration = tidl.Configuration()
    configuration.network = tidl.load(model)
    ids = {tidl.DeviceId(index) for index in range(count)}
    with tidl.Executor(tidl.DeviceType.EVE, ids, configuration) as executor:
        output = bytearray(executor.at(0).get_output_buffer_size_in_bytes())
        for device in executor.get_execution_objects():
            device.set_input_output_buffer(tidl.ArgInfo(frame), tidl.ArgInfo(output))
            device.process_frame_start_async()
            device.process_frame_wait()
        # Otherwise a device's memory hides in what loading has freed.
        ctypes.CDLL(None).malloc_trim(0)
        resident = memory("RssAnon")
        start, used = time.perf_counter(), time.process_time()
        time.sleep(0.5)
        idle = (time.process_time() - used) / (time.perf_counter() - start)
    return {"resident": resident, "idle": idle}


if __name__ == "__main__":
    tree, measurement, model_path, frame_path = sys.argv[1:]
    sys.path.insert(0, tree)
    print(json.dumps(globals()[measurement](model_path, np.load(frame_path))))
