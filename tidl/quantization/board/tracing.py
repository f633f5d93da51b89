"""Follows a float network's tensors onto the board."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from tidl.formats.ti.builder import Dims
from tidl.formats.ti.records import LayerType
from tidl.graph import ops
from tidl.graph.errors import TidlError, require
from tidl.graph.network import Layer, Network
from tidl.graph.ops.window import from_planar, to_planar
from tidl.graph.tensor import Array, Tensor
from tidl.quantization.board.drafts import Blob, Sketch, Value

_SHAPE_KEEPING = (ops.Pointwise, ops.Elementwise, ops.Cast)


class Rearranged(TidlError):
    """The fault lies with an earlier layer, which is `mover`."""

    def __init__(self, mover: str) -> None:
        super().__init__("the board cannot put elements in this order; it moves only channels")
        self.mover = mover


class Tracing(Sketch):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.values: dict[str, Value] = {}

    def source(self, name: str, signed: bool) -> Value:
        """A tensor as the output of a data layer."""
        dims, places = layout_of(self.network, self.network.tensors[name])
        blob = Blob(dims, signed)
        self.add(LayerType.DATA, [], [blob])
        return Value(blob, places)

    def keep(self, name: str, value: Value) -> None:
        reader = self.network.only_consumer(name)
        is_alone = value.is_alone and reader is not None and reader.inputs.count(name) == 1
        self.values[name] = replace(value, is_alone=is_alone)

    def value(self, name: str) -> Value:
        require(name in self.values, "the board takes no constant as a layer's input")
        return self.values[name]

    def plain(self, name: str) -> Value:
        """With nothing left to do. Later readers share the layer that this may take."""
        if (value := self.settled(self.value(name))) is not self.values[name]:
            self.keep(name, value)
        return self.values[name]

    def in_order(self, value: Value, places: Array) -> Value:
        """As a blob whose own order is that of `places`, which is `value.places` in some view."""
        blob = value.blob
        if (places.ravel() == blob.places().ravel()).all():
            return value
        pixels = blob.size // value.channels
        rows = places.reshape(-1, pixels)
        if (rows != rows[:, :1] // pixels * pixels + np.arange(pixels)).any():
            raise Rearranged(value.mover)
        channels = rows[:, 0] // pixels
        if blob.is_flat:
            gains, offsets = value.affine()
            draft = self.inner_product(blob, np.diag(gains)[channels], offsets[channels])
            result = draft.outputs[0]
        else:
            result = self.selection(value, channels).blob
        return Value(result, np.argsort(places, axis=None).astype(np.int32)[value.places])

    def image(self, value: Value, channels_last: bool) -> Value:
        """For a reader of images. One pixel's channels may lie flat."""
        planar = to_planar(value.places, channels_last)
        is_pixel = value.blob.is_flat and planar.shape == (1, value.blob.size, 1, 1)
        if planar.shape != value.blob.dims and not is_pixel:
            raise Rearranged(value.mover)
        if value.blob.is_flat and not is_pixel and (planar != value.blob.places()).any():
            raise Rearranged(value.mover)
        return self.in_order(value, planar)

    def channel_side(self, value: Value, axis: int) -> bool | None:
        """Whether `axis` of an image is its channels, as `channels_last`; None if it is not."""
        if value.places.ndim == 4 and axis in (1, 3) and not value.blob.is_flat:
            planar = to_planar(value.places, axis == 3)
            pixels = value.blob.size // value.channels
            if planar.shape == value.blob.dims and not np.ptp(planar // pixels, (2, 3)).any():
                return axis == 3
        return None


def image_value(blob: Blob, output: Tensor, channels_last: bool) -> Value:
    if blob.is_flat:
        return Value.of(blob, output.shape)
    return Value(blob, from_planar(blob.places(), channels_last))


def rearranged(layer: Layer, places: Array) -> Array:
    """What a reshape or a transpose makes of them."""
    return layer.op.compute([places], [], [])[0]


def reads_channels_last(op: ops.Operation, rank: int) -> bool | None:
    """None if it does not read an image."""
    if isinstance(op, ops.Reduce) and rank == 4 and set(op.axes) in ({1, 2}, {2, 3}):
        return 1 in op.axes
    return op.channels_last if isinstance(op, ops.Convolution | ops.Pool) else None


def layout_of(network: Network, tensor: Tensor) -> tuple[Dims, Array]:
    """The blob for an input, and the input's places in it, as its first reader of images wants."""
    shape, order = tensor.shape, np.arange(tensor.size, dtype=np.int32).reshape(tensor.shape)
    reached = {tensor.name: order}
    for layer in network.layers:
        seen = next((reached[name] for name in layer.inputs if name in reached), None)
        if seen is None:
            continue
        if (channels_last := reads_channels_last(layer.op, seen.ndim)) is not None:
            planar = to_planar(seen, channels_last)
            for places in (order, _interleaved(shape)):
                if (places.ravel()[planar].ravel() == order.ravel()).all() and len(planar) == 1:
                    return (1, planar.shape[1], planar.shape[2], planar.shape[3]), places
        elif isinstance(layer.op, ops.Reshape | ops.Transpose):
            reached[layer.outputs[0]] = rearranged(layer, seen)
        elif (
            isinstance(layer.op, _SHAPE_KEEPING) and network.outputs_of(layer)[0].size == seen.size
        ):
            reached[layer.outputs[0]] = seen.reshape(network.outputs_of(layer)[0].shape)
    if len(shape) < 3 or max(shape) == tensor.size:
        return (1, 1, 1, tensor.size), order
    images = (x.op for x in network.layers if isinstance(x.op, ops.Convolution | ops.Pool))
    usual = shape[-1] < shape[-3]
    if len(shape) == 4 and next((op.channels_last for op in images), usual):
        return (1, shape[3], shape[0] * shape[1], shape[2]), _interleaved(shape)
    return (1, math.prod(shape[:-2]), shape[-2], shape[-1]), order


def _interleaved(shape: tuple[int, ...]) -> Array:
    """The places in planes of a tensor whose last axis is its channels."""
    planes = np.arange(math.prod(shape), dtype=np.int32).reshape(shape[-1] if shape else 1, -1)
    return planes.T.reshape(shape)
