import numpy as np
import pytest

import tidl
from tests.ti_networks import classifier, detector, every_layer
from tests.user_layers import chain, compile_library, executor_of, finish, registry_of, run, start
from tidl.backends.udl.binding import reference_overrides
from tidl.graph import ops
from tidl.graph.evaluate import walk
from tidl.graph.fixed_point import Requantization
from tidl.graph.network import Layer, Network
from tidl.graph.tensor import Tensor

SAME = registry_of(Same=lambda x: x)
SUMS, PRODUCTS = (
    np.uint8(x.outer(range(256), range(256)).clip(0, 255)) for x in (np.add, np.multiply)
)


def float_parameters(network, layer):
    (source,), (output,) = network.inputs_of(layer), network.outputs_of(layer)
    unit = layer.op.requantization.gains[0] * output.scale
    return np.float32(layer.op.weights * unit / source.scale), np.float32(layer.op.bias * unit)


def in_float(network, layer):
    """One of TI's convolutions or dense layers, written independently in real numbers."""
    op, (weights, bias) = layer.op, float_parameters(network, layer)
    floor = -np.inf if op.requantization.accumulator_minimum is None else 0

    def dense(x):
        return np.maximum(weights @ x.ravel() + bias, floor).reshape(1, 1, 1, -1)

    def convolution(x):
        (top, left, bottom, right), (down, across) = op.window.pads, op.window.strides
        padded = np.pad(x[0], ((0, 0), (top, bottom), (left, right)))
        patches = np.lib.stride_tricks.sliding_window_view(padded, weights.shape[2:], (1, 2))
        groups = zip(np.split(weights, op.groups), np.split(patches, op.groups), strict=True)
        sums = [np.tensordot(w, p[:, ::down, ::across], ((1, 2, 3), (0, 3, 4))) for w, p in groups]
        return np.maximum(np.concatenate(sums) + bias[:, None, None], floor)[None]

    return dense if layer.kind == "dense" else convolution


def top_five(scores):
    return np.argsort(-scores.ravel().astype(int), kind="stable")[:5].tolist()


@pytest.fixture(scope="module")
def jacinto(data):
    vectors = data / "ti/test/testvecs"
    network = tidl.load(vectors / "config/infer/tidl_config_j11_v2.txt")
    frame = np.fromfile(vectors / "input/preproc_0_224x224.y", np.uint8).reshape(1, 3, 224, 224)
    board = np.fromfile(vectors / "reference/j11_v2_ref.bin", np.uint8)[:1000]
    return network, frame, top_five(board)


def test_any_one_layer_of_jacintonet_in_python_keeps_the_boards_top_five(jacinto):
    network, frame, expected = jacinto
    weighted = [layer for layer in network.layers if isinstance(layer.op, ops.Weighted)]
    assert len(weighted) == 12
    for layer in weighted:
        udl = registry_of(Float=in_float(network, layer))
        result = run(tidl.replace_layer(network, layer.name, "Float"), frame, udl=udl)
        assert top_five(result) == expected, layer.name


WEIGHTED_IN_C = r"""
#include <tidl_udl.h>

/* The blob is floats: kernel, stride, pad, groups, the lowest result, the biases, the weights. */
static bool execute(void *cookie, const tidl_layer *layer, const float *const *in,
                    float *const *out) {
    const float *blob = layer->blob;
    const size_t *from = layer->inputs->dims, *to = layer->outputs->dims;
    const long kernel = blob[0], stride = blob[1], pad = blob[2], groups = blob[3];
    const bool dense = to[1] == 1;
    const long size = dense ? 1 : from[3], side = dense ? 1 : to[3];
    const long depth = from[dense ? 3 : 1] / groups, channels = to[dense ? 3 : 1];
    const float *bias = blob + 5, *weight = bias + channels;
    for (long o = 0; o < channels; o++) {
        float *plane = out[0] + o * side * side;
        for (long tap = 0; tap < depth * kernel * kernel; tap++, weight++) {
            long channel = o / (channels / groups) * depth + tap / (kernel * kernel);
            long top = tap / kernel % kernel - pad, left = tap % kernel - pad;
            for (long y = 0, v = top; y < side && *weight; y++, v += stride)
                for (long x = 0, u = left; x < side; x++, u += stride)
                    if (v >= 0 && v < size && u >= 0 && u < size)
                        plane[y * side + x] += *weight * in[0][(channel * size + v) * size + u];
        }
        for (long i = 0; i < side * side; i++)
            plane[i] = plane[i] + bias[o] < blob[4] ? blob[4] : plane[i] + bias[o];
    }
    return true;
}

TIDL_UDL_EXPORT const tidl_udl weighted = {TIDL_UDL_VERSION, NULL, execute, NULL};
"""


