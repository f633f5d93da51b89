"""Moves convolutions, pools and resizes to one axis order, with few transposes.

A tensor is held in whatever order its layer left it, and transposed only for a reader that
cannot take that order.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import mul
from typing import NamedTuple, TypeVar

from tidl.formats.writing.draft import Draft
from tidl.formats.writing.plain import reshaping
from tidl.graph import ops
from tidl.graph.network import Layer, Network
from tidl.graph.passes.copies import drop_copies, merge_rearrangements
from tidl.graph.sizes.formula import is_open
from tidl.graph.tensor import Shape, Tensor

Order = tuple[int, ...]
TO_CHANNELS_LAST, TO_CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_SPATIAL = ops.Convolution | ops.Pool | ops.Resize
_Item = TypeVar("_Item")


class _Held(NamedTuple):
    tensor: Tensor
    order: Order
    """For each of its axes, that of the network's tensor."""


def with_layout(network: Network, channels_last: bool, edges: Mapping[str, Order]) -> Network:
    """Of a restated network. `edges` gives the inputs and outputs whose axes are to move."""
    arranger = _Arranger(tidied(network), channels_last, edges)
    return tidied(arranger.draft.finished())


def tidied(network: Network) -> Network:
    return drop_copies(merge_rearrangements(network))


def image_edges(network: Network, channels_last: bool) -> dict[str, Order]:
    """The inputs and outputs that are images in the other layout, and how they turn to this one."""
    spatial = [layer.op for layer in network.layers if isinstance(layer.op, _SPATIAL)]
    if all(op.channels_last == channels_last for op in spatial):
        return {}
    order = TO_CHANNELS_LAST if channels_last else TO_CHANNELS_FIRST
    return {
        tensor.name: order
        for tensor in (*network.inputs, *network.outputs)
        if len(tensor.shape) == 4 and _is_channels_last(network, tensor) is (not channels_last)
    }


def _is_channels_last(network: Network, edge: Tensor) -> bool | None:
    """By the nearest layer that shows it. TI's rows of scores are no images."""
    is_input, names = edge.name in network.input_names, [edge.name]
    for name in names:
        before = [network.producers[name]] if name in network.producers else []
        for layer in network.consumers[name] if is_input else before:
            op = layer.op
            if isinstance(op, _SPATIAL):
                return op.channels_last
            if isinstance(op, ops.Transpose) and op.order in (TO_CHANNELS_LAST, TO_CHANNELS_FIRST):
                return (op.order == TO_CHANNELS_FIRST) == is_input
            onward = network.outputs_of(layer) if is_input else network.inputs_of(layer)
            if not isinstance(op, ops.Reshape | ops.Transpose | ops.Dense):
                names += [x.name for x in onward if len(x.shape) == 4 and x.name not in names]
    if edge.shape[1:3] == (1, 1):
        return None
    return next(x.op.channels_last for x in network.layers if isinstance(x.op, _SPATIAL))


def _own(tensor: Tensor) -> Order:
    return tuple(range(len(tensor.shape)))


def _taken(items: Sequence[_Item], order: Order) -> tuple[_Item, ...]:
    return tuple(items[axis] for axis in order)


def _long_axes(shape: Shape, order: Order) -> list[int]:
    return [axis for axis in order if shape[axis] != 1 or is_open(shape[axis])]


