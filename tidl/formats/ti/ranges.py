"""Measures the accumulator ranges that a TI network stores."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace

from tidl.formats.builder import Builder
from tidl.formats.ti.description import tensor_name
from tidl.formats.ti.layers import translate
from tidl.formats.ti.records import LayerRecord, LayerType, Parameters, TensorRecord, TiModel
from tidl.formats.ti.scaling import uses_stored_range
from tidl.formats.ti.translation import Scaled, Translation
from tidl.graph.ops.base import Arrays


class Runs:
    """Frames on their way through a network that grows, record by record."""

    def __init__(self, sources: Sequence[TensorRecord], frames: Sequence[Arrays]) -> None:
        self._values = {
            tensor_name(source.data_id): [frame[slot] for frame in frames]
            for slot, source in enumerate(sources)
        }
        self._known: dict[int, Scaled] = {}

    def q(self, data_id: int) -> int:
        return self._known[data_id][1]

    def values(self, data_id: int) -> Arrays:
        """A tensor's bytes in each frame."""
        return self._values[tensor_name(data_id)]

    def forget(self, data_id: int) -> None:
        del self._values[tensor_name(data_id)]

    def measured(self, record: LayerRecord, parameters: Parameters) -> LayerRecord:
        """The next record, with the extremes of its accumulators as its range."""
        if not uses_stored_range(record):
            return record
        # Accumulators do not depend on the layer's own range, so any valid one will do.
        part = self._translated(with_range(record, 0, 2**16), parameters)
        layer = part.builder.layers[0]
        output = part.builder.tensors[layer.outputs[0]]
        extremes = []
        for values in zip(*map(self.values, record.input_ids), strict=True):
            sums = layer.op.accumulate(values, part.inputs, [output])
            assert sums is not None
            extremes += [int(sums.min()), int(sums.max())]
        # A layer that stays silent still needs a span.
        return with_range(record, *((min(extremes), max(extremes)) if any(extremes) else (0, 1)))

    def advance(self, record: LayerRecord, parameters: Parameters) -> None:
        part = self._translated(record, parameters)
        self._known.update(part.results)
        found = ChainMap({}, self._values)
        for layer in part.builder.layers:
            inputs, outputs = (
                [part.builder.tensors[x] for x in names] for names in (layer.inputs, layer.outputs)
            )
            frames = zip(*(found[name] for name in layer.inputs), strict=True)
            results = [layer.op.compute(values, inputs, outputs) for values in frames]
            found.update({x: [r[slot] for r in results] for slot, x in enumerate(layer.outputs)})
        self._values.update({x.name: found[x.name] for x in part.outputs})

    def _translated(self, record: LayerRecord, parameters: Parameters) -> Translation:
        builder = Builder()
        for data_id in set(record.input_ids):
            builder.define(self._known[data_id][0])
        return translate(Translation(builder, 0, record, parameters, self._known))


def measure_ranges(model: TiModel, frames: Sequence[Arrays]) -> TiModel:
    """The model with each range set to the extremes on these frames, each an array per input."""
    data = (layer for layer in model.net.layers if layer.type is LayerType.DATA)
    runs, measured = Runs([x for layer in data for x in layer.outputs], frames), []
    for record, parameters in zip(model.net.layers, model.parameters, strict=True):
        measured.append(runs.measured(record, parameters))
        runs.advance(measured[-1], parameters)
    return replace(model, net=replace(model.net, layers=tuple(measured)))


def with_range(record: LayerRecord, minimum: int, maximum: int) -> LayerRecord:
    return replace(record, outputs=(replace(record.outputs[0], minimum=minimum, maximum=maximum),))
