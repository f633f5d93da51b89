"""Follows channels through the layers on bytes, to find which must be rescaled together.

A layer multiplies a channel by a gain, and those that read it divide that out again. Whatever lies
between them must commute with a positive factor per channel.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Set
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tidl.graph.network import Layer, Network
from tidl.graph.ops import (
    Concat,
    Convolution,
    Elementwise,
    MaxPool,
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
from tidl.quantization.precision import Precision
from tidl.quantization.statistics import Seen
from tidl.quantization.structure import by_channel, groups_of, keeps_scale

_KEEPING_GAINS = ("add", "subtract", "maximum", "minimum", "prelu", "multiply")
# With fewer, a conversion by channel leaves most of each vector unused.
_FEWEST_CHANNELS = 8
_Item = TypeVar("_Item", bound=Hashable)


class Group(NamedTuple):
    ids: dict[str, Array]
    """For each tensor, its channels' numbers, from 0."""
    may_shift: bool
    """Whether each channel may also have a zero point of its own."""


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


class Tracer:
    """Numbers channels where they become bytes, but for the tensors whose gains are `preset`."""

    def __init__(
        self, network: Network, seen: Seen, precision: Precision, preset: Set[str]
    ) -> None:
        self._network, self._seen = network, seen
        self._ids: dict[str, Array] = {}
        self._tied_channels = _Partition[int]()
        self._tied_tensors = _Partition[str]()
        self._pinned = set(network.output_names)
        self._unshifted: set[str] = set()
        self._count = 0
        for layer in network.layers:
            if not precision.reads_floats(layer):
                self._read(layer)
            elif not precision.may_rescale(layer):
                self._pinned.update(layer.inputs)
            if not precision.gives_floats(layer):
                if isinstance(layer.op, Weighted) and layer.outputs[0] not in preset:
                    self._start(layer.outputs[0], layer.op.channel_axis, len(layer.op.weights))
            elif precision.may_rescale(layer):
                for name in filter(seen.__contains__, layer.outputs):
                    is_rounded = not all(map(precision.reads_floats, network.consumers[name]))
                    axis, channels = seen[name].axis, len(seen[name].minima)
                    # Few levels are 8-bit pixels, which one scale holds exactly.
                    if is_rounded and channels >= _FEWEST_CHANNELS and seen[name].levels is None:
                        self._start(name, axis or 0, channels)

    def groups(self) -> Iterator[Group]:
        pinned = {self._tied_tensors.find(name) for name in self._pinned}
        unshifted = {self._tied_tensors.find(name) for name in self._unshifted}
        roots = np.array([self._tied_channels.find(at) for at in range(self._count)])
        groups: dict[str, dict[str, Array]] = {}
        for name, ids in self._ids.items():
            groups.setdefault(self._tied_tensors.find(name), {})[name] = roots[ids]
        for root, group in groups.items():
            if root not in pinned and all(self._seen[name].finite for name in group):
                used = np.unique(np.concatenate(list(group.values())))
                numbered = {name: np.searchsorted(used, ids) for name, ids in group.items()}
                yield Group(numbered, root not in unshifted)

    def _lies_along(self, name: str, axis: int, channels: int) -> bool:
        shape = self._network.tensors[name].shape
        return (
            name in self._seen
            and len(shape) > 0
            and self._seen[name].axis == axis % len(shape)
            and shape[axis] == channels
        )

    def _start(self, name: str, axis: int, channels: int) -> None:
        if self._lies_along(name, axis, channels):
            self._ids[name] = np.arange(self._count, self._count + channels)
            self._count += channels

    def _read(self, layer: Layer) -> None:
        op = layer.op
        if isinstance(op, Weighted):
            channels = op.weights.shape[1] * groups_of(op)
            passes = self._lies_along(layer.inputs[0], op.channel_axis, channels)
        else:
            passes = self._carry(layer)
        if not passes:
            self._pinned.update(layer.inputs)
        if not _commutes_with_offsets(layer):
            self._unshifted.update(layer.inputs)

    def _spread(self, name: str) -> Array:
        shape = self._network.tensors[name].shape
        return np.broadcast_to(along(self._ids[name], self._seen[name].axis, len(shape)), shape)

    def _carry(self, layer: Layer) -> bool:
        sources = tuple(name for name in layer.inputs if name in self._ids)
        function = layer.op.function if isinstance(layer.op, Elementwise) else ""
        # A product keeps the gains of one factor, where the others have none.
        expected = {"prelu": layer.inputs[:1], "multiply": sources[:1]}.get(function, layer.inputs)
        if not sources or sources != expected:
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
        elif isinstance(op, Elementwise) and op.function in _KEEPING_GAINS:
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


def _commutes_with_offsets(layer: Layer) -> bool:
    op = layer.op
    if isinstance(op, Convolution):
        # Padding has one value for all channels.
        return not (op.transposed or any(op.window.pads) or is_open(op.window))
    return isinstance(op, Weighted | Movement | Concat | MaxPool | Resize) and not isinstance(
        op, Pad
    )
