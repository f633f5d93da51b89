"""Computes what needs no input: for readers as they go, and as a pass."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from tidl.graph.cost import layer_work
from tidl.graph.errors import require
from tidl.graph.limits import MAX_FOLDED_WORK, MAX_LOAD_BYTES
from tidl.graph.network import Network
from tidl.graph.ops import Operation, UserDefined
from tidl.graph.ops.base import Arrays, Tensors
from tidl.graph.passes.scaled_weights import ScaledWeights
from tidl.graph.sizes.formula import Formula, is_open
from tidl.graph.sizes.tracing import value_of
from tidl.graph.tensor import Array


class ConstantFolder:
    def __init__(self, constants: Mapping[str, Array], recipes: Mapping[str, Formula]) -> None:
        self.constants, self.recipes = dict(constants), dict(recipes)
        self._bytes = self._work = 0

    def reserve(self, size: int) -> None:
        """Count bytes that are about to be derived from a model's file."""
        self._bytes += value_of(size)
        require(
            self._bytes <= MAX_LOAD_BYTES,
            f"the constants that the model computes pass the limit of {MAX_LOAD_BYTES:,} bytes",
        )

    def fold(self, op: Operation, inputs: Tensors, outputs: Tensors) -> bool:
        """Make constants of the outputs, if all the inputs are."""
        if isinstance(op, UserDefined) or not all(x.name in self.constants for x in inputs):
            return False
        values = self.compute(op, [self.constants[x.name] for x in inputs], inputs, outputs)
        self.constants.update((x.name, value) for x, value in zip(outputs, values, strict=True))
        if any(x.name in self.recipes for x in inputs) or is_open(op):
            op = op.in_float() if isinstance(op, ScaledWeights) else op
            operands = tuple(self.recipe(x.name) for x in inputs)
            encodings = tuple(x.encoding for x in (*inputs, *outputs))
            for at, output in enumerate(outputs):
                self.recipes[output.name] = Formula("layer", operands, at, "", op, encodings)
        return True

    def recipe(self, name: str) -> Formula:
        return self.recipes.get(name) or Formula("array", array=self.constants[name])

    def compute(self, op: Operation, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        self._work += layer_work(op, inputs, outputs)
        require(
            self._work <= MAX_FOLDED_WORK,
            f"computing the model's constants takes over {MAX_FOLDED_WORK:,} operations",
        )
        self.reserve(sum(tensor.nbytes for tensor in outputs))
        with np.errstate(all="ignore"):
            return list(map(np.asarray, op.compute(values, inputs, outputs)))

    def range(self, start: Array, limit: Array, step: Array) -> Array:
        """As ONNX and TFLite define it. Steps are added in 64 bits."""
        require(start.size == limit.size == step.size == 1, "start, limit and step must be scalars")
        first, last, gap = start.item(), limit.item(), step.item()
        require(
            gap != 0 and math.isfinite((last - first) / gap),
            f"steps of {gap} do not lead from {first} to {last}",
        )
        count = max(math.ceil((last - first) / gap), 0)
        self.reserve(16 * count)
        return np.asarray(first + np.arange(count) * gap).astype(start.dtype)


def fold_constants(network: Network) -> Network:
    folder = ConstantFolder(network.constants, network.recipes)
    layers = [
        layer
        for layer in network.layers
        if not folder.fold(layer.op, network.inputs_of(layer), network.outputs_of(layer))
    ]
    return network.rebuilt(layers, constants=folder.constants, recipes=folder.recipes)
