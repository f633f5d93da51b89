"""What one operator's converter sees of the model and of the network under construction."""

from __future__ import annotations

import math
from typing import Any

from tidl.formats.arguments import ShapeFunctions
from tidl.formats.builder import Builder, Scope, carrier
from tidl.formats.empty import tensor_or_empty
from tidl.formats.tflite.arithmetic import Bounds, clamping, fused_bounds
from tidl.formats.tflite.schema import ModelRecord, OperatorRecord, TensorRecord
from tidl.formats.tflite.sparsity import densified
from tidl.graph.errors import require
from tidl.graph.limits import MAX_OPERANDS
from tidl.graph.network import Layer
from tidl.graph.ops import Operation
from tidl.graph.ops.base import Tensors
from tidl.graph.tensor import EDGE_TYPES, FLOATS, INT8, INT16, UINT8, Array, Encoding, Tensor


class Reading:
    """Shapes are worked out from the inputs', as LiteRT does; the recorded ones can be stale."""

    def __init__(self, model: ModelRecord, udl_shapes: ShapeFunctions) -> None:
        self.records = model.tensors
        self.udl_shapes = udl_shapes
        self.builder = Builder(record.name for record in model.tensors)
        self.stored = {record.name: record for record in model.tensors if record.is_constant}
        """Constants in the file's forms, which include float16 and scales per channel."""
        self.producers: dict[str, Layer] = {}
        """The last layer of each operator, by its output."""
        self.batched: dict[str, tuple[Tensor, list[int], list[list[int]]]] = {}
        """For each output of SPACE_TO_BATCH_ND: its source, block and pads."""
        self.resized = False
        """Whether an input's shape differs from the recorded one."""

    def knows(self, name: str) -> bool:
        return name in self.builder.tensors or name in self.stored

    def tensor(self, record: TensorRecord) -> Tensor:
        if record.name in self.builder.tensors:
            return self.builder.tensors[record.name]
        require(record.name in self.stored, f"reads {record.name!r} before it is computed")
        value, encoding = self.value(record.name), carried_encoding(record)
        tensor = tensor_or_empty(record.name, record.shape, encoding)
        self.builder.reserve(0 if value.dtype == tensor.dtype else tensor.nbytes)
        return self.builder.define(tensor, value.astype(tensor.dtype, copy=False))

    def dense(self, name: str) -> TensorRecord:
        record = self.stored[name]
        if record.sparsity is not None:
            require(all(side > 0 for side in record.shape), f"{record.shape} is not a shape")
            self.builder.reserve(record.dtype.itemsize * math.prod(record.shape))
            self.stored[name] = densified(record)
        return self.stored[name]

    def value(self, name: str) -> Array:
        record = self.dense(name)
        return record.stored(record.shape)


def stated_encoding(record: TensorRecord) -> Encoding:
    # Converters leave scales on float tensors, and zero scales on plain bytes.
    if record.dtype not in (INT8, UINT8, INT16) or not record.scales[:2].any():
        return Encoding(record.dtype)
    require(
        len(record.scales) == len(record.zero_points) == 1,
        f"tensor {record.name!r} needs one scale and one zero point; only weights may have more",
    )
    return Encoding(record.dtype, float(record.scales[0]), int(record.zero_points[0]))


def carried_encoding(record: TensorRecord) -> Encoding:
    """The steps of a quantized int16 tensor are carried in float32."""
    stated = stated_encoding(record)
    if stated.dtype not in EDGE_TYPES:
        return stated
    return FLOATS if stated.scale else Encoding(carrier(stated.dtype))


