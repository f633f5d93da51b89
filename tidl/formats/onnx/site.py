"""What one node's converter sees of the model and of the network under construction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tidl.formats.builder import Builder, Scope, carrier, role
from tidl.formats.onnx.model import Node, Unreadable
from tidl.formats.onnx.values import Constant, Lost, QuantizedConstant, Skipped, Value
from tidl.graph.errors import TidlError, require
from tidl.graph.network import Layer, unused_name
from tidl.graph.ops import Pointwise, Reshape, Transpose
from tidl.graph.passes.copies import is_conversion, rewired
from tidl.graph.tensor import FLOAT32, FLOATS, INT32, Array, Encoding, Tensor

Result = Tensor | Array | QuantizedConstant


@dataclass
class Reading:
    """What the nodes so far have left for the next."""

    builder: Builder
    opset: int
    outputs: tuple[str, ...]
    values: dict[str, Value]
    layer_names: set[str] = field(default_factory=set)
    masks: dict[str, Tensor] = field(default_factory=dict)
    """For each tensor that derives from a padded list, which of its elements are real."""
    dequantized: dict[str, Tensor] = field(default_factory=dict)
    """The bytes of each dequantized constant that follows the size."""
    wholes: dict[str, Tensor] = field(default_factory=dict)
    """The floats of each tensor of integers that was computed in floats."""
    types: dict[str, np.dtype[Any]] = field(default_factory=dict)
    """The model's own type for values that are carried in int32: that, int16 or uint16."""


