"""Runs a network by its operations' reference arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tidl.graph.errors import TidlError
from tidl.graph.network import Layer, Network
from tidl.graph.ops.base import Arrays, Tensors
from tidl.graph.tensor import Array

LayerFunction = Callable[[Arrays], Arrays]


def compute_layer(network: Network, layer: Layer, values: Arrays) -> Arrays:
    return compute_between(layer, network.inputs_of(layer), network.outputs_of(layer), values)


def compute_between(layer: Layer, inputs: Tensors, outputs: Tensors, values: Arrays) -> Arrays:
    try:
        # Infinities and NaNs are values here, as they are in the models' own runtimes.
        with np.errstate(all="ignore"):
            return layer.op.compute(values, inputs, outputs)
    except TidlError as error:
        raise TidlError(f"layer {layer.name!r} ({layer.kind}): {error}") from error


def walk(
    network: Network, inputs: Arrays, overrides: Mapping[str, LayerFunction] | None = None
) -> Iterator[tuple[str, Array]]:
    """Yield each input and computed tensor by name, holding only those that are still needed.

    `overrides` replaces the computation of named layers, on stored values.
    """
    live = dict(zip(network.input_names, inputs, strict=True))
    yield from live.items()
    live.update(network.constants)
    for layer in network.layers:
        values = [live[name] for name in layer.inputs]
        override = (overrides or {}).get(layer.name)
        results = override(values) if override else compute_layer(network, layer, values)
        for name, result in zip(layer.outputs, results, strict=True):
            live[name] = result
            yield name, result
        for name in set(layer.inputs):
            if network.consumers[name][-1] is layer:
                del live[name]


def evaluate(
    network: Network, inputs: Arrays, overrides: Mapping[str, LayerFunction] | None = None
) -> Sequence[Array]:
    """The network's outputs."""
    found = dict(network.constants)
    found.update(item for item in walk(network, inputs, overrides) if item[0] in network.output_set)
    return [found[name] for name in network.output_names]
