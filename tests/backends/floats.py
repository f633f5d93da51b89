"""A check of float layers: near the reference, and the same bits however they are run."""

import numpy as np

import tidl
from tests.backends.layers import assert_like_reference, pick, record, run_guarded, values_for
from tidl.backends.plan.program import Program
from tidl.backends.settings import Settings
from tidl.graph.evaluate import evaluate
from tidl.graph.network import Layer, Network
from tidl.graph.ops import Convolution, Dense, Elementwise, Pointwise, Window
from tidl.graph.tensor import Tensor


class Graph:
    """Builds a network, a layer at a time."""

    def __init__(self, rng):
        self.rng, self.tensors, self.layers, self.constants, self.inputs = rng, {}, [], {}, []

    def tensor(self, shape, dtype=np.float32, *encoding):
        name = f"t{len(self.tensors)}"
        self.tensors[name] = Tensor(name, shape, dtype, *encoding)
        return self.tensors[name]

    def input(self, *shape, encoding=()):
        self.inputs.append(self.tensor(shape, *encoding))
        return self.inputs[-1]

    def constant(self, value):
        tensor = self.tensor(np.shape(value))
        self.constants[tensor.name] = np.asarray(value, np.float32)
        return tensor

    def noise(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def add(self, op, *operands, encoding=()):
        inputs = [x if isinstance(x, Tensor) else self.constant(x) for x in operands]
        outputs = [self.tensor(shape, *encoding) for shape in op.infer(inputs)]
        names = (tuple(tensor.name for tensor in side) for side in (inputs, outputs))
        self.layers.append(Layer(f"layer{len(self.layers)}", op, *names))
        return outputs[0] if len(outputs) == 1 else outputs

    def apply(self, function, x, *parameters):
        return self.add(Pointwise(function, parameters), x)

    def combine(self, function, *operands):
        return self.add(Elementwise(function), *operands)

    def convolve(self, x, outputs, window=None, groups=1, **fields):
        window = window or Window((1, 1))
        inputs = x.shape[3 if fields.get("channels_last") else 1] // groups
        weights = self.noise(outputs, inputs, *window.kernel)
        weights /= np.sqrt(weights[0].size)
        fields |= {"weights": weights, "bias": self.noise(outputs), "groups": groups}
        return self.add(Convolution(window=window, **fields), x)

    def dense(self, x, outputs, depth=None, **fields):
        weights = self.noise(outputs, depth or x.shape[-1])
        return self.add(Dense(weights=weights, bias=self.noise(outputs), **fields), x)

    def network(self, *outputs):
        names = (tuple(tensor.name for tensor in side) for side in (self.inputs, outputs))
        return Network(self.tensors, tuple(self.layers), *names, self.constants)


def bits(value):
    """With every NaN made the same one."""
    return (
        np.where(np.isnan(value), np.nan, value) if value.dtype.kind == "f" else value
    ).tobytes()


def run_everywhere(network, rng, frames):
    """On CpuAcc alone. Gives the outputs and the kernels."""
    results = []
    for name in tidl.instruction_sets():
        threads = pick(rng, (2, 3, 5)) if results else 1
        program = Program(network, Settings(("CpuAcc",), instruction_set=name, threads=threads))
        results.append(run_guarded(program, frames))
        assert list(map(bits, results[-1])) == list(map(bits, results[0])), (name, threads)
    record(network, frames, results[0])
    return results[0], [place.kernel.split(" (")[0] for place in program.placement]


def assert_close(network, rng, frames=None):
    frames = frames or [values_for(rng, tensor) for tensor in network.inputs]
    results, kernels = run_everywhere(network, rng, frames)
    for got, wanted in zip(results, evaluate(network, frames), strict=True):
        if wanted.dtype.itemsize == 1:
            assert np.abs(got.astype(int) - wanted).max() <= 1, kernels
        else:
            assert_like_reference(got, wanted, str(kernels))
    return kernels
