"""The network under construction, and the view of it that one node's converter has."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tidl.formats.onnx.model import Node, Unreadable
from tidl.formats.onnx.values import Constant, Lost, QuantizedConstant, Skipped, Value
from tidl.graph.cost import layer_work
from tidl.graph.errors import TidlError, require
from tidl.graph.limits import MAX_LOAD_BYTES
from tidl.graph.network import Layer, check_operation, unused_name
from tidl.graph.ops import Elementwise, Operation, Pointwise, Reshape, Transpose, UserDefined
from tidl.graph.passes.copies import is_conversion
from tidl.graph.shapes import common_shape
from tidl.graph.tensor import FLOAT32, Array, Tensor

Result = Tensor | Array | QuantizedConstant

_MOST_FOLDED_WORK = 1 << 30


@dataclass
class Draft:
    opset: int
    tensor_names: set[str]
    outputs: tuple[str, ...] = ()
    layer_names: set[str] = field(default_factory=set)
    values: dict[str, Value] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    layers: list[Layer] = field(default_factory=list)
    masks: dict[str, Tensor] = field(default_factory=dict)
    """For each tensor that derives from a padded list, which of its elements are real."""
    folded_bytes: int = 0
    folded_work: int = 0


def computed_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return FLOAT32 if dtype.kind == "f" else dtype


class Site:
    """Gives a converter its node's inputs, and takes the layers that it emits."""

    def __init__(self, draft: Draft, node: Node) -> None:
        self.node, self.opset = node, draft.opset
        self._draft = draft
        self._layers: list[Layer] = []

    def has(self, position: int) -> bool:
        return position < len(self.node.inputs) and bool(self.node.inputs[position])

    def is_constant(self, position: int) -> bool:
        return not isinstance(self.value(position), Tensor)

    def value(self, position: int) -> Result:
        require(self.has(position), f"needs input {position + 1}, which the file leaves out")
        name = self.node.inputs[position]
        value = self._draft.values.get(name)
        if value is None:
            raise TidlError(f"reads {name!r}, which the file does not hold; export the model again")
        if isinstance(value, Unreadable):
            raise TidlError(f"its input {name!r} {value.problem}")
        if isinstance(value, Lost):
            raise Skipped
        return value

    def frozen(self, position: int) -> Constant:
        value = self.value(position)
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
        value = self.constant(position)
        require(
            value.dtype.kind in "iu" and value.size <= 1 << 16,
            f"needs a short list of integers in {self.node.inputs[position]!r}",
        )
        return tuple(value.ravel().tolist())

    def stored(self, position: int) -> Tensor:
        """An input for an operation that moves values, and so carries their scale along."""
        value, name = self.value(position), self.node.inputs[position]
        if isinstance(value, Tensor):
            return value
        if isinstance(value, QuantizedConstant):
            is_mixed = not all(
                map(self.is_constant, filter(self.has, range(len(self.node.inputs))))
            )
            if is_mixed and value.is_byte_tensor:
                scale, zero_point = value.scales.item(), value.zero_points.item()
                return self.dequantize(self.literal(value.integers, name, scale, zero_point))
            value = value.real()
        return self.literal(value, name)

    def tensor(self, position: int) -> Tensor:
        """An input for arithmetic, where ONNX takes bytes as plain integers."""
        return self.relabel(self.stored(position), None, 0)

    def floats(self, position: int) -> Tensor:
        tensor = self.tensor(position)
        require(tensor.dtype == FLOAT32, f"needs floats, but {tensor.name!r} is {tensor.dtype}")
        return tensor

    def literal(
        self, value: ArrayLike, name: str = "", scale: float | None = None, zero_point: int = 0
    ) -> Tensor:
        array = np.asarray(value)
        array = array.astype(computed_type(array.dtype), copy=False)
        if not name or name in self._draft.tensors:
            name = self._new_name(name or f"{self.node.name}/constant")
        tensor = Tensor(name, array.shape, array.dtype, scale, zero_point)
        self._draft.tensors[name], self._draft.constants[name] = tensor, array
        return tensor

    def dequantize(self, tensor: Tensor) -> Tensor:
        """Never folded here, so that a layer which moves to bytes finds a constant's own."""
        return self._append(Pointwise("identity"), [tensor], [(tensor.shape, FLOAT32)])[0]

    def relabel(self, tensor: Tensor, scale: float | None, zero_point: int) -> Tensor:
        if (tensor.scale, tensor.zero_point) == (scale, zero_point):
            return tensor
        return self.emit(Reshape(), [tensor], tensor.shape, tensor.dtype, scale, zero_point)

    def emit(
        self,
        op: Operation,
        inputs: Sequence[Tensor],
        shape: Iterable[int],
        dtype: DTypeLike | None = None,
        scale: float | None = None,
        zero_point: int = 0,
    ) -> Tensor:
        """Without a `dtype`, the result is encoded as the first input is."""
        first = inputs[0]
        own = (first.dtype, first.scale, first.zero_point)
        encoding = own if dtype is None else (dtype, scale, zero_point)
        return self.emit_several(op, inputs, [(tuple(shape), *encoding)])[0]

    def emit_several(
        self, op: Operation, inputs: Sequence[Tensor], outputs: Sequence[tuple[Any, ...]]
    ) -> list[Tensor]:
        """Outputs are a Tensor's fields after its name. Work on constants is done at once."""
        results = self._append(op, inputs, outputs)
        constants = self._draft.constants
        if all(t.name in constants for t in inputs) and not isinstance(op, UserDefined):
            self._layers.pop()
            self._draft.folded_work += layer_work(op, inputs, results)
            require(
                self._draft.folded_work <= _MOST_FOLDED_WORK,
                f"computing the model's constants takes over {_MOST_FOLDED_WORK:,} operations",
            )
            self.reserve(sum(tensor.nbytes for tensor in results))
            values = op.compute([constants[t.name] for t in inputs], inputs, results)
            constants.update((t.name, np.asarray(v)) for t, v in zip(results, values, strict=True))
        return results

    def reserve(self, size: int) -> None:
        """Count bytes of constants that are about to be computed."""
        self._draft.folded_bytes += size
        require(
            self._draft.folded_bytes <= MAX_LOAD_BYTES,
            f"the constants that the model computes pass the limit of {MAX_LOAD_BYTES:,} bytes",
        )

    def reshape(self, tensor: Tensor, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        return tensor if shape == tensor.shape else self.emit(Reshape(), [tensor], shape)

    def transpose(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        return self.emit(Transpose(tuple(order)), [tensor], [tensor.shape[axis] for axis in order])

    def apply(self, function: str, tensor: Tensor, *parameters: float) -> Tensor:
        return self.emit(Pointwise(function, parameters), [tensor], tensor.shape)

    def combine(
        self, function: str, *operands: Tensor | ArrayLike, dtype: DTypeLike | None = None
    ) -> Tensor:
        tensors = [x if isinstance(x, Tensor) else self.literal(x) for x in operands]
        return self.emit(Elementwise(function), tensors, common_shape(tensors), dtype)

    def finish(self, results: Sequence[Result]) -> None:
        """Give the node's names to its results and its main layer, and add it to the draft."""
        draft, names = self._draft, {}
        values: dict[str, Value] = {}
        own = {name for layer in self._layers for name in layer.outputs}
        for name, result in zip(self.node.outputs, results, strict=False):
            if not name:
                continue
            require(name not in draft.values, f"writes {name!r}, which already has a source")
            if isinstance(result, Tensor) and result.name in draft.constants:
                result = draft.constants[result.name]
            elif isinstance(result, Tensor):
                if result.name not in own:
                    result = self.emit(Reshape(), [result], result.shape)
                result = self._published(name, result)
                names[result.name] = name
                draft.tensors[name] = result = replace(result, name=name)
            values[name] = result
        for name in filter(None, self.node.outputs[len(results) :]):
            values[name] = Unreadable(
                f"is an output of {self.node.operator} that tidl does not compute; "
                "export the model for inference, without it"
            )
        draft.values.update(values)
        self._add_layers(names, self._main_layer(results))

    def _published(self, name: str, result: Tensor) -> Tensor:
        """The tensor that is to bear the name of one of the node's outputs."""
        return result

    def _main_layer(self, results: Sequence[Result]) -> Layer | None:
        """The last that works towards the first result, rather than reshaping or converting."""
        producers = {name: layer for layer in self._layers for name in layer.outputs}
        first = results[0] if results else None
        last = layer = producers.get(first.name) if isinstance(first, Tensor) else None
        while layer and (isinstance(layer.op, Reshape | Transpose) or is_conversion(layer)):
            layer = producers.get(layer.inputs[0])
        return layer or last

    def _add_layers(self, names: dict[str, str], main: Layer | None) -> None:
        for layer in self._layers:
            is_main = layer is (main or self._layers[-1])
            wanted = self.node.name if is_main else f"{self.node.name}/{layer.name}"
            inputs, outputs = (
                tuple(names.get(n, n) for n in x) for x in (layer.inputs, layer.outputs)
            )
            name = unused_name(wanted, self._draft.layer_names)
            self._draft.layers.append(Layer(name, layer.op, inputs, outputs))

    def _append(
        self, op: Operation, inputs: Sequence[Tensor], outputs: Sequence[tuple[Any, ...]]
    ) -> list[Tensor]:
        role = getattr(op, "function", type(op).__name__.lower())
        tensors = [Tensor(self._new_name(f"{self.node.name}/{role}"), *rest) for rest in outputs]
        check_operation(op, inputs, tensors)
        self._draft.tensors.update((tensor.name, tensor) for tensor in tensors)
        names = (tuple(tensor.name for tensor in side) for side in (inputs, tensors))
        self._layers.append(Layer(role, op, next(names), next(names)))
        return tensors

    def _new_name(self, wanted: str) -> str:
        return unused_name(wanted, self._draft.tensor_names)
