"""Folds a layer into its neighbour: pads and clamps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tidl.graph.network import Layer, Network
from tidl.graph.ops import (
    Convolution,
    Elementwise,
    Operation,
    Pad,
    Pointwise,
    Reduce,
    Reshape,
    Weighted,
)
from tidl.graph.ops.window import image_axes
from tidl.graph.passes.pruning import pruned
from tidl.graph.passes.scaled_weights import ScaledWeights
from tidl.graph.sizes.formula import form, is_open

Absorber = Callable[[Network, Layer, Layer], Operation | None]
"""Given a layer and a later one, the first's operation with the second's work added."""


def fold_clamps(network: Network) -> Network:
    """A ReLU or clip that keeps its scale goes into the requantization before it."""
    return absorb_followers(network, _with_clamp)


def fold_pads(network: Network) -> Network:
    """A border of real zeros becomes the padding of the convolutions that read it."""
    return pruned(network, [_with_pad(network, layer) or layer for layer in network.layers])


def absorb_followers(network: Network, absorb: Absorber) -> Network:
    """An absorbed follower leaves its output's name to the layer that it read from."""
    layers = {layer.name: layer for layer in network.layers}
    for head in network.layers:
        if head.name not in layers or not isinstance(
            head.op, Weighted | ScaledWeights | Elementwise | Reduce
        ):
            continue
        last = head
        while follower := network.only_consumer(last.outputs[0]):
            if isinstance(follower.op, Reshape) and _keeps_encoding(network, follower):
                last = follower
                continue
            op = absorb(network, head, follower) if follower.name in layers else None
            shapes = (form(network.outputs_of(layer)[0].shape) for layer in (last, follower))
            if op is None or len(set(shapes)) > 1:
                break
            del layers[follower.name]
            layers[head.name] = replace(layers[head.name], op=op)
            layers[last.name] = last = replace(layers[last.name], outputs=follower.outputs)
            head = layers[head.name]
    return network.rebuilt(layers.values())


def _keeps_encoding(network: Network, layer: Layer) -> bool:
    return network.inputs_of(layer)[0].encoding == network.outputs_of(layer)[0].encoding


def _with_clamp(network: Network, head: Layer, follower: Layer) -> Operation | None:
    op = head.op
    if not isinstance(op, Weighted | Elementwise | Reduce) or op.requantization is None:
        return None
    if isinstance(op, Elementwise) and op.table is not None:
        return None
    source, output = network.inputs_of(follower)[0], network.outputs_of(follower)[0]
    if not isinstance(follower.op, Pointwise) or source.encoding != output.encoding:
        return None
    table = follower.op.tabulate(source, output)
    low, high = int(table.min()), int(table.max())
    if not np.array_equal(table, np.clip(source.every_value(), low, high)):
        return None
    low, high = (min(max(bound, low), high) for bound in op.requantization.clamp or source.limits)
    clamp = None if (low, high) == source.limits else (low, high)
    return replace(op, requantization=replace(op.requantization, clamp=clamp))


def _with_pad(network: Network, layer: Layer) -> Layer | None:
    op, before = layer.op, network.producers.get(layer.inputs[0])
    if not isinstance(op, Convolution) or op.transposed or before is None:
        return None
    pad, padded = before.op, network.inputs_of(layer)[0]
    if not isinstance(pad, Pad) or (pad.mode, pad.value) != ("constant", padded.zero_point):
        return None
    batch, channels, rows, columns = (pad.pads[axis] for axis in image_axes(op.channels_last))
    if any(batch + channels) or not _keeps_encoding(network, before) or is_open((pad, op.window)):
        return None
    top, left, bottom, right = op.window.pads
    pads = (top + rows[0], left + columns[0], bottom + rows[1], right + columns[1])
    return replace(
        layer, op=replace(op, window=replace(op.window, pads=pads)), inputs=before.inputs
    )
