"""Replaces channel shuffles, and the joins and splits around them, by one copy per channel."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from tidl.graph.network import Layer, Network, unused_name
from tidl.graph.ops import (
    Concat,
    Convolution,
    Gather,
    Operation,
    Pointwise,
    Reshape,
    Slice,
    Split,
    Transpose,
)
from tidl.graph.passes.copies import is_conversion
from tidl.graph.passes.pruning import pruned
from tidl.graph.sizes.tape import is_fixed, same_shape
from tidl.graph.tensor import Array, Shape, Tensor

# Channels are traced one by one, so absurdly deep tensors are left alone.
_MOST_CHANNELS = 1 << 13
# ShuffleNet's images have up to nine. DenseNet's would have one more with every layer.
_MOST_ORIGINS = 16
# Wide enough that no channel of one origin seems to follow another's last.
_SPAN = 2 * _MOST_CHANNELS


@dataclass(frozen=True, eq=False)
class _Origin:
    """A byte image, and what each of its stored values has become on the way."""

    tensor: Tensor
    table: Array


@dataclass(frozen=True)
class _Route:
    """Where each channel of a tensor comes from. Its channels may span several axes."""

    origins: list[_Origin]
    lanes: Array
    """For each channel, its origin's position times `_SPAN`, plus its channel there."""
    shuffled: bool = False


def untangle_shuffles(network: Network) -> Network:
    """Exact. Each shuffled byte image becomes Slices, a Concat and a Gather of its origins.

    Where ungrouped convolutions read it, directly or through a depthwise one, their weights are
    permuted in place of the Gather. A new layer's name extends that of the one that it works for.
    """
    if not any(isinstance(layer.op, Transpose) for layer in network.layers):
        return network
    routes: dict[str, _Route] = {}
    for layer in network.layers:
        routes.update(_follow(network, layer, routes))
    emitter = _Emitter(network, routes)
    for layer in network.layers:
        emitter.add(layer)
    return pruned(network, emitter.layers, emitter.tensors, emitter.constants)


def _follow(network: Network, layer: Layer, routes: dict[str, _Route]) -> dict[str, _Route]:
    """The routes of a layer's outputs, if it only converts and moves whole channels."""
    op, inputs, outputs = layer.op, network.inputs_of(layer), network.outputs_of(layer)
    if not (isinstance(op, Concat | Reshape | Transpose | Split | Slice) or is_conversion(layer)):
        return {}
    shapes = [tensor.shape for tensor in inputs + outputs]
    if any(
        len(x) < 4 or not is_fixed(x[1:-2]) or math.prod(x[1:-2]) > _MOST_CHANNELS for x in shapes
    ):
        return {}
    frames = [(shape[0], *shape[-2:]) for shape in shapes]
    if not (_keeps_pixels(op, shapes[0]) and all(same_shape(frames[0], x) for x in frames)):
        return {}
    origins: list[_Origin] = []
    numbers = []
    for position, tensor in enumerate(inputs):
        route = routes.get(tensor.name) or _start(network, tensor)
        if route is None or len(origins) + len(route.origins) > _MOST_ORIGINS:
            return {}
        numbers.append(route.lanes.reshape(1, *tensor.shape[1:-2], 1, 1) + len(origins) * _SPAN)
        conversion = op.conversion(position) if isinstance(op, Concat) else op
        origins += _converted(route.origins, conversion, tensor, outputs[0])
    if isinstance(op, Concat):
        numbers = [np.concatenate(numbers, op.axis)]
    elif isinstance(op, Slice):
        taken = Slice(op.cuts[1 : len(shapes[0]) - 2]).ranges(shapes[0][1:-2])
        numbers = [numbers[0][np.ix_([0], *taken, [0], [0])]]
    elif isinstance(op, Transpose | Split):
        numbers = list(op.compute(numbers, inputs, outputs))
    shuffled = isinstance(op, Transpose) or any(
        routes[name].shuffled for name in layer.inputs if name in routes
    )
    return {
        name: _route(origins, lanes.ravel(), shuffled)
        for name, lanes in zip(layer.outputs, numbers, strict=True)
    }


