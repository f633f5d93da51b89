"""Measures the accumulator ranges that a TI network stores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tidl.formats.builder import Builder
from tidl.formats.ti.description import tensor_name
from tidl.formats.ti.layers import translate
from tidl.formats.ti.records import LayerRecord, LayerType, TiModel
from tidl.formats.ti.scaling import uses_stored_range
from tidl.formats.ti.translation import Scaled, Translation
from tidl.graph.ops.base import Arrays
from tidl.graph.tensor import Array


def measure_ranges(model: TiModel, frames: Sequence[Arrays]) -> TiModel:
    """The model with each range set to the extremes on these frames, each an array per input."""
    sources = [
        x for layer in model.net.layers if layer.type is LayerType.DATA for x in layer.outputs
    ]
    runs = [
        {tensor_name(x.data_id): value for x, value in zip(sources, frame, strict=True)}
        for frame in frames
    ]
    known: dict[int, Scaled] = {}
    builder = Builder()
    measured = []
    for index, record in enumerate(model.net.layers):
        parameters = model.parameters[index]
        if uses_stored_range(record):
            # Accumulators do not depend on the layer's own range, so any valid one will do.
            trial = Translation(Builder(), index, _with_range(record, 0, 2**16), parameters, known)
            record = _with_range(record, *_extremes(translate(trial), runs))
        start = len(builder.layers)
        known.update(translate(Translation(builder, index, record, parameters, known)).results)
        for layer in builder.layers[start:]:
            inputs, outputs = (
                [builder.tensors[x] for x in n] for n in (layer.inputs, layer.outputs)
            )
            for values in runs:
                results = layer.op.compute([values[x] for x in layer.inputs], inputs, outputs)
                values.update(zip(layer.outputs, results, strict=True))
        measured.append(record)
    return replace(model, net=replace(model.net, layers=tuple(measured)))


def _extremes(part: Translation, runs: Sequence[dict[str, Array]]) -> tuple[int, int]:
    layer = part.builder.layers[0]
    output = part.builder.tensors[layer.outputs[0]]
    extremes = []
    for values in runs:
        sums = layer.op.accumulate([values[x] for x in layer.inputs], part.inputs, [output])
        assert sums is not None
        extremes += [int(sums.min()), int(sums.max())]
    # A layer that stays silent still needs a span.
    return (min(extremes), max(extremes)) if any(extremes) else (0, 1)


def _with_range(record: LayerRecord, minimum: int, maximum: int) -> LayerRecord:
    return replace(record, outputs=(replace(record.outputs[0], minimum=minimum, maximum=maximum),))
