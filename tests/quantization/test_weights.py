import numpy as np
import pytest

import tidl
from tests.quantization.graphs import (
    Graph,
    four_convolutions,
    noise,
    quantized,
    run,
    snr,
    unchecked,
)
from tidl._core.kernels.byte_packing import can_couple
from tidl.graph import ops


def test_each_channel_of_weights_has_its_own_scale():
    reference = four_convolutions(60)
    for layer in quantized(reference, equalize=False, portable=True).layers:
        if isinstance(layer.op, ops.Weighted):
            assert layer.op.weights.dtype == np.int8
            rows = layer.op.weights.reshape(len(layer.op.weights), -1).astype(int)
            assert np.abs(rows).max(1).min() >= 63


@pytest.mark.parametrize(("inputs", "kernel"), [(16, 1), (3, 3), (5, 3)])
def test_a_portable_layer_cannot_saturate_sums_of_two_products(inputs, kernel):
    """As onnxruntime and OpenVINO form them on x86 without VNNI: within a tap, or across taps."""
    graph = Graph()
    network = quantized(graph.build(graph.conv(graph.image(inputs), 32, kernel)), portable=True)
    (op,) = (layer.op for layer in network.layers if layer.kind == "convolution")
    taps = np.moveaxis(op.weights, 1, -1).astype(int)
    for rows in (taps, taps.reshape(32, -1)):
        pairs = rows[..., : rows.shape[-1] // 2 * 2].reshape(-1, 2)
        assert 120 * 255 < np.abs(pairs.sum(1)).max() * 255 < 2**15


@pytest.mark.parametrize(("inputs", "kernel"), [(16, 1), (20, 1), (3, 5), (6, 7)])
def test_x86_without_vnni_can_couple_the_steps(inputs, kernel, monkeypatch):
    if "avx2" not in tidl.instruction_sets():
        pytest.skip("this CPU has no AVX2")
    verdicts = []

    def recording(*arguments):
        verdicts.append(can_couple(*arguments))
        return verdicts[-1]

    monkeypatch.setenv("TIDL_INSTRUCTION_SET", "avx2")
    monkeypatch.setattr("tidl.backends.acc.conv.pass_table.can_couple", recording)
    graph = Graph()
    reference = graph.build(graph.conv(graph.image(inputs), 32, kernel))
    assert snr(reference, quantized(reference)) > 33
    assert verdicts
    assert all(verdicts)


@pytest.mark.parametrize("instruction_set", tidl.instruction_sets())
def test_tiny_and_zero_weights_keep_their_bias(instruction_set, monkeypatch):
    monkeypatch.setenv("TIDL_INSTRUCTION_SET", instruction_set)
    graph = Graph()
    output = graph.conv(graph.image(), 4, 1)
    graph.op("conv1").weights[:] = np.reshape([1e-9, 0, 0, 1e-9], (4, 1, 1, 1))
    graph.op("conv1").bias[:] = [3, 2, 0, -1]
    network = quantized(graph.build(output))
    assert network.calibration.float_layers == ()
    (result,) = run(network, noise(network, 1))
    assert np.abs(result[0, 0] - np.reshape([3, 2, 0, -1], (4, 1, 1))).max() <= 2.01 / 255


def test_bias_correction_removes_the_mean_error():
    graph = Graph()
    output = graph.dense(graph.input(1, 64), 1)
    # Beside the 1, each weight is under half a step, and is rounded away.
    graph.op("dense1").weights[:] = [1, *[0.003] * 63]
    reference = graph.build(output)
    frames = [(frame / 8 + 1,) for (frame,) in noise(reference, 32)]
    (exact,) = run(reference, frames)
    errors = [
        (run(unchecked(reference, frames, bias_correction=each), frames)[0] - exact).mean()
        for each in (False, True)
    ]
    assert errors == pytest.approx([-63 * 0.003, 0], abs=0.01)


def test_a_kernels_rounding_errors_cancel():
    graph = Graph()
    output = graph.conv(graph.image(1), 1)
    graph.op("conv1").weights.flat = [127, 0.4, 1.3, 2.45, 3.2, -3.65, 5.1, 6.1, 7.1]
    (layer,) = (x for x in quantized(graph.build(output)).layers if x.name == "conv1")
    # Rounding each to the nearest would lose 2 in all.
    assert layer.op.weights.ravel().tolist() == [127, 1, 1, 3, 3, -4, 5, 6, 7]
