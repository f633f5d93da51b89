"""How version_1/ was made. It runs only under tidl 0.1.0, commit 3c98e26, whose internals it uses:

    PYTHONPATH=CHECKOUT_OF_3c98e26 python make_version_1.py FOLDER

Never write the files again with a later tidl: they stand for those that users already have.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import tidl
from tests import onnx_models, tflite_models, ti_networks
from tidl.graph import ops
from tidl.graph.fixed_point import OutputStage, Rounding
from tidl.graph.network import Layer
from tidl.graph.tensor import Tensor

rng = np.random.default_rng(1)
UDL = tidl.UDLRegistry()


@UDL.register("Repeat")
def repeat(x, context):
    shapes = [(7, 5), (3,)] if context.blob[1] else [x.shape]
    return [np.resize(x, shape) * context.blob[0] for shape in shapes]


def draw(shape, dtype=np.int8):
    if dtype == np.float32:
        return rng.normal(0, 1, shape).astype(dtype)
    return rng.integers(0, 256, shape, np.uint8).view(dtype)


class Graph:
    """Every layer's results are outputs. They are stored as its first input is, unless told."""

    def __init__(self):
        self.tensors, self.layers, self.inputs, self.constants = {}, [], [], {}

    def tensor(self, shape, *encoding):
        name = f"t{len(self.tensors)}"
        self.tensors[name] = Tensor(name, shape, *encoding)
        return name

    def input(self, shape, *encoding):
        self.inputs.append(self.tensor(shape, *encoding or (np.int8, 0.05, -3)))
        return self.inputs[-1]

    def constant(self, value):
        name = self.tensor(value.shape, value.dtype)
        self.constants[name] = value
        return name

    def add(self, op, inputs, *shapes, like=None):
        first = self.tensors[inputs[0]]
        like = like or [(first.dtype, first.scale, first.zero_point)] * len(shapes)
        outputs = tuple(self.tensor(x, *kept) for x, kept in zip(shapes, like, strict=True))
        self.layers.append(Layer(f"{op.kind}{len(self.layers)}", op, tuple(inputs), outputs))
        return outputs[0]

    def network(self):
        names = tuple(self.inputs), tuple(name for x in self.layers for name in x.outputs)
        return tidl.Network(self.tensors, tuple(self.layers), *names, self.constants)


def stage(rounding, channels=1, gain=1 / 256, **activation):
    gains = rng.uniform(0.5, 1, channels) * gain
    if rounding in (Rounding.FLOAT32, Rounding.FLOAT64):
        return OutputStage(rounding, gains.astype(rounding.value), **activation)
    shift = 16 if rounding is Rounding.HALF_UP else 31 - int(np.log2(gain))
    multipliers = (gains * 2.0**shift).astype(np.int32)
    return OutputStage(rounding, multipliers, np.full(channels, shift, np.int32), **activation)


def weighted(shape, rounding, **activation):
    bias = rng.integers(-999, 999, shape[0], np.int32)
    return {"weights": draw(shape), "bias": bias, "stage": stage(rounding, shape[0], **activation)}


def laid_out(last, channels, height, width):
    return (1, height, width, channels) if last else (1, channels, height, width)


def movement(graph):
    x = graph.input((2, 3, 5))
    graph.add(ops.Reshape(), [x], (5, 1, 6))
    graph.add(ops.Reshape(), [x], (2, 3, 5), like=[(np.int8, 0.5, 9)])
    graph.add(ops.Transpose((2, 0, 1)), [x], (5, 2, 3))
    graph.add(ops.Slice((0, 1, 0), (1, 1, 2)), [x], (1, 2, 2))
    graph.add(ops.Slice((1, 2, 4), (-1, -1, -2)), [x], (2, 2, 3))
    one = graph.add(ops.Slice((1, 2, 3), (1, 7, -1)), [x], (1, 1, 1))
    graph.add(ops.Broadcast(), [graph.add(ops.Reshape(), [one], ())], (2, 3))
    column = graph.add(ops.Split(2), [x], (2, 3, 1), (2, 3, 3), (2, 3, 1))
    graph.add(ops.Split(0), [x], (2, 3, 5))
    graph.add(ops.Broadcast(), [column], (2, 2, 3, 4))
    for mode in ("constant", "edge", "reflect", "symmetric", "wrap"):
        graph.add(ops.Pad(((0, 0), (1, 0), (2, 1)), mode, 7), [x], (2, 4, 8))
    graph.add(ops.Gather(2), [x, graph.constant(np.int64([[4, -2], [0, 0]]))], (2, 3, 2, 2))
    graph.add(ops.GatherND(), [x, graph.constant(np.int32([[1, 2], [0, -1]]))], (2, 5))
    graph.add(ops.Concat(2, (draw(256), draw(256))), [x, column], (2, 3, 6))
    graph.add(ops.Concat(2), [column, x], (2, 3, 6), like=[(np.uint8, 0.07, 100)])
    graph.add(ops.Cast(), [x], (2, 3, 5), like=[(np.int32,)])
    graph.add(ops.UserDefined("Repeat", b"\2\1"), [x], (7, 5), (3,))


