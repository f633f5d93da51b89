"""Cross-layer equalisation: evens out a tensor's channels without changing the model.

A layer multiplies an output channel by a gain, and the layers with weights that read the channel
divide it out again. Whatever lies between them must commute with a positive factor per channel.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np

from tidl.graph.network import Layer, Network
from tidl.graph.ops import (
    Concat,
    Convolution,
    Elementwise,
    Movement,
    Pad,
    Pointwise,
    Pool,
    Reduce,
    Reshape,
    Resize,
    Weighted,
)
from tidl.graph.shapes import along
from tidl.graph.sizes.formula import count_of, is_open
from tidl.graph.tensor import Array
from tidl.quantization.statistics import Statistics
from tidl.quantization.structure import activation_bounds, by_channel, keeps_scale

Gains = Mapping[str, Array]
"""For each rescaled tensor, a factor per channel."""

_LARGEST_GAIN = 4096.0
# A channel that a ReLU silenced on these frames may wake on others. It is taken to reach this
# share of its spread before the ReLU.
_WAKING_SHARE = 0.5
# Small differences between channels are partly chance, so a gain is eased by up to this factor.
_EASING = 1.5
_Item = TypeVar("_Item", bound=Hashable)


class _Partition(Generic[_Item]):
    def __init__(self) -> None:
        self._parents: dict[_Item, _Item] = {}

    def find(self, item: _Item) -> _Item:
        root = item
        while root in self._parents:
            root = self._parents[root]
        if root != item:
            self._parents[item] = root
        return root

    def join(self, first: _Item, second: _Item) -> None:
        first, second = self.find(first), self.find(second)
        if first != second:
            self._parents[second] = first


class _Tracer:
    """Numbers the channels of each layer with weights, and follows them through the network."""

    def __init__(self, network: Network, seen: Mapping[str, Statistics]) -> None:
        self._network, self._seen = network, seen
        self._ids: dict[str, Array] = {}
        self._tied_channels = _Partition[int]()
        self._tied_tensors = _Partition[str]()
        self._pinned = set(network.output_names)
        self._count = 0
        for layer in network.layers:
            if isinstance(layer.op, Weighted):
                self._start(layer, layer.op)
            elif not self._carry(layer):
                self._pinned.update(layer.inputs)

    def groups(self) -> Iterator[dict[str, Array]]:
        """Tensors that must be rescaled together, with their channels numbered from 0."""
        pinned = {self._tied_tensors.find(name) for name in self._pinned}
        roots = np.array([self._tied_channels.find(at) for at in range(self._count)])
        groups: dict[str, dict[str, Array]] = {}
        for name, ids in self._ids.items():
            groups.setdefault(self._tied_tensors.find(name), {})[name] = roots[ids]
        for root, group in groups.items():
            if root not in pinned and all(self._seen[name].finite for name in group):
                used = np.unique(np.concatenate(list(group.values())))
                yield {name: np.searchsorted(used, ids) for name, ids in group.items()}

    def _lies_along(self, name: str, axis: int, channels: int) -> bool:
        shape = self._network.tensors[name].shape
        return (
            name in self._seen
            and len(shape) > 0
            and self._seen[name].axis == axis % len(shape)
            and shape[axis] == channels
        )

    def _start(self, layer: Layer, op: Weighted) -> None:
        channels = len(op.weights)
        if not self._lies_along(
            layer.inputs[0], op.channel_axis, op.weights.shape[1] * _groups(op)
        ):
            self._pinned.add(layer.inputs[0])
        if self._lies_along(layer.outputs[0], op.channel_axis, channels):
            self._ids[layer.outputs[0]] = np.arange(self._count, self._count + channels)
            self._count += channels

    def _spread(self, name: str) -> Array:
        shape = self._network.tensors[name].shape
        return np.broadcast_to(along(self._ids[name], self._seen[name].axis, len(shape)), shape)

    def _carry(self, layer: Layer) -> bool:
        is_prelu = isinstance(layer.op, Elementwise) and layer.op.function == "prelu"
        sources = layer.inputs[:1] if is_prelu else layer.inputs
        if not all(name in self._ids for name in sources):
            return False
        if any(name in self._ids for name in layer.inputs[len(sources) :]):
            return False
        if any(name not in self._seen or self._seen[name].axis is None for name in layer.outputs):
            return False
        results = self._channels_after(layer, sources)
        if results is None:
            return False
        self._ids.update(zip(layer.outputs, results, strict=True))
        for name in (*sources, *layer.outputs):
            self._tied_tensors.join(sources[0], name)
        return True

    def _channels_after(self, layer: Layer, sources: tuple[str, ...]) -> list[Array] | None:
        op, first = layer.op, self._ids[sources[0]]
        inputs, outputs = self._network.inputs_of(layer), self._network.outputs_of(layer)
        axis = self._seen[sources[0]].axis
        assert axis is not None
        if isinstance(op, Pad):
            return [first] if keeps_scale(layer) and op.pads[axis] == (0, 0) else None
        if isinstance(op, Pool | Resize):
            return [first] if axis == (3 if op.channels_last else 1) else None
        if isinstance(op, Pointwise):
            return [first] if op.function in ("identity", "relu", "leaky_relu", "abs") else None
        if isinstance(op, Movement) and not self._moves_alike_at_any_size(layer, axis):
            return None
        spread = [self._spread(name) for name in sources]
        if isinstance(op, Movement):
            moved = list(op.compute(spread, inputs, outputs))
        elif isinstance(op, Concat):
            moved = [np.concatenate(spread, op.axis)]
        elif isinstance(op, Reduce) and op.function != "product" and axis not in op.axes:
            moved = [spread[0].max(op.axes).reshape(outputs[0].shape)]
        elif isinstance(op, Elementwise) and op.function in _ADDITIVE:
            return self._tie(layer, spread)
        else:
            return None
        return self._per_channel(layer.outputs, moved)

    def _moves_alike_at_any_size(self, layer: Layer, axis: int) -> bool:
        """Channels are followed at the first size, where a side of 1 can hide that they mix."""
        source, output = self._network.inputs_of(layer)[0], self._network.outputs_of(layer)[0]
        if not isinstance(layer.op, Reshape):
            return not is_open(layer.op)
        before, after = source.shape[axis:], output.shape[self._seen[output.name].axis :]
        is_aligned = before[0] == after[0] or not is_open((before, after))
        return not is_open((source, output)) or (is_aligned and count_of(before) == count_of(after))

    def _tie(self, layer: Layer, spread: list[Array]) -> list[Array] | None:
        shape = self._network.tensors[layer.outputs[0]].shape
        operands = [np.broadcast_to(ids, shape) for ids in spread]
        channels = self._per_channel(layer.outputs * len(operands), operands)
        if channels is None:
            return None
        for others in channels[1:]:
            for first, second in zip(channels[0].tolist(), others.tolist(), strict=True):
                self._tied_channels.join(first, second)
        return channels[:1]

    def _per_channel(self, names: tuple[str, ...], spread: list[Array]) -> list[Array] | None:
        pairs = zip(names, spread, strict=True)
        rows = [by_channel(ids, self._seen[name].axis) for name, ids in pairs]
        return [x[:, 0] for x in rows] if all((x == x[:, :1]).all() for x in rows) else None


_ADDITIVE = ("add", "subtract", "maximum", "minimum", "prelu")


def _groups(op: Weighted) -> int:
    return op.groups if isinstance(op, Convolution) else 1


def _grouped(op: Weighted) -> Array:
    """Weights as (group, output channel, input channel, tap)."""
    shape = (_groups(op), len(op.weights) // _groups(op), op.weights.shape[1], -1)
    return op.weights.astype(np.float64).reshape(shape)


def _influence(op: Weighted, output: Statistics) -> Array:
    """For each input channel, the mean square of its weights, each in units of its output."""
    weights = _grouped(op)
    sizes = output.magnitudes.astype(np.float64)
    if len(sizes) != len(op.weights):
        sizes = np.full(len(op.weights), sizes.max())
    relative = weights / np.where(sizes > 0, sizes, np.inf).reshape(*weights.shape[:2], 1, 1)
    return np.asarray(np.square(relative).sum(3).mean(1).ravel())


def _balance(network: Network, group: dict[str, Array], seen: Mapping[str, Statistics]) -> Array:
    """Gains that split each channel's excess evenly between its range and its readers' weights."""
    count = 1 + max(int(ids.max()) for ids in group.values())
    sizes, influences = np.zeros(count), np.zeros(count)
    for name, ids in group.items():
        reader, tensor = network.only_consumer(name), seen[name]
        if reader and activation_bounds(reader):
            np.maximum.at(sizes, ids, _WAKING_SHARE * (tensor.maxima * 1.0 - tensor.minima))
        else:
            np.maximum.at(sizes, ids, tensor.reach.max(1))
        for layer in network.consumers[name]:
            if isinstance(layer.op, Weighted):
                np.add.at(influences, ids, _influence(layer.op, seen[layer.outputs[0]]))
    live = (sizes > 0) & (influences > 0)
    if not live.any():
        return np.ones(count)
    ratios = np.sqrt(influences) / np.where(sizes > 0, sizes, 1)
    gains = np.where(sizes > 0, np.sqrt(ratios / np.median(ratios[live])), 1)
    gains /= np.sqrt(gains).clip(1 / _EASING, _EASING)
    return np.asarray(gains.clip(1 / _LARGEST_GAIN, _LARGEST_GAIN))


def equalizing_gains(network: Network, seen: Mapping[str, Statistics]) -> Gains:
    gains: dict[str, Array] = {}
    for group in _Tracer(network, seen).groups():
        # In float16 steps, the last bits of another CPU's sums make no difference.
        balanced = _balance(network, group, seen).astype(np.float16).astype(np.float32)
        gains.update((name, balanced[ids]) for name, ids in group.items())
    return gains


def rescale_weights(op: Weighted, incoming: Array | None, outgoing: Array | None) -> Weighted:
    """The same layer, between tensors whose channels are multiplied by these gains."""
    if incoming is None and outgoing is None:
        return op
    weights, bias = _grouped(op), op.bias
    if incoming is not None:
        weights /= incoming.reshape(len(weights), 1, -1, 1)
    if outgoing is not None:
        weights *= outgoing.reshape(len(weights), -1, 1, 1)
        bias = bias * outgoing
    return replace(op, weights=weights.reshape(op.weights.shape).astype(np.float32), bias=bias)


def rescale_channels(network: Network, gains: Gains) -> Network:
    return network.rebuilt(
        replace(x, op=rescale_weights(x.op, gains.get(x.inputs[0]), gains.get(x.outputs[0])))
        if isinstance(x.op, Weighted)
        else x
        for x in network.layers
    )
