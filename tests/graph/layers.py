"""Builds networks layer by layer, for tests of operations and passes."""

import numpy as np

from tidl.graph.network import Layer, Network
from tidl.graph.tensor import Tensor

FLOAT = (np.float32,)


def compute(op, values, shape, source=(), target=None):
    """One checked operation. An encoding is a scale and a zero point, after a type for `target`."""
    values = [np.asarray(value) for value in values]
    inputs = [
        Tensor(f"x{at}", value.shape, value.dtype, *source) for at, value in enumerate(values)
    ]
    output = Tensor("y", shape, *(target or (values[0].dtype, *source)))
    op.check(inputs, [output])
    (result,) = op.compute(values, inputs, [output])
    assert (result.shape, result.dtype) == (output.shape, output.dtype)
    return result


class Builder:
    def __init__(self, shape, *encoding):
        self.input = Tensor("x", shape, *(encoding or FLOAT))
        self.tensors, self.layers, self.constants = [self.input], [], {}
        self.random = np.random.default_rng(0)

    def add(self, op, *inputs, shape=None, encoding=None):
        """The result is like the first input, unless told otherwise. Arrays become constants."""
        inputs = [x if isinstance(x, Tensor) else self.constant(x) for x in inputs]
        first, name = inputs[0], f"t{len(self.tensors)}"
        encoding = encoding or (first.dtype, first.scale, first.zero_point)
        self.tensors.append(Tensor(name, shape or first.shape, *encoding))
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
