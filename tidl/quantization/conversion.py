"""Rewrites a float network's layers to work on bytes."""

from __future__ import annotations

from dataclasses import replace

from tidl.graph.calibration import QuantizerSettings
from tidl.graph.network import Layer, Network, unused_name
from tidl.graph.ops import ChannelScaling, Operation, Pad, Pointwise, Weighted
from tidl.graph.passes.constants import ConstantFolder
from tidl.graph.passes.copies import is_conversion
from tidl.graph.passes.tables import pointwise_sources
from tidl.graph.tensor import FLOAT32, Tensor
from tidl.quantization.equalization import Gates, equalize
from tidl.quantization.grids import Grids
from tidl.quantization.precision import Precision
from tidl.quantization.statistics import Rescaling, Seen
from tidl.quantization.weights import mean_inputs, quantize_weights, rescale_weights


class Conversion:
    """A tensor's name stays with the form that its layer writes, but an output's with its floats.

    The other form, where one is needed, is `NAME/quantized` or `NAME/float`.
    """

    def __init__(
        self,
        network: Network,
        seen: Seen,
        precision: Precision,
        settings: QuantizerSettings,
        gates: Gates,
    ) -> None:
        self._source, self._seen = network, seen
        self._precision, self._settings = precision, settings
        self.rescalings = (
            equalize(network, seen, precision, settings, gates) if settings.equalize else {}
        )
        self._grids = Grids(network, seen, self.rescalings, precision, settings, gates)
        self._inner = precision.inner_tensors
        self._taken = {*network.tensors, *(layer.name for layer in network.layers)}
        self._layers: list[Layer] = []
        self._folder = ConstantFolder(network.constants, network.recipes)
        self._floats: dict[str, Tensor] = {}
        self._given = {name for name, tensor in network.tensors.items() if tensor.scale}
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
        read = self._as_float if layer.name in self._precision.by_token else self._as_bytes
        inputs = [read(x) if x in sources else self._source.tensors[x] for x in layer.inputs]
        outputs = self._source.outputs_of(layer)
        if self._precision.gives_floats(layer):
            self._floats.update((x.name, x) for x in outputs)
        else:
            outputs = list(map(self._define_bytes, outputs))
        op = layer.op
        if isinstance(op, Weighted):
            op = self._with_integer_weights(layer, op, inputs[0], outputs[0])
        elif isinstance(op, Pad):
            op = replace(op, value=outputs[0].zero_point)
        names = [tuple(tensor.name for tensor in side) for side in (inputs, outputs)]
        self._layers.append(replace(layer, op=op, inputs=names[0], outputs=names[1]))
        for name in layer.outputs:
            if name in self._source.output_names and name in self.bytes:
                self._floats[name] = self._source.tensors[name]
                self._add_conversion(name, self.bytes[name], self._floats[name])

    def _with_integer_weights(
        self, layer: Layer, op: Weighted, source: Tensor, output: Tensor
    ) -> Weighted:
        (real,), settings = self._source.inputs_of(layer), self._settings
        incoming = self.rescalings.get(real.name) if source.is_byte else None
        outgoing = self.rescalings.get(layer.outputs[0]) if output.is_byte else None
        # Even without bias correction, offsets must add no error of their own.
        mean = incoming.offsets if incoming else None
        if settings.bias_correction and real.name in self._seen:
            mean = mean_inputs(op, real, self._seen[real.name])
            mean = incoming.applied(mean, 0) if incoming else mean
        # Weights that training put on a grid stay on it.
        narrow = source.name not in self._given
        op = rescale_weights(op, incoming, outgoing)
        return quantize_weights(op, source, output, mean, narrow, settings.portable)

    def _define_bytes(self, tensor: Tensor, *, second_form: bool = False) -> Tensor:
        if tensor.dtype != FLOAT32 or tensor.name in self._inner:
            return tensor
        name = tensor.name
        if second_form or name in self._source.output_names:
            name = unused_name(f"{name}/quantized", self._taken)
        self.bytes[tensor.name] = self._grids[tensor.name].describe(name, tensor)
        return self.bytes[tensor.name]

    def _as_bytes(self, name: str) -> Tensor:
        tensor, before = self._source.tensors[name], self._source.producers.get(name)
        if before and is_conversion(before) and before.inputs[0] in self._given:
            return self._source.inputs_of(before)[0]
        if tensor.dtype == FLOAT32 and name not in self.bytes and name not in self._inner:
            stored = self._define_bytes(tensor, second_form=True)
            if name in self._source.constants:
                self._folder.fold(Pointwise("identity"), [tensor], [stored])
            else:
                self._add_conversion(name, tensor, stored)
        return self.bytes.get(name, tensor)

    def _as_float(self, name: str) -> Tensor:
        tensor = self._source.tensors[name]
        if name in self.bytes and name in self._source.producers and name not in self._floats:
            self._floats[name] = replace(tensor, name=unused_name(f"{name}/float", self._taken))
            self._add_conversion(name, self.bytes[name], self._floats[name])
        return self._floats.get(name, tensor)

    def _add_conversion(self, name: str, source: Tensor, target: Tensor) -> None:
        by = self.rescalings.get(name)
        op = conversion(by, self._seen[name].axis, target.is_byte)
        own = unused_name(f"{name}/{'quantize' if target.is_byte else 'dequantize'}", self._taken)
        self._layers.append(Layer(own, op, (source.name,), (target.name,)))


def conversion(by: Rescaling | None, axis: int | None, quantizes: bool) -> Operation:
    if by is None or axis is None:
        return Pointwise("identity")
    return ChannelScaling(axis, *(by if quantizes else by.inverse))
