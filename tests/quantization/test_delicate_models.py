"""Kinds of model that one scale a tensor ruins. No layer may move to float to save them."""

import numpy as np
import pytest

import tidl
from tests.onnx_models import Model, oracle
from tests.quantization.graphs import decibels, run, unchecked
from tidl.graph import ops

either_way = pytest.mark.parametrize("portable", [False, True])


def cleanness(path, frames, **keywords):
    """In decibels against onnxruntime, on the first two frames, having calibrated on the rest."""
    network = unchecked(tidl.load(path), frames[2:], **keywords)
    exact = [next(iter(oracle(path, frame).values())) for frame in frames[:2]]
    return decibels(np.stack(exact), run(network, frames[:2])[0])


def project(m, x, inputs, outputs):
    return m.MatMul(x, m.normal(inputs, outputs, deviation=inputs**-0.5))


@either_way
@pytest.mark.parametrize("barred", [-np.inf, np.finfo(np.float32).min, -1e4, -100.0])
def test_a_huge_attention_mask_takes_no_range(barred, portable, tmp_path):
    m = Model()
    tokens = m.input((1, 10, 16))
    queries, keys, values = (project(m, tokens, 16, 16) for _ in range(3))
    scores = m.Div(m.MatMul(queries, m.Transpose(keys, perm=[0, 2, 1])), 4.0)
    shares = m.Softmax(m.Add(scores, np.where(np.tri(10), 0, barred)), axis=2)
    path = m.save(tmp_path, project(m, m.MatMul(shares, values), 16, 8))
    assert cleanness(path, m.normal(18, 1, 10, 16), portable=portable) > 20


@either_way
@pytest.mark.parametrize("barred", [-np.inf, np.finfo(np.float32).min, -100.0])
@pytest.mark.parametrize("padded_frames", [2, 18])
def test_a_computed_padding_mask_takes_no_range(padded_frames, barred, portable, tmp_path):
    m, frames = Model(), np.random.default_rng(0).normal(size=(18, 1, 10, 16)).astype(np.float32)
    frames[:padded_frames, :, 6:] = 0
    tokens = m.input((1, 10, 16))
    is_padding = m.Equal(m.ReduceMax(m.Abs(tokens), axes=[2]), 0.0)
    mask = m.Transpose(m.Where(is_padding, float(barred), 0.0), perm=[0, 2, 1])
    queries, keys, values = (project(m, tokens, 16, 16) for _ in range(3))
    scores = m.Div(m.MatMul(queries, m.Transpose(keys, perm=[0, 2, 1])), 4.0)
    shares = m.Softmax(m.Add(scores, m.Mul(mask, 1.0)), axis=2)
    path = m.save(tmp_path, project(m, m.MatMul(shares, values), 16, 8))
    assert cleanness(path, frames, portable=portable) > 20


@either_way
@pytest.mark.parametrize("side", [16, 64])
def test_a_softmax_over_a_whole_map_keeps_its_small_shares(side, portable, tmp_path):
    m = Model()
    heat = m.Reshape(m.conv(m.input((1, 3, side, side)), 3, 2), np.int64([1, 2, -1]))
    positions = np.argwhere(np.ones((side, side))) / side
    path = m.save(tmp_path, m.MatMul(m.Softmax(m.Mul(heat, 0.3), axis=2), positions))
    assert cleanness(path, m.normal(6, 1, 3, side, side), portable=portable) > 35


def layer_norm(m, x):
    return m.LayerNormalization(x, np.ones(16), epsilon=1e-6)


def rms_norm(m, x):
    return m.Div(x, m.Sqrt(m.Add(m.ReduceMean(m.Pow(x, 2.0), axes=[-1]), 1e-6)))


def spelled_layer_norm(m, x):
    return rms_norm(m, m.Sub(x, m.ReduceMean(x, axes=[-1])))


def instance_norm(m, x):
    return m.InstanceNormalization(x, np.ones(8), np.zeros(8))


@either_way
@pytest.mark.parametrize("norm", [layer_norm, rms_norm, spelled_layer_norm, instance_norm])
def test_a_norm_is_not_rounded_inside(norm, portable, tmp_path):
    m = Model()
    patches = m.conv(m.input((1, 3, 16, 16)), 3, 16, (2, 2), strides=[2, 2], pads=[0] * 4)
    path = m.save(tmp_path, project(m, norm(m, m.Transpose(patches, perm=[0, 2, 3, 1])), 16, 8))
    # Dark rows have a tiny variance beside bright ones.
    frames = m.normal(18, 1, 3, 16, 16) * np.geomspace(0.1, 1, 16, dtype=np.float32)[:, None]
    assert cleanness(path, frames, portable=portable) > 23


