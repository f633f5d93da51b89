"""Batch norms that follow no layer with weights, as in DenseNet, and input normalisation."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

import numpy as np

from tidl.graph.network import Layer, Network
from tidl.graph.ops import Convolution, Window
from tidl.graph.passes.batch_norms import channel_affine
from tidl.graph.sizes.formula import count_of, form
from tidl.graph.tensor import Array
from tidl.quantization.structure import channel_axes


def affine_convolution(gains: Array, offsets: Array, channels_last: bool) -> Convolution:
    """`x * gains + offsets`, with one of each for a channel, as a depthwise layer."""
    return Convolution(
        weights=gains.astype(np.float32).reshape(-1, 1, 1, 1),
        bias=offsets.astype(np.float32),
        window=Window((1, 1)),
        groups=len(gains),
        channels_last=channels_last,
    )


def convolve_normalizations(network: Network, spared: Set[str]) -> Network:
    """Factors and terms per channel become a depthwise layer, with the first one's name.

    As bytes, such constants would share one scale, and each step would be rounded.
    """
    axes = channel_axes(network)
    layers: dict[str, Layer] = {}
    made: dict[str, tuple[Layer, Convolution]] = {}
    for layer in network.layers:
        layers[layer.name] = layer
        sources = [x for x in network.inputs_of(layer) if x.name not in network.constants]
        if layer.name in spared or len(sources) != 1:
            continue
        source, output = sources[0], network.outputs_of(layer)[0]
        axis = axes[source.name]
        if len(source.shape) != 4 or replace(source, name=output.name) != output:
            continue
        if axis is None or axis not in (1, 3) or form(source.shape) != form(output.shape):
            continue
        channels = source.shape[axis]
        step = channel_affine(network, layer, channels, count_of(source.shape[axis + 1 :]))
        if step is None:
            continue
        first, (gains, offsets) = replace(layer, inputs=(source.name,)), step
        if source.name in made and network.only_consumer(source.name):
            first, before = made[source.name]
            gains, offsets = before.weights.ravel() * gains, before.bias * gains + offsets
            del layers[layer.name]
        elif np.ptp(gains) == np.ptp(offsets) == 0:
            continue
        op = affine_convolution(gains, offsets, channels_last=axis == 3)
        layers[first.name] = replace(first, op=op, outputs=layer.outputs)
        made[output.name] = layers[first.name], op
    return network.rebuilt(layers.values())
