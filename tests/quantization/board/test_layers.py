"""Graphs of every kind that a board can run, against onnxruntime and LiteRT; and refusals."""

import itertools
import re

import numpy as np
import pytest

import tidl
from tests import tflite_models
from tests.onnx_models import Model
from tests.quantization.board.importing import (
    assert_follows,
    draw,
    float_outputs,
    imported,
    real_outputs,
    types_of,
)
from tests.tflite_models import RELU, RELU6, options
from tidl.formats.ti.reader import read_net

pytestmark = pytest.mark.filterwarnings("error", "ignore:a board may refuse")
SHAPE = (1, 4, 8, 6)
HALVING = {"kernel_shape": [2, 2], "strides": [2, 2]}


def dense(m, x, inputs, outputs):
    return m.Gemm(x, m.normal(inputs, outputs, deviation=inputs**-0.5), m.normal(outputs) / 4)


def ints(*values):
    return np.array(values, np.int64)


def per_channel(m, count=4):
    return m.random.uniform(0.5, 2, (count, 1, 1))


def shuffled(m, x):
    x = m.Transpose(m.Reshape(x, ints(1, 2, 2, 8, 6)), perm=[0, 2, 1, 3, 4])
    return m.Reshape(x, ints(*SHAPE))


def mixed_concat(m, x):
    shared = m.Relu(m.conv(x, 4, 2))
    return m.Concat(shared, m.Relu(m.conv(shared, 2, 2)), m.conv(x, 4, 3), axis=1)


def shared_before_its_relu(m, x):
    y = m.conv(x, 4, 4)
    return m.Add(m.Relu(y), m.Mul(y, per_channel(m)))


def halves(m, x):
    left, right = m.Split(x, ints(1, 3), axis=1, outputs=2)
    return m.Concat(right, left, axis=1)


