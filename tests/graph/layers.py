"""Builds networks layer by layer, for tests of operations and passes."""

import numpy as np

from tidl.graph.evaluate import evaluate
from tidl.graph.fixed_point import Requantization
from tidl.graph.network import Layer, Network, check_operation
from tidl.graph.ops import Convolution, Window
from tidl.graph.tensor import Tensor

FLOAT = (np.float32,)
BYTES, OTHER_BYTES = (np.uint8, 0.05, 120), (np.int8, 0.03, -20)


def compute(op, values, shape, source=(), target=None):
    """One checked operation. An encoding is a scale and a zero point, after a type for `target`."""
    values = [np.asarray(value) for value in values]
    inputs = [
        Tensor(f"x{at}", value.shape, value.dtype, *source) for at, value in enumerate(values)
    ]
    output = Tensor("y", shape, *(target or (values[0].dtype, *source)))
    check_operation(op, inputs, [output])
    (result,) = op.compute(values, inputs, [output])
    assert (result.shape, result.dtype) == (output.shape, output.dtype)
    return result


class Builder:
    def __init__(self, shape, *encoding):
        self.input = Tensor("x", shape, *(encoding or FLOAT))
        self.tensors, self.layers, self.constants = [self.input], [], {}
        self.random = np.random.default_rng(0)

    def add(self, op, *inputs, encoding=None):
        """By default the result is encoded as the first input is. Arrays become constants."""
        inputs = [x if isinstance(x, Tensor) else self.constant(x) for x in inputs]
        first, name = inputs[0], f"t{len(self.tensors)}"
        encoding = encoding or (first.dtype, first.scale, first.zero_point)
        self.tensors.append(Tensor(name, op.infer(inputs)[0], *encoding))
        self.layers.append(Layer(f"layer {name}", op, tuple(x.name for x in inputs), (name,)))
        return self.tensors[-1]

    def constant(self, value):
        name = f"t{len(self.tensors)}"
        self.constants[name] = value = np.asarray(value, np.float32)
        self.tensors.append(Tensor(name, value.shape, value.dtype))
        return self.tensors[-1]

    def network(self, *outputs):
        tensors = {tensor.name: tensor for tensor in self.tensors}
        names = tuple(tensor.name for tensor in outputs)
        return Network(tensors, tuple(self.layers), ("x",), names, self.constants)

    def frame(self):
        if self.input.is_byte:
            values = np.resize(self.input.every_value(), self.input.size)
            return self.random.permutation(values).reshape(self.input.shape)
        return self.random.normal(0, 3, self.input.shape).astype(np.float32)


def rewritten(rewrite, builder, *outputs, tolerance=0):
    """The layers after a pass, which must not have changed the outputs."""
    before, frame = builder.network(*outputs), builder.frame()
    after = rewrite(before)
    assert (after.inputs, after.outputs) == (before.inputs, before.outputs)
    for result, expected in zip(evaluate(after, [frame]), evaluate(before, [frame]), strict=True):
        np.testing.assert_allclose(result * 1.0, expected, rtol=0, atol=tolerance)
    return after.layers


def kinds(layers):
    return " ".join(layer.kind for layer in layers)


def convolve(b, x, groups=1, channels_last=False):
    """3x3, keeping the shape."""
    channels = x.shape[-1 if channels_last else 1]
    weights = b.random.integers(-9, 10, (channels, channels // groups, 3, 3), np.int8)
    bias = b.random.integers(-99, 99, channels)
    numbers = {"weights": weights.astype(np.float32), "bias": bias.astype(np.float32)}
    if x.is_byte:
        requantization = Requantization.float32(b.random.uniform(0.01, 0.03, channels))
        numbers = {"weights": weights, "bias": bias, "requantization": requantization}
    window = Window((3, 3), pads=(1, 1, 1, 1))
    return b.add(
        Convolution(window=window, groups=groups, channels_last=channels_last, **numbers), x
    )
