"""Files past a limit are refused within a second of CPU time, in a process capped at 2 GiB."""

import functools
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper

import tidl
from tests import onnx_models, ti_networks
from tests.tflite_models import Model, options
from tidl.formats.native import container
from tidl.formats.ti import records
from tidl.graph import limits

PROBE = """
import json, sys, time
if sys.platform != "win32":
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
import tidl, tidl.formats.onnx.reader, tidl.formats.tflite.reader, tidl.formats.native.reader
for paths in json.loads(sys.argv[1]):
    began, message = time.process_time(), "it loaded"
    try:
        tidl.load(*paths)
    except tidl.TidlError as error:
        message = str(error)
    print(json.dumps([message, time.process_time() - began]))
"""
TOO_MANY = limits.MAX_NODES + 1


def tflite_fan(shape, count=1):
    model = Model(np.float32)
    x = model.input(*shape)
    return model.finish(*(model.add("RELU", [x]) for _ in range(count)))


def tflite_layers():
    """One operator's table, listed again and again."""
    model = tflite_fan((1,))
    operator = model.graph.operators[0]
    operator.Pack = functools.cache(operator.Pack)
    model.graph.operators *= TOO_MANY
    return model.content()


def tflite_work():
    model = Model(np.float32)
    source = model.input(1, 4096, 4096, 1)
    table = options("Pool2D", strideH=1, strideW=1, filterHeight=1000, filterWidth=1000)
    model.add("MAX_POOL_2D", [source], table=table)
    return model.content()


def tflite_folding():
    model = Model(np.float32)
    ramp = model.add("RANGE", [model.constant(np.float32(x)) for x in (0, 1 << 28, 1)])
    model.add("ADD", [model.input(1), ramp])
    return model.content()


def onnx_model(nodes, shape=(1,), **extra):
    def declared(name, sides):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, sides)]

    graph = helper.make_graph(nodes, "g", declared("0", shape), declared(nodes[-1].output[0], None))
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("mine", 1)]
    return helper.make_model(graph, opset_imports=opsets, **extra).SerializeToString()


def onnx_fan(shape, count=1):
    names = [str(at + 1) for at in range(count)]
    nodes = [helper.make_node("Sin", ["0"], [name]) for name in names]
    return onnx_model([*nodes, helper.make_node("Sum", names, ["sum"])], shape)


def onnx_recursion():
    call = helper.make_node("Again", ["0"], ["1"], domain="mine")
    function = helper.make_function("mine", "Again", ["0"], ["1"], [call], [])
    return onnx_model([call], functions=[function])


def enlarged(description):
    for tensor in description["tensors"].values():
        tensor["shape"] = [limits.MAX_TENSOR_ELEMENTS]


def native(folder, change, count=1):
    tidl.save(tidl.load(tflite_fan((1,), count).content()), folder / "small.tidl")
    _, description, arrays = container.unpack((folder / "small.tidl").read_bytes())
    change(description)
    return container.pack(description, arrays)


def native_nesting(monkeypatch):
    dumps = json.dumps
    with monkeypatch.context() as patch:
        patch.setattr(json, "dumps", lambda x, **_: "[" * 10**6 if x is None else dumps(x))
        return container.pack(None, {})


def ti_with(pair, word, value):
    words = np.frombuffer(pair.net.read_bytes(), "<i4").copy()
    words[word] = value
    return words.tobytes()