def pools(graph):
    """The floor rule gives 4x4, which the sizes meet, pass and fall short of."""
    window = ops.Window((3, 2), (2, 2), pads=(1, 0, 1, 1))
    dilated = ops.Window((2, 2), (2, 3), (2, 1))
    for last in (False, True):
        x = graph.input(laid_out(last, 2, 8, 7))
        for size in ((4, 4), (5, 4), (3, 2), (5, 1)):
            graph.add(ops.MaxPool(window, last), [x], laid_out(last, 2, *size))
        graph.add(ops.MaxPool(dilated, last), [x], laid_out(last, 2, 4, 3))
        for averaging in ops.Averaging:
            for count_pads in (False, True):
                pool = ops.AveragePool(window, last, count_pads, averaging)
                graph.add(pool, [x], laid_out(last, 2, 5, 4 if last else 3))
        graph.add(ops.AveragePool(window, last, True), [x], laid_out(last, 2, 2, 3))
        rescaled = [(np.uint8, 0.03, 120)]
        graph.add(ops.AveragePool(dilated, last), [x], laid_out(last, 2, 4, 3), like=rescaled)


def weights(graph):
    """The transposed convolutions reach 7x9, and their outputs pad or crop that."""
    cases = [(0, 0, 7, 9), (1, 1, 6, 8), (2, 0, 2, 4), (0, 1, 9, 11)]
    for number, (rounding, (top, left, *size)) in enumerate(zip(Rounding, cases, strict=True)):
        last = number % 2 == 1
        x = graph.input(laid_out(last, 2, 3, 4))
        window = ops.Window((3, 3), (2, 2), pads=(top, left, 1, 1))
        common = {"window": window, "channels_last": last}
        op = ops.Convolution(**weighted((2, 2, 3, 3), rounding), **common, transposed=True)
        graph.add(op, [x], laid_out(last, 2, *size))
        slopes = {"slopes": np.int32([30, 90]), "accumulator_maximum": 9000, "clamp": (-9, 99)}
        op = ops.Convolution(**weighted((2, 1, 3, 3), rounding, **slopes), **common, groups=2)
        graph.add(op, [x], laid_out(last, 2, *window.output_size(3, 4)))
        depth, shape = [(24, (1, 1, 1, 3)), (12, (6,)), (2, (1, 3, 4, 3)), (6, (3, 2, 2))][number]
        graph.add(ops.Dense(**weighted((3, depth), rounding)), [x], shape)


def reductions(graph):
    x = graph.input((1, 4, 2, 3))
    shapes = [(1, 4), (1, 4, 1, 1), (1, 1, 1, 4), (2, 2)]
    for rounding, shape in zip(Rounding, shapes, strict=True):
        graph.add(ops.Reduce("mean", (2, 3), 42, stage(rounding)), [x], shape)
    graph.add(ops.Reduce("maximum", (0, 1, 2, 3)), [x], ())
    graph.add(ops.Reduce("sum", (1, 3)), [x], (1, 1, 2, 1), like=[(np.int8, 0.25, 0)])
    for shape, dtype in (((1, 1, 2, 3), np.uint8), ((1, 2, 3), np.int64), ((6,), np.int32)):
        graph.add(ops.ArgMax(1), [x], shape, like=[(dtype,)])
    graph.add(ops.ArgMax(3, True, True), [x], (1, 4, 2), like=[(np.int64,)])
    shares = [(np.uint8, 1 / 256, 0)]
    graph.add(ops.Softmax((1,), 0.5), [x], (1, 4, 2, 3), like=shares)
    graph.add(ops.Softmax((1, 2, 3), round_down=True), [x], (1, 1, 1, 24), like=shares)
    graph.add(ops.Softmax((2, 3)), [x], (4, 6), like=shares)
    ranked = [(np.int8, 0.05, -3), (np.int64,)]
    graph.add(ops.TopK(1), [x], *[(1, 2, 2, 3)] * 2, like=ranked)
    graph.add(ops.TopK(3, True), [x], *[(1, 4, 2, 3)] * 2, like=ranked)


def pointwise(graph):
    x, y = graph.input((2, 3, 4)), graph.input((3, 1), np.int8, 0.02, 5)
    graph.add(ops.Pointwise("leaky_relu", (0.1,)), [x], (2, 3, 4))
    for label in ("sigmoid", "clip", "composed"):  # A table overrules the formula that it names.
        graph.add(ops.Pointwise(label, table=draw(256)), [x], (2, 3, 4))
    for rounding, function in zip(Rounding, ("add", "subtract", "maximum", "add"), strict=True):
        graph.add(ops.Elementwise(function, (150, 70), stage(rounding)), [x, y], (2, 3, 4))
    graph.add(ops.Elementwise("multiply", table=draw((256, 256))), [x, y], (2, 3, 4))
    above = graph.add(ops.Elementwise("greater", ()), [x, y], (2, 3, 4), like=[(np.bool_,)])
    graph.add(ops.Select(), [above, x, y], (2, 3, 4), like=[(np.float32,)])