@pytest.fixture(scope="module")
def in_c(tmp_path_factory):
    layers = tidl.UDLRegistry()
    library = compile_library(tmp_path_factory.mktemp("weighted"), WEIGHTED_IN_C)
    layers.register_compiled("Float", library, "weighted")
    return layers


def blob_of(network, layer):
    op, (weights, bias) = layer.op, float_parameters(network, layer)
    geometry = (1, 1, 0, 1)
    if layer.kind == "convolution":
        geometry = (op.window.kernel[0], op.window.strides[0], op.window.pads[0], op.groups)
    floor = -np.inf if op.requantization.accumulator_minimum is None else 0
    return np.concatenate([geometry, [floor], bias, weights.ravel()]).astype(np.float32).tobytes()


def test_any_one_layer_of_jacintonet_in_c_keeps_the_boards_top_five(jacinto, in_c):
    network, frame, expected = jacinto
    for layer in (x for x in network.layers if isinstance(x.op, ops.Weighted)):
        edited = tidl.replace_layer(network, layer.name, "Float", blob=blob_of(network, layer))
        assert top_five(run(edited, frame, udl=in_c)) == expected, layer.name


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", ["convolution_2", "convolution_3", "inner_product_5"])
def test_a_replacement_runs_in_its_layers_stage(tmp_path, in_c, name, compiled):
    pair = classifier(tmp_path, split=True)
    network = pair.load()
    (layer,) = (x for x in network.layers if x.name == name)
    edited = tidl.replace_layer(network, name, "Float", blob=blob_of(network, layer))
    assert edited.tensors == network.tensors
    udl = in_c if compiled else registry_of(Float=in_float(network, layer))
    with executor_of(edited, udl=udl) as eve, executor_of(edited, "DSP", 1, 2, udl=udl) as dsp:
        assert (name in [place.layer for place in dsp.placement]) == (layer.index == 5)
        pipeline = tidl.ExecutionObjectPipeline([eve.at(0), dsp.at(0)])
        tidl.allocate_memory([pipeline])
        start(pipeline, pair.frame)
        assert np.abs(finish(pipeline).astype(int) - run(network, pair.frame).ravel()).max() <= 1


def test_a_ti_index_replaces_the_record_with_its_fused_pooling(tmp_path):
    pair, seen = classifier(tmp_path), []
    network = pair.load()
    convolution = in_float(network, network.layers[1])

    def with_pooling(x, context):
        seen.append((context.getName(), context.getId()))
        return convolution(x).reshape(1, 8, 8, 2, 8, 2).max((3, 5))

    edited = tidl.replace_layer(network, 2, "Both")
    result = run(edited, pair.frame, udl=registry_of(Both=with_pooling))
    assert seen == [("convolution_2", 2)]
    assert np.abs(result.astype(int) - run(network, pair.frame)).max() <= 1


def test_a_layer_can_follow_any_tensor_of_interleaved_groups(tmp_path):
    pair = detector(tmp_path)
    network = pair.load()
    expected = run(network, pair.frame).ravel().view(np.uint8)
    for name in list(network.tensors):
        network = tidl.insert_layer(network, name, "Same")
    with executor_of(network, udl=SAME) as eve, executor_of(network, "DSP", 1, 2, udl=SAME) as dsp:
        pipeline = tidl.ExecutionObjectPipeline([eve.at(0), dsp.at(0)])
        tidl.allocate_memory([pipeline])
        start(pipeline, pair.frame)
        assert np.array_equal(finish(pipeline), expected)