@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="sanitizers need more address space")
def test_files_past_the_limits(tmp_path, monkeypatch):
    huge, large, pair = (1 << 15, 1 << 15), (1 << 14, 1 << 14), ti_networks.classifier(tmp_path)
    height = records.CURRENT.header_words + records.OUTPUTS_WORD + records.TENSOR_WORDS - 2
    pool = helper.make_node("MaxPool", ["0"], ["1"], kernel_shape=[1000, 1000])
    # The file, its content (None for a gigabyte and a byte), and the limit that it passes.
    cases = [
        *((f"size.{x}", None, limits.MAX_FILE_BYTES) for x in ("onnx", "tflite", "tidl", "bin")),
        ("size.txt", b"#" * (2 << 20), 1 << 20),
        ("layers.tflite", tflite_layers(), limits.MAX_NODES),
        ("layers.onnx", onnx_fan((1,), TOO_MANY), limits.MAX_NODES),
        ("layers.bin", ti_with(pair, 0, TOO_MANY), records.RECORD_COUNT),
        ("header.tidl", (1 << 26).to_bytes(8, "little") + b'{"', limits.MAX_DESCRIPTION_BYTES),
        ("tensor.tflite", tflite_fan(huge).content(), limits.MAX_TENSOR_ELEMENTS),
        ("tensor.onnx", onnx_fan(huge), limits.MAX_TENSOR_ELEMENTS),
        ("tensor.bin", ti_with(pair, height, 1 << 24), limits.MAX_TENSOR_ELEMENTS),
        (
            "tensor.tidl",
            native(tmp_path, lambda x: x["tensors"]["t0"].update(shape=huge)),
            limits.MAX_TENSOR_ELEMENTS,
        ),
        ("rank.tflite", tflite_fan((1,) * 9).content(), limits.MAX_RANK),
        ("rank.onnx", onnx_fan((1,) * 9), limits.MAX_RANK),
        ("memory.tflite", tflite_fan(large, 16).content(), limits.MAX_NETWORK_BYTES),
        ("memory.onnx", onnx_fan(large, 16), limits.MAX_NETWORK_BYTES),
        ("memory.tidl", native(tmp_path, enlarged, 16), limits.MAX_NETWORK_BYTES),
        ("work.tflite", tflite_work(), limits.MAX_FRAME_WORK),
        ("work.onnx", onnx_model([pool], (1, 1, 4096, 4096)), limits.MAX_FRAME_WORK),
        ("folding.tflite", tflite_folding(), limits.MAX_LOAD_BYTES),
        ("nesting.onnx", onnx_recursion(), "nest"),
        ("nesting.tidl", native_nesting(monkeypatch), "nested too deeply"),
    ]
    paths = []
    for name, content, _ in cases:
        (tmp_path / name).write_bytes(content or b"")
        if content is None:
            os.truncate(tmp_path / name, limits.MAX_FILE_BYTES + 1)
        paths.append([str(tmp_path / name), *[str(pair.param)] * name.endswith(".bin")])
    variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    lines = subprocess.check_output([sys.executable, "-c", PROBE, json.dumps(paths)], env=variables)
    results = [json.loads(line) for line in lines.splitlines()]
    wrong = [
        (name, message, seconds)
        for (name, _, limit), (message, seconds) in zip(cases, results, strict=True)
        if seconds > 1
        or (limit if isinstance(limit, str) else f"{limit:,}") not in message.rpartition(name)[2]
    ]
    assert not wrong


def test_floats_that_loading_fuses_away_do_not_count():
    m = onnx_models.Model()
    x = m.input([1, 32, 1080, 1920], np.uint8)
    weights = m.dequantize(np.ones((32, 32, 1, 1), np.int8), 0.02, 0, np.int8)
    for _ in range(24):
        x = m.quantize(m.Relu(m.Conv(m.dequantize(x, 0.02), weights)), 0.02)
    assert limits.MAX_NETWORK_BYTES < 24 * 3 * 4 * 32 * 1080 * 1920
    assert len(tidl.load(m.proto(x).SerializeToString()).layers) == 24


def test_tensors_that_are_not_needed_together_do_not_add_up():
    m = onnx_models.Model()
    x = m.input([1, 64, 1080, 1920])
    for _ in range(20):
        x = m.Relu(m.conv(x, 64, 64))
    network = tidl.load(m.proto(x).SerializeToString())
    assert sum(tensor.nbytes for tensor in network.tensors.values()) > limits.MAX_NETWORK_BYTES


def test_a_call_counts_as_one_node_beside_its_functions(monkeypatch):
    def load(count):
        calls = [
            helper.make_node("F", [str(at)], [str(at + 1)], domain="mine") for at in range(count)
        ]
        body = [helper.make_node("Sin", ["0"], ["1"])]
        function = helper.make_function("mine", "F", ["0"], ["1"], body, [])
        return tidl.load(onnx_model(calls, functions=[function]))

    monkeypatch.setattr("tidl.formats.onnx.reader.MAX_NODES", 10)
    assert len(load(5).layers) == 5
    with pytest.raises(tidl.TidlError, match="over 10 nodes"):
        load(6)


def test_layers_are_limited_only_for_long_lists_of_operands(monkeypatch):
    monkeypatch.setattr("tidl.formats.builder.MAX_LAYERS", limits.MAX_LAYERS // limits.MAX_NODES)
    m = onnx_models.Model(21)
    x = m.GroupNormalization(m.input([1, 4, 2, 2]), m.normal(4), m.normal(4), num_groups=2)
    assert len(tidl.load(m.proto(m.Neg(x)).SerializeToString()).layers) > 10
    model = Model(np.float32)
    model.add("NEG", [model.add("PACK", [model.input(2)] * 20, table=options("Pack"))])
    with pytest.raises(tidl.TidlError, match="more layers than the limit of 16"):
        tidl.load(model.content())


@pytest.mark.slow
def test_a_file_at_the_limit_of_nodes_is_saved_and_runs(tmp_path):
    m = onnx_models.Model()
    x = m.input([2])
    for _ in range(limits.MAX_NODES):
        x = m.Neg(x)
    tidl.save(tidl.load(m.save(tmp_path, x)), tmp_path / "long.tidl")
    assert onnx_models.run(tmp_path / "long.tidl", np.float32([1, -2]))[0].tolist() == [1, -2]