class Node(Scope):
    """One operator. It has no name in the file, so it takes its first output's."""

    def __init__(self, reading: Reading, operator: OperatorRecord) -> None:
        super().__init__(reading.builder, reading.records[operator.outputs[0]].name)
        self.reading, self.operator, self.kind = reading, operator, operator.kind
        self.unread = dict(operator.options)
        """Options that the converter has not looked at. Any that remain are a refusal."""

    def option(self, name: str, default: Any = 0) -> Any:
        self.unread.pop(name, None)
        return self.operator.options.get(name, default)

    def accept(self, *names: str) -> None:
        """Pass over options that LiteRT does not read, or that change only its rounding."""
        for name in names:
            self.option(name)

    def repeats(self, name: str, value: int) -> None:
        """An option that says again what the operands do, and so must agree with them."""
        stated = self.option(name, value)
        require(stated == value, f"its option {name} is {stated}, but its operands say {value}")

    def has_input(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] >= 0

    def record(self, position: int) -> TensorRecord:
        require(self.has_input(position), f"input {position} is missing")
        return self.reading.records[self.operator.inputs[position]]

    def input(self, position: int = 0, rank: int | None = None) -> Tensor:
        tensor = self.reading.tensor(self.record(position))
        require(
            rank in (None, len(tensor.shape)),
            f"input {tensor.name!r} needs {rank} axes, not {tensor.shape}",
        )
        return tensor

    def inputs(self) -> list[Tensor]:
        return [self.input(position) for position in range(max(len(self.operator.inputs), 1))]

    def is_constant(self, position: int) -> bool:
        name, builder = self.record(position).name, self.builder
        return name in (builder.constants if name in builder.tensors else self.reading.stored)

    def constant(self, position: int) -> Array:
        """Taking one that follows the size holds the network to sizes where it stays the same."""
        name = self.record(position).name
        return (
            self.builder.held(name) if self.follows_size(position) else self.first_value(position)
        )

    def follows_size(self, position: int) -> bool:
        return self.record(position).name in self.builder.recipes

    def first_value(self, position: int) -> Array:
        """A constant at the first size, for its type and rank."""
        record = self.record(position)
        require(self.is_constant(position), f"input {record.name!r} must be a constant")
        folded = self.builder.constants.get(record.name)
        return self.reading.value(record.name) if folded is None else folded

    def integers(self, position: int, count: int | None = None) -> list[int]:
        """They are traced, where they follow the size."""
        value = self.first_value(position)
        require(
            value.dtype.kind == "i" and value.size <= MAX_OPERANDS and count in (None, value.size),
            f"input {self.record(position).name!r} must be {count or 'a few'} integers, "
            f"not {value.dtype} {value.shape}",
        )
        if self.follows_size(position):
            return self.builder.sides(self.input(position))
        return list(value.ravel().tolist())

    def pairs(self, position: int, count: int) -> list[list[int]]:
        values = self.integers(position, 2 * count)
        return [values[2 * at : 2 * at + 2] for at in range(count)]

    def output_record(self, position: int = 0) -> TensorRecord:
        return self.reading.records[self.operator.outputs[position]]

    def output(self, position: int = 0) -> Tensor:
        """An output's name and encoding. It has no shape yet."""
        record = self.output_record(position)
        return Tensor(record.name, (), *carried_encoding(record))

    def finish(self, op: Operation, inputs: Tensors, *outputs: Tensor, name: str = "") -> None:
        """Add the layer that gives these outputs, or else all the operator's."""
        outputs = outputs or tuple(map(self.output, range(len(self.operator.outputs))))
        self.builder.add(name or self.name, op, inputs, [(x.name, x.encoding) for x in outputs])
        if outputs[0].name not in self.builder.constants:
            self.reading.producers[outputs[0].name] = self.builder.layers[-1]

    def finish_activated(self, op: Operation, inputs: Tensors) -> None:
        """With the fused activation as a layer of its own, unless it changes nothing."""
        activation = clamping(self.fused_bounds(), self.output())
        if activation is None:
            self.finish(op, inputs)
            return
        before = self.builder.fresh_name(f"{self.name}/linear")
        linear = self.builder.add(self.name, op, inputs, [(before, self.output().encoding)])
        name = self.builder.fresh_name(f"{self.name}/{activation.function}")
        self.finish(activation, linear, name=name)

    def finish_constant(self, value: Array) -> None:
        output = tensor_or_empty(self.name, value.shape, self.output().encoding)
        self.builder.define(output, value.astype(output.dtype, copy=False))

    def fused_bounds(self) -> Bounds:
        return fused_bounds(self.option("FusedActivationFunction"))
