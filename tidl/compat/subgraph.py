"""One graph of a TFLite file, with its tensors' sizes and values, by LiteRT's rules."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tidl.compat.errors import BadState, BadValue, raised_as
from tidl.compat.sizes import AnySize
from tidl.formats.arguments import InputShapes
from tidl.formats.loading import reading
from tidl.formats.tflite.reader import translate
from tidl.formats.tflite.schema import ModelRecord, TensorRecord
from tidl.graph.errors import TidlError, allocating
from tidl.graph.network import Network
from tidl.graph.tensor import Array

Details = dict[str, Any]


class Subgraph:
    def __init__(self, model: ModelRecord, name: str, threads: int | None) -> None:
        self.model, self._name, self._threads = model, name, threads
        self._shapes = {at: record.shape for at, record in enumerate(model.tensors)}
        self._sizes = self._cut_at(None)
        self._inner: dict[int, AnySize] = {}
        # Those of the inputs and outputs. Views of them stay valid until the next resizing.
        self._buffers: dict[int, Array] = {}

    def details(self, index: int) -> Details:
        record = self._record(index)
        shape, scales, zeros = self._shapes[index], record.scales, record.zero_points
        opened = [-1 if axis in record.open_axes else x for axis, x in enumerate(record.shape)]
        is_per_tensor = len(scales) == len(zeros) == 1
        return {
            "name": record.name,
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(opened if record.open_axes else shape, np.int32),
            "dtype": record.dtype.type,
            "quantization": (float(scales[0]), int(zeros[0])) if is_per_tensor else (0.0, 0),
            "quantization_parameters": {
                "scales": scales.astype(np.float32),
                "zero_points": zeros.astype(np.int32),
                "quantized_dimension": record.channel_axis if len(scales) else 0,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }

    def resize(self, index: int, size: Sequence[int] | Array, strict: bool) -> None:
        record, shape = self._input(index), tuple(map(operator.index, size))
        if len(shape) != len(record.shape) or min(shape, default=1) < 1:
            raise BadValue(f"{record.name!r} needs {len(record.shape)} sides from 1, not {shape}")
        for axis, (side, own) in enumerate(zip(shape, record.shape, strict=True)):
            if strict and side != own and axis not in record.open_axes:
                raise BadState(
                    f"axis {axis} of {record.name!r} is fixed at {own}, unless strict=False"
                )
        if shape != self._shapes[index]:
            self._shapes[index], self._buffers = shape, {}

    def allocate(self) -> None:
        if self._buffers:
            return
        model = self.model
        inputs = {model.tensors[at]: self._shapes[at] for at in model.inputs}
        with raised_as(BadState), allocating("the model's inputs and outputs"):
            try:
                network = self._sizes.network({x.name: shape for x, shape in inputs.items()})
            except TidlError:
                # A file gives its open axes a side of 1, which the program has yet to resize.
                if not any(any(x.open_axes) and x.shape == shape for x, shape in inputs.items()):
                    raise
                self._sizes.add({})
            else:
                for at, record in enumerate(model.tensors):
                    if record.name in network.tensors and not record.is_constant:
                        self._shapes[at] = tuple(map(int, network.tensors[record.name].shape))
            edges = (*model.inputs, *model.outputs)
            self._buffers = {
                at: np.zeros(self._shapes[at], model.tensors[at].dtype) for at in edges
            }

    def set(self, index: int, value: ArrayLike) -> None:
        record, array = self._input(index), np.asarray(value)
        buffer = self.view(index)
        if (array.dtype, array.shape) != (buffer.dtype, buffer.shape):
            raise BadValue(
                f"input {index}, {record.name!r}, must be {buffer.dtype} {buffer.shape}, "
                f"not {array.dtype} {array.shape}"
            )
        buffer[...] = array

    def view(self, index: int) -> Array:
        """An inner tensor has no buffer, so the graph is cut there and run on the inputs."""
        record = self._record(index)
        if index in self._buffers:
            return self._buffers[index]
        if record.is_constant and record.sparsity is None:
            return record.stored(record.shape)
        if not self._buffers:
            raise BadValue(f"{record.name!r} has no memory yet; call allocate_tensors() first")
        with raised_as(BadValue):
            sizes = self._inner.setdefault(index, self._cut_at([record.name]))
            return sizes.run(self._frame())[0]

    def invoke(self) -> None:
        if not self._buffers:
            raise BadState("the tensors have no memory yet; call allocate_tensors() first")
        try:
            outputs = self._sizes.run(self._frame())
        except TidlError as error:
            raise BadState(str(error)) from error.__cause__
        for index, array in zip(self.model.outputs, outputs, strict=True):
            self._buffers[index][...] = array

    def _frame(self) -> dict[str, Array]:
        return {self.model.tensors[at].name: self._buffers[at] for at in self.model.inputs}

    def _cut_at(self, outputs: list[str] | None) -> AnySize:
        return AnySize(partial(_read, self.model, self._name, outputs), self._threads)

    def _record(self, index: int) -> TensorRecord:
        if not 0 <= index < len(self.model.tensors):
            raise BadValue(f"there is no tensor {index}, only 0 to {len(self.model.tensors) - 1}")
        return self.model.tensors[index]

    def _input(self, index: int) -> TensorRecord:
        if index not in self.model.inputs:
            raise BadValue(f"tensor {index} is not one of the inputs {list(self.model.inputs)}")
        return self.model.tensors[index]


def _read(model: ModelRecord, name: str, outputs: list[str] | None, shapes: InputShapes) -> Network:
    with reading(name):
        return translate(model, shapes, outputs, {})
