"""Rewrites a float network's layers to work on bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tidl.graph.network import Layer, Network, unused_name
from tidl.graph.ops import Pad, Pointwise, Weighted
from tidl.graph.passes.constants import ConstantFolder
from tidl.graph.passes.tables import pointwise_sources
from tidl.graph.tensor import FLOAT32, Array, Tensor
from tidl.quantization.grids import Grids
from tidl.quantization.precision import Precision
from tidl.quantization.weights import quantize_weights


class Conversion:
    """A tensor's name stays with the form that its layer writes, but an output's with its floats.

    The other form, where one is needed, is `NAME/quantized` or `NAME/float`.
    """

    def __init__(
        self, network: Network, precision: Precision, grids: Grids, means: Mapping[str, Array]
    ) -> None:
        self._source, self._grids, self._means = network, grids, means
        self._inner = precision.inner_tensors
        self._taken = {*network.tensors, *(layer.name for layer in network.layers)}
        self._layers: list[Layer] = []
        self._folder = ConstantFolder(network.constants, network.recipes)
        self._floats: dict[str, Tensor] = {}
        self.bytes: dict[str, Tensor] = {}
        """The byte form of each float tensor that has one."""
        for layer in network.layers:
            if layer.name in precision.float_layers:
                inputs = tuple(self._as_float(name).name for name in layer.inputs)
                self._layers.append(replace(layer, inputs=inputs))
                self._floats.update((x.name, x) for x in network.outputs_of(layer))
            else:
                self._convert(layer)
        tensors, folder = [*self._floats.values(), *self.bytes.values()], self._folder
        self.network = network.rebuilt(
            self._layers, tensors, folder.constants, recipes=folder.recipes
        )

    def _convert(self, layer: Layer) -> None:
        sources = pointwise_sources(self._source, layer) or layer.inputs
        inputs = [
            self._as_bytes(name) if name in sources else self._source.tensors[name]
            for name in layer.inputs
        ]
        outputs = [self._define_bytes(tensor) for tensor in self._source.outputs_of(layer)]
        op = layer.op
        if isinstance(op, Weighted):
            op = quantize_weights(op, inputs[0], outputs[0], self._means.get(layer.inputs[0]))
        elif isinstance(op, Pad):
            op = replace(op, value=outputs[0].zero_point)
        names = [tuple(tensor.name for tensor in side) for side in (inputs, outputs)]
        self._layers.append(replace(layer, op=op, inputs=names[0], outputs=names[1]))
        for name in layer.outputs:
            if name in self._source.output_names and name in self.bytes:
                self._add_conversion("dequantize", self.bytes[name], self._source.tensors[name])
                self._floats[name] = self._source.tensors[name]

    def _define_bytes(self, tensor: Tensor, *, second_form: bool = False) -> Tensor:
        if tensor.dtype != FLOAT32 or tensor.name in self._inner:
            return tensor
        name = tensor.name
        if second_form or name in self._source.output_names:
            name = unused_name(f"{name}/quantized", self._taken)
        self.bytes[tensor.name] = self._grids[tensor.name].describe(name, tensor)
        return self.bytes[tensor.name]

    def _as_bytes(self, name: str) -> Tensor:
        tensor = self._source.tensors[name]
        if tensor.dtype == FLOAT32 and name not in self.bytes and name not in self._inner:
            stored = self._define_bytes(tensor, second_form=True)
            if name in self._source.constants:
                self._folder.fold(Pointwise("identity"), [tensor], [stored])
            else:
                self._add_conversion("quantize", tensor, stored)
        return self.bytes.get(name, tensor)

    def _as_float(self, name: str) -> Tensor:
        tensor = self._source.tensors[name]
        if name in self.bytes and name in self._source.producers and name not in self._floats:
            self._floats[name] = replace(tensor, name=unused_name(f"{name}/float", self._taken))
            self._add_conversion("dequantize", self.bytes[name], self._floats[name])
        return self._floats.get(name, tensor)

    def _add_conversion(self, verb: str, source: Tensor, target: Tensor) -> None:
        name = unused_name(f"{min(source.name, target.name, key=len)}/{verb}", self._taken)
        self._layers.append(Layer(name, Pointwise("identity"), (source.name,), (target.name,)))
