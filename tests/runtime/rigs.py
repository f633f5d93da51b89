"""Networks, layers and loops that the runtime's tests share."""

import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import psutil

import tidl
from tests.user_layers import chain, executor_of, finish, registry_of, start
from tidl.graph.evaluate import evaluate
from tidl.graph.network import Layer, Network
from tidl.graph.ops import Transpose
from tidl.graph.tensor import Tensor

EVE, DSP = tidl.DeviceType.EVE, tidl.DeviceType.DSP
PATIENCE = 30
"""Seconds after which something that should happen at once is taken to hang."""
FRAME = np.arange(24, dtype=np.uint8).reshape(1, 4, 6)
TURNED = FRAME.transpose(1, 2, 0)


def ids(*numbers):
    return {tidl.DeviceId(number) for number in numbers}


def configured(path, **attributes):
    configuration = tidl.Configuration()
    assert configuration.read_from_file(path)
    for name, value in attributes.items():
        setattr(configuration, name, value)
    return configuration


def with_buffers(*runners):
    tidl.allocate_memory(runners)
    return runners[0] if len(runners) == 1 else runners


def process(runner, frame):
    start(runner, frame)
    return finish(runner)


def cycle(runners, frames):
    """TI's loop of wait, refill and start. Yields each frame's index and output as it lands."""
    turn = 0
    for turn, frame in enumerate(frames):
        runner = runners[turn % len(runners)]
        if runner.process_frame_wait():
            yield runner.get_frame_index(), bytes(runner.get_output_buffer())
        runner.set_frame_index(turn)
        start(runner, frame)
    for later in range(turn + 1, turn + 1 + len(runners)):
        runner = runners[later % len(runners)]
        if runner.process_frame_wait():
            yield runner.get_frame_index(), bytes(runner.get_output_buffer())


def random_frames(network, count, seed=0):
    rng, (tensor,) = np.random.default_rng(seed), network.inputs
    return [rng.integers(0, 256, tensor.shape, np.uint8).view(tensor.dtype) for _ in range(count)]


def reference_bytes(network, *inputs):
    return b"".join(output.tobytes() for output in evaluate(network, inputs))


def rotations(count=1, shape=(2, 3, 4)):
    """Layers that each move the first axis to the end."""
    tensors = [Tensor("t0", shape, np.uint8)]
    for number in range(1, count + 1):
        first, *rest = tensors[-1].shape
        tensors.append(Tensor(f"t{number}", (*rest, first), np.uint8))
    op = Transpose((*range(1, len(shape)), 0))
    layers = tuple(Layer(f"turn{n}", op, (f"t{n}",), (f"t{n + 1}",)) for n in range(count))
    return Network({x.name: x for x in tensors}, layers, ("t0",), (tensors[-1].name,))


def filled(value):
    """A frame for `tests.user_layers.chain`."""
    return np.full((1, 2, 3), value, np.float32)


def value_of(output):
    (value,) = set(np.frombuffer(output, np.float32).tolist())
    return value


class Gate:
    """A layer that adds 1, but holds each frame until it is let through."""

    def __init__(self):
        self._arrivals, self._passes = threading.Semaphore(0), threading.Semaphore(0)
        self.seen = []

    def layer(self, x):
        self.seen.append(float(x.flat[0]))
        self._arrivals.release()
        assert self._passes.acquire(timeout=PATIENCE)
        return x + 1

    def await_arrival(self):
        assert self._arrivals.acquire(timeout=PATIENCE)

    def let_through(self, count=1):
        self._passes.release(count)


def python_stages(*functions, **attributes):
    """An ExecutionObject for each function, in groups 1, 2 and so on."""
    layers = {f"type{number}": function for number, function in enumerate(functions)}
    network, udl = chain(*layers), registry_of(**layers)
    attributes["layer_index_to_layer_group_id"] = {n: n + 1 for n in range(len(functions))}
    return [
        executor_of(network, group=number + 1, attributes=attributes, udl=udl).at(0)
        for number in range(len(functions))
    ]


def thread_ids():
    return {thread.id for thread in psutil.Process().threads()}


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def run_script(source, *arguments, **options):
    """Run Python with this module's names imported, and give its output if it ends cleanly."""
    root = str(Path(__file__).resolve().parents[2])
    prelude = f"import os, sys; sys.path.insert(0, {root!r})\nfrom tests.runtime.rigs import *\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(source), *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=2 * PATIENCE, check=False, **options
    )
    # onnxruntime says this under wine, where it finds no display.
    complaints = result.stderr.replace("Failed to create DXGI factory.\n", "")
    assert (result.returncode, complaints) == (0, ""), f"{result.returncode}: {result.stderr}"
    return result.stdout


def python_session(function, **options):
    return tidl.Session(chain("f"), udl=registry_of(f=function), **options)
