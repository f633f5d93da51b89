import gc
import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tidl
from tests.quantization.graphs import (
    Graph,
    decibels,
    four_convolutions,
    noise,
    quantized,
    run,
    snr,
    unchecked,
)
from tidl.graph import ops
from tidl.graph.evaluate import evaluate


def residual(g):
    x = g.relu(g.conv(g.image()))
    x = g.relu(g.combine("add", g.conv(g.relu(g.conv(x))), x))
    return g.dense(g.mean(g.pool(x)))


def inverted_residual(g):
    x = g.conv(g.image())
    wide = g.apply("clip", g.conv(x, 24, 1), 0, 6)
    return g.combine("add", g.conv(g.apply("clip", g.conv(wide, 24, groups=24), 0, 6), 8, 1), x)


def squeeze_and_excite(g):
    x = g.apply("hard_swish", g.conv(g.image()))
    gate = g.apply("sigmoid", g.conv(g.relu(g.conv(g.mean(x, flat=False), 4, 1)), 8, 1))
    return g.conv(g.combine("multiply", x, gate))


def u_net(g):
    skip = g.relu(g.conv(g.image()))
    deep = g.relu(g.conv(g.relu(g.conv(g.pool(skip))), 6, transposed=True))
    return g.conv(g.concat(skip, deep, g.conv(skip, 4, groups=2)))


def composed_gelu(g):
    x = g.conv(g.image())
    gate = g.combine("add", g.apply("erf", g.combine("divide", x, 2**0.5)), 1)
    return g.conv(g.combine("multiply", g.combine("multiply", x, gate), 0.5))


def prelu_and_affine(g):
    def per_channel(low, high):
        return np.linspace(low, high, 8).reshape((8,) if g.channels_last else (8, 1, 1))

    x = g.combine("prelu", g.conv(g.image()), per_channel(0.1, 0.4))
    return g.conv(g.combine("add", g.pool(x, ops.AveragePool), per_channel(-1, 1)))


def padded_and_resized(g):
    x = g.apply("leaky_relu", g.conv(g.image()), 0.1)
    pads = [(1, 1)] * 4
    pads[0] = pads[g.axis] = (0, 0)
    shape = [side + sum(pad) for side, pad in zip(g.shape(x), pads, strict=True)]
    x = g.add("pad", ops.Pad(tuple(pads)), [x], shape)
    samples = ops.Sampling(convention="asymmetric", factor=2)
    shape = [20 if side == 10 else side for side in shape]
    return g.conv(g.add("resize", ops.Resize(samples, samples, g.channels_last), [x], shape))


def flattened_classifier(g):
    x = g.pool(g.relu(g.conv(g.image(), 4)))
    scores = g.dense(g.relu(g.dense(g.reshape(x, 1, 64), 32)))
    return g.add("softmax", ops.Softmax((1,), beta=0.25), [scores])


def two_inputs(g):
    return g.conv(g.combine("subtract", g.conv(g.image()), g.conv(g.image(2))))


KINDS = [
    residual,
    inverted_residual,
    squeeze_and_excite,
    u_net,
    composed_gelu,
    prelu_and_affine,
    padded_and_resized,
    flattened_classifier,
    two_inputs,
]


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_common_networks_multiply_in_bytes_and_stay_accurate(kind, channels_last, portable):
    graph = Graph(channels_last=channels_last)
    reference = graph.build(kind(graph))
    network = quantized(reference, 32, portable=portable)
    assert (network.inputs, network.outputs) == (reference.inputs, reference.outputs)
    weighted = [x.op for x in network.layers if isinstance(x.op, ops.Weighted)]
    assert all(op.is_integer for op in weighted if op.weights.shape[1] > 1)
    if portable:
        floats = {name for name, tensor in network.tensors.items() if not tensor.is_byte}
        assert floats == {*reference.input_names, *reference.output_names}
    assert snr(reference, network) > 29
    with tidl.Session(network) as session:
        assert {place.backend for place in session.placement} == {"CpuAcc"}


@pytest.mark.parametrize("instruction_set", tidl.instruction_sets())
def test_every_instruction_set_gives_the_reference_bytes(instruction_set, monkeypatch):
    monkeypatch.setenv("TIDL_INSTRUCTION_SET", instruction_set)
    for kind in KINDS:
        graph = Graph()
        network = quantized(graph.build(kind(graph)), 2, portable=True)
        (frame,) = noise(network, 1, seed=5)
        np.testing.assert_array_equal(run(network, [frame])[0][0], evaluate(network, frame)[0])


@pytest.mark.parametrize("kind", KINDS)
def test_every_instruction_set_makes_the_same_network_and_results(kind, monkeypatch):
    graph, outcomes = Graph(), []
    reference = graph.build(kind(graph))
    frames = list(noise(reference, 2, seed=5))
    for instruction_set in tidl.instruction_sets():
        monkeypatch.setenv("TIDL_INSTRUCTION_SET", instruction_set)
        network = quantized(reference, 4)
        outcomes.append(run(network, frames)[0])
    assert len({outcome.tobytes() for outcome in outcomes}) == 1
    # A float layer's last bit may tip a later rounding.
    assert decibels(evaluate(network, frames[0])[0], outcomes[0][0]) > 50


