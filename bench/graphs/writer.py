"""What the two writers share: axis orders, element types and the numbers of weighted layers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from tidl.graph.network import Layer, Network
from tidl.graph.ops import Concat, Convolution, Slice, Weighted, Window
from tidl.graph.ops.window import image_shape
from tidl.graph.tensor import Array, Tensor


class Writer(ABC):
    """Subclasses have a method `write_KIND` for each kind of layer in the benchmark's models.

    A tensor of four axes is taken to be an image.
    """

    channels_last: bool
    byte: type[np.uint8 | np.int8]
    """The type of activations."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.source_channels_last = any(
            isinstance(layer.op, Convolution) and layer.op.channels_last for layer in network.layers
        )

    @abstractmethod
    def serialize(self) -> bytes: ...

    def write_layers(self) -> None:
        for layer in self.network.layers:
            write = getattr(self, f"write_{layer.kind}")
            write(layer.op, self.network.inputs_of(layer), self.network.outputs_of(layer))

    def order(self, tensor: Tensor) -> list[int]:
        """The tensor's axes as they are written."""
        axes = list(range(len(tensor.shape)))
        if len(axes) != 4 or self.channels_last == self.source_channels_last:
            return axes
        return [0, 2, 3, 1] if self.channels_last else [0, 3, 1, 2]

    def edge_order(self, tensor: Tensor) -> list[int]:
        """The axes of an input or output as the peer takes or gives them."""
        return self.order(tensor)

    def axis(self, tensor: Tensor, axis: int) -> int:
        return self.order(tensor).index(axis)

    def starts(self, op: Slice, source: Tensor) -> list[int]:
        ranges = op.ranges(source.shape)
        assert all(taken.step == 1 for taken in ranges)
        return [ranges[axis].start for axis in self.order(source)]

    def written(self, tensor: Tensor) -> Tensor:
        """The tensor in the format's axis order and type.

        A layer that feeds only a concat takes the concat's scale, as converters arrange it.
        """
        shape = tuple(tensor.shape[axis] for axis in self.order(tensor))
        like = tensor
        reader = self.network.only_consumer(tensor.name)
        if reader and isinstance(reader.op, Concat) and _rescales(self.network, tensor):
            like = self.network.outputs_of(reader)[0]
        if like.scale is None:
            return replace(tensor, shape=shape)
        zero_point = like.zero_point - like.limits[0] + int(np.iinfo(self.byte).min)
        return Tensor(tensor.name, shape, np.dtype(self.byte), like.scale, zero_point)

    def pads(self, window: Window, source: Tensor, output: Tensor) -> tuple[int, int, int, int]:
        """Top, left, bottom and right pads that give the output's size by the floor formula."""
        before, after = (image_shape(t, self.source_channels_last)[2:] for t in (source, output))
        bottom, right = (
            max(window.reach(axis, after[axis]) - window.pads[axis] - before[axis], 0)
            for axis in (0, 1)
        )
        return window.pads[0], window.pads[1], bottom, right


def int8_weights(op: Weighted, source: Tensor, output: Tensor) -> tuple[Array, Array, Array]:
    """Symmetric int8 weights, their scale per channel, and int32 biases.

    A channel whose weights pass int8 is scaled down to fit. Its zeros stay zeros.
    """
    assert op.requantization is not None and source.scale is not None and output.scale is not None
    rows = op.weights.reshape(len(op.weights), -1).astype(np.float64)
    shrink = np.maximum(np.abs(rows).max(axis=1) / 127, 1)
    weights = np.rint(rows / shrink[:, None]).astype(np.int8).reshape(op.weights.shape)
    scales = np.maximum(op.requantization.gains * output.scale / source.scale * shrink, 1e-20)
    return weights, scales.astype(np.float32), np.rint(op.bias / shrink).astype(np.int32)


def needs_relu(op: object, output: Tensor) -> bool:
    """Whether the layer has a ReLU that saturation does not already apply."""
    rule = getattr(op, "requantization", None)
    if rule is None or output.zero_point == output.limits[0]:
        return False
    return rule.accumulator_minimum == 0 or (rule.clamp or output.limits)[0] == output.zero_point


def _rescales(network: Network, tensor: Tensor) -> bool:
    producer: Layer | None = network.producers.get(tensor.name)
    return producer is not None and isinstance(producer.op, Weighted)