def test_dumps_show_an_inserted_layers_result(tmp_path):
    pair, udl = classifier(tmp_path), registry_of(Flip=lambda x: x[:, ::-1])
    dumps = []
    for network in (pair.load(), tidl.insert_layer(pair.load(), 3, "Flip")):
        with executor_of(network, attributes={"enable_layer_dump": True}, udl=udl) as executor:
            eo = executor.at(0)
            tidl.allocate_memory([eo])
            start(eo, pair.frame)
            finish(eo)
            eo.write_layer_outputs_to_file(str(tmp_path / f"dump{len(dumps)}_"))
        dumps.append(
            np.fromfile(tmp_path / f"dump{len(dumps)}_3_4x4.bin", np.uint8).reshape(16, 16)
        )
    assert np.array_equal(dumps[0][::-1], dumps[1])


def test_inserting_at_the_edges_keeps_their_names_and_leaves_the_original():
    network = chain("Same")
    edited = tidl.insert_layer(network, "t0", "Shift")
    edited = tidl.insert_layer(edited, "layer0", "Total", name="total", shape=(1,))
    assert (edited.input_names, edited.output_names) == (("t0",), ("t1",))
    assert [layer.name for layer in edited.layers] == ["Shift", "layer0", "total"]
    udl = registry_of(Same=lambda x: x, Shift=lambda x: x + 1, Total=lambda x: x.sum()[None])
    assert run(edited, np.ones((1, 2, 3), np.float32), udl=udl).tolist() == [12]
    assert len(network.layers) == 1


def test_a_new_output_shape_sizes_an_execution_objects_buffer(tmp_path):
    pair = classifier(tmp_path)
    network = tidl.insert_layer(pair.load(), 6, "First", shape=(1, 1, 1, 3))
    with executor_of(network, udl=registry_of(First=lambda x: x[..., :3])) as executor:
        tidl.allocate_memory([executor.at(0)])
        start(executor.at(0), pair.frame)
        assert np.array_equal(finish(executor.at(0)), run(pair.load(), pair.frame).ravel()[:3])


def real_tensors(network, frame, udl=None):
    with reference_overrides(network, udl) as overrides:
        return {n: network.tensors[n].dequantize(v) for n, v in walk(network, frame, overrides)}


@pytest.mark.filterwarnings("ignore:.*bound to its input's old range")
@pytest.mark.parametrize("on_board", [True, False])
def test_every_kind_of_reader_keeps_its_meaning_in_a_new_range(tmp_path, on_board):
    pair = every_layer(tmp_path)
    network = pair.load() if on_board else tidl.load(pair.config, outputs=pair.load().output_names)
    before = real_tensors(network, pair.inputs)
    for name, tensor in network.tensors.items():
        readers = [x for x in network.consumers[name] if x.kind != "argmax"]
        if not readers:
            continue
        low, high = (1.3 * tensor.scale * limit for limit in tensor.limits)
        edited = tidl.insert_layer(network, name, "Same", name="new", value_range=(low, high))
        (new,) = (edited.outputs_of(x)[0] for x in edited.layers if x.name == "new")
        assert new.scale == pytest.approx(1.3 * tensor.scale, rel=0.01)
        after = real_tensors(edited, pair.inputs, SAME)
        for output in (x for reader in readers for x in network.outputs_of(reader)):
            error = np.abs(after[output.name] - before[output.name]).mean()
            assert error < 0.5 * output.scale + 0.02 * np.abs(before[output.name]).mean(), name
        with tidl.Session(edited, devices=1, udl=SAME) as session:
            for output, value in zip(edited.outputs, session.run(pair.inputs), strict=True):
                assert np.array_equal(output.dequantize(value), after[output.name])


