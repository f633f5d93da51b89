"""The growing graph, and the view of it that one operator's converter has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tidl.formats.arguments import (
    ShapeFunctions,
)
from tidl.formats.tflite.schema import ModelRecord, OperatorRecord, TensorRecord
from tidl.graph.errors import require
from tidl.graph.limits import MAX_LAYERS, MAX_LOAD_BYTES, MAX_OPERANDS
from tidl.graph.network import Layer, Network, check_operation, unused_name
from tidl.graph.ops import Operation, Pointwise, Reshape, UserDefined
from tidl.graph.passes.pruning import drop_unused_layers
from tidl.graph.tensor import FLOAT32, INT8, UINT8, Array, Tensor

# Folding computes in 64 bits, on temporaries.
_FOLDING_COST = 8
_LARGEST_FOLD = 1 << 24


class Builder:
    """Shapes are worked out from the inputs', as LiteRT does; the recorded ones can be stale."""

    def __init__(self, model: ModelRecord, udl_shapes: ShapeFunctions) -> None:
        self.records = model.tensors
        self.udl_shapes = udl_shapes
        self.tensors: dict[str, Tensor] = {}
        self.constants: dict[str, Array] = {}
        self.stored = {record.name: record for record in model.tensors if record.is_constant}
        """Constants in the file's forms, which include float16 and scales per channel."""
        self.layers: list[Layer] = []
        self.producers: dict[str, Layer] = {}
        self.batched: dict[str, tuple[Tensor, list[int], list[list[int]]]] = {}
        """For each output of SPACE_TO_BATCH_ND: its source, block and pads."""
        self.resized = False
        """Whether an input's shape differs from the recorded one."""
        self._taken = {record.name for record in model.tensors}
        self._spent = 0

    def spend(self, size: int) -> None:
        """Count bytes that loading derives from the file."""
        self._spent += size
        require(self._spent <= MAX_LOAD_BYTES, f"loading needs over {MAX_LOAD_BYTES:,} bytes")

    def fresh_name(self, wanted: str) -> str:
        return unused_name(wanted, self._taken)

    def knows(self, name: str) -> bool:
        return name in self.tensors or name in self.stored

    def define(self, tensor: Tensor, value: Array | None = None) -> Tensor:
        require(tensor.name not in self.tensors, f"tensor {tensor.name!r} has two sources")
        self.tensors[tensor.name] = tensor
        if value is not None:
            self.constants[tensor.name] = value
        return tensor

    def tensor(self, record: TensorRecord) -> Tensor:
        if record.name in self.tensors:
            return self.tensors[record.name]
        require(record.name in self.stored, f"reads {record.name!r} before it is computed")
        return self.define(describe(record, record.shape), self.stored[record.name].value())

    def add(
        self, name: str, op: Operation, inputs: Sequence[Tensor], outputs: list[Tensor]
    ) -> None:
        """Append a layer, or compute it now if it reads only constants."""
        work = check_operation(op, inputs, outputs)
        if (
            all(tensor.name in self.constants for tensor in inputs)
            and work <= _LARGEST_FOLD
            and not isinstance(op, UserDefined)
        ):
            self.spend(_FOLDING_COST * work)
            values = op.compute([self.constants[tensor.name] for tensor in inputs], inputs, outputs)
            for tensor, value in zip(outputs, values, strict=True):
                self.define(tensor, np.asarray(value))
            return
        require(len(self.layers) < MAX_LAYERS, f"the network has over {MAX_LAYERS:,} layers")
        names = tuple(self.define(tensor).name for tensor in outputs)
        layer = Layer(name, op, tuple(tensor.name for tensor in inputs), names)
        self.layers.append(layer)
        self.producers.update(dict.fromkeys(names, layer))

    def network(self, inputs: Sequence[str], outputs: Sequence[str]) -> Network:
        graph = (tuple(self.layers), tuple(inputs), tuple(outputs))
        return drop_unused_layers(Network(self.tensors, *graph, self.constants))


def describe(record: TensorRecord, shape: Sequence[int]) -> Tensor:
    # Converters leave scales on float tensors, and zero scales on plain bytes.
    if record.dtype not in (INT8, UINT8) or not record.scales[:2].any():
        return Tensor(record.name, tuple(shape), record.dtype)
    require(
        len(record.scales) == len(record.zero_points) == 1,
        f"tensor {record.name!r} needs one scale and one zero point; only weights may have more",
    )
    return Tensor(record.name, tuple(shape), record.dtype, record.scales[0], record.zero_points[0])