@pytest.mark.parametrize(("ends", "scales"), [((0.9, 1, 1.1), 1), ((0.5, 1, 3), 5)])
def test_portable_sums_share_a_scale_unless_the_stream_outgrows_it(ends, scales):
    graph = Graph()
    x = graph.apply("clip", graph.conv(graph.image()), 0, ends[0])
    for end in ends[1:]:
        term = graph.apply("clip", graph.conv(x), 0, 0.8 * end)
        x = graph.apply("clip", graph.combine("add", term, x), 0, end)
    reference = graph.build(graph.conv(x))
    network = quantized(reference, portable=True)
    sums = [layer for layer in network.layers if layer.name.startswith("add")]
    names = {name for layer in sums for name in (*layer.inputs, *layer.outputs)}
    assert len({network.tensors[name].scale for name in names}) == scales
    assert snr(reference, network) > 29


def test_names_labels_and_preprocessing_are_kept():
    recipe = tidl.Preprocessing(fit="crop")
    reference = replace(four_convolutions(), labels=tuple("abcdefghij"), preprocessing=recipe)
    network = quantized(reference, portable=True)
    assert (network.labels, network.preprocessing) == (reference.labels, recipe)
    assert [(x.name, x.outputs[0]) for x in network.layers] == [
        ("input/quantize", "input/quantized"),
        *((f"conv{n}", f"relu{n}.out") for n in (1, 2, 3, 4)),
        ("mean1", "mean1.out"),
        ("dense1", "dense1.out/quantized"),
        ("dense1.out/dequantize", "dense1.out"),
    ]


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_oversized_channel_recovers_to_within_3_db(channels_last):
    healthy, planted = (four_convolutions(size, channels_last) for size in (1, 60))
    well = max(snr(healthy, quantized(healthy, equalize=each)) for each in (False, True))
    assert snr(planted, quantized(planted, equalize=False)) < well - 10
    assert snr(planted, quantized(planted)) > well - 3


@pytest.mark.parametrize("ranges", ["mse", "minmax", "percentile"])
def test_one_black_frame_gives_finite_scales_and_a_warning(ranges):
    reference = four_convolutions()
    with pytest.warns(tidl.TidlWarning, match="input 'input' never varies"):
        network = tidl.quantize(reference, [np.zeros((3, 16, 16), np.float32)], ranges=ranges)
    assert all(0 < x.scale < 1e3 for x in network.tensors.values() if x.is_byte)
    assert snr(reference, network, [(np.zeros((1, 3, 16, 16), np.float32),)]) > 25


def test_like_pieces_are_computed_in_their_concatenations_scale():
    graph = Graph()
    x = graph.conv(graph.image())
    joined = graph.concat(graph.relu(graph.conv(x)), graph.conv(x))
    reference = graph.build(graph.conv(joined))
    network = quantized(reference)
    concat = network.producers[joined]
    assert len({(x.scale, x.zero_point) for x in network.inputs_of(concat)}) == 1
    piece = network.tensors["relu1.out"]
    assert network.producers[piece.name].op.requantization.clamp == (piece.zero_point, 255)
    assert snr(reference, network) > 29


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_lone_batch_norm_becomes_one_layer_with_a_scale_per_channel(channels_last):
    graph = Graph(channels_last=channels_last)
    x = graph.relu(graph.conv(graph.image()))
    sizes = np.geomspace(0.01, 100, 8).astype(np.float32)
    graph.op("conv1").weights[:] *= sizes.reshape(-1, 1, 1, 1)
    graph.op("conv1").bias[:] *= sizes
    gains = (1 / sizes).reshape((8,) if channels_last else (8, 1, 1))
    x = graph.relu(graph.combine("add", graph.combine("multiply", x, gains), -0.3))
    reference = graph.build(graph.conv(x))
    network = quantized(reference)
    assert [layer.name for layer in network.layers[1:]] == ["conv1", "multiply1", "conv2"]
    assert snr(reference, network) > 29


def test_keeping_every_layer_gives_the_float_model():
    graph = Graph()
    reference = graph.build(u_net(graph))
    assert snr(reference, quantized(reference, keep_float=[x.name for x in graph.layers])) > 120


def test_range_methods_treat_an_outlier_as_stated():
    graph = Graph()
    reference = graph.build(graph.conv(graph.image(1, 128), 2, 1))
    frames = np.random.default_rng(0).uniform(0, 1, (8, 1, 128, 128)).astype(np.float32)
    frames[0, 0, 0, 0] = 100

    def top(**keywords):
        return 255 * unchecked(reference, frames, **keywords).tensors["input/quantized"].scale

    assert top(ranges="minmax") == pytest.approx(100, rel=1e-3)
    assert top(ranges="percentile") == pytest.approx(1, rel=0.07)
    assert top(ranges="percentile", percentile=60) == pytest.approx(0.6, rel=0.07)
    assert top(ranges="percentile", percentile=100) == pytest.approx(100, rel=1e-3)
    assert 50 < top(ranges="mse") < 95


