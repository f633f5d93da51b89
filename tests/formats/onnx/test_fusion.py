"""Quantized graphs as training frameworks and converters write them, rather than onnxruntime."""

import numpy as np
import pytest

import tidl
from tests.onnx_models import Model, float_tensors_inside, oracle, run

SOURCE, TARGET = (0.03, 120), (0.05, 100)


def trained(m, *shape, axis=0):
    """Float weights behind a quantization of their own, as QAT exports have them."""
    scales = m.random.uniform(0.002, 0.004, shape[axis])
    encoding = (scales, np.zeros(shape[axis], np.int8))
    integers = m.QuantizeLinear(m.normal(*shape, deviation=0.2), *encoding, axis=axis)
    return m.DequantizeLinear(integers, *encoding, axis=axis)


def conv(m, x):
    return m.Conv(x, trained(m, 4, 4, 3, 3), m.normal(4))


def gelu(m, x):
    return m.Mul(m.Mul(x, m.Add(m.Erf(m.Div(x, np.sqrt(2))), 1.0)), 0.5)


def linear(m, x):
    weights = m.Transpose(trained(m, 5, 6), perm=[1, 0])
    return m.Relu(m.Add(m.normal(5), m.MatMul(x, weights)))


def signal(m, x):
    y = m.Conv(m.Reshape(x, [1, 4, 36]), trained(m, 4, 4, 3))
    return m.Relu(m.batch_norm(y, 4))


# The float nodes between a dequantization and a quantization, and the layers that they become.
CASES = {
    "batch norm and relu": (lambda m, x: m.Relu(m.batch_norm(conv(m, x), 4)), "convolution"),
    "batch norm alone": (lambda m, x: m.Relu(m.batch_norm(x, 4)), "convolution"),
    "clip": (lambda m, x: m.Clip(conv(m, x), -1.0, 2.0), "convolution"),
    "pad": (lambda m, x: conv(m, m.Pad(x, [0, 0, 1, 0, 0, 0, 2, 1])), "convolution"),
    "pool after": (
        lambda m, x: m.MaxPool(m.Relu(conv(m, x)), kernel_shape=[2, 2]),
        "convolution max_pool",
    ),
    "relu before": (lambda m, x: conv(m, m.Relu(x)), "pointwise convolution"),
    "concat after": (
        lambda m, x: m.Concat(conv(m, x), conv(m, x), axis=1),
        "convolution convolution concat",
    ),
    "linear": (linear, "dense"),
    "signal": (signal, "reshape convolution reshape"),
    "silu": (lambda m, x: m.Mul(x, m.Sigmoid(x)), "pointwise"),
    "gelu": (gelu, "pointwise"),
    "any formula": (lambda m, x: m.Where(m.Less(x, 0.3), m.Sin(x), m.Pow(x, 2.0)), "pointwise"),
    "sum and relu": (
        lambda m, x: m.Relu(m.Add(x, m.Transpose(x, perm=[0, 1, 3, 2]))),
        "transpose elementwise",
    ),
    "float factors": (lambda m, x: m.Mul(x, m.normal(4, 1, 1)), "elementwise"),
    "float slopes": (lambda m, x: m.PRelu(x, m.normal(4, 1, 1)), "elementwise"),
    "odd fill": (lambda m, x: m.Pad(x, [0, 0, 1, 1] * 2, 7.0), "pointwise pad"),
    "blend": (
        lambda m, x: m.Resize(x, "", [1.0, 1, 1.7, 2], mode="linear"),
        "resize pointwise",
    ),
    "global maximum": (
        lambda m, x: m.GlobalMaxPool(m.Slice(x, [4], [6], [3])),
        "slice max_pool pointwise",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_float_nodes_between_conversions_run_on_bytes(tmp_path, case):
    (build, kinds), m = CASES[case], Model()
    x = m.dequantize(m.input([1, 4, 6, 6], np.uint8), *SOURCE)
    path = m.save(tmp_path, m.quantize(build(m, x), *TARGET))
    network = tidl.load(path)
    assert [layer.kind for layer in network.layers] == kinds.split()
    assert float_tensors_inside(network) == []
    frame = m.random.integers(0, 256, (1, 4, 6, 6), np.uint8)
    (expected,) = oracle(path, frame, optimize=False).values()
    with tidl.Session(network, devices=1, threads=1, backends=["CpuAcc"]) as session:
        assert np.abs(session.run(frame)[0].astype(int) - expected).max() <= 1
    assert len(np.unique(expected)) > 2


def test_a_byte_input_and_output_carry_their_scales(tmp_path):
    m = Model()
    x = m.Transpose(m.input([1, 6, 6, 4], np.int8), perm=[0, 3, 1, 2])
    y = m.quantize(conv(m, m.dequantize(x, 0.5, -3, np.int8)), 0.25, 7)
    network = tidl.load(m.save(tmp_path, y))
    (source,), (output,) = network.inputs, network.outputs
    assert (source.scale, source.zero_point, output.scale, output.zero_point) == (0.5, -3, 0.25, 7)
    assert [layer.kind for layer in network.layers] == ["transpose", "convolution"]


AWKWARD = {
    "read at another scale": lambda m, x: m.dequantize(m.quantize(x, 0.1, 50), 0.3, 9),
    "bytes as integers": lambda m, x: m.Cast(m.Max(m.quantize(x, 0.1, 50), np.uint8(55)), to=1),
    "bytes of two scales": lambda m, x: m.Concat(m.quantize(x, 0.1), m.quantize(x, 0.2), axis=1),
    "no quantized output": lambda m, x: conv(m, m.qdq(x, *SOURCE)),
    "no quantized input": lambda m, x: m.qdq(conv(m, x), 2**-20),
    "batch norm to a fine scale": lambda m, x: m.qdq(m.batch_norm(m.qdq(x, 50, 128), 4), 0.02, 128),
    "batch norm to float": lambda m, x: m.batch_norm(m.qdq(x, *SOURCE), 4),
    "two readers": lambda m, x: m.Add(y := conv(m, m.qdq(x, *SOURCE)), m.qdq(y, 2**-20)),
    "scales along inputs": lambda m, x: m.qdq(
        m.Conv(m.qdq(x, *SOURCE), trained(m, 4, 4, 1, 1, axis=1)), 2**-20
    ),
    "blend to a fine scale": lambda m, x: m.qdq(
        m.Resize(m.qdq(x, 1, 128), "", [1.0, 1, 2, 2], mode="linear"), 2**-4, 128
    ),
    "coarse float factors": lambda m, x: m.qdq(
        m.Mul(m.qdq(x, 0.25, 128), np.reshape([1000, 1, 2, 3.0], (4, 1, 1))), 0.25, 128
    ),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_what_cannot_move_to_bytes_keeps_its_meaning(tmp_path, case):
    m = Model()
    path = m.save(tmp_path, AWKWARD[case](m, m.input([1, 4, 6, 6])))
    frame = m.normal(1, 4, 6, 6)
    np.testing.assert_allclose(
        run(path, frame)[0], *oracle(path, frame, optimize=False).values(), atol=1e-5
    )