# The graph, and the board's layers for it.
GRAPHS = {
    "folded norm": (lambda m, x: m.Relu(m.batch_norm(m.conv(x, 4, 5), 5)), "Convolution"),
    "relu6": (lambda m, x: m.Clip(m.Mul(m.conv(x, 4, 5), 4.0), 0.0, 6.0), "Convolution"),
    "relu6 in two": (
        lambda m, x: m.Min(m.Max(m.Mul(m.conv(x, 4, 5), 4.0), 0.0), 6.0),
        "Convolution",
    ),
    "lone norm": (lambda m, x: m.Relu(m.batch_norm(x, 4)), "BatchNorm"),
    "normalised, padded": (
        lambda m, x: m.conv(m.Div(m.Sub(x, per_channel(m)), per_channel(m)), 4, 3),
        "BatchNorm Convolution",
    ),
    "normalised, unpadded": (
        lambda m, x: m.conv(m.Sub(per_channel(m), x), 4, 6, group=2, pads=[0] * 4),
        "Convolution",
    ),
    "residual": (lambda m, x: m.Relu(m.Add(x, m.conv(x, 4, 4))), "Convolution EltWise"),
    "difference": (lambda m, x: m.Sub(x, m.conv(x, 4, 4)), "Convolution EltWise"),
    "maximum": (lambda m, x: m.Max(x, m.conv(x, 4, 4)), "Convolution EltWise"),
    "product": (lambda m, x: m.conv(m.Mul(x, x), 4, 2), "EltWise Convolution"),
    "shared": (shared_before_its_relu, "Convolution BatchNorm BatchNorm EltWise"),
    "mixed concat": (mixed_concat, "Convolution Convolution Convolution BatchNorm Concat"),
    "split": (halves, "Slice Concat"),
    "slice": (lambda m, x: m.Slice(x, ints(1), ints(3), ints(1)), "Slice"),
    "crop": (lambda m, x: m.Slice(x, ints(2, 1), ints(7, 4), ints(2, 3)), "Crop"),
    "shuffle": (lambda m, x: m.Add(x, shuffled(m, x)), "Convolution EltWise"),
    "leaky": (lambda m, x: m.LeakyRelu(m.conv(x, 4, 4), alpha=0.3), "Convolution BatchNorm"),
    "prelu": (lambda m, x: m.PRelu(x, per_channel(m) - 1), "BatchNorm"),
    "pool, then relu": (lambda m, x: m.Relu(m.MaxPool(m.conv(x, 4, 4), **HALVING)), "Convolution"),
    "pool, then negation": (
        lambda m, x: m.Neg(m.MaxPool(m.conv(x, 4, 4), **HALVING)),
        "Convolution BatchNorm",
    ),
    "same pool": (
        lambda m, x: m.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
        "Pooling",
    ),
    "ceil pool": (
        lambda m, x: m.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
        "Pooling",
    ),
    "average": (lambda m, x: m.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4), "Pooling"),
    "average of pads": (
        lambda m, x: m.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
        "Convolution",
    ),
    "padded pool": (
        lambda m, x: m.MaxPool(m.Pad(x, ints(0, 0, 1, 0, 0, 0, 2, 1)), kernel_shape=[3, 3]),
        "Convolution Pooling",
    ),
    "padded channels": (lambda m, x: m.Pad(x, ints(0, 1, 0, 0, 0, 2, 0, 0)), "Convolution"),
    "convolved head": (
        lambda m, x: m.Flatten(m.conv(m.GlobalAveragePool(m.Relu(x)), 4, 5)),
        "BatchNorm Pooling InnerProduct",
    ),
    "two pools": (
        lambda m, x: m.Concat(m.GlobalMaxPool(x), m.GlobalAveragePool(x), axis=1),
        "Pooling Pooling Concat",
    ),
    "sum of pixels": (
        lambda m, x: m.ReduceSum(m.Relu(x), ints(2, 3)),
        "BatchNorm Pooling BatchNorm",
    ),
    "classifier": (
        lambda m, x: m.Softmax(dense(m, m.Relu(dense(m, m.Flatten(x), 192, 16)), 16, 5)),
        "Flatten InnerProduct InnerProduct SoftMax",
    ),
    "norm of features": (
        lambda m, x: dense(m, m.Relu(m.batch_norm(m.Flatten(x), 192)), 192, 5),
        "Flatten InnerProduct InnerProduct",
    ),
    "flattened pixels": (
        lambda m, x: dense(m, m.Flatten(m.Transpose(m.conv(x, 4, 3), perm=[0, 2, 3, 1])), 144, 5),
        "Convolution Flatten InnerProduct",
    ),
    "dense by pixel": (
        lambda m, x: m.Transpose(
            m.MatMul(m.Transpose(m.conv(x, 4, 4), perm=[0, 2, 3, 1]), m.normal(4, 3)),
            perm=[0, 3, 1, 2],
        ),
        "Convolution Convolution",
    ),
    "deconvolution": (
        lambda m, x: m.ConvTranspose(
            x, m.normal(4, 1, 3, 3), group=4, strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]
        ),
        "Deconvolution",
    ),
}


def check(folder, build, shape=SHAPE, planes=lambda x: x, **keys):
    model = Model()
    path = model.save(folder, build(model, model.input(shape)))
    frames = draw(*shape)
    network = imported(path, folder, [planes(x) for x in frames], **keys)
    assert_follows(real_outputs(network, planes(frames[0])), float_outputs(path, frames[0]))
    return network


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_follows_onnxruntime(tmp_path, name):
    build, types = GRAPHS[name]
    assert types_of(check(tmp_path, build)) == types


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 2), (3, 2)])
def test_any_padding(tmp_path, stride, dilation):
    for top, bottom in itertools.product(range(3), repeat=2):
        steps = {"strides": [stride] * 2, "dilations": [dilation] * 2}
        steps["pads"] = [top, bottom, bottom, 1]
        check(tmp_path, lambda m, x, steps=steps: m.conv(x, 4, 2, (3, 2), **steps))


def test_tensorflows_padding_keeps_its_kernel(tmp_path):
    check(tmp_path, lambda m, x: m.conv(x, 4, 2, strides=[2, 2], auto_pad="SAME_UPPER"))
    record = read_net(tmp_path / "net.bin").layers[1]
    assert (record.pair("kernel"), record.pair("pad")) == ((3, 3), (1, 1))
    assert record.stride_offset_method == 1


