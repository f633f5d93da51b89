"""`tidl.inspect`: what a network holds, and where each layer would run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tidl.backends.options import BACKENDS, Backends, Options, resolve_settings
from tidl.backends.plan.program import Program
from tidl.graph import ops
from tidl.graph.errors import allocating
from tidl.graph.network import Network, require_network
from tidl.graph.tensor import Tensor
from tidl.ti.groups import layer_groups, layer_indices


@dataclass(frozen=True)
class LayerSummary:
    """One layer of an `Inspection`."""

    index: int
    """What a map of layer groups calls it. Layers from one TI record share it."""
    name: str
    kind: str
    details: str
    """Its window or function, in words."""
    inputs: tuple[Tensor, ...]
    """Constants are left out."""
    outputs: tuple[Tensor, ...]
    macs: int
    weights: int
    zero_weights: int
    group: int
    backend: str
    kernel: str
    reason: str
    """Why each backend that was preferred declined it."""


@dataclass(frozen=True)
class Inspection:
    """What `inspect` gives. Placement is that of the whole network, compiled as one."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layers: tuple[LayerSummary, ...]
    macs: int
    weights: int
    zero_weights: int
    instruction_set: str
    arena_bytes: int
    """The working memory of one device that runs the whole network."""


@allocating("inspecting this network")
def inspect(
    network: Network,
    *,
    groups: Mapping[int, int] | None = None,
    options: Options = (),
    backends: Backends = BACKENDS,
) -> Inspection:
    """Compile a network as a `Session` would, and describe it. It runs no frame.

    `groups` overrides the stored layer groups, as `layer_index_to_layer_group_id` does.
    """
    require_network(network)
    settings = resolve_settings(options, backends)
    indices, group_of = layer_indices(network), layer_groups(network, groups or {})
    program = Program(network, settings)
    layers = []
    for layer, place in zip(network.layers, program.placement, strict=True):
        inputs, outputs = network.inputs_of(layer), network.outputs_of(layer)
        weights = layer.op.weights if isinstance(layer.op, ops.Weighted) else np.empty(0)
        layers.append(
            LayerSummary(
                index=indices[layer.name],
                name=layer.name,
                kind=layer.kind,
                details=describe_operation(layer.op),
                inputs=tuple(tensor for tensor in inputs if tensor.name not in network.constants),
                outputs=tuple(outputs),
                macs=layer.op.macs(inputs, outputs),
                weights=weights.size,
                zero_weights=weights.size - int(np.count_nonzero(weights)),
                group=group_of[layer.name],
                backend=place.backend,
                kernel=place.kernel,
                reason=place.reason,
            )
        )
    return Inspection(
        inputs=network.inputs,
        outputs=network.outputs,
        layers=tuple(layers),
        macs=sum(layer.macs for layer in layers),
        weights=sum(layer.weights for layer in layers),
        zero_weights=sum(layer.zero_weights for layer in layers),
        instruction_set=settings.instruction_set,
        arena_bytes=program.arena_bytes,
    )


def describe_operation(op: ops.Operation) -> str:
    """Such as "3x3 s2 g4": the window, then any stride, dilation and groups."""
    if isinstance(op, ops.Pointwise | ops.Elementwise | ops.Reduce):
        return op.function
    if isinstance(op, ops.UserDefined):
        return op.type
    if not isinstance(op, ops.Convolution | ops.Pool):
        return ""
    words = ["{}x{}".format(*op.window.kernel)]
    for letter, (down, across) in (("s", op.window.strides), ("d", op.window.dilations)):
        if (down, across) != (1, 1):
            words.append(f"{letter}{down}" if down == across else f"{letter}{down}x{across}")
    if isinstance(op, ops.Convolution):
        words += [f"g{op.groups}"] * (op.groups > 1) + ["transposed"] * op.transposed
    return " ".join(words)