@pytest.mark.parametrize(("mean", "scale"), [(0, 1), (0, 1 / 255), (127, 1 / 128)])
def test_eight_bit_pixels_enter_without_loss(mean, scale):
    reference = four_convolutions()
    pixels = np.random.default_rng(0).integers(3, 250, (4, 3, 16, 16))
    frames = ((pixels - mean) * scale).astype(np.float32)
    entry = unchecked(reference, frames).tensors["input/quantized"]
    np.testing.assert_allclose(entry.dequantize(entry.quantize(frames)), frames, rtol=1e-5)


@pytest.mark.parametrize("pointwise", [False, True])
def test_calibration_runs_through_user_defined_layers(pointwise):
    def build(middle):
        graph = Graph()
        return graph.build(graph.conv(graph.add("mine", middle, [graph.conv(graph.image())])))

    registry = tidl.UDLRegistry()
    registry.register("Squash", pointwise=pointwise)(np.tanh)
    network = quantized(build(ops.UserDefined("Squash")), udl=registry)
    assert network.tensors["mine1.out"].scale == pytest.approx(2 / 255, rel=0.1)
    frames = list(noise(network, 4, seed=7))
    (result,) = run(network, frames, udl=None if pointwise else registry)
    assert decibels(run(build(ops.Pointwise("tanh")), frames)[0], result) > 28
    with pytest.raises(tidl.TidlError, match="Squash"):
        quantized(build(ops.UserDefined("Squash")))


def same_numbers(first, second):
    return first.tensors == second.tensors and all(
        np.array_equal(a.op.weights, b.op.weights) and np.array_equal(a.op.bias, b.op.bias)
        for a, b in zip(first.layers, second.layers, strict=True)
        if isinstance(a.op, ops.Weighted)
    )


def test_the_order_of_frames_and_a_reused_buffer_change_nothing():
    reference = four_convolutions()
    frames = [frame * (1 + at) for at, (frame,) in enumerate(noise(reference, 6))]

    def camera():
        buffer = np.empty_like(frames[0])
        for frame in reversed(frames):
            buffer[...] = frame
            yield buffer

    assert same_numbers(unchecked(reference, frames), unchecked(reference, camera()))
    assert not same_numbers(unchecked(reference, frames), unchecked(reference, frames[:1]))


@pytest.mark.parametrize("equalize", [False, True])
def test_another_cpus_libraries_give_the_same_file(tmp_path, equalize):
    script = (
        "import sys, tidl; from tests.quantization.graphs import *; n = four_convolutions(60); "
        f"tidl.save(tidl.quantize(n, noise(n, 8), equalize={equalize}), sys.argv[1])"
    )
    found = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    plain = {"NPY_DISABLE_CPU_FEATURES": " ".join(found), "OPENBLAS_CORETYPE": "Nehalem"}
    command = [sys.executable, "-c", script, tmp_path / "plain.tidl"]
    subprocess.run(command, env=os.environ | plain, cwd=Path(__file__).parents[2], check=True)
    network = four_convolutions(60)
    tidl.save(tidl.quantize(network, noise(network, 8), equalize=equalize), tmp_path / "here.tidl")
    assert (tmp_path / "plain.tidl").read_bytes() == (tmp_path / "here.tidl").read_bytes()


def test_ten_times_the_frames_take_no_more_memory(monkeypatch):
    monkeypatch.setattr("tidl.quantization.frames._MOST_HELD_FRAMES", 4)
    graph = Graph()
    reference = graph.build(graph.conv(graph.relu(graph.conv(graph.image(3, 48), 4)), 4))

    def peak(count):
        gc.collect()
        tracemalloc.start()
        try:
            quantized(reference, count)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(160) < 1.1 * peak(16) < 100 * reference.inputs[0].nbytes


def test_the_record_holds_what_was_seen_and_changed(tmp_path):
    reference = four_convolutions(60)
    network = quantized(reference, 5, ranges="percentile", percentile=99.9)
    tidl.save(network, tmp_path / "model.tidl")
    loaded = tidl.load(tmp_path / "model.tidl")
    assert same_numbers(network, loaded)
    assert (loaded.calibration.frames, loaded.calibration.settings.percentile) == (5, 99.9)
    record = next(x for x in loaded.calibration.tensors if x.name == "relu2.out")
    (values,) = run(replace(reference, output_names=("relu2.out",)), noise(reference, 5))
    np.testing.assert_allclose(record.maxima, values.max((0, 1, 3, 4)), 1e-6)
    assert record.gains[2] < 0.1
