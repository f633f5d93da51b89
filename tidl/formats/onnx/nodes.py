"""The ONNX graph that a writer builds: its nodes, its conversions, and its arithmetic on sizes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from tidl.formats.writing.writer import Writer, listed
from tidl.graph.errors import require
from tidl.graph.limits import MAX_FILE_BYTES
from tidl.graph.network import Network
from tidl.graph.ops.base import Tensors, output_shapes
from tidl.graph.sizes.formula import Formula, formula_of, formulas_in, is_open, missing_parts
from tidl.graph.sizes.resizing import Values
from tidl.graph.tensor import FLOAT32, Array, Tensor

OPSET, _IR_VERSION = 19, 9
_INT64 = np.dtype(np.int64)
_ON_SIDES = {
    "sum": "Add",
    "product": "Mul",
    "unexpanded": "Mul",
    "minimum": "Min",
    "maximum": "Max",
}


class NodeWriter(Writer):
    """Values are the names of nodes' outputs. A tensor's stored values are under its own name."""

    format = "ONNX"

    def __init__(self, network: Network, original: Network | None = None) -> None:
        super().__init__(network, original)
        self._nodes: list[onnx.NodeProto] = []
        self._arrays: dict[str, Array] = {}
        self._axes = {
            formula_of(side): (tensor, axis)
            for tensor in network.inputs
            for axis, side in enumerate(tensor.shape)
            if is_open(side)
        }
        self._now = Values({x: int(tensor.shape[at]) for x, (tensor, at) in self._axes.items()})
        self._formulas: dict[Formula, str] = {}
        self._recipe: tuple[Formula, ...] = ()
        """The one that is being written. Its tensors' shapes do not tell which sides are open."""
        self._closed: set[Formula] = set()
        self._named = set(network.tensors)
        """The values that others may yet read by their present names."""

    def serialize(self, metadata: Mapping[str, str]) -> bytes:
        network = self.network
        for guard in network.guards:
            if guard.relation == "is":
                self._close([guard.left])
        for name, recipe in network.recipes.items():
            self._add("Identity", [self._formula(recipe)], [name])
        self.write_layers()
        inputs, outputs = (list(map(self._edge, x)) for x in (network.inputs, network.outputs))
        size = sum(array.nbytes for array in self._arrays.values())
        require(size <= MAX_FILE_BYTES, f"it has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
        arrays = [numpy_helper.from_array(array, name) for name, array in self._arrays.items()]
        model = helper.make_model(
            helper.make_graph(self._nodes, "network", inputs, outputs, arrays),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
            producer_name="tidl",
        )
        helper.set_model_props(model, dict(metadata))
        return bytes(model.SerializeToString())

    def doubts(self) -> list[str]:
        closed = sorted({axis.name for axis in self._closed})
        doubt = f"ONNX cannot follow how the layers depend on the axes {listed(closed)}, so they "
        return super().doubts() + [doubt + "are fixed at their present sizes"] * bool(closed)

    def _edge(self, tensor: Tensor) -> onnx.ValueInfoProto:
        require(
            tensor.is_byte or tensor.scale is None,
            f"tensor {tensor.name!r} is quantized to {tensor.dtype}; use .tflite",
        )
        shape: list[int | str] = []
        for axis, side in enumerate(tensor.shape):
            formula = formula_of(side)
            if formula.is_number or formula in self._closed:
                shape.append(int(side))
            else:
                shape.append(formula.name if formula in self._axes else f"{tensor.name}_{axis}")
        element = helper.np_dtype_to_tensor_dtype(tensor.dtype)
        return helper.make_tensor_value_info(self.name(tensor), element, shape)

    def _add(self, op: str, inputs: Iterable[str], outputs: list[str], **attributes: Any) -> None:
        self._nodes.append(helper.make_node(op, list(inputs), outputs, outputs[0], **attributes))

    def nodes_of(self, op: str, inputs: Iterable[str], count: int, **attributes: Any) -> list[str]:
        outputs = [self.fresh(op) for _ in range(count)]
        self._add(op, inputs, outputs, **attributes)
        return outputs

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.nodes_of(op, inputs, 1, **attributes)[0]

    def constant(self, value: ArrayLike) -> str:
        self._arrays[name := self.fresh("constant")] = np.asarray(value)
        return name

    def floats(self, values: ArrayLike | None) -> str:
        return self.constant(np.asarray(values, FLOAT32))

    def integers(self, values: ArrayLike) -> str:
        return self.constant(np.asarray(values, _INT64))

    def scaled(self, values: Array, scales: Any, axis: int) -> str:
        """Weights or a bias, with a scale for each channel."""
        zeros = self.constant(np.zeros(len(scales), values.dtype))
        return self.node(
            "DequantizeLinear", self.constant(values), self.floats(scales), zeros, axis=axis
        )

    def cast(self, value: str, dtype: np.dtype[Any]) -> str:
        return self.node("Cast", value, to=helper.np_dtype_to_tensor_dtype(dtype))

    def name(self, tensor: Tensor) -> str:
        """Its stored values."""
        if tensor.name in self.constants:
            self._arrays[tensor.name] = self.constants[tensor.name]
        return tensor.name

    def _grid(self, tensor: Tensor) -> tuple[str, str]:
        return self.floats(tensor.scale), self.constant(np.array(tensor.zero_point, tensor.dtype))

    def real(self, tensor: Tensor, dtype: np.dtype[Any] | None = None) -> str:
        """Each reader gets a dequantization of its own, which runtimes then fuse into it."""
        value, own = self.name(tensor), FLOAT32 if tensor.scale else tensor.dtype
        if tensor.scale:
            value = self.node("DequantizeLinear", value, *self._grid(tensor))
        return value if dtype is None or dtype == own else self.cast(value, dtype)

    def store(self, value: str, tensor: Tensor, dtype: np.dtype[Any] = FLOAT32) -> None:
        """From real values of this type."""
        if dtype != (wanted := FLOAT32 if tensor.scale else tensor.dtype):
            value = self.cast(value, wanted)
        if tensor.scale:
            value = self.node("QuantizeLinear", value, *self._grid(tensor))
        self.keep(value, tensor)

    def keep(self, value: str, tensor: Tensor) -> None:
        """From stored values. A node that was just made for them takes the tensor's name."""
        last = self._nodes[-1].output if self._nodes else []
        if list(last) == [value] and value not in self._named:
            last[0] = tensor.name
        else:
            self._add("Identity", [value], [tensor.name])
        self._named.add(tensor.name)

    def move(
        self, op: str, source: Tensor, outputs: Tensors, *rest: str, **attributes: Any
    ) -> None:
        """On real values too: after a move of bare bytes, OpenVINO runs the next layer in float."""
        values = self.nodes_of(op, (self.real(source), *rest), len(outputs), **attributes)
        for value, output in zip(values, outputs, strict=True):
            self.store(value, output, FLOAT32 if source.scale else source.dtype)

    def relies_on(self, *sides: object) -> None:
        self._close([*formulas_in(sides), *self._recipe])

    def _close(self, formulas: Iterable[Formula]) -> None:
        parts: set[Formula] = set()
        for formula in formulas:
            for part in missing_parts(formula, parts):
                parts.add(part)
        self._closed |= parts & self._axes.keys()

    def at_other_sizes(self, sides: Sequence[int]) -> Iterator[list[int]]:
        """Their values as the open axes grow, by steps that tell any usual strides apart."""
        for growth in (0, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233):
            values = Values({axis: self._now.integer(axis) + growth for axis in self._axes})
            yield [values.integer(formula_of(side)) for side in sides]

    def side_of(self, tensor: Tensor, axis: int) -> int | str:
        if self._recipe:
            return self.node("Shape", self.name(tensor), start=axis, end=axis + 1)
        return tensor.shape[axis]

    def sides(self, sides: Sequence[Any]) -> str:
        """A vector of numbers, of open sides, and of values that hold one number each."""
        if not any(isinstance(side, str) or is_open(side) for side in sides):
            return self.integers(sides)
        return self._vector(
            [x if isinstance(x, str) else self._formula(formula_of(x)) for x in sides]
        )

    def _vector(self, values: Sequence[str]) -> str:
        return self.node("Concat", *values, axis=0)

    def floor_quotient(self, a: str, b: str) -> str:
        """Div alone rounds integers towards zero."""
        return self.node("Div", self.node("Sub", a, self.node("Mod", a, b)), b)

    def _formula(self, formula: Formula) -> str:
        """A number is a vector of one int64."""
        for part in missing_parts(formula, self._formulas):
            value = self._computed(part, [self._formulas[x] for x in part.operands])
            self._formulas[part] = value
            self._named.add(value)
        return self._formulas[formula]

    def _computed(self, formula: Formula, operands: list[str]) -> str:
        """As `Values` does, which has vouched for the formula at the present size."""
        node, now = self.node, self._now.array(formula)
        match formula.function:
            case "number":
                return self.integers([formula.number])
            case "axis":
                tensor, axis = self._axes[formula]
                return node("Shape", tensor.name, start=axis, end=axis + 1)
            case "floor_divide":
                return self.floor_quotient(*operands)
            case "array":
                return self.constant(now)
            case "scaled":
                side = node("Mul", self.cast(operands[0], FLOAT32), self.floats(formula.array))
                return self.cast(side, _INT64)
            case "element":
                flat = node("Reshape", operands[0], self.integers([-1]))
                return self.cast(node("Gather", flat, self.integers([formula.number])), _INT64)
            case "length":
                return node("Shape", operands[0], end=1)
            case "list":
                values = self.cast(self._vector(operands), now.dtype)
                return node("Reshape", values, self.integers(now.shape))
            case "range":
                return node("Range", *(node("Reshape", x, self.integers([])) for x in operands))
            case "layer":
                return self._layer(formula, operands)
        return reduce(lambda a, b: node(_ON_SIDES[formula.function], a, b), operands)

    def _layer(self, formula: Formula, operands: list[str]) -> str:
        assert formula.op is not None
        encodings = iter(formula.encodings)
        shapes = (self._now.array(operand).shape for operand in formula.operands)
        inputs = [Tensor(x, y, *next(encodings)) for x, y in zip(operands, shapes, strict=True)]
        written = list(encodings)
        pairs = zip(output_shapes(formula.op, inputs, len(written)), written, strict=True)
        outputs = [Tensor(self.fresh("sized"), shape, *encoding) for shape, encoding in pairs]
        outer, self._recipe = self._recipe, (formula,)
        self.write(formula.op, inputs, outputs)
        self._recipe = outer
        return outputs[formula.number].name
