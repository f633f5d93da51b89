"""Trains the demo's digit classifier with NumPy, and stores it in TI's format.

    python tools/train_demo.py MNIST.npz

The file holds `x`, uint8 (count, 28, 28), and `y`, the digits. A tenth is held out to report
accuracy. MNIST is by Yann LeCun, Corinna Cortes and Christopher Burges.
"""

from __future__ import annotations

import argparse
import math
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tidl import demo
from tidl.formats.ti.builder import TiBuilder
from tidl.formats.ti.reader import to_network
from tidl.formats.ti.records import TiModel
from tidl.formats.ti.writer import write_ti
from tidl.graph.evaluate import evaluate
from tidl.graph.tensor import Array

SIDE = 28
KERNEL = 5
BATCH = 50
LEARNING_RATE = 4e-3
CALIBRATION_FRAMES = 200


class Dense:
    """Keeps what its backward pass needs, and takes an Adam step in it."""

    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int, relu: bool) -> None:
        # The last row is the bias.
        self.matrix = np.zeros((inputs + 1, outputs), np.float32)
        self.matrix[:-1] = rng.normal(0, math.sqrt(2 / inputs), (inputs, outputs))
        self.mean, self.square = np.zeros_like(self.matrix), np.zeros_like(self.matrix)
        self.relu = relu

    def forward(self, x: Array) -> Array:
        self.input_shape, self.rows = x.shape, x.reshape(-1, len(self.matrix) - 1)
        sums = self.rows @ self.matrix[:-1] + self.matrix[-1]
        self.passed = (sums > 0) | (not self.relu)
        return np.asarray(sums * self.passed)

    def backward(self, gradient: Array, rate: float) -> Array:
        gradient = gradient.reshape(self.passed.shape) * self.passed
        onward = gradient @ self.matrix[:-1].T
        own = np.vstack([self.rows.T @ gradient, gradient.sum(0)])
        self.mean += 0.1 * (own - self.mean)
        self.square += 0.01 * (own**2 - self.square)
        self.matrix -= rate * (self.mean / (np.sqrt(self.square) + 1e-8) + 0.05 * self.matrix)
        return np.asarray(onward.reshape(self.input_shape))


class PooledConvolution(Dense):
    """A dense layer on every patch of NHWC images, then ReLU and 2x2 max pooling."""

    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int) -> None:
        super().__init__(rng, KERNEL * KERNEL * inputs, outputs, relu=True)

    def forward(self, x: Array) -> Array:
        self.image_shape = x.shape
        patches = np.moveaxis(sliding_window_view(x, (KERNEL, KERNEL), (1, 2)), 3, -1)
        half = patches.shape[1] // 2
        cells = super().forward(patches).reshape(len(x), half, 2, half, 2, -1)
        pooled = cells.max((2, 4), keepdims=True)
        self.winners = cells == pooled
        return np.asarray(pooled.squeeze((2, 4)))

    def backward(self, gradient: Array, rate: float) -> Array:
        patches = super().backward(gradient[:, :, None, :, None] * self.winners, rate)
        onward, side = np.zeros(self.image_shape, np.float32), patches.shape[1]
        for row, column in np.ndindex(KERNEL, KERNEL):
            onward[:, row : row + side, column : column + side] += patches[:, :, :, row, column]
        return onward


def distort(images: Array, rng: np.random.Generator) -> Array:
    """Shear, turn, stretch, shift and bend each image a little."""
    count, centre = len(images), (SIDE - 1) / 2
    grid = np.mgrid[:SIDE, :SIDE].reshape(2, -1) - centre
    places = (np.eye(2) + rng.normal(0, 0.11, (count, 2, 2))) @ grid + centre
    places += rng.normal(0, 1.3, (count, 2, 1))
    places += 0.8 * np.sin(
        rng.normal(0, 0.2, (count, 2, 2)) @ grid + rng.normal(0, 9, (count, 2, 1))
    )
    places = places.clip(0, SIDE - 1.001)
    corner = places.astype(np.intp)
    share, result = places - corner, np.zeros((count, SIDE * SIDE))
    for down, right in np.ndindex(2, 2):
        seen = images[np.arange(count)[:, None], corner[:, 0] + down, corner[:, 1] + right]
        result += seen * np.abs(1 - down - share[:, 0]) * np.abs(1 - right - share[:, 1])
    return result.reshape(count, SIDE, SIDE, 1).astype(np.float32)


def train(images: Array, digits: Array, epochs: int, rng: np.random.Generator) -> list[Dense]:
    layers = [
        PooledConvolution(rng, 1, 16),
        PooledConvolution(rng, 16, 32),
        Dense(rng, 4 * 4 * 32, 64, relu=True),
        Dense(rng, 64, 10, relu=False),
    ]
    steps = epochs * len(images) // BATCH
    for step in range(steps):
        chosen = rng.choice(len(images), BATCH)
        x = distort(images[chosen], rng) / 255
        for layer in layers:
            x = layer.forward(x)
        gradient = np.exp(x - x.max(1, keepdims=True))
        gradient /= gradient.sum(1, keepdims=True)
        gradient[np.arange(BATCH), digits[chosen]] -= 1
        for layer in reversed(layers):
            gradient = layer.backward(gradient, LEARNING_RATE * (1 - step / steps))
    return layers


def to_ti(layers: list[Dense], calibration: Array) -> TiModel:
    builder = TiBuilder()
    # With this Q, a byte of 255 stands for 1.
    x = builder.input((1, 1, SIDE, SIDE), q=255 * 255)
    for layer in layers:
        weights, bias = layer.matrix[:-1].T, layer.matrix[-1]
        if isinstance(layer, PooledConvolution):
            weights = weights.reshape(len(bias), KERNEL, KERNEL, -1).transpose(0, 3, 1, 2)
            x = builder.convolution(x, weights, bias, relu=True, pool=2)
            continue
        _, channels, height, width = x.dims
        if channels > 1:
            # Training flattens by pixel, TI by channel.
            weights = weights.reshape(-1, height * width, channels).swapaxes(1, 2)
            x = builder.flatten(x)
        x = builder.inner_product(x, weights.reshape(len(bias), -1), bias, relu=layer.relu)
    builder.output(builder.softmax(x))
    return builder.model([[image[None, None]] for image in calibration])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--out", type=Path, default=demo.NET_PATH.parent)
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    with np.load(arguments.samples) as samples:
        images, digits = samples["x"], samples["y"]
    held, used = np.split(rng.permutation(len(images)), [len(images) // 10])
    layers = train(images[used], digits[used], arguments.epochs, rng)
    model = to_ti(layers, images[used[:CALIBRATION_FRAMES]])
    write_ti(model, arguments.out / demo.NET_PATH.name, arguments.out / demo.PARAM_PATH.name)

    network = to_network(model)
    answers = [evaluate(network, [image[None, None]])[0].argmax() for image in images[held]]
    print(f"{np.sum(answers == digits[held])} of {len(held)} held-out digits are right")


if __name__ == "__main__":
    main()