class Node:
    """One operator. It has no name in the file, so it takes its first output's."""

    def __init__(self, builder: Builder, operator: OperatorRecord) -> None:
        self.builder, self.operator, self.kind = builder, operator, operator.kind
        self.unread = dict(operator.options)
        """Options that the converter has not looked at. Any that remain are a refusal."""
        self.name = builder.records[operator.outputs[0]].name

    def option(self, name: str, default: Any = 0) -> Any:
        self.unread.pop(name, None)
        return self.operator.options.get(name, default)

    def accept(self, *names: str) -> None:
        """Pass over options that only repeat the tensors, or concern types that we refuse."""
        for name in names:
            self.option(name)

    def has_input(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] >= 0

    def record(self, position: int) -> TensorRecord:
        require(self.has_input(position), f"input {position} is missing")
        return self.builder.records[self.operator.inputs[position]]

    def input(self, position: int = 0, rank: int | None = None) -> Tensor:
        tensor = self.builder.tensor(self.record(position))
        require(
            rank in (None, len(tensor.shape)),
            f"input {tensor.name!r} needs {rank} axes, not {tensor.shape}",
        )
        return tensor

    def inputs(self) -> list[Tensor]:
        return [self.input(position) for position in range(max(len(self.operator.inputs), 1))]

    def is_constant(self, position: int) -> bool:
        name, builder = self.record(position).name, self.builder
        return name in (builder.constants if name in builder.tensors else builder.stored)

    def constant(self, position: int) -> Array:
        record = self.record(position)
        require(self.is_constant(position), f"input {record.name!r} must be a constant")
        folded = self.builder.constants.get(record.name)
        return self.builder.stored[record.name].value() if folded is None else folded

    def integers(self, position: int, count: int | None = None) -> list[int]:
        value = self.constant(position)
        require(
            value.dtype.kind == "i" and value.size <= MAX_OPERANDS and count in (None, value.size),
            f"input {self.record(position).name!r} must be {count or 'a few'} integers, "
            f"not {value.dtype} {value.shape}",
        )
        return list(value.ravel().tolist())

    def pairs(self, position: int, count: int) -> list[list[int]]:
        values = self.integers(position, 2 * count)
        return [values[2 * at : 2 * at + 2] for at in range(count)]

    def output(self, shape: Sequence[int], position: int = 0) -> Tensor:
        require(position < len(self.operator.outputs), f"output {position} is missing")
        return describe(self.builder.records[self.operator.outputs[position]], shape)

    def emit(self, op: Operation, inputs: Sequence[Tensor], *shapes: Sequence[int]) -> None:
        """Add the layer that gives the operator's outputs."""
        outputs = [self.output(shape, position) for position, shape in enumerate(shapes)]
        self.builder.add(self.name, op, inputs, outputs)

    def emit_activated(
        self, op: Operation, inputs: Sequence[Tensor], output: Tensor, activation: Pointwise | None
    ) -> None:
        if activation is None:
            self.builder.add(self.name, op, inputs, [output])
            return
        before = replace(output, name=self.builder.fresh_name(f"{self.name}/linear"))
        self.builder.add(self.name, op, inputs, [before])
        name = self.builder.fresh_name(f"{self.name}/{activation.function}")
        self.builder.add(name, activation, [before], [output])

    def emit_constant(self, value: Array) -> None:
        output = self.output(value.shape)
        self.builder.spend(output.nbytes)
        self.builder.define(output, value.astype(output.dtype, copy=False))

    def step(
        self, op: Operation, inputs: Sequence[Tensor], shape: Sequence[int], real: bool = False
    ) -> Tensor:
        """Add a layer on the way. Its output is float32, or else typed as its first input is."""
        name = self.builder.fresh_name(f"{self.name}/{op.kind}")
        like = Tensor(name, (), FLOAT32) if real else inputs[0]
        output = replace(like, name=name, shape=tuple(shape))
        self.builder.add(name, op, inputs, [output])
        return output

    def reshaped(self, source: Tensor, shape: Sequence[int]) -> Tensor:
        return source if source.shape == tuple(shape) else self.step(Reshape(), [source], shape)

    def scalar(self, value: float) -> Tensor:
        name = self.builder.fresh_name(f"{self.name}/constant")
        return self.builder.define(Tensor(name, (), FLOAT32), np.array(value, np.float32))