def test_a_portable_transformer_keeps_what_feeds_its_norms_and_its_attention_in_float(tmp_path):
    m = Model()
    tokens = m.input((1, 10, 16))
    normed = layer_norm(m, tokens)
    queries, keys, values = (project(m, normed, 16, 16) for _ in range(3))
    shares = m.Softmax(m.MatMul(queries, m.Transpose(keys, perm=[0, 2, 1]), name="scores"), axis=2)
    stream = m.Add(tokens, project(m, m.MatMul(shares, values), 16, 16), name="sum")
    hidden = m.Tanh(project(m, layer_norm(m, stream), 16, 32), name="activation")
    reference = tidl.load(m.save(tmp_path, project(m, hidden, 32, 8)))
    network = unchecked(reference, m.normal(8, 1, 10, 16), portable=True)
    assert {"scores", "sum", "activation"} & set(network.calibration.float_layers) == {
        "scores",
        "sum",
    }
    assert all(layer.op.requantization for layer in network.layers if layer.kind == "dense")


def test_each_token_has_its_own_scale(tmp_path):
    m = Model()
    path = m.save(tmp_path, m.Tanh(project(m, m.input((1, 12, 32)), 32, 16)))
    frames = m.normal(18, 1, 12, 32)
    frames[:, :, 0] *= 100
    assert cleanness(path, frames) > cleanness(path, frames, portable=True) + 10


@either_way
@pytest.mark.parametrize("left", [0, 1e-12, 1e-6])
def test_a_dead_channel_in_a_residual_sum_gets_no_huge_gain(left, portable, tmp_path):
    m = Model()
    silencing, shrunk = m.normal(2, 8, deviation=0.1)
    silencing[5], shrunk[5] = -30, left
    image = m.input((1, 3, 12, 12))
    x = m.Relu(m.Conv(image, m.normal(8, 3, 3, 3, deviation=0.3), silencing, pads=[1] * 4))
    branch = m.Conv(x, m.normal(8, 1, 3, 3, deviation=0.3), shrunk, group=8, pads=[1] * 4)
    path = m.save(tmp_path, m.conv(m.Relu(m.Add(x, m.conv(branch, 8, 8, (1, 1)))), 8, 4))
    frames = m.normal(18, 1, 3, 12, 12)
    plain, equalised = (cleanness(path, frames, equalize=x, portable=portable) for x in (0, 1))
    assert equalised > max(plain - 2, 27)


@either_way
def test_a_score_that_calibration_never_saw_is_not_capped(portable, tmp_path):
    m = Model()
    logits = m.Conv(m.input((1, 8, 6, 6)), np.ones((2, 8, 1, 1)), np.full(2, -10.0))
    reference = tidl.load(m.save(tmp_path, m.Sigmoid(m.Concat(logits, logits, axis=1))))
    frames, sure = m.normal(16, 1, 8, 6, 6), np.full((1, 1, 8, 6, 6), 1.75, np.float32)
    assert run(reference, frames)[0].max() < 0.5
    network = unchecked(reference, frames, portable=portable)
    assert run(network, sure)[0] == pytest.approx(1 / (1 + np.exp(-4)), abs=0.01)


@either_way
def test_a_partly_quantized_model_is_finished(portable, tmp_path):
    m = Model()

    def trained(x, channels):
        """As quantization-aware training exports it: only the inputs are rounded."""
        weights = m.random.integers(-127, 128, (8, channels, 3, 3), np.int8)
        weights = m.dequantize(weights, 0.004 / channels**0.5, 0, np.int8)
        return m.batch_norm(m.Conv(m.qdq(x, 0.05, 128), weights, pads=[1] * 4), 8)

    x = m.Relu(trained(m.input((1, 3, 12, 12)), 3))
    x = m.Add(trained(x, 8), x)
    path = m.save(tmp_path, m.conv(trained(m.Mul(x, m.Sigmoid(x)), 8), 8, 4))
    frames = m.normal(18, 1, 3, 12, 12)
    network = unchecked(tidl.load(path), frames, portable=portable)
    weighted = [x for x in network.layers if isinstance(x.op, ops.Weighted)]
    assert [x.op.is_integer for x in weighted] == [True] * 4
    assert [network.inputs_of(x)[0].scale for x in weighted[:3]] == pytest.approx([0.05] * 3)
    assert cleanness(path, frames, portable=portable) > 27
    with pytest.raises(tidl.TidlError, match="already quantized"):
        tidl.quantize(network, frames)