def floats(graph):
    x = graph.input((1, 6, 4), np.float32)
    scores = graph.input((1, 2, 6), np.float32)
    graph.add(ops.MatrixProduct(), [scores, x], (1, 2, 4))
    graph.add(ops.NonMaxSuppression(3, 0.2, 0.0), [x, scores], (6, 3), like=[(np.int64,)])
    dense = ops.Dense(weights=draw((2, 4), np.float32), bias=draw(2, np.float32))
    graph.add(dense, [x], (1, 6, 2))
    graph.add(ops.Softmax((2,), logarithm=True), [x], (24,))
    graph.add(ops.Pointwise("clip", (-np.inf, 0.5)), [x], (1, 6, 4))
    graph.add(ops.Reduce("mean", (1,)), [x], (1, 4))


def onnx_images(folder):
    model = onnx_models.Model()
    image = model.input((1, 2, 4, 5))
    x = model.qdq(image, 0.02, 128)
    conventions = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    results = []
    for convention, nearest in zip(conventions, roundings, strict=True):
        common = {"coordinate_transformation_mode": convention, "nearest_mode": nearest}
        results.append(model.Resize(x, "", "", [1, 2, 7, 3], mode="linear", **common))
        results.append(model.Resize(x, "", [1, 1, 0.8, 1.7], mode="nearest", **common))
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0], "ceil_mode": 1}
    results += [model.MaxPool(x, **window), model.AveragePool(x, count_include_pad=1, **window)]
    results.append(model.Tanh(model.Mul(x, model.Sigmoid(x))))
    results = [model.quantize(result, 0.02, 128) for result in results]
    results.append(model.Resize(image, "", [1, 1, 1.5, 2.0], mode="linear"))
    return tidl.load(model.save(folder, *results))


def tflite_resizes(folder):
    model = tflite_models.Model(np.uint8)
    x, results = model.input(1, 3, 3, 2), []
    for kind in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        for convention in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
            table = tflite_models.options(kind.title().replace("_", ""), **convention)
            for size in ((5, 9), (8, 2)):
                results.append(model.add(kind, [x, model.integers(size)], model.like(x), table))
    return tidl.load(model.finish(*results).write(folder / "model.tflite"))


def quantized(folder):
    model = onnx_models.Model()
    x = model.Relu(model.conv(model.input((1, 3, 6, 6)), 3, 4, name="stem"))
    x = model.Relu(model.conv(x, 4, 4, group=4))
    x = model.ConvTranspose(x, model.normal(4, 2, 2, 2), strides=[2, 2], output_padding=[1, 0])
    x = model.Gemm(model.Flatten(model.GlobalAveragePool(x)), model.normal(2, 3), name="head")
    network = tidl.load(model.save(folder, model.Softmax(x)))
    network = tidl.insert_layer(network, network.layers[1].outputs[0], "Repeat", blob=b"\2\0")
    frames = [draw((1, 3, 6, 6), np.float32) for _ in range(5)]
    settings = {"ranges": "percentile", "percentile": 99.5, "keep_float": ["head"]}
    recipe = tidl.Preprocessing("crop", 0.875, channel_order="BGR", mean=(1, 2, 3), scale=(0.5,))
    network = tidl.quantize(network, frames, udl=UDL, **settings)
    tidl.save(network, folder / "a.tidl", labels=["cat", "chèvre", ""], preprocessing=recipe)
    return tidl.load(folder / "a.tidl")


def networks(folder):
    for fill in (movement, pools, weights, reductions, pointwise, floats):
        fill(graph := Graph())
        yield fill.__name__, graph.network()
    for make in (onnx_images, tflite_resizes, quantized):
        yield make.__name__, make(folder)
    for make, dtype in (("classifier", np.int8), ("detector", np.uint8), ("decoder", np.float32)):
        model = getattr(tflite_models, make)(dtype)
        yield f"tflite_{make}", tidl.load(model.write(folder / "model.tflite"))
    yield "ti_classifier", tidl.load(ti_networks.classifier(folder, split=True).config)
    for make in (ti_networks.detector, ti_networks.every_layer):
        yield f"ti_{make.__name__}", tidl.load(make(folder).config)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name, network in networks(Path(scratch)):
            path = Path(sys.argv[1], f"{name}.tidl")
            tidl.save(network, path)
            frame = [draw(tensor.shape, tensor.dtype) for tensor in network.inputs]
            with tidl.Session(tidl.load(path), udl=UDL) as session:
                arrays = [*frame, *session.run(frame)]
            names = [*network.input_names, *network.output_names]
            np.savez_compressed(path.with_suffix(".npz"), **dict(zip(names, arrays, strict=True)))
