"""The one graph builder. Readers give it operations and encodings, and it works out the rest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tidl.formats.empty import Empty, around_empties, tensor_or_empty
from tidl.graph.board import Board
from tidl.graph.errors import require
from tidl.graph.limits import MAX_LAYERS
from tidl.graph.network import Layer, Network, check_operation, unused_name
from tidl.graph.ops import Cast, Elementwise, Operation, Pointwise, Reshape, Transpose
from tidl.graph.ops.base import Shapes, Tensors, output_shapes
from tidl.graph.passes.constants import ConstantFolder
from tidl.graph.passes.edges import cast_edges
from tidl.graph.passes.pipeline import simplify
from tidl.graph.sizes.elements import elements_of, follow, is_list, recipe_of
from tidl.graph.sizes.formula import Formula, form, mapped
from tidl.graph.sizes.inference import traced_shapes
from tidl.graph.sizes.tracing import Trace, same, settled, value_of
from tidl.graph.tensor import FLOAT32, INT32, Array, Encoding, Tensor

NO_RECURRENCE = (
    "tidl runs no recurrent layers, and keeps no state between frames; "
    "unroll them, and make any state an input and an output"
)


class Builder(ConstantFolder):
    """Its tensors have traced sides where they depend on an open axis. Its layers have none."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        super().__init__({}, {})
        self.trace = Trace()
        self._by_form: dict[tuple[Formula, ...], Tensor] = {}
        self.names = set(names)
        """The file's names for tensors, and those that were made up since."""
        self.tensors: dict[str, Tensor] = {}
        self.layers: list[Layer] = []
        self.edges: dict[str, Encoding] = {}
        """What the caller sees of the inputs and outputs that are carried in a wider type."""

    def fresh_name(self, wanted: str) -> str:
        return unused_name(wanted, self.names)

    def define(
        self, tensor: Tensor, value: Array | None = None, recipe: Formula | None = None
    ) -> Tensor:
        require(tensor.name not in self.tensors, f"tensor {tensor.name!r} has two sources")
        self.tensors[tensor.name] = tensor
        if value is not None:
            self.constants[tensor.name] = value
        if recipe is not None:
            self.recipes[tensor.name] = recipe
        return tensor

    def define_sides(self, tensor: Tensor, sides: Sequence[int]) -> Tensor:
        """A constant that lists sides."""
        value = np.array(list(map(value_of, sides))).astype(tensor.dtype).reshape(tensor.shape)
        return self.define(tensor, value, recipe_of(sides, value))

    def define_range(self, name: str, bounds: Tensors) -> Tensor:
        """From a start, a limit and a step, which are constants."""
        value = self.range(*(self.constants[x.name] for x in bounds))
        length, recipe = len(value), None
        if any(x.name in self.recipes for x in bounds):
            recipe = Formula("range", tuple(self.recipe(x.name) for x in bounds))
            length = self.trace.side(length, Formula("length", (recipe,)))
        if recipe and all(map(is_list, bounds)):
            (start,), (limit,), (step,) = map(self.sides, bounds)
            length = -((start - limit) // step)
        if not len(value):
            return self.define(Empty(name, (int(length),), value.dtype), value)
        return self.define(Tensor(name, (length,), value.dtype), value, recipe)

    def sides(self, tensor: Tensor) -> list[int]:
        """The elements of a constant of integers, traced if they depend on the size."""
        int(math.prod(tensor.shape))  # Their number must stay the same.
        return elements_of(self.constants[tensor.name], self.recipes.get(tensor.name), self.trace)

    def held(self, name: str) -> Array:
        """A constant's value. No size will be taken at which it would be another."""
        value = self.constants[name]
        if name in self.recipes:
            self.trace.guard(self.recipes[name], "is", Formula("array", array=value))
        return value

    def add(
        self,
        name: str,
        op: Operation,
        inputs: Tensors,
        outputs: Sequence[tuple[str, Encoding]],
        index: int | None = None,
        may_fold: bool = True,
    ) -> list[Tensor]:
        """Append a layer, or compute it now if it reads only constants."""
        is_traced = self.trace.axis_count > 0
        plain, sources = settled(op) if is_traced else op, list(map(self._settle, inputs))
        shapes = output_shapes(plain, sources, len(outputs))
        traced = self._traced_shapes(op, inputs, shapes) if is_traced else shapes
        if any(0 in shape for shape in (*shapes, *(x.shape for x in sources))):
            return around_empties(self, name, op, inputs, outputs, traced)
        shaped = zip(outputs, traced, strict=True)
        results = [Tensor(output, shape, *encoding) for (output, encoding), shape in shaped]
        targets = list(map(self._settle, results))
        check_operation(plain, sources, targets, shapes)
        names = tuple(self.define(result).name for result in results)
        if not (may_fold and self.fold(plain, sources, targets)):
            self.layers.append(Layer(name, plain, tuple(x.name for x in inputs), names, index))
        elif names[0] in self.recipes and all(map(is_list, (*inputs, *results))):
            self._follow(plain, inputs, results)
        return results

    def _settle(self, tensor: Tensor) -> Tensor:
        """The tensor as the network will hold it."""
        if not self.trace.axis_count:
            return tensor
        key = form(tensor.shape)
        if key not in self._by_form:
            self._by_form[key] = settled(tensor)
        return tensor.shaped_like(self._by_form[key])

    def _traced_shapes(self, op: Operation, inputs: Tensors, shapes: Shapes) -> Shapes:
        op = mapped(op, lambda side: self.trace.side(value_of(side), side.formula))
        traced = traced_shapes(op, inputs)
        if [tuple(map(value_of, x)) for x in traced] == list(map(tuple, shapes)):
            return traced
        mapped((op, tuple(inputs)), int)
        return [tuple(map(int, shape)) for shape in shapes]

    def _follow(self, op: Operation, inputs: Tensors, results: Tensors) -> None:
        lists = follow(op, list(map(self.sides, inputs)), inputs, results)
        for result, sides in zip(results, lists or (), strict=False):
            value = self.constants[result.name]
            # Python's integers do not overflow, and the model's may have.
            if list(map(value_of, sides)) != value.ravel().tolist():
                continue
            del self.recipes[result.name]
            if recipe := recipe_of(sides, value):
                self.recipes[result.name] = recipe

    def require_few_layers(self) -> None:
        problem = f"the model has more layers than the limit of {MAX_LAYERS:,}"
        require(len(self.layers) <= MAX_LAYERS, problem)

    def network(
        self, inputs: Iterable[str], outputs: Iterable[str], exact: bool, board: Board | None = None
    ) -> Network:
        trace, tensors = self.trace, {name: self._settle(x) for name, x in self.tensors.items()}
        graph = (tensors, tuple(self.layers), tuple(inputs), tuple(outputs), self.constants)
        for name in graph[3]:
            require(0 not in tensors[name].shape, f"output {name!r} is empty at this size")
        network = Network(*graph, board=board, recipes=self.recipes, guards=trace.guards)
        return cast_edges(simplify(network, exact), self.edges).within_limits()


class Scope:
    """Spells out one node of a file. What it adds on the way is named after the node."""

    def __init__(self, builder: Builder, name: str) -> None:
        self.builder, self.name = builder, name

    def emit_several(
        self, op: Operation, inputs: Tensors, encodings: Sequence[Encoding], may_fold: bool = True
    ) -> list[Tensor]:
        names = [self.builder.fresh_name(f"{self.name}/{role(op)}") for _ in encodings]
        outputs = list(zip(names, encodings, strict=True))
        return self.builder.add(names[0], op, inputs, outputs, may_fold=may_fold)

    def emit(self, op: Operation, inputs: Tensors, encoding: Encoding | None = None) -> Tensor:
        """Without an `encoding`, the result has its first input's."""
        return self.emit_several(op, inputs, [encoding or inputs[0].encoding])[0]

    def literal(
        self, value: ArrayLike, name: str = "", scale: float | None = None, zero_point: int = 0
    ) -> Tensor:
        array = np.asarray(value)
        array = array.astype(carrier(array.dtype), copy=False)
        if not name or name in self.builder.tensors:
            name = self.builder.fresh_name(name or f"{self.name}/constant")
        tensor = tensor_or_empty(name, array.shape, Encoding(array.dtype, scale, zero_point))
        return self.builder.define(tensor, array)

    def reshape(self, tensor: Tensor, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        return tensor if same(shape, tensor.shape) else self.emit(Reshape(shape), [tensor])

    def transpose(self, tensor: Tensor, order: Iterable[int]) -> Tensor:
        return self.emit(Transpose(tuple(order)), [tensor])

    def cast(self, tensor: Tensor, dtype: np.dtype[Any]) -> Tensor:
        return tensor if tensor.dtype == dtype else self.emit(Cast(), [tensor], Encoding(dtype))

    def apply(self, function: str, tensor: Tensor, *parameters: float) -> Tensor:
        return self.emit(Pointwise(function, parameters), [tensor])

    def combine(
        self, function: str, *operands: Tensor | ArrayLike, encoding: Encoding | None = None
    ) -> Tensor:
        tensors = [x if isinstance(x, Tensor) else self.literal(x) for x in operands]
        return self.emit(Elementwise(function), tensors, encoding)


def carrier(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type that layers hold a file's type in."""
    return FLOAT32 if dtype.kind == "f" else INT32 if dtype.itemsize == 2 else dtype


def role(op: Operation) -> str:
    return str(getattr(op, "function", type(op).__name__.lower()))
