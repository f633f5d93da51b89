"""The reader's arguments, its refusals, and the structures that a file can have."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import tidl
from tests.onnx_models import Model, assert_close, declare, oracle, run
from tidl.formats.onnx.operators import CONVERTERS


def refusal(path, **arguments):
    with pytest.raises(tidl.TidlError) as caught:
        tidl.load(path, **arguments)
    return str(caught.value)


def test_one_error_names_everything_in_the_way(tmp_path):
    m = Model()
    x = m.Resize(m.input([1, 2, 4, 4]), "", [1.0, 1, 2, 2], mode="lanczos", name="enlarge")
    x = m.Mystery(m.Relu(x, name="fine"), name="custom", domain="acme")
    x = m.conv(x, 2, 2, name="odd", flavour=3)
    other = m.LSTM(m.input(None, name="z"), name="memory", outputs=3)
    lines = refusal(m.save(tmp_path, x, other[0])).splitlines()
    assert len(lines) == 7
    assert "model.onnx" in lines[0]
    for line, words in zip(
        lines[1:],
        [
            ("input 'z'", "no shape", "input_shapes="),
            ("'enlarge' (Resize)", "'lanczos'", "'linear'"),
            ("'custom' (acme.Mystery)", "udl_shapes={'Mystery'"),
            ("'odd' (Conv)", "'flavour'"),
            ("'memory'", "no recurrent layers"),
            ("outputs=",),
        ],
        strict=True,
    ):
        assert all(word in line for word in words), line


def test_stated_shapes_let_the_nodes_after_a_refusal_be_checked(tmp_path):
    m = Model()
    x = m.Resize(m.input([1, 2, 4, 4]), "", [1.0, 1, 2, 2], mode="lanczos")
    m.declared.append(declare(x, [1, 2, 8, 8]))
    assert "'fixed' (Reshape)" in refusal(m.save(tmp_path, m.Reshape(x, [1, 32], name="fixed")))


def test_every_operator_refuses_an_attribute_that_it_does_not_know(tmp_path):
    m = Model()
    x = m.input([1, 1, 2, 2])
    outputs = [getattr(m, name)(x, domain=domain, invented=1) for domain, name in CONVERTERS]
    assert refusal(m.save(tmp_path, *outputs)).count("'invented'") == len(CONVERTERS)


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda m, x: m.conv(x, 2, 2, strides=[1.0, 1.0]), "a list of ints"),
        (lambda m, x: m.conv(x, 2, 2, strides=[0, 1]), "start at 1"),
        (lambda m, x: m.conv(x, 2, 2, kernel_shape=[5, 5]), "kernel_shape"),
        (lambda m, x: m.conv(x, 3, 2), "needs weights"),
        (lambda m, x: m.conv(x, 2, 2, auto_pad="SAME_UPPER", pads=[2] * 4), "both pads"),
        (lambda m, x: m.Conv(x, x), "'x' to be a constant"),
        (lambda m, x: m.MaxPool(x), "kernel_shape is missing"),
        (lambda m, x: m.Relu(x, x), "1 inputs at most"),
        (lambda m, x: m.Relu(m.MaxPool(x, kernel_shape=[1, 1], outputs=2)[1]), "does not compute"),
        (lambda m, x: m.Reshape(x, [1, 33]), "other input sizes"),
        (lambda m, x: m.Gather(x, [2], axis=1), "leave an axis"),
        (lambda m, x: m.Add(x, np.ones(3)), "do not broadcast"),
        (lambda m, x: m.quantize(x, 0), "positive"),
        (lambda m, x: m.quantize(x, 1, 0, np.int32), "8 or 16 bits"),
        (lambda m, x: m.Slice(x, [0], [0]), "is empty"),
        (lambda m, x: m.Pad(x, [0, 0, 0, -5, 0, 0, 0, 3]), "take 5 off an axis of 4"),
        (lambda m, x: m.ReduceMean(m.Slice(x, [0], [0])), "no result for an empty input"),
        (lambda m, x: m.Add(x, m.ConstantOfShape([2**20, 2**20])), "limit"),
        (lambda m, x: m.Add(x, m.Range(0, 2**60, 1)), "limit"),
        (lambda m, x: m.Add(x, "nowhere"), "'nowhere'"),
        (lambda m, x: m.Add(x, m.Relu("loop:0"), name="loop"), "node 'loop'"),
        (lambda m, x: m.Loop(x, body=Model().proto().graph), "control flow"),
    ],
)
def test_a_bad_node_is_refused_with_its_cause(tmp_path, build, problem):
    m = Model()
    assert problem in refusal(m.save(tmp_path, build(m, m.input([1, 2, 4, 4]))))


def test_old_opsets_and_damaged_files_are_refused(tmp_path):
    m = Model(opset=6)
    assert "opset 6" in refusal(m.save(tmp_path, m.Relu(m.input([1]))))
    m = Model()
    path = m.save(tmp_path, m.conv(m.input([1, 1, 4, 4]), 1, 1))
    whole = path.read_bytes()
    for length in range(1, len(whole), 7):
        path.write_bytes(whole[:length])
        assert "model.onnx" in refusal(path)


@pytest.mark.parametrize(
    ("shapes", "problem"),
    [
        ({"y": (1, 3, 8)}, r"names 'y'.*\['x'\]"),
        ({"x": (1, 4, 8)}, r"needs \(N, 3, \?\)"),
        ({"x": (1, 3)}, r"needs \(N, 3, \?\)"),
        ({"x": (1, 3, 2.5)}, "whole numbers"),
        ({"x": (1, 3, -1)}, "at least 1"),
    ],
)
def test_input_shapes_must_fit_the_model(tmp_path, shapes, problem):
    m = Model()
    with pytest.raises(tidl.TidlError, match=problem):
        tidl.load(m.save(tmp_path, m.Relu(m.input(["N", 3, None]))), input_shapes=shapes)


def test_a_symbol_that_one_input_fixes_is_fixed_for_the_others(tmp_path):
    m = Model()
    path = m.save(tmp_path, m.Add(m.input(["N", "W"]), m.input(["N", "W"], name="z")))
    assert [t.shape for t in tidl.load(path, input_shapes={"x": (2, 5)}).inputs] == [(2, 5)] * 2


def test_outputs_cut_away_nodes_and_inputs_that_cannot_run(tmp_path):
    m = Model()
    before = m.conv(m.input([1, 2, 4, 4]), 2, 3, name="convolution")
    after = m.batch_norm(before, 3)
    frame = m.normal(1, 2, 4, 4)
    expected = oracle(m.save(tmp_path, after, before), frame).values()
    path = m.save(tmp_path, m.Mystery(after, m.input(["a", "b"], name="z"), domain="acme"))
    assert_close(run(path, frame, outputs=[after, before]), expected)
    assert "nearest names are 'convolution:0'" in refusal(path, outputs=["convolution"])


def test_an_unknown_operator_becomes_a_user_defined_layer(tmp_path):
    m = Model()
    table = onnx.numpy_helper.from_array(np.array([[1, 2]]))
    x = m.Repeat(m.input(["N", 3]), domain="acme", name="twice", times=2, label="é", table=table)
    path = m.save(tmp_path, m.Neg(x))

    def shapes(input_shapes, blob):
        return [(1, input_shapes[0][1] * json.loads(blob)["times"])]

    network = tidl.load(path, udl_shapes={"Repeat": shapes})
    layer = network.layers[0]
    assert (layer.name, layer.op.type, network.outputs[0].shape) == ("twice", "Repeat", (1, 6))
    assert json.loads(layer.op.blob) == {"times": 2, "label": "é", "table": [[1, 2]]}

    m.declared.append(declare(x, ["N", 6]))
    assert tidl.load(m.save(tmp_path, x)).outputs[0].shape == (1, 6)


def test_udl_shapes_take_over_a_known_operator(tmp_path):
    m = Model()
    path = m.save(tmp_path, m.Resize(m.input([1, 1, 2, 2]), "", [1.0, 1, 2, 2], mode="lanczos"))
    network = tidl.load(path, udl_shapes={"Resize": lambda shapes, blob: [(1, 1, 4, 4)]})
    assert [t.shape for t in network.inputs_of(network.layers[0])] == [(1, 1, 2, 2), (4,)]


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda shapes, blob: 1 / 0, "ZeroDivisionError"),
        (lambda shapes, blob: shapes[0], "a list of 1 shapes"),
        (lambda shapes, blob: [(1.5,)], "a list of 1 shapes"),
    ],
)
def test_a_faulty_shape_function_is_named(tmp_path, function, problem):
    m = Model()
    path = m.save(tmp_path, m.Mystery(m.input([1, 2]), domain="acme"))
    assert problem in refusal(path, udl_shapes={"Mystery": function})


def test_nodes_out_of_order_and_without_names(tmp_path):
    m = Model()
    y = m.Neg(m.Exp(m.input([2])))
    m.nodes.reverse()
    for node in m.nodes:
        node.name = ""
    path = m.save(tmp_path, y)
    assert [layer.name for layer in tidl.load(path).layers] == ["Exp0:0", "Neg1:0"]
    assert run(path, np.zeros(2, np.float32))[0].tolist() == [-1, -1]


def test_outputs_may_repeat_inputs_and_each_other(tmp_path):
    m = Model()
    y = m.Neg(m.input([2]))
    path = m.save(tmp_path, m.Identity("x"), y, m.Identity(y), m.Shape(y))
    frame = m.normal(2)
    assert tidl.load(path).output_names == tuple(oracle(path, frame))
    assert_close(run(path, frame), oracle(path, frame).values())


@pytest.mark.parametrize("width", [1, 3])
def test_an_if_on_a_shape_takes_one_branch(tmp_path, width):
    m, squeezed, kept = Model(), Model(), Model()
    x = m.Neg(m.input([2, width]))
    branches = {
        "then_branch": squeezed.proto(squeezed.Squeeze(x, squeezed.Constant(value_ints=[1]))).graph,
        "else_branch": kept.proto(kept.Abs(x)).graph,
    }
    path = m.save(tmp_path, m.If(m.Equal(m.Gather(m.Shape(x), 1), 1), **branches))
    frame = m.normal(2, width)
    assert_close(run(path, frame), [np.abs(frame) if width > 1 else -frame[:, 0]])


def function(name, node):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["a"], ["b"], [node], opsets, ["slope"])


def test_a_models_own_functions_are_inlined(tmp_path):
    node = helper.make_node("LeakyRelu", ["a"], ["b"])
    node.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    node.attribute[0].ref_attr_name = "slope"
    m = Model()
    y = m.Leak(m.Leak(m.input([2]), domain="local", slope=0.5), domain="local", slope=0.25)
    path = m.save(tmp_path, y, functions=[function("Leak", node)])
    assert run(path, np.array([-8, 8], np.float32))[0].tolist() == [-1, 8]


def test_a_function_that_calls_itself_is_refused(tmp_path):
    m = Model()
    endless = function("Again", helper.make_node("Again", ["a"], ["b"], domain="local"))
    assert "nested" in refusal(
        m.save(tmp_path, m.Again(m.input([2]), domain="local"), functions=[endless])
    )


def test_loading_neither_imports_onnx_nor_breaks_a_later_import(tmp_path):
    m = Model()
    path = m.save(tmp_path, m.Relu(m.input([1])))
    script = (
        "import sys, tidl; tidl.load(sys.argv[1]); assert 'onnx' not in sys.modules;"
        "import onnx; assert isinstance(onnx.load(sys.argv[1]).graph, onnx.GraphProto)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)