class _Arranger:
    def __init__(self, network: Network, channels_last: bool, edges: Mapping[str, Order]) -> None:
        self.draft, self._network, self._channels_last = Draft(network), network, channels_last
        self._held = {name: _Held(x, _own(x)) for name, x in network.tensors.items()}
        self._forms: dict[tuple[str, Order], Tensor] = {}
        for tensor in network.inputs:
            order = edges.get(tensor.name, _own(tensor))
            edge = self.draft.tensors[tensor.name] = replace(
                tensor, shape=_taken(tensor.shape, order)
            )
            self._held[tensor.name] = _Held(edge, order)
        for layer in network.layers:
            self._add(layer)
        for name in filter(network.producers.__contains__, dict.fromkeys(network.output_names)):
            tensor = network.tensors[name]
            last = self._get(tensor, edges.get(name, _own(tensor)))
            self.draft.link(ops.Reshape(), last, replace(last, name=name))

    def _get(self, tensor: Tensor, order: Order) -> Tensor:
        source, held = self._held[tensor.name]
        if order == held:
            return source
        if (tensor.name, order) not in self._forms:
            target = self.draft.twin(tensor, "turned", _taken(tensor.shape, order))
            long = _long_axes(tensor.shape, order)
            # onnxruntime cancels an image's transposes against its own, but not a reshape.
            is_reshape = long == _long_axes(tensor.shape, held)
            is_reshape &= self._channels_last or len(long) < 2
            if tensor.name in self._network.fixed:
                self.draft.constants[target.name] = self._network.fixed[tensor.name].transpose(
                    order
                )
            elif is_reshape:
                self.draft.link(reshaping(target.shape), source, target)
            else:
                self.draft.link(ops.Transpose(tuple(map(held.index, order))), source, target)
            self._forms[tensor.name, order] = target
        return self._forms[tensor.name, order]

    def _operand(self, tensor: Tensor, order: Order) -> Tensor:
        """One with fewer axes is a fixed constant, unless the order is the network's own."""
        missing = len(order) - len(tensor.shape)
        if not missing:
            return self._get(tensor, order)
        if order == tuple(sorted(order)) or tensor.size == 1:
            return self._get(tensor, _own(tensor))
        value = self._network.fixed[tensor.name][(None,) * missing].transpose(order)
        target = self.draft.twin(tensor, "turned", value.shape)
        self.draft.constants[target.name] = value
        return target

    def _put(
        self, layer: Layer, op: ops.Operation, inputs: list[Tensor], held: Order | None
    ) -> None:
        results = []
        for output in self._network.outputs_of(layer):
            order = _own(output) if held is None else held
            is_edge = output.name in self._network.output_set
            result = self.draft.twin(output, "inner") if is_edge else output
            results.append(replace(result, shape=_taken(output.shape, order)))
            self._held[output.name] = _Held(results[-1], order)
        self.draft.put(layer.name, op, inputs, results)

    def _add(self, layer: Layer) -> None:
        op, inputs = layer.op, self._network.inputs_of(layer)
        source, output = inputs[0], self._network.outputs_of(layer)[0]
        stored, order = self._held[source.name]
        after = None
        match op:
            case ops.Transpose():
                self._held[output.name] = _Held(stored, tuple(map(op.order.index, order)))
                return
            case ops.Convolution() | ops.Pool() | ops.Resize():
                turn = TO_CHANNELS_LAST if self._channels_last else TO_CHANNELS_FIRST
                order = _own(source) if op.channels_last == self._channels_last else turn
                op = replace(op, channels_last=self._channels_last)
            case ops.Pointwise() | ops.Cast() | ops.Reshape(shape=None):
                pass
            case ops.Elementwise() | ops.Select():
                order = self._common_order(inputs, output)
            case ops.Concat() | ops.Split() | ops.ChannelScaling():
                order = self._common_order(inputs, output)
                op = replace(op, axis=order.index(op.axis))
            case ops.Softmax(axes=(axis,)):
                order = (*(x for x in order if x != axis), axis)
                op = replace(op, axes=(len(order) - 1,))
            case ops.TopK():
                order = (*(x for x in order if x != op.axis), op.axis)
                op = replace(op, axis=len(order) - 1)
            case ops.Slice():
                op = ops.Slice(_taken((*op.cuts, *[(None, None, 1)] * len(order)), order))
            case ops.Pad():
                op = replace(op, pads=_taken(op.pads, order))
            case ops.Gather() if len(inputs[1].shape) == 1:
                indices = self._get(inputs[1], (0,))
                self._put(layer, ops.Gather(order.index(op.axis)), [stored, indices], order)
                return
            case ops.Reduce():
                after = order if op.keep_axes else _without(order, op.axes)
                op = replace(op, axes=tuple(sorted(map(order.index, op.axes))))
            case ops.ArgMax():
                # OpenVINO's is several times faster along the last axis.
                order = (*(x for x in order if x != op.axis), op.axis)
                after = order if op.keep_axes else _without(order, (op.axis,))
                op = replace(op, axis=len(order) - 1)
            case ops.Reshape() if (after := _reshaped_order(source, output, order)) is not None:
                op = ops.Reshape(_taken(output.shape, after))
            case ops.Dense() if flattened := self._flattened(op, source):
                self._put(layer, flattened[0], [flattened[1]], None)
                return
            case _:
                self._put(layer, op, [self._get(x, _own(x)) for x in inputs], None)
                return
        operands = [self._operand(tensor, order) for tensor in inputs]
        self._put(layer, op, operands, order if after is None else after)

    def _common_order(self, inputs: Sequence[Tensor], output: Tensor) -> Order:
        computed = [tensor for tensor in inputs if tensor.name not in self._network.fixed]
        if not computed or any(len(x.shape) < len(output.shape) for x in computed):
            return _own(output)
        return self._held[max(computed, key=lambda tensor: tensor.size).name].order

    def _flattened(self, op: ops.Dense, rows: Tensor) -> tuple[ops.Dense, Tensor] | None:
        """After a flatten, the weights move in place of the image."""
        before = self._network.producers.get(rows.name)
        if before is None or not isinstance(before.op, ops.Reshape):
            return None
        (image,) = self._network.inputs_of(before)
        stored, order = self._held[image.name]
        if image.shape[:1] != rows.shape[:1] or order[0] or is_open(image.shape[1:]):
            return None
        weights = op.weights.reshape(-1, *image.shape[1:]).transpose(order)
        flat = self.draft.link(reshaping(rows.shape), stored, self.draft.twin(rows, "flat"))
        return replace(op, weights=weights.reshape(op.weights.shape)), flat


def _without(order: Order, axes: Sequence[int]) -> Order:
    left = [axis for axis in order if axis not in axes]
    return tuple(map(sorted(left).index, left))


def _reshaped_order(source: Tensor, output: Tensor, order: Order) -> Order | None:
    """The order in which a reshape leaves its result, if it can do without a transpose.

    It splits and merges within groups of axes, so each group must still lie together.
    """
    held = _long_axes(source.shape, order)
    if is_open((source.shape, output.shape)) or held == sorted(held):
        return None
    old: list[int] = list(accumulate(source.shape, mul))
    new: list[int] = list(accumulate(output.shape, mul))
    ends = sorted(set(old) & set(new))

    def group(size: int) -> int:
        return next(end for end in ends if end >= size)

    groups = list(dict.fromkeys(group(old[axis]) for axis in held))
    if held != sorted(held, key=lambda axis: (groups.index(group(old[axis])), axis)):
        return None
    # Leading sides of 1 belong to no group, and stay first.
    places = [groups.index(group(size)) if size > 1 else -1 for size in new]
    return tuple(sorted(_own(output), key=places.__getitem__))
