"""The one graph builder. Readers give it operations and encodings, and it works out the rest."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tidl.graph.board import Board
from tidl.graph.errors import require
from tidl.graph.limits import MAX_LAYERS
from tidl.graph.network import Layer, Network, check_operation, unused_name
from tidl.graph.ops import Elementwise, Operation, Pointwise, Reshape, Transpose
from tidl.graph.ops.base import Tensors, output_shapes
from tidl.graph.passes.constants import ConstantFolder
from tidl.graph.passes.pipeline import simplify
from tidl.graph.tensor import FLOAT32, Array, Encoding, Tensor


class Builder(ConstantFolder):
    def __init__(self, names: Iterable[str] = ()) -> None:
        super().__init__({})
        self.names = set(names)
        """The file's names for tensors, and those that were made up since."""
        self.tensors: dict[str, Tensor] = {}
        self.layers: list[Layer] = []

    def fresh_name(self, wanted: str) -> str:
        return unused_name(wanted, self.names)

    def define(self, tensor: Tensor, value: Array | None = None) -> Tensor:
        require(tensor.name not in self.tensors, f"tensor {tensor.name!r} has two sources")
        self.tensors[tensor.name] = tensor
        if value is not None:
            self.constants[tensor.name] = value
        return tensor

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
        shapes = output_shapes(op, inputs, len(outputs))
        shaped = zip(outputs, shapes, strict=True)
        results = [Tensor(output, shape, *encoding) for (output, encoding), shape in shaped]
        check_operation(op, inputs, results, shapes)
        targets = tuple(self.define(result).name for result in results)
        if not (may_fold and self.fold(op, inputs, results)):
            self.layers.append(Layer(name, op, tuple(x.name for x in inputs), targets, index))
        return results

    def require_few_layers(self, coming: int = 0) -> None:
        problem = f"the model has more layers than the limit of {MAX_LAYERS:,}"
        require(len(self.layers) + coming <= MAX_LAYERS, problem)

    def network(
        self, inputs: Iterable[str], outputs: Iterable[str], exact: bool, board: Board | None = None
    ) -> Network:
        graph = (self.tensors, tuple(self.layers), tuple(inputs), tuple(outputs), self.constants)
        return simplify(Network(*graph, board=board), exact)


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
        array = array.astype(FLOAT32, copy=False) if array.dtype.kind == "f" else array
        if not name or name in self.builder.tensors:
            name = self.builder.fresh_name(name or f"{self.name}/constant")
        return self.builder.define(Tensor(name, array.shape, array.dtype, scale, zero_point), array)

    def reshape(self, tensor: Tensor, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        return tensor if shape == tensor.shape else self.emit(Reshape(shape), [tensor])

    def transpose(self, tensor: Tensor, order: Iterable[int]) -> Tensor:
        return self.emit(Transpose(tuple(order)), [tensor])

    def apply(self, function: str, tensor: Tensor, *parameters: float) -> Tensor:
        return self.emit(Pointwise(function, parameters), [tensor])

    def combine(
        self, function: str, *operands: Tensor | ArrayLike, encoding: Encoding | None = None
    ) -> Tensor:
        tensors = [x if isinstance(x, Tensor) else self.literal(x) for x in operands]
        return self.emit(Elementwise(function), tensors, encoding)


def role(op: Operation) -> str:
    return str(getattr(op, "function", type(op).__name__.lower()))
