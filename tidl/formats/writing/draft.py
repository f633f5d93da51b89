"""A network that a pass puts together anew, layer by layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tidl.graph.network import Layer, Network, unused_name
from tidl.graph.ops import Operation
from tidl.graph.ops.base import Tensors
from tidl.graph.passes.pruning import pruned
from tidl.graph.tensor import Array, Tensor


class Draft:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.layers: list[Layer] = []
        self.tensors: dict[str, Tensor] = {}
        self.constants: dict[str, Array] = {}
        self._taken = {*network.tensors, *(layer.name for layer in network.layers)}

    def twin(self, tensor: Tensor, part: str, shape: Sequence[int] | None = None) -> Tensor:
        """A tensor of the same encoding, under a new name."""
        name = unused_name(f"{tensor.name}/{part}", self._taken)
        return replace(tensor, name=name, shape=tuple(tensor.shape if shape is None else shape))

    def put(self, name: str, op: Operation, inputs: Tensors, outputs: Tensors) -> None:
        self.tensors.update((tensor.name, tensor) for tensor in (*inputs, *outputs))
        names = [tuple(tensor.name for tensor in side) for side in (inputs, outputs)]
        self.layers.append(Layer(name, op, names[0], names[1]))

    def link(self, op: Operation, source: Tensor, target: Tensor) -> Tensor:
        """Adds a layer that the network did not have."""
        self.put(unused_name(f"{target.name}/{op.kind}", self._taken), op, [source], [target])
        return target

    def finished(self) -> Network:
        return pruned(self.network, self.layers, self.tensors.values(), self.constants)
