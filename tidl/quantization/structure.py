"""Facts about a float network's shape that the quantizer and the report both need."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tidl.backends.plan.norms import Norm, fuse_norms
from tidl.graph.network import Layer, Network
from tidl.graph.ops import (
    Concat,
    Convolution,
    Dense,
    MaxPool,
    Movement,
    Operation,
    Pad,
    Pointwise,
    Pool,
    Reduce,
    Reshape,
    Resize,
    Transpose,
    Weighted,
)
from tidl.graph.sizes.formula import is_open
from tidl.graph.tensor import Array, Shape

# Statistics take memory for each channel, so a longer axis counts as one channel.
_MAX_CHANNELS = 4096

Axes = Mapping[str, int | None]


def activation_bounds(layer: Layer) -> tuple[float, float] | None:
    """What a ReLU or a clip limits values to."""
    op = layer.op
    if not isinstance(op, Pointwise) or op.table is not None:
        return None
    if op.function == "clip":
        return op.parameters[0], op.parameters[1]
    return (0.0, math.inf) if op.function == "relu" else None


def is_sigmoid(op: Operation | None) -> bool:
    return isinstance(op, Pointwise) and op.function == "sigmoid"


def keeps_scale(layer: Layer) -> bool:
    """Whether a layer can work on its first input's bytes without giving them a new scale."""
    op = layer.op
    if isinstance(op, Pad):
        return op.mode != "constant" or op.value == 0
    if isinstance(op, Pointwise) and op.function == "identity":
        return op.table is None
    return isinstance(op, Movement | MaxPool | Resize) or activation_bounds(layer) is not None


def scale_owners(network: Network) -> dict[str, str]:
    """For each tensor, the earliest one whose scale it inherits."""
    owners = {name: name for name in network.tensors}
    for layer in filter(keeps_scale, network.layers):
        owners.update(dict.fromkeys(layer.outputs, owners[layer.inputs[0]]))
    return owners


def tail_layers(network: Network) -> set[str]:
    """The layers that no layer with weights depends on."""
    feeding: set[str] = set()
    tail = set()
    for layer in reversed(network.layers):
        if isinstance(layer.op, Weighted) or feeding.intersection(layer.outputs):
            feeding.update(layer.inputs)
        else:
            tail.add(layer.name)
    return tail


def score_logits(network: Network) -> set[str]:
    """The tensors with values that go unchanged into a sigmoid of the tail."""
    tail, found = tail_layers(network), set[str]()
    for layer in reversed(network.layers):
        carries = isinstance(layer.op, Movement | Concat) and not found.isdisjoint(layer.outputs)
        if carries or (is_sigmoid(layer.op) and layer.name in tail):
            found.update(layer.inputs)
    return found


def norm_layers(network: Network) -> set[str]:
    """Those that spell out a layer, RMS, group or instance norm."""
    found = set()
    for norm in fuse_norms(network).layers:
        pending = list(norm.outputs) if isinstance(norm.op, Norm) else []
        while pending:
            layer = network.producers.get(name := pending.pop())
            if layer and name not in norm.inputs and layer.name not in found:
                found.add(layer.name)
                pending += layer.inputs
    return found


def is_quantized(network: Network) -> bool:
    """Wholly or in part. The quantizer's result counts, even if it left every layer in float."""
    return network.calibration is not None or has_integers(network)


def has_integers(network: Network) -> bool:
    return any(tensor.scale for tensor in network.tensors.values()) or has_integer_weights(network)


def has_integer_weights(network: Network) -> bool:
    return any(isinstance(layer.op, Weighted) and layer.op.is_integer for layer in network.layers)


def can_be_quantized(network: Network) -> bool:
    """Whether it is in float, or another tool has left some of its weights so."""
    weighted = (layer.op for layer in network.layers if isinstance(layer.op, Weighted))
    is_unfinished = network.calibration is None and not all(op.is_integer for op in weighted)
    return is_unfinished or not has_integers(network)


def groups_of(op: Weighted) -> int:
    return op.groups if isinstance(op, Convolution) else 1


def relative_depths(network: Network) -> dict[str, float]:
    """How far along its longest path each tensor is, from 0 to 1, in layers with weights."""
    before, after = dict.fromkeys(network.tensors, 0), dict.fromkeys(network.tensors, 0)
    for layer in network.layers:
        depth = max(before[name] for name in layer.inputs) + isinstance(layer.op, Weighted)
        before.update(dict.fromkeys(layer.outputs, depth))
    for layer in reversed(network.layers):
        depth = max(after[name] for name in layer.outputs) + isinstance(layer.op, Weighted)
        after.update({name: max(after[name], depth) for name in layer.inputs})
    return {name: before[name] / max(before[name] + after[name], 1) for name in network.tensors}


def channel_axes(network: Network) -> Axes:
    """For each tensor that is not a constant, the axis of its channels, if it has a usable one."""
    axes: dict[str, int] = {}
    spatial = (x.op for x in network.layers if isinstance(x.op, Convolution | Pool | Resize))
    channels_last = next((op.channels_last for op in spatial), True)
    for tensor in network.inputs:
        rank = len(tensor.shape)
        is_narrow = rank > 2 and (tensor.shape[1] <= tensor.shape[-1] or is_open(tensor.shape[-1]))
        planar = is_narrow and not channels_last
        axes[tensor.name] = 1 if planar else rank - 1
    for layer in network.layers:
        source = next((name for name in layer.inputs if name in axes), None)
        for output in network.outputs_of(layer):
            if isinstance(layer.op, Convolution | Pool | Resize):
                axes[output.name] = 3 if layer.op.channels_last else 1
            elif source is None or isinstance(layer.op, Dense):
                axes[output.name] = len(output.shape) - 1
            else:
                shape = network.tensors[source].shape
                axes[output.name] = _follow(layer, axes[source], shape, output.shape)
    return {
        name: axis if axis >= 0 and _may_be_channels(network.tensors[name].shape[axis]) else None
        for name, axis in axes.items()
    }


def _may_be_channels(side: int) -> bool:
    return side <= _MAX_CHANNELS and not is_open(side)


def _follow(layer: Layer, axis: int, source: Shape, target: Shape) -> int:
    if axis < 0:
        return len(target) - 1
    if isinstance(layer.op, Transpose):
        return layer.op.order.index(axis)
    if len(source) == len(target) and not isinstance(layer.op, Reshape | Reduce):
        return axis
    for at in reversed(range(len(target))):
        if target[at] == source[axis] and math.prod(target[:at]) == math.prod(source[:axis]):
            return at
    is_vector = max(target, default=1) == math.prod(target) > 1
    return target.index(max(target)) if is_vector else len(target) - 1


def by_channel(value: Array, axis: int | None) -> Array:
    """A matrix with one row for each channel."""
    if axis is None:
        return value.reshape(1, -1)
    return value.swapaxes(0, axis).reshape(value.shape[axis], -1)
