import math

import numpy as np
import pytest
from onnx import TensorProto, helper, save

import tidl
from tests.ti_networks import classifier
from tests.user_layers import chain, executor_of, registry_of, run


def swish(x):
    return x / (1 + np.exp(-x))


@pytest.mark.parametrize("shape", [(), (1, 3), (256,), (257,), (2, 16, 32)])
@pytest.mark.parametrize(("dtype", "zero_point"), [(np.int8, -20), (np.uint8, 100)])
def test_a_table_holds_the_function_of_every_value(shape, dtype, zero_point):
    network = chain("Swish", shape=shape, dtype=dtype, scale=0.0625, zero_point=zero_point)
    (layer,) = tidl.tabulate_layers(network, registry_of(pointwise=True, Swish=swish)).layers
    steps = [int(stored) - zero_point for stored in network.inputs[0].every_value()]
    assert layer.op.table.tolist() == [
        round(step / (1 + math.exp(-step / 16))) + zero_point for step in steps
    ]


def test_a_saved_table_needs_no_code_and_gives_the_functions_bytes(tmp_path):
    pair = classifier(tmp_path)
    network = tidl.insert_layer(pair.load(), 1, "Swish")
    expected = run(network, pair.frame, udl=registry_of(Swish=swish))
    assert not np.array_equal(expected, run(pair.load(), pair.frame))
    tabulated = tidl.tabulate_layers(network, registry_of(pointwise=True, Swish=swish))
    tidl.save(tabulated, tmp_path / "model.tidl")
    assert np.array_equal(run(tidl.load(tmp_path / "model.tidl"), pair.frame), expected)


@pytest.mark.parametrize("build", [tidl.Session, executor_of])
def test_running_a_pointwise_layer_tabulates_it(build):
    network = chain("Swish", dtype=np.int8, scale=0.1)
    with build(network, udl=registry_of(pointwise=True, Swish=swish)) as runner:
        assert [place.kernel.split()[0] for place in runner.placement] == ["table"]


def onnx_with_swish(path, quantized):
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 0.4, (4, 3, 3, 3)).astype(np.float32)
    constants = [helper.make_tensor("w", TensorProto.FLOAT, weights.shape, weights.ravel())]
    custom = helper.make_node("MySwish", ["a"], ["b"], "custom", domain="example")
    nodes = [helper.make_node("Conv", ["x", "w"], ["a"]), custom]
    nodes.append(helper.make_node("Identity", ["b"], ["y"]))
    if quantized:
        constants = [helper.make_tensor("s", TensorProto.FLOAT, (), [0.03])]
        constants.append(helper.make_tensor("z", TensorProto.INT8, (), [5]))
        nodes = [
            helper.make_node("QuantizeLinear", ["x", "s", "z"], ["xq"]),
            helper.make_node("DequantizeLinear", ["xq", "s", "z"], ["a"]),
            custom,
            helper.make_node("QuantizeLinear", ["b", "s", "z"], ["bq"]),
            helper.make_node("DequantizeLinear", ["bq", "s", "z"], ["y"]),
        ]
    shape = (1, 3, 8, 8) if quantized else (1, 4, 6, 6)
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, dims)
        for name, dims in (("x", (1, 3, 8, 8)), ("y", shape))
    )
    graph = helper.make_graph(nodes, "swish", [x], [y], constants)
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("example", 1)]
    save(helper.make_model(graph, opset_imports=opsets), path)
    return tidl.load(path, udl_shapes={"MySwish": lambda shapes, blob: shapes})


@pytest.mark.parametrize("quantized", [False, True])
def test_a_model_files_own_operator_becomes_a_table(tmp_path, quantized):
    network = onnx_with_swish(tmp_path / "model.onnx", quantized)
    frames = np.random.default_rng(1).normal(size=(8, 1, 3, 8, 8)).astype(np.float32)
    udl = registry_of(pointwise=True, MySwish=swish)
    if quantized:
        tidl.save(tidl.tabulate_layers(network, udl), tmp_path / "model.tidl")
    else:
        tidl.save(tidl.quantize(network, frames, udl=udl), tmp_path / "model.tidl")
    expected = run(network, frames[0], udl=registry_of(MySwish=swish))
    result = run(tidl.load(tmp_path / "model.tidl"), frames[0])
    assert np.abs(result - expected).max() <= (0 if quantized else 0.03 * np.ptp(expected))


def test_float_tensors_and_undeclared_layers_stay_code():
    for network, pointwise in ((chain("A"), True), (chain("A", dtype=np.int8, scale=1), False)):
        assert tidl.tabulate_layers(network, registry_of(pointwise, A=swish)) is network


def test_a_function_that_can_give_nan_stays_code_and_warns():
    network = chain("Root", shape=(2,), dtype=np.int8, scale=1)
    with pytest.warns(tidl.TidlWarning, match="'layer0'.*NaN for -128"):
        result = run(network, np.int8([9, 100]), udl=registry_of(pointwise=True, Root=np.sqrt))
    assert result.tolist() == [3, 10]


@pytest.mark.parametrize("function", [lambda x: x[..., ::-1], lambda x: x * [[1], [2]]])
def test_a_false_claim_to_be_pointwise_is_refused(function):
    with pytest.raises(tidl.TidlError, match=r"'layer0'.*declared pointwise"):
        tidl.tabulate_layers(chain("A", dtype=np.int8, scale=1), registry_of(True, A=function))


def test_a_pointwise_layer_cannot_change_the_shape(tmp_path):
    network = tidl.insert_layer(classifier(tmp_path).load(), 6, "A", shape=(1, 2))
    with pytest.raises(tidl.TidlError, match="same shape"):
        tidl.tabulate_layers(network, registry_of(pointwise=True, A=swish))