class Site(Scope):
    """Gives a converter its node's inputs, and the node's names to the layers that it emits."""

    def __init__(self, reading: Reading, node: Node) -> None:
        super().__init__(reading.builder, node.name)
        self.node, self.opset, self._reading = node, reading.opset, reading
        self._start = len(self.builder.layers)

    def has(self, position: int) -> bool:
        return position < len(self.node.inputs) and bool(self.node.inputs[position])

    def is_constant(self, position: int) -> bool:
        """Whether it is known at load, and the same at every size."""
        return not isinstance(self.value(position), Tensor)

    def follows_size(self, position: int) -> bool:
        """Whether it is a constant that depends on an open axis. Its value is then a tensor."""
        value = self.value(position)
        return isinstance(value, Tensor) and value.name in self.builder.recipes

    def value(self, position: int) -> Result:
        require(self.has(position), f"needs input {position + 1}, which the file leaves out")
        name = self.node.inputs[position]
        value = self._reading.values.get(name)
        if value is None:
            raise TidlError(f"reads {name!r}, which the file does not hold; export the model again")
        if isinstance(value, Unreadable):
            raise TidlError(f"its input {name!r} {value.problem}")
        if isinstance(value, Lost):
            raise Skipped
        return value

    def stated_type(self, position: int) -> np.dtype[Any]:
        """An input's type. For 16-bit integers it is not the one that carries them."""
        value = self.value(position)
        dtype = FLOAT32 if isinstance(value, QuantizedConstant) else value.dtype
        return self._reading.types.get(self.node.inputs[position], dtype)

    def state_type(self, dtype: np.dtype[Any]) -> None:
        """For a node whose result need not have an input's type."""
        if carrier(dtype) == INT32:
            self._reading.types[self.node.outputs[0]] = dtype

    def _inherit_type(self, name: str) -> None:
        """From the first input that is carried in int32, since indices come after the data."""
        values, types = self._reading.values, self._reading.types
        for source in self.node.inputs:
            value = values.get(source)
            if isinstance(value, Tensor | np.ndarray) and carrier(value.dtype) == INT32:
                types.setdefault(name, types.get(source, value.dtype))

    def frozen(self, position: int) -> Constant:
        """Taking one that follows the size holds the network to sizes where it stays the same."""
        value = self.value(position)
        if isinstance(value, Tensor) and self.follows_size(position):
            return self.builder.held(value.name)
        if isinstance(value, Tensor):
            raise TidlError(
                f"needs {value.name!r} to be a constant, but it depends on an input; "
                "export the model with that value fixed"
            )
        return value

    def constant(self, position: int) -> Array:
        value = self.frozen(position)
        return value.real() if isinstance(value, QuantizedConstant) else value

    def scalar(self, position: int) -> Any:
        value = self.constant(position)
        require(value.size == 1, f"needs one number in {self.node.inputs[position]!r}")
        return value.item()

    def integers(self, position: int) -> tuple[int, ...]:
        """They are traced, where they follow the size."""
        tensor = self.stored(position) if self.follows_size(position) else None
        value = self.builder.constants[tensor.name] if tensor else self.constant(position)
        require(
            value.dtype.kind in "iu" and value.size <= 1 << 16,
            f"needs a short list of integers in {self.node.inputs[position]!r}",
        )
        return tuple(self.builder.sides(tensor) if tensor else value.ravel().tolist())

    def stored(self, position: int) -> Tensor:
        """An input for an operation that moves values, and so carries their scale along."""
        value, name = self.value(position), self.node.inputs[position]
        if isinstance(value, Tensor):
            stored = self._reading.dequantized.get(name)
            return self.dequantize(stored) if stored and self._reads_a_frame() else value
        if isinstance(value, QuantizedConstant):
            if self._reads_a_frame() and value.is_byte_tensor:
                scale, zero_point = value.scales.item(), value.zero_points.item()
                return self.dequantize(self.literal(value.integers, name, scale, zero_point))
            value = value.real()
        return self.literal(value, name)

    def _reads_a_frame(self) -> bool:
        given = filter(self.has, range(len(self.node.inputs)))
        return not all(self.is_constant(at) or self.follows_size(at) for at in given)

    def tensor(self, position: int) -> Tensor:
        """An input for arithmetic, where ONNX takes bytes as plain integers."""
        return self.relabel(self.stored(position), None, 0)

    def floats(self, position: int) -> Tensor:
        tensor = self.tensor(position)
        if tensor.dtype != FLOAT32:
            raise TidlError(f"needs floats, but {tensor.name!r} is {tensor.dtype}")
        return tensor

    def as_floats(self, position: int) -> Tensor:
        """An input of any type, as float32."""
        tensor = self.tensor(position)
        return self._reading.wholes.get(self.node.inputs[position]) or self.cast(tensor, FLOAT32)

    def as_integers(self, floats: Tensor, dtype: np.dtype[Any], position: int = 0) -> Tensor:
        """One of the node's results. Nodes that want it in floats again pass the cast by."""
        if floats.name not in self.builder.constants:
            self._reading.wholes[self.node.outputs[position]] = floats
        return self.cast(self.apply("round", floats), carrier(dtype))

    def dequantize(self, tensor: Tensor) -> Tensor:
        """Never folded here, so that a layer which moves to bytes finds a constant's own."""
        return self.emit_several(Pointwise("identity"), [tensor], [FLOATS], may_fold=False)[0]

    def dequantize_constant(self, tensor: Tensor) -> Tensor:
        """As the node's result. It follows the size, so no QuantizedConstant can hold it."""
        self._reading.dequantized[self.node.outputs[0]] = tensor
        return self.emit(Pointwise("identity"), [tensor], FLOATS)

    def relabel(self, tensor: Tensor, scale: float | None, zero_point: int) -> Tensor:
        if (tensor.scale, tensor.zero_point) == (scale, zero_point):
            return tensor
        return self.emit(Reshape(), [tensor], Encoding(tensor.dtype, scale, zero_point))

    def finish(self, results: Sequence[Result]) -> None:
        """Give the node's names to its results and its main layer."""
        builder, known, names = self.builder, self._reading.values, {}
        values: dict[str, Value] = {}
        own = {name for layer in builder.layers[self._start :] for name in layer.outputs}
        for name, result in zip(self.node.outputs, results, strict=False):
            if not name:
                continue
            require(name not in known, f"writes {name!r}, which already has a source")
            if isinstance(result, Tensor) and result.name in builder.recipes:
                value, recipe = builder.constants[result.name], builder.recipes[result.name]
                result = builder.define(replace(result, name=name), value, recipe)
            elif isinstance(result, Tensor) and result.name in builder.constants:
                result = builder.constants[result.name]
            elif isinstance(result, Tensor):
                if result.name not in own:
                    result = self.emit(Reshape(), [result])
                result = self._published(name, result)
                names[result.name] = name
                builder.tensors[name] = result = replace(result, name=name)
            values[name] = result
            if not isinstance(result, QuantizedConstant) and result.dtype == INT32:
                self._inherit_type(name)
        for name in filter(None, self.node.outputs[len(results) :]):
            values[name] = Unreadable(
                f"is an output of {self.node.operator} that tidl does not compute; "
                "export the model for inference, without it"
            )
        known.update(values)
        layers = builder.layers[self._start :]
        main = _main_layer(layers, results)
        for at, layer in enumerate(layers, self._start):
            wanted = self.name if layer is main else f"{self.name}/{role(layer.op)}"
            name = unused_name(wanted, self._reading.layer_names)
            builder.layers[at] = rewired(Layer(name, layer.op, layer.inputs, layer.outputs), names)

    def _published(self, name: str, result: Tensor) -> Tensor:
        """The tensor that is to bear the name of one of the node's outputs."""
        return result


def _main_layer(layers: Sequence[Layer], results: Sequence[Result]) -> Layer | None:
    """The last that works towards the first result, rather than reshaping or converting."""
    producers = {name: layer for layer in layers for name in layer.outputs}
    first = results[0] if results else None
    last = layer = producers.get(first.name) if isinstance(first, Tensor) else None
    while layer and (isinstance(layer.op, Reshape | Transpose) or is_conversion(layer)):
        layer = producers.get(layer.inputs[0])
    return layer or last or next(reversed(layers), None)
