"""Other sizes on open axes, against onnxruntime."""

import pickle

import numpy as np
import pytest

import tidl
from tests.formats.onnx import open_graphs
from tests.formats.onnx.open_graphs import STEPS, listed, open_graph, side
from tests.onnx_models import Model, assert_close, declare, oracle
from tests.quantization.graphs import unchecked
from tidl.graph.evaluate import evaluate
from tidl.graph.ops import Weighted
from tidl.quantization.structure import has_integers

pytestmark = pytest.mark.filterwarnings("ignore::tidl.TidlWarning")

SIZES = [(1, 3, 1, 1), (2, 3, 7, 4), (1, 3, 6, 6), (3, 3, 2, 9), (1, 3, 12, 5)]


def noise(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def reloaded(network, folder):
    tidl.save(network, folder / "saved.tidl")
    return tidl.load(folder / "saved.tidl")


def assert_agrees(network, path, sizes=SIZES):
    with tidl.Session(network, threads=1) as session:
        for shape in sizes:
            frame = noise(shape)
            assert_close(session.run(frame), oracle(path, frame, optimize=False).values())


@pytest.mark.parametrize("step", STEPS)
def test_each_step_follows_the_size(tmp_path, step):
    """A first size of ones hides the most."""
    for seed, first in enumerate([SIZES[0], SIZES[2]]):
        path = open_graph(tmp_path, seed, [step])
        assert_agrees(reloaded(tidl.load(path, input_shapes={"x": first}), tmp_path), path)


@pytest.mark.parametrize("seed", range(4, 9))
def test_random_graphs(tmp_path, seed):
    path = open_graph(tmp_path, seed)
    network = tidl.load(path, input_shapes={"x": SIZES[seed % len(SIZES)]})
    assert_agrees(pickle.loads(pickle.dumps(network)), path)


def decibels(result, expected):
    return 10 * np.log10(np.square(expected).sum() / np.square(result - expected).sum())


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("step", STEPS)
def test_a_quantized_network_stays_open(tmp_path, step, portable):
    path = open_graph(tmp_path, 1, [step, open_graphs.excitation])
    network = tidl.load(path, input_shapes={"x": SIZES[0]})
    frames = [noise(shape, seed) for shape in SIZES for seed in range(2)]
    quantized = reloaded(unchecked(network, frames, ranges="minmax", portable=portable), tmp_path)
    assert has_integers(quantized)
    with tidl.Session(quantized, threads=1) as session:
        for frame in frames[2::2]:
            (result,), (expected,) = session.run(frame), oracle(path, frame).values()
            assert result.shape == expected.shape and decibels(result, expected) > 15


def test_a_qdq_model_gives_the_bytes_that_it_gives_when_loaded_at_that_size(tmp_path):
    m = Model()

    def qdq(x):
        return m.qdq(x, 0.05, 128)

    def convolve(x, depth, **attributes):
        weights = m.random.integers(-127, 127, (4, depth, 3, 3), np.int8)
        return qdq(m.Conv(x, m.dequantize(weights, 0.003, 0, np.int8), **attributes))

    x = convolve(qdq(m.input(["n", 3, "h", "w"])), 3, auto_pad="SAME_UPPER", strides=[2, 2])
    x = qdq(m.Resize(x, "", "", listed(m, side(m, x, 0), 4, 5, 5), mode="linear"))
    x = qdq(m.Tile(convolve(x, 4), listed(m, 1, 1, side(m, "x", 2), 1)))
    path = m.save(tmp_path, x, qdq(m.GlobalAveragePool(x)))
    with tidl.Session(
        tidl.load(path, input_shapes={"x": SIZES[0]}), backends=["CpuAcc"]
    ) as session:
        for shape in SIZES:
            frame, direct = noise(shape), tidl.load(path, input_shapes={"x": shape})
            np.testing.assert_equal(list(session.run(frame)), evaluate(direct, [frame]))
            for ours, theirs in zip(session.run(frame), oracle(path, frame).values(), strict=True):
                np.testing.assert_allclose(ours, theirs, atol=0.101)


def test_constants_that_follow_the_size_may_be_quantized(tmp_path):
    """onnxruntime's quantizer takes them for activations."""
    m = Model()
    x = m.qdq(m.input(["n", 2, "w"]), 0.05, 128)
    token = m.qdq(m.Expand(m.normal(1, 2, 1), listed(m, side(m, x, 0), 1, 1)), 0.05, 128)
    width = m.Cast(m.qdq(m.Cast(side(m, x, 2), to=1), 1.0), to=7)
    joined = m.qdq(m.Concat(token, x, axis=2, name="join"), 0.05, 128)
    path = m.save(tmp_path, m.Slice(joined, [0], listed(m, width), [2]))
    network = reloaded(tidl.load(path, input_shapes={"x": (1, 2, 3)}), tmp_path)
    (join,) = (layer for layer in network.layers if layer.name == "join")
    assert all(tensor.is_byte for tensor in network.inputs_of(join))
    assert_agrees(network, path, [(3, 2, 5), (1, 2, 1)])


def test_resizing_keeps_the_operations_that_hold_weights(tmp_path):
    network = tidl.load(
        open_graph(tmp_path, 0, [open_graphs.attention]), input_shapes={"x": SIZES[2]}
    )
    other = network.resized({"x": (3, 3, 10, 8)})
    assert other.outputs[0].shape == (3, 2, 10, 8)
    assert other.open_axes == network.open_axes == {"x": {0: "batch", 2: "height", 3: "width"}}
    pairs = zip(network.layers, other.layers, strict=True)
    assert [a.op is b.op for a, b in pairs if isinstance(a.op, Weighted)] == [True] * 3


def test_a_saved_network_takes_a_first_size_and_a_cut(tmp_path):
    path = open_graph(tmp_path, 0, [open_graphs.positions])
    tidl.save(network := tidl.load(path, input_shapes={"x": SIZES[2]}), tmp_path / "saved.tidl")
    (cut,) = network.layers[-1].inputs
    other = tidl.load(tmp_path / "saved.tidl", input_shapes={"x": SIZES[1]}, outputs=[cut])
    assert other.inputs[0].shape == SIZES[1]
    frame = noise(SIZES[3])
    with tidl.Session(other) as session:
        assert_close(session.run(frame), [oracle(path, frame, also=[cut])[cut]])


def refusal(path, first, *shapes):
    network = tidl.load(path, input_shapes=first)
    with tidl.Session(network) as session, pytest.raises(tidl.TidlError) as caught:
        session.run(tuple(map(noise, shapes)))
    return str(caught.value)


def test_a_size_that_the_model_cannot_take_is_refused_by_axis(tmp_path):
    m = Model()
    x = m.input(["batch", 3, "height", "width"])
    small = m.conv(x, 3, 3, strides=[2, 2])
    path = m.save(tmp_path, m.Add(x, m.Resize(small, "", [1.0, 1, 2, 2]), name="join"))
    first = {"x": (1, 3, 8, 8)}
    message = refusal(path, first, (2, 3, 12, 9))
    assert "9 on axis 'width' of 'x'" in message and "'join'" in message
    assert "axis 'height'" not in message and "axis 'batch'" not in message
    assert "axis 'height' of 'x' and 9 on axis 'width'" in refusal(path, first, (2, 3, 7, 9))
    assert "0 on axis 'batch'" in refusal(path, first, (0, 3, 8, 8))
    assert "(batch, 3, height, width), not (1, 4, 8, 8)" in refusal(path, first, (1, 4, 8, 8))


def test_a_reshape_that_a_pass_merged_away_still_refuses(tmp_path):
    m = Model()
    path = m.save(tmp_path, m.Reshape(m.Reshape(m.input(["n", 6]), [2, 3], name="fixed"), [-1]))
    message = refusal(path, None, (2, 6))
    assert "2 on axis 'n'" in message and "'fixed'" in message


def test_what_cannot_be_followed_is_refused_and_not_guessed(tmp_path):
    m = Model()
    x = m.input(["n", "count"])
    path = m.save(tmp_path, m.ReduceSum(x, listed(m, m.Mod(side(m, x, 1), 2)), name="odd"))
    assert_agrees(tidl.load(path, input_shapes={"x": (2, 3)}), path, [(4, 3), (1, 7)])
    message = refusal(path, {"x": (2, 3)}, (5, 4))
    assert "4 on axis 'count'" in message and "'odd'" in message


def test_squeezing_every_side_of_one_holds_the_batch_to_one(tmp_path):
    m = Model()
    path = m.save(tmp_path, m.Squeeze(m.input(["n", "count"])))
    assert "2 on axis 'n'" in refusal(path, {"x": (1, 3)}, (2, 4))
    assert_agrees(tidl.load(path, input_shapes={"x": (2, 3)}), path, [(5, 2)])


def test_inputs_that_share_a_symbol_are_sized_apart(tmp_path):
    m = Model()
    x, y = m.input(["n", 2]), m.input(["n", 2], name="y")
    path = m.save(tmp_path, m.Add(x, y), m.Shape(y))
    with tidl.Session(tidl.load(path)) as session:
        for frame in [(noise((3, 2)), noise((3, 2), 1)), (noise((1, 2)), noise((4, 2)))]:
            assert_close(session.run(frame), oracle(path, *frame).values())
    assert "on axis 'n' of 'y'" in refusal(path, None, (2, 2), (3, 2))


def test_a_first_size_is_found_where_none_is_given(tmp_path):
    m = Model()
    x = m.input(["batch", 1, "height", "width"])
    assert tidl.load(m.save(tmp_path, m.Relu(x))).inputs[0].shape == (1, 1, 224, 224)
    line = m.Squeeze(m.MaxPool(x, kernel_shape=[48, 1], strides=[48, 1]), [2])
    assert tidl.load(m.save(tmp_path, line)).inputs[0].shape == (1, 1, 48, 48)
    with pytest.raises(tidl.TidlError, match=r"(?s)'odd'.*axis 'height' of 'x'.*input_shapes="):
        tidl.load(m.save(tmp_path, m.Reshape(x, [7], name="odd")))


def doubling(folder, declared=None, **arguments):
    m = Model()
    y = m.Twice(m.input(["n", "count"]), domain="acme", name="twice")
    m.declared += [declare(y, declared)] if declared else []
    registry = tidl.UDLRegistry()
    registry.register("Twice")(lambda x: np.tile(x, (1, 2)) if arguments else 2 * x)
    network = tidl.load(m.save(folder, m.Neg(y)), input_shapes={"x": (1, 3)}, **arguments)
    return tidl.Session(network, udl=registry)


def test_user_defined_layers_follow_their_symbols_and_shape_functions(tmp_path):
    frame = noise((2, 5))
    with doubling(tmp_path, ["n", "count"]) as session:
        np.testing.assert_array_equal(session.run(frame)[0], -2 * frame)
    functions = {"Twice": lambda shapes, _: [(shapes[0][0], 2 * shapes[0][1])]}
    with doubling(tmp_path, udl_shapes=functions) as session:
        np.testing.assert_array_equal(session.run(frame)[0], -np.tile(frame, (1, 2)))


@pytest.mark.parametrize("declared", [[1, 3], None])
def test_a_user_defined_layer_with_shapes_for_one_size_refuses_others(tmp_path, declared):
    functions = {"Twice": lambda shapes, _: [np.array(shapes[0]) * (1, 2)]}
    arguments = {} if declared else {"udl_shapes": functions}
    with doubling(tmp_path, declared, **arguments) as session:
        assert len(session.run(noise((1, 3)))[0]) == 1
        with pytest.raises(tidl.TidlError, match=r"5 on axis 'count'.*'twice'"):
            session.run(noise((1, 5)))
