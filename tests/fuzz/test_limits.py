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
from tests import ti_networks
from tests.tflite_models import Model, options
from tidl.formats.native import container
from tidl.formats.ti import records
from tidl.graph import limits

PROBE = """
import json, resource, sys, time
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
TOO_MANY = limits.MAX_LAYERS + 1


def tflite_chain(shape, count=1):
    model = Model(np.float32)
    x = model.input(*shape)
    for _ in range(count):
        x = model.add("RELU", [x])
    return model


def tflite_layers():
    """One operator's table, listed again and again."""
    model = tflite_chain((1,))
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


def onnx_chain(shape, count=1):
    nodes = [helper.make_node("Sin", [str(at)], [str(at + 1)]) for at in range(count)]
    return onnx_model(nodes, shape)


def onnx_recursion():
    call = helper.make_node("Again", ["0"], ["1"], domain="mine")
    function = helper.make_function("mine", "Again", ["0"], ["1"], [call], [])
    return onnx_model([call], functions=[function])


def native(folder, change):
    tidl.save(tidl.load(tflite_chain((1,)).write(folder / "small.tflite")), folder / "small.tidl")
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
        ("layers.tflite", tflite_layers(), limits.MAX_LAYERS),
        ("layers.onnx", onnx_chain((1,), TOO_MANY), limits.MAX_LAYERS),
        ("layers.bin", ti_with(pair, 0, TOO_MANY), records.RECORD_COUNT),
        (
            "layers.tidl",
            native(tmp_path, lambda x: x.update(layers=x["layers"] * TOO_MANY)),
            limits.MAX_LAYERS,
        ),
        ("tensor.tflite", tflite_chain(huge).content(), limits.MAX_TENSOR_ELEMENTS),
        ("tensor.onnx", onnx_chain(huge), limits.MAX_TENSOR_ELEMENTS),
        ("tensor.bin", ti_with(pair, height, 1 << 24), limits.MAX_TENSOR_ELEMENTS),
        (
            "tensor.tidl",
            native(tmp_path, lambda x: x["tensors"]["t0"].update(shape=huge)),
            limits.MAX_TENSOR_ELEMENTS,
        ),
        ("rank.tflite", tflite_chain((1,) * 9).content(), limits.MAX_RANK),
        ("rank.onnx", onnx_chain((1,) * 9), limits.MAX_RANK),
        ("memory.tflite", tflite_chain(large, 16).content(), limits.MAX_NETWORK_BYTES),
        ("memory.onnx", onnx_chain(large, 16), limits.MAX_NETWORK_BYTES),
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


def test_onnx_shape_arithmetic_does_not_count_as_layers(tmp_path, monkeypatch):
    monkeypatch.setattr("tidl.formats.builder.MAX_LAYERS", 2)
    nodes = [helper.make_node("Shape", ["0"], ["1"])]
    nodes += [helper.make_node("Abs", [str(at)], [str(at + 1)]) for at in range(1, 5)]
    nodes.append(helper.make_node("Reshape", ["0", "5"], ["6"]))
    (tmp_path / "shapes.onnx").write_bytes(onnx_model(nodes))
    assert tidl.load(tmp_path / "shapes.onnx").outputs[0].shape == (1,)
