"""Runs a network on NumPy arrays."""

from __future__ import annotations

import threading

import numpy as np

from tidl.backends.options import resolve_settings
from tidl.backends.program import Program
from tidl.backends.udl.binding import BoundWorkspace
from tidl.runtime.frames import contiguous_inputs, fillable_outputs


class Session:
    def __init__(
        self, network, devices=None, threads=None, options=(), udl=None,
        backends=("CpuAcc", "CpuRef"),
    ):
        self.network = network
        program = Program(network, resolve_settings(options, backends, threads=threads or 1))
        self.placement = program.placement
        self._bound = BoundWorkspace(program, udl)
        self._lock = threading.Lock()

    def run(self, frame, *, out=None):
        inputs = contiguous_inputs(self.network.inputs, frame)
        if out is None:
            out = [np.empty(tensor.shape, tensor.dtype) for tensor in self.network.outputs]
        outputs = fillable_outputs(self.network.outputs, out)
        with self._lock:
            self._bound.workspace.run(inputs + outputs)
        return outputs

    def stream(self, frames):
        return (self.run(frame) for frame in frames)

    def close(self):
        self._bound.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
