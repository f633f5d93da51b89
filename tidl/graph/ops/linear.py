"""Operations with weights: convolution, dense and matrix product."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from tidl.graph.errors import TidlError, require
from tidl.graph.fixed_point import Requantization
from tidl.graph.limits import MAX_TENSOR_ELEMENTS
from tidl.graph.ops.base import Arrays, Operation, Shapes, Tensors, real_values, steps_from_zero
from tidl.graph.ops.window import (
    Pair,
    Window,
    from_planar,
    image_shape,
    laid_out,
    lengthened,
    to_planar,
)
from tidl.graph.shapes import along, common_shape, reshaped
from tidl.graph.sizes.tracing import larger
from tidl.graph.tensor import FLOAT32, Array, Shape, Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class Weighted(Operation):
    """Sums of products, plus a bias per output channel.

    With a requantization, `acc = sum((x - zero_point) * weight) + bias`, where the weights are int8
    or int16, less their own zero point. Without one, the bias and the result are float32, and so
    are the weights, unless they are integers with `scales`. Those read scaled bytes; or floats, in
    a layer that `is_by_rows`, which gives each row a range of its own, as `token_bytes` does.
    """

    weights: Array
    bias: Array
    requantization: Requantization | None = None
    scales: Array | None = None
    """What a step of the integer weights stands for, as float32: one, or one per channel.

    Beside a requantization they are only for export, as its multipliers have lost their last bits.
    """

    @property
    def channel_axis(self) -> int:
        return -1

    @property
    def is_by_rows(self) -> bool:
        """Whether each output pixel or row comes from the whole of one input's, and no other."""
        return True

    @property
    def is_integer(self) -> bool:
        return self.weights.dtype.kind == "i"

    @abstractmethod
    def products(self, value: Array) -> Array:
        """The sums without the bias, in float64, which holds any integer layer's exactly."""

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        (source,), (output,), channels = inputs, outputs, len(self.weights)
        require(self.bias.shape == (channels,), f"needs {channels} biases, not {self.bias.shape}")
        require(
            self.scales is None or self.scales.shape in ((1,), (channels,)),
            f"its weights need one scale, or {channels}",
        )
        if self.requantization is None and not self.is_integer:
            require(
                self.weights.dtype == self.bias.dtype == np.float32,
                "weights and bias must be float32 where there is no requantization",
            )
            return
        require(self.weights.dtype in (np.int8, np.int16), "integer weights are int8 or int16")
        if self.requantization is None:
            require(
                self.scales is not None
                and self.scales.dtype == self.bias.dtype == output.dtype == FLOAT32,
                "integer weights need a requantization, or else float32 scales, bias and output",
            )
            require(
                source.scale is not None or (source.dtype == FLOAT32 and self.is_by_rows),
                f"integer weights need an input of scaled bytes, not {source.dtype}",
            )
            return
        if not source.is_byte:
            raise TidlError(f"integer weights need an int8 or uint8 input, not {source.dtype}")
        require(
            self.bias.dtype.kind == "i" and float(np.abs(self.bias * 1.0).max()) < 2**60,
            "integer weights need an integer bias that fits 60 bits",
        )
        self.requantization.check(channels, output)

    def _biased(self, sums: Array) -> Array:
        return np.asarray(sums + along(self.bias, self.channel_axis, sums.ndim))

    def _real_sums(self, value: Array, source: Tensor) -> Array:
        if self.is_integer and not source.is_byte:
            rows = value.reshape(-1, self.weights.shape[1]) if self.weights.ndim == 2 else value
            stored, steps, least = token_bytes(rows, self.channel_axis)
            real = stored * steps.astype(np.float64) + least
        else:
            real = real_values([value], [source])[0].astype(np.float64, copy=False)
        sums = self.products(real)
        if self.is_integer and self.scales is not None:
            sums *= along(self.scales, self.channel_axis, sums.ndim)
        return sums

    def _accumulators(self, value: Array, source: Tensor) -> Array:
        sums = self.products(value.astype(np.float64) - source.zero_point)
        return self._biased(sums.astype(np.int64))

    def accumulate(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Array | None:
        if self.requantization is None:
            return None
        accumulators = self._accumulators(values[0], inputs[0])
        return self.requantization.activate(accumulators, self.channel_axis).reshape(
            outputs[0].shape
        )

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        (output,) = outputs
        if self.requantization is None:
            result = output.quantize(self._biased(self._real_sums(values[0], inputs[0])))
        else:
            accumulators = self._accumulators(values[0], inputs[0])
            result = self.requantization.apply(accumulators, output, self.channel_axis)
        return [result.reshape(output.shape)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Convolution(Weighted):
    """Weights are (output channels, input channels per group, height, width), transposed or not.

    Transposed, input y adds to output `y * stride + tap * dilation - pad`.
    """

    kind = "convolution"
    window: Window
    groups: int = 1
    channels_last: bool = False
    transposed: bool = False
    extra: Pair = (0, 0)
    """Rows and columns that a transposed one adds at the end, or drops if they are negative."""

    @property
    def channel_axis(self) -> int:
        return -1 if self.channels_last else 1

    @property
    def is_by_rows(self) -> bool:
        return self.window == Window((1, 1)) and self.groups == 1 and not self.transposed

    def output_size(self, height: int, width: int) -> Pair:
        if self.transposed:
            return lengthened(self.window.spread_size(height, width), self.extra)
        return self.window.output_size(height, width)

    def infer(self, inputs: Tensors) -> Shapes:
        source = image_shape(inputs[0], self.channels_last)
        self.window.check(source)
        require(self.weights.ndim == 4, f"needs weights of 4 axes, not {self.weights.shape}")
        channels, size = len(self.weights), self.output_size(*source[2:])
        require(
            self.groups >= 1 and source[1] % self.groups == channels % self.groups == 0,
            f"{self.groups} groups do not divide {source[1]} input and {channels} output channels",
        )
        wanted = (channels, source[1] // self.groups, *self.window.kernel)
        require(self.weights.shape == wanted, f"needs weights {wanted}, not {self.weights.shape}")
        if not all(side >= 1 for side in size):
            raise TidlError(f"{self.window} leaves nothing of shape {inputs[0].shape}")
        if self.transposed:
            height, width = self._canvas_size(source[2:], size)
            require(
                source[0] * channels * height * width <= 2 * MAX_TENSOR_ELEMENTS,
                f"{self.window} spreads its input past {2 * MAX_TENSOR_ELEMENTS:,} elements",
            )
        return [laid_out((source[0], channels, *size), self.channels_last)]

    def macs(self, inputs: Tensors, outputs: Tensors) -> int:
        visited = inputs[0] if self.transposed else outputs[0]
        batch, _, height, width = image_shape(visited, self.channels_last)
        return batch * height * width * self.weights.size

    def products(self, value: Array) -> Array:
        image = to_planar(value, self.channels_last)
        shape = (len(image), len(self.weights), *self.output_size(*image.shape[2:]))
        sums = self._scatter(image, shape) if self.transposed else self._gather(image, shape)
        return from_planar(sums, self.channels_last)

    def _gather(self, image: Array, shape: tuple[int, int, int, int]) -> Array:
        sums = np.zeros(shape)
        for tap, seen in self.window.taps(image, shape[2:], 0):
            sums += self._mix_channels(seen, tap)
        return sums

    def _scatter(self, image: Array, shape: tuple[int, int, int, int]) -> Array:
        size = (image.shape[2], image.shape[3])
        canvas = np.zeros((*shape[:2], *self._canvas_size(size, shape[2:])))
        for tap, rows, columns in self.window.slices(size):
            canvas[:, :, rows, columns] += self._mix_channels(image, tap)
        top, left = self.window.pads[:2]
        return canvas[:, :, top : top + shape[2], left : left + shape[3]]

    def _canvas_size(self, source: Pair, target: Pair) -> Pair:
        height, width = (
            larger(self.window.reach(axis, source[axis]), self.window.pads[axis] + target[axis])
            for axis in (0, 1)
        )
        return height, width

    def _mix_channels(self, image: Array, tap: Pair) -> Array:
        batch, _, height, width = image.shape
        weights = self.weights[:, :, tap[0], tap[1]].astype(np.float64)
        weights = weights.reshape(self.groups, -1, weights.shape[1])
        pixels = image.reshape(batch, self.groups, -1, height * width)
        mixed = weights * pixels if weights.shape[2] == 1 else weights @ pixels
        return np.asarray(mixed.reshape(batch, -1, height, width))


@dataclass(frozen=True, eq=False, kw_only=True)
class Dense(Weighted):
    """Weights are (outputs, inputs), and meet the last axis."""

    kind = "dense"
    shape: Shape | None = None
    """If given, any input is read as rows, and the result is reshaped to this."""

    def infer(self, inputs: Tensors) -> Shapes:
        require(self.weights.ndim == 2 and self.weights.size > 0, "weights must be a matrix")
        (source,), (channels, depth) = inputs, self.weights.shape
        rows = source.shape if self.shape is None else reshaped(source.shape, (-1, depth))
        require(rows[-1:] == (depth,), f"takes rows of {depth} values, not shape {source.shape}")
        return [reshaped((*rows[:-1], channels), self.shape)]

    def macs(self, inputs: Tensors, outputs: Tensors) -> int:
        return inputs[0].size * len(self.weights)

    def products(self, value: Array) -> Array:
        rows = value.reshape(-1, self.weights.shape[1])
        return np.asarray(rows @ self.weights.T.astype(np.float64))


@dataclass(frozen=True, eq=False)
class MatrixProduct(Operation):
    """NumPy's matmul of two tensors' real values, each with at least two axes.

    With a requantization, the accumulator is the product of both less their zero points.
    """

    kind = "matrix_product"
    arity = 2
    requantization: Requantization | None = None

    def infer(self, inputs: Tensors) -> Shapes:
        left, right = (tensor.shape for tensor in inputs)
        require(
            min(len(left), len(right)) >= 2 and left[-1] == right[-2],
            f"cannot multiply matrices {left} and {right}",
        )
        return [(*common_shape([left[:-2], right[:-2]]), left[-2], right[-1])]

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        if self.requantization is not None:
            require(all(tensor.is_byte for tensor in inputs), "a requantization needs byte inputs")
            self.requantization.check(1, outputs[0])

    def macs(self, inputs: Tensors, outputs: Tensors) -> int:
        return outputs[0].size * inputs[0].shape[-1]

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        if self.requantization is not None:
            left, right = (
                steps.astype(np.float64) for steps in map(steps_from_zero, values, inputs)
            )
            return [self.requantization.apply((left @ right).astype(np.int64), outputs[0])]
        left, right = real_values(values, inputs)
        return [outputs[0].quantize(left @ right)]


def token_bytes(rows: Array, axis: int) -> tuple[Array, Array, Array]:
    """Each float32 row as bytes q, which stand for `q * step + least`; its step; and its least."""
    least = rows.min(axis, keepdims=True)
    steps = (rows.max(axis, keepdims=True) - least) / np.float32(255)
    return np.rint(np.nan_to_num((rows - least) * (1 / steps))).clip(0, 255), steps, least


def narrow_weights(weights: Array) -> Array:
    """Integer weights in the smaller of int8 and int16 that holds them."""
    low, high = int(weights.min()), int(weights.max())
    require(low >= -(2**15) and high < 2**15, f"weights span {low}..{high}; they must fit 16 bits")
    return weights.astype(np.int8 if low >= -128 and high <= 127 else np.int16, copy=False)
