"""The layers after a float one that its kernel computes before it stores."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from tidl._core.kernels.isa import PackedEpilogue
from tidl.backends.acc.floats.functions import CLIP, IDENTITY, Activation, activation_of
from tidl.backends.acc.pointwise import pack_scaling
from tidl.backends.plan.builder import PlanBuilder
from tidl.graph.network import Layer
from tidl.graph.ops import ChannelScaling, Elementwise
from tidl.graph.sizes.tape import per_size, same_shape
from tidl.graph.tensor import FLOAT32, Array, Tensor


@dataclass(frozen=True)
class Followers:
    """`output` is `clip(activation(x) + residual, *bounds)`, or that as bytes."""

    output: Tensor
    activation: Activation = IDENTITY
    residual: Tensor | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)
    to_bytes: Array | None = None
    """A packed ChannelScaling."""

    def epilogue(
        self, bias: Array | None, strides: tuple[int, int, int], totals: Array | None = None
    ) -> PackedEpilogue:
        """The strides are the output's, the residual's and the tokens', or 0 without those."""
        activation, bounds = self.activation, self.bounds
        if activation[0] == CLIP and self.residual is None:
            activation, bounds = IDENTITY, activation[1:]
        return per_size(PackedEpilogue)(bias, activation, bounds, strides, self.to_bytes, totals)


def fuse_activation(builder: PlanBuilder, output: Tensor) -> Followers:
    layer = _follower(builder, output)
    if layer and (activation := activation_of(layer.op)):
        return Followers(builder.fuse(layer), activation)
    return Followers(output)


def fuse_followers(builder: PlanBuilder, output: Tensor, axis: int | None) -> Followers:
    """`axis` is that of the kernel's channels, if the output has one."""
    found = _fuse_floats(builder, output)
    layer = builder.only_reader(found.output)
    if not (layer and isinstance(layer.op, ChannelScaling) and layer.op.axis == axis):
        return found
    stored = builder.fuse(layer)
    scaling = builder.machine.packed(pack_scaling, layer.op, replace(stored, shape=()), True)
    return replace(found, output=stored, to_bytes=scaling)


def _fuse_floats(builder: PlanBuilder, output: Tensor) -> Followers:
    found = fuse_activation(builder, output)
    layer = _follower(builder, found.output)
    if not (layer and isinstance(layer.op, Elementwise) and layer.op.function == "add"):
        return found
    if len(layer.inputs) != 2:
        return found
    others = [tensor for tensor in builder.network.inputs_of(layer) if tensor != found.output]
    if len(others) != 1 or not builder.is_ready(others[0]):
        return found
    if others[0].dtype != FLOAT32 or not same_shape(others[0].shape, output.shape):
        return found
    found = replace(found, output=builder.fuse(layer), residual=others[0])
    layer = _follower(builder, found.output)
    if layer and (last := activation_of(layer.op)) and last[0] == CLIP:
        return replace(found, output=builder.fuse(layer), bounds=last[1:])
    return found


def _follower(builder: PlanBuilder, tensor: Tensor) -> Layer | None:
    layer = builder.only_reader(tensor)
    return layer if layer and builder.network.outputs_of(layer)[0].dtype == FLOAT32 else None
