"""Small float networks with seeded weights, and how to measure a quantized one against them."""

import warnings

import numpy as np

import tidl
from tidl.graph import ops
from tidl.graph.evaluate import evaluate
from tidl.graph.network import Layer, Network
from tidl.graph.tensor import Tensor


class Graph:
    """Each method adds a layer, named "KINDn", and gives its output's name, "kindn.out"."""

    def __init__(self, seed=0, channels_last=False):
        self.rng, self.channels_last = np.random.default_rng(seed), channels_last
        self.axis = 3 if channels_last else 1
        self.tensors, self.layers, self.constants, self.inputs = {}, [], {}, []

    def _tensor(self, name, shape, dtype=np.float32):
        self.tensors[name] = Tensor(name, shape, dtype)
        return name

    def shape(self, name):
        return self.tensors[name].shape

    def _image(self, channels, size):
        return (1, size, size, channels) if self.channels_last else (1, channels, size, size)

    def input(self, *shape, dtype=np.float32):
        self.inputs.append(self._tensor(f"input{len(self.inputs) or ''}", shape, dtype))
        return self.inputs[-1]

    def image(self, channels=3, size=8):
        return self.input(*self._image(channels, size))

    def constant(self, value, dtype=np.float32):
        name, value = f"constant{len(self.constants)}", np.asarray(value, dtype)
        self.constants[name] = value
        return self._tensor(name, value.shape, dtype)

    def add(self, label, op, inputs, shape=None, dtype=np.float32):
        name = f"{label}{1 + sum(x.name.rstrip('0123456789') == label for x in self.layers)}"
        output = self._tensor(
            f"{name}.out", shape or op.infer([self.tensors[x] for x in inputs])[0], dtype
        )
        self.layers.append(Layer(name, op, tuple(inputs), (output,)))
        return output

    def _draw(self, *shape):
        weights = self.rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        return {
            "weights": weights.astype(np.float32),
            "bias": self.rng.normal(0, 0.1, shape[0]).astype(np.float32),
        }

    def conv(self, x, channels=8, kernel=3, groups=1, transposed=False):
        op = ops.Convolution(
            **self._draw(channels, self.shape(x)[self.axis] // groups, kernel, kernel),
            window=ops.Window((kernel, kernel), (1 + transposed,) * 2, pads=(kernel // 2,) * 4),
            groups=groups,
            channels_last=self.channels_last,
            transposed=transposed,
            extra=(2 - kernel % 2,) * 2 if transposed else (0, 0),
        )
        return self.add("conv", op, [x], self._image(channels, self.shape(x)[2] << transposed))

    def dense(self, x, channels=10):
        op = ops.Dense(**self._draw(channels, self.tensors[x].size), shape=(1, channels))
        return self.add("dense", op, [x], (1, channels))

    def apply(self, function, x, *parameters):
        return self.add(function, ops.Pointwise(function, parameters), [x])

    def relu(self, x):
        return self.apply("relu", x)

    def combine(self, function, *operands):
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        shape = np.broadcast_shapes(*map(self.shape, names))
        return self.add(function, ops.Elementwise(function), names, shape)

    def concat(self, *pieces):
        axis = self.axis if len(self.shape(pieces[0])) == 4 else 1
        shape = np.concatenate([np.zeros(self.shape(x)) for x in pieces], axis).shape
        return self.add("concat", ops.Concat(axis), pieces, shape)

    def pool(self, x, kind=ops.MaxPool):
        shape = self._image(self.shape(x)[self.axis], self.shape(x)[2] // 2)
        return self.add("pool", kind(ops.Window((2, 2), (2, 2)), self.channels_last), [x], shape)

    def mean(self, x, flat=True):
        axes = (1, 2) if self.channels_last else (2, 3)
        return self.add("mean", ops.Reduce("mean", axes, keep_axes=not flat), [x])

    def reshape(self, x, *shape):
        return self.add("reshape", ops.Reshape(shape), [x])

    def op(self, layer):
        return next(x.op for x in self.layers if x.name == layer)

    def build(self, *outputs):
        return Network(
            self.tensors, tuple(self.layers), tuple(self.inputs), outputs, self.constants
        )


def four_convolutions(oversize=1, channels_last=False, seed=0):
    """Channel 2 of "relu2.out" is `oversize` times too large, and "conv3" makes up for it."""
    graph = Graph(seed, channels_last)
    x = graph.image(3, 16)
    for _ in range(4):
        x = graph.relu(graph.conv(x))
    output = graph.dense(graph.mean(x))
    graph.op("conv2").weights[2] *= oversize
    graph.op("conv2").bias[2] *= oversize
    graph.op("conv3").weights[:, 2] /= oversize
    return graph.build(output)


def boxes_and_scores():
    """One output: four coordinates of up to about 640, then a score."""
    graph = Graph()
    features = graph.mean(graph.relu(graph.conv(graph.image())))
    boxes = graph.combine("multiply", graph.apply("sigmoid", graph.dense(features, 4)), 640)
    return graph.build(graph.concat(boxes, graph.apply("sigmoid", graph.dense(features, 1))))


def noise(network, count, seed=1, scale=1.0):
    """A one-shot generator of frames."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        yield tuple(rng.normal(0, scale, x.shape).astype(np.float32) for x in network.inputs)


def unchecked(network, frames, **keywords):
    """Quantized with no goal, so that no layer moves to float to hide a fault."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "too few frames")
        return tidl.quantize(network, frames, min_agreement=0, **keywords)


def quantized(network, count=16, **keywords):
    return unchecked(network, noise(network, count), **keywords)


def run(network, frames, **keywords):
    """Each output, stacked over the frames."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tidl.TidlWarning)
        with tidl.Session(network, **keywords) as session:
            return [np.stack(x) for x in zip(*map(session.run, frames), strict=True)]


def decibels(exact, approximate):
    signal, error = (np.square(x, dtype=np.float64).sum() for x in (exact, exact - approximate))
    return 10 * np.log10(signal / max(error, 1e-30))


def snr(reference, network, frames=None):
    """The worst output's, by default on frames that calibration did not see."""
    frames = list(noise(reference, 16, seed=99) if frames is None else frames)
    exact = zip(*(evaluate(reference, frame) for frame in frames), strict=True)
    return min(map(decibels, map(np.stack, exact), run(network, frames)))