def padded_sum(last):
    tensors = [
        Tensor("x", (1, 2), np.int8, 1, -128),
        Tensor("padded", (1, 3), np.int8, 1, -128),
        Tensor("y", (1, 1) if last.kind == "dense" else (1, 3), np.int8, 10),
    ]
    layers = (
        Layer("pad", ops.Pad(((0, 0), (0, 1)), value=-128), ("x",), ("padded",)),
        Layer("last", last, ("padded",), ("y",)),
    )
    return Network({x.name: x for x in tensors}, layers, ("x",), ("y",))


def test_a_given_range_lets_larger_values_through():
    requantization = Requantization.float32(0.1)
    network = padded_sum(
        ops.Dense(weights=np.int8([[1, 2, 3]]), bias=np.int32([100]), requantization=requantization)
    )
    udl, frame = registry_of(Times=lambda x: x * [4, -1]), np.int8([[200 - 128, 100 - 128]])
    inherited = tidl.insert_layer(network, "x", "Times")
    assert run(inherited, frame, udl=udl).item() == round((255 + 100) / 10)
    widened = tidl.insert_layer(network, "x", "Times", value_range=(-200, 820))
    assert run(widened, frame, udl=udl).item() == (800 - 200 + 100) / 10


def test_a_reader_with_a_table_gets_the_old_range_and_a_warning():
    network = padded_sum(ops.Pointwise("tenth", table=np.int8(np.arange(256) // 10)))
    with pytest.warns(tidl.TidlWarning, match="'last'.*clipped"):
        edited = tidl.insert_layer(network, "x", "Times", value_range=(0, 510))
    result = run(edited, np.int8([[50 - 128, 200 - 128]]), udl=registry_of(Times=lambda x: 2 * x))
    assert result.tolist() == [[10, 25, 0]]


@pytest.mark.parametrize(
    ("edit", "arguments", "message"),
    [
        (tidl.replace_layer, {"layer": "Convolution_3"}, r"nearest names are 'convolution_3'"),
        (tidl.replace_layer, {"layer": 0}, "index 0; they run from 1 to 6"),
        (tidl.insert_layer, {"after": "softmax"}, "no tensor or layer.*softmax_6"),
        (tidl.insert_layer, {"after": 2, "name": "softmax_6"}, "already named"),
        (tidl.insert_layer, {"after": 2, "shape": (1, 6, 8, 8)}, "convolution_3"),
        (tidl.insert_layer, {"after": 2, "value_range": (1, 1)}, "finite and rise"),
        (tidl.insert_layer, {"after": 2, "value_range": (0, np.nan)}, "finite and rise"),
    ],
)
def test_refusals(tmp_path, edit, arguments, message):
    with pytest.raises(tidl.TidlError, match=message):
        edit(classifier(tmp_path).load(), type="A", **arguments)


def test_a_float_tensor_takes_no_range_and_a_type_is_a_name():
    with pytest.raises(tidl.TidlError, match="quantize will measure"):
        tidl.insert_layer(chain("A"), "t1", "B", value_range=(0, 1))
    with pytest.raises(TypeError, match="registered under"):
        tidl.insert_layer(chain("A"), "t1", np.abs)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (ops.MatrixProduct(Requantization.float32(1)), 8 * 3),
        (ops.Elementwise("multiply", (1, 1), Requantization.float32(1), PRODUCTS), 8 * 3),
        (ops.Elementwise("add", (1, 1), Requantization.float32(1), SUMS), 8 + 3),
    ],
    ids=["matrix product", "tabulated product", "tabulated sum"],
)
def test_a_reader_of_two_tensors_follows_the_new_range(op, expected):
    tensors = {name: Tensor(name, (1, 1), np.uint8, 1) for name in "aby"}
    network = Network(tensors, (Layer("last", op, ("a", "b"), ("y",)),), ("a", "b"), ("y",))
    edited = tidl.insert_layer(network, "a", "Same", value_range=(0, 510))
    with tidl.Session(edited, udl=SAME) as session:
        assert session.run((np.uint8([[8]]), np.uint8([[3]])))[0].item() == expected