def test_a_global_average_is_made_up_for(tmp_path):
    """The board would give 3136 / 4096 of the mean."""
    check(tmp_path, lambda m, x: m.GlobalAveragePool(m.Relu(x)), (1, 2, 56, 56))


@pytest.mark.parametrize("bits", [8, 10, 12])
def test_wide_weights_keep_the_gain(tmp_path, bits):
    """At 12 bits the multiplier would be under 1."""

    def averaging(m, x):
        return m.Conv(m.Relu(x), m.random.uniform(0.5, 1, (2, 32, 3, 3)))

    check(tmp_path, averaging, (1, 32, 5, 5), numParamBits=bits)


@pytest.mark.parametrize("scale", [1e-4, 20.0, 1500.0])
def test_small_and_large_values(tmp_path, scale):
    check(tmp_path, lambda m, x: m.conv(m.Relu(m.Mul(m.conv(x, 4, 4), scale)), 4, 2))


def test_an_input_with_channels_last_becomes_planes(tmp_path):
    def build(m, x):
        return m.conv(m.Transpose(m.Mul(x, m.normal(3)), perm=[0, 3, 1, 2]), 3, 2)

    network = check(tmp_path, build, (1, 5, 3, 3), lambda x: x.transpose(0, 3, 1, 2))
    assert network.inputs[0].shape == (1, 3, 5, 3)


def test_a_mean_tells_where_the_channels_are(tmp_path):
    network = check(tmp_path, lambda m, x: m.GlobalAveragePool(x), (1, 4, 2, 2))
    assert network.inputs[0].shape == (1, 4, 2, 2)


def test_a_flat_input_that_is_an_image(tmp_path):
    network = check(tmp_path, lambda m, x: m.conv(m.Reshape(x, ints(1, 1, 6, 5)), 1, 2), (1, 30))
    assert network.inputs[0].shape == (1, 1, 6, 5)


def test_classes_by_pixel(tmp_path):
    m, frames = Model(), draw(*SHAPE)
    path = m.save(tmp_path, m.ArgMax(m.Softmax(m.conv(m.input(SHAPE), 4, 5), axis=1), axis=1))
    network = imported(path, tmp_path, frames)
    assert (real_outputs(network, frames[0])[0] == float_outputs(path, frames[0])[0]).mean() > 0.9
    assert read_net(tmp_path / "net.bin").layers[2]["channels"] == 5


def test_a_tflite_classifier_follows_litert(tmp_path):
    m = tflite_models.Model(np.float32)
    x = m.add("MUL", [m.input(1, 12, 10, 3), m.operand(3)], table=options("Mul"))
    x = m.add("SUB", [x, m.operand(3)], table=options("Sub"))
    stem = m.conv(x, 3, 8, strideH=2, strideW=2, fusedActivationFunction=RELU6)
    x = m.conv(m.conv(stem, 8, 8, depthwise=True, fusedActivationFunction=RELU), 8, 8, (2, 2))
    x = m.add("ADD", [x, stem], table=options("Add", fusedActivationFunction=RELU))
    x = m.add("CONCATENATION", [x, stem], table=options("Concatenation", axis=3))
    pool = options("Pool2D", strideH=2, strideW=2, filterHeight=3, filterWidth=3)
    image = m.add("MAX_POOL_2D", [x], table=pool)
    x = m.reshape(image, 1, 3 * 3 * 16)
    x = m.add("FULLY_CONNECTED", [x, *m.parameters(x, (6, 144))], table=options("FullyConnected"))
    mean = m.add("MEAN", [image, m.integers([1, 2])], table=options("Reducer"))
    m.finish(m.add("SOFTMAX", [x], table=options("Softmax", beta=0.5)), mean, image)
    frames = draw(1, 3, 12, 10)
    with pytest.warns(tidl.TidlWarning, match="channels last, but a board gives it as planes"):
        network = imported(m.write(tmp_path / "model.tflite"), tmp_path, frames)
    *flat, last = tflite_models.Reference(m.content()).run([frames[0].transpose(0, 2, 3, 1)])
    assert_follows(real_outputs(network, frames[0]), [*flat, last.transpose(0, 3, 1, 2)])


