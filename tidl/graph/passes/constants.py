"""Computes what needs no input: for readers as they go, and as a pass."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tidl.graph.cost import layer_work
from tidl.graph.errors import require
from tidl.graph.limits import MAX_FOLDED_WORK, MAX_LOAD_BYTES
from tidl.graph.network import Network
from tidl.graph.ops import Operation, UserDefined
from tidl.graph.ops.base import Tensors
from tidl.graph.tensor import Array


class ConstantFolder:
    def __init__(self, constants: Mapping[str, Array]) -> None:
        self.constants = dict(constants)
        self._bytes = self._work = 0

    def reserve(self, size: int) -> None:
        """Count bytes that are about to be derived from a model's file."""
        self._bytes += size
        require(
            self._bytes <= MAX_LOAD_BYTES,
            f"the constants that the model computes pass the limit of {MAX_LOAD_BYTES:,} bytes",
        )

    def fold(self, op: Operation, inputs: Tensors, outputs: Tensors) -> bool:
        """Make constants of the outputs, if all the inputs are."""
        if isinstance(op, UserDefined) or not all(x.name in self.constants for x in inputs):
            return False
        self._work += layer_work(op, inputs, outputs)
        require(
            self._work <= MAX_FOLDED_WORK,
            f"computing the model's constants takes over {MAX_FOLDED_WORK:,} operations",
        )
        self.reserve(sum(tensor.nbytes for tensor in outputs))
        with np.errstate(all="ignore"):
            values = op.compute([self.constants[x.name] for x in inputs], inputs, outputs)
        self.constants.update((x.name, np.asarray(v)) for x, v in zip(outputs, values, strict=True))
        return True


def fold_constants(network: Network) -> Network:
    folder = ConstantFolder(network.constants)
    layers = [
        layer
        for layer in network.layers
        if not folder.fold(layer.op, network.inputs_of(layer), network.outputs_of(layer))
    ]
    return network.rebuilt(layers, constants=folder.constants)