def _route(origins: list[_Origin], lanes: Array, shuffled: bool) -> _Route:
    """Without the origins that no channel comes from."""
    is_used = np.bincount(lanes // _SPAN) > 0
    skipped = np.cumsum(~is_used)[lanes // _SPAN]
    return _Route(list(compress(origins, is_used)), lanes - skipped * _SPAN, shuffled)


def _keeps_pixels(op: Operation, shape: Shape) -> bool:
    outer = (0, len(shape) - 2, len(shape) - 1)
    if isinstance(op, Transpose):
        return all(op.order[axis] == axis for axis in outer)
    if isinstance(op, Slice):
        return all(same_shape(op.runs(shape)[axis], (0, shape[axis], 1)) for axis in outer)
    return True


def _start(network: Network, tensor: Tensor) -> _Route | None:
    if tensor.scale is None or len(tensor.shape) != 4 or tensor.name in network.constants:
        return None
    return _Route([_Origin(tensor, tensor.every_value())], np.arange(tensor.shape[1]))


def _converted(
    origins: list[_Origin], op: Operation, source: Tensor, output: Tensor
) -> list[_Origin]:
    if not isinstance(op, Pointwise):
        return origins
    with np.errstate(all="ignore"):
        return [_Origin(x.tensor, op.compute([x.table], [source], [output])[0]) for x in origins]


class _Emitter:
    """Adds the direct form of every shuffled image. Pruning keeps those that are still read."""

    def __init__(self, network: Network, routes: dict[str, _Route]) -> None:
        self.layers: list[Layer] = []
        self.tensors: list[Tensor] = []
        self.constants: dict[str, Array] = {}
        self._network, self._routes = network, routes
        self._unshuffled: dict[str, tuple[str, Array]] = {}
        self._taken = {*network.tensors, *(layer.name for layer in network.layers)}

    def add(self, layer: Layer) -> None:
        op, outputs = layer.op, self._network.outputs_of(layer)
        if isinstance(op, Convolution) and layer.inputs[0] in self._unshuffled:
            self.layers.append(self._permuted(layer, op))
        elif all(map(self._is_shuffled_image, outputs)):
            for number, output in enumerate(outputs):
                name = self._name(f"{layer.name}/{number}") if number else layer.name
                self._assemble(name, output)
        else:
            self.layers.append(layer)

    def _is_shuffled_image(self, tensor: Tensor) -> bool:
        route = self._routes.get(tensor.name)
        return bool(route and route.shuffled and tensor.scale and len(tensor.shape) == 4)

    def _assemble(self, name: str, output: Tensor) -> None:
        pieces, positions = _pieces(self._routes[output.name])
        inputs = [self._slice(name, *piece) for piece in pieces]
        tables = tuple(origin.table for origin, _, _ in pieces)
        plain = (Pointwise("identity").tabulate(tensor, output) for tensor in inputs)
        concat = Concat(1, () if all(map(np.array_equal, tables, plain)) else tables)
        names = tuple(tensor.name for tensor in inputs)
        if np.array_equal(positions, np.arange(len(positions))):
            self.layers.append(Layer(name, concat, names, (output.name,)))
            return
        joined = self._tensor(replace(output, name=f"{output.name}/unshuffled"))
        self.layers.append(Layer(name, concat, names, (joined.name,)))
        indices = self._tensor(Tensor(f"{output.name}/channels", positions.shape, positions.dtype))
        self.constants[indices.name] = positions
        gathered = (joined.name, indices.name)
        self.layers.append(
            Layer(self._name(f"{name}/shuffle"), Gather(1), gathered, (output.name,))
        )
        if self._takes_any_order(output.name):
            self._unshuffled[output.name] = (joined.name, positions)

    def _takes_any_order(self, name: str, past_depthwise: bool = False) -> bool:
        """Whether ungrouped convolutions mix all of a tensor, perhaps after a depthwise one."""
        network = self._network

        def accepts(reader: Layer) -> bool:
            op = reader.op
            if not isinstance(op, Convolution) or op.channels_last:
                return False
            is_depthwise = op.weights.shape[:2] == (op.groups, 1) and not past_depthwise
            return op.groups == 1 or (
                is_depthwise and self._takes_any_order(reader.outputs[0], True)
            )

        return name not in network.output_set and all(map(accepts, network.consumers[name]))

    def _permuted(self, layer: Layer, op: Convolution) -> Layer:
        source, positions = self._unshuffled[layer.inputs[0]]
        order = np.argsort(positions)
        if op.groups == 1:
            return replace(
                layer, op=replace(op, weights=op.weights.take(order, 1)), inputs=(source,)
            )
        (output,) = self._network.outputs_of(layer)
        result = self._tensor(replace(output, name=f"{output.name}/unshuffled"))
        self._unshuffled[output.name] = (result.name, positions)
        return replace(layer, op=_with_filters(op, order), inputs=(source,), outputs=(result.name,))

    def _slice(self, name: str, origin: _Origin, start: int, count: int) -> Tensor:
        whole = origin.tensor
        if count == whole.shape[1]:
            return whole
        shape = (whole.shape[0], count, *whole.shape[2:])
        part = self._tensor(
            replace(whole, name=f"{whole.name}/{start}:{start + count}", shape=shape)
        )
        op = Slice.along(1, start, count)
        self.layers.append(Layer(self._name(f"{name}/slice"), op, (whole.name,), (part.name,)))
        return part

    def _tensor(self, tensor: Tensor) -> Tensor:
        self.tensors.append(replace(tensor, name=self._name(tensor.name)))
        return self.tensors[-1]

    def _name(self, wanted: str) -> str:
        return unused_name(wanted, self._taken)


def _with_filters(op: Convolution, order: Array) -> Convolution:
    rule = op.requantization
    if rule is not None:
        per_channel: dict[str, Any] = {
            field: values[order]
            for field, values in vars(rule).items()
            if isinstance(values, np.ndarray) and len(values) > 1
        }
        rule = replace(rule, **per_channel)
    return replace(op, weights=op.weights[order], bias=op.bias[order], requantization=rule)


def _pieces(route: _Route) -> tuple[list[tuple[_Origin, int, int]], Array]:
    """Ranges (origin, start, count) that hold all channels, and each one's place among them."""
    positions, channels = np.divmod(route.lanes, _SPAN)
    first_seen = np.unique(positions, return_index=True)[1]
    keys = first_seen[positions] * _SPAN + channels
    order = np.argsort(keys, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(keys[order]) != 1) + 1)
    pieces = [(route.origins[positions[run[0]]], int(channels[run[0]]), len(run)) for run in runs]
    return pieces, np.argsort(order).astype(np.int32)