def test_every_layer_that_a_board_lacks_is_named_at_once(tmp_path):
    m = Model()
    x = m.Sigmoid(m.conv(m.input(SHAPE), 4, 4), name="bad_gate")
    x = m.Resize(m.Relu(m.conv(x, 4, 4)), "", np.float32([1, 1, 2, 2]), name="bad_zoom")
    x = m.Mul(x, m.GlobalAveragePool(x), name="bad_excitation")
    x = m.Clip(m.conv(x, 4, 4), -1.0, 1.0, name="bad_clip")
    x = m.conv(m.Transpose(x, perm=[0, 1, 3, 2], name="bad_turn"), 4, 4)
    x = m.ConvTranspose(x, m.normal(4, 4, 2, 2), strides=[2, 2], name="bad_spread")
    x = m.Concat(x, m.Relu(x), axis=2, name="bad_stack")
    x = m.Softmax(m.HardSwish(x, name="bad_swish"), axis=1, name="bad_scores")
    with pytest.raises(tidl.TidlError, match="cannot run 9 layers") as refusal:
        imported(m.save(tmp_path, x), tmp_path, draw(*SHAPE))
    named = re.findall(r"layer '(\w+)'", str(refusal.value))
    assert named == [node.name for node in m.nodes if node.name.startswith("bad_")]
    assert not list(tmp_path.glob("*.bin"))


def chain(m, x):
    for _ in range(255):
        x = m.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)
    return x


@pytest.mark.parametrize(
    ("build", "shape", "cause"),
    [
        (chain, SHAPE, "takes 257 layers"),
        (lambda m, x: m.Concat(*[x] * 17, axis=1), SHAPE, "17 tensors on one side"),
        (lambda m, x: m.GlobalAveragePool(x), (1, 2, 65, 64), "averages 65x64"),
        (lambda m, x: m.Add(x, m.normal(8, 6)), SHAPE, "varies within a channel"),
        (lambda m, x: m.Flatten(m.Transpose(x, perm=[0, 2, 3, 1])), SHAPE, "Transpose0.*order"),
        (lambda m, x: m.Mul(m.conv(x, 4, 4), 1e4), SHAPE, "values pass 32,385"),
        (lambda m, x: m.Cast(m.ArgMax(x, axis=1), to=9), SHAPE, "no booleans"),
        (lambda m, x: m.conv(x, 4, 4), (2, 4, 8, 6), "batch of 2"),
        (lambda m, x: m.conv(m.qdq(x, 0.1), 4, 4), SHAPE, "already quantized"),
    ],
)
def test_what_the_format_cannot_say(tmp_path, build, shape, cause):
    m = Model()
    with pytest.raises(tidl.TidlError, match=cause):
        imported(m.save(tmp_path, build(m, m.input(shape))), tmp_path, draw(*shape))


def test_sizes_past_the_boards_limits_are_warned_of(tmp_path):
    def build(m, x):
        x = m.conv(m.conv(x, 4, 4, (9, 1), strides=[3, 1]), 4, 1025, dilations=[1, 3], pads=[3] * 4)
        x = m.MaxPool(x, kernel_shape=[1, 1], strides=[3, 1])
        return dense(m, m.Flatten(m.GlobalMaxPool(x)), 1025, 3)

    with pytest.warns(tidl.TidlWarning, match="TI's stated limits") as caught:
        check(tmp_path, build, (1, 4, 9, 65), conv2dKernelType=[0, 1, 0, 0, 0, 0, 0])
    assert re.findall(r"layer (\d).* has (.*?), ", str(caught[0].message)) == [
        ("1", "a kernel of 9x1"),
        ("1", "a stride of 3"),
        ("1", "the dense kernel"),
        ("2", "a dilation of 3"),
        ("2", "1,025 output channels"),
        ("3", "a stride of 3"),
        ("4", "a global pooling of 3x65"),
        ("5", "1,025 inputs"),
    ]
