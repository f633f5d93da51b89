import os
import re
import shutil

import numpy as np
import pytest

import tidl
from tests import tflite_models, ti_networks
from tests.formats.onnx import architectures
from tests.formats.onnx.test_architectures import build
from tests.systems import NO_SUCH_FILE
from tidl.graph.evaluate import walk


@pytest.fixture
def model(tmp_path):
    return tflite_models.classifier().write(tmp_path / "model.tflite")


def test_suffixes_are_read_in_any_case(model):
    moved = model.rename(model.with_name("My Modèle.TFLite"))
    assert tidl.load(str(moved)).input_names == ("image",)


def test_a_configuration_gives_its_network_and_preprocessing(tmp_path):
    pair = ti_networks.classifier(tmp_path)
    configured, bare = tidl.load(pair.config), tidl.load(pair.net, pair.param)
    assert (configured.preprocessing.ti_type, bare.preprocessing) == (4, None)
    assert configured.tensors == bare.tensors


@pytest.mark.parametrize("saved", [False, True])
def test_fixed_formats_are_cut_too(tmp_path, saved):
    pair = ti_networks.classifier(tmp_path)
    whole, path = pair.load(), pair.config
    if saved:
        tidl.save(whole, path := tmp_path / "whole.tidl")
    name = whole.layers[1].outputs[0]
    cut = tidl.load(path, outputs=[name], input_shapes={whole.input_names[0]: pair.frame.shape})
    with tidl.Session(cut) as session:
        (result,) = session.run(pair.frame)
    np.testing.assert_array_equal(result, dict(walk(whole, pair.inputs))[name])
    assert len(cut.layers) == 2
    for arguments, message in [
        ({"outputs": ["nothing"]}, "names 'nothing', but the model has no such tensor"),
        ({"outputs": []}, "is empty"),
        ({"input_shapes": {whole.input_names[0]: (1, 3, 9, 9)}}, "inputs are fixed"),
    ]:
        with pytest.raises(tidl.TidlError, match=message):
            tidl.load(path, **arguments)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".tidl", ".txt"])
def test_files_that_hold_no_model(tmp_path, suffix):
    path = tmp_path / f"model{suffix}"

    def refusal():
        with pytest.raises(tidl.TidlError, match=path.name) as caught:
            tidl.load(path)
        return str(caught.value)

    assert re.search(NO_SUCH_FILE, refusal())
    path.mkdir()
    assert "not a file" in refusal()
    path.rmdir()
    path.touch()
    assert "is empty" in refusal()
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal()
    path.write_text("<html>Not found</html>")
    refusal()
    os.truncate(path, (1 << 30) + 1)
    assert "the limit is 1,073,741,824" in refusal()


def test_misnamed_files_are_recognised(model, tmp_path):
    from onnx import helper

    tidl.save(tidl.load(model), tmp_path / "model.tidl")
    empty = helper.make_model(helper.make_graph([], "graph", [], []))
    (tmp_path / "model.onnx").write_bytes(empty.SerializeToString())
    for real in (".onnx", ".tflite", ".tidl"):
        for wrong in {".onnx", ".tflite", ".tidl", ".bin", ""} - {real}:
            copy = shutil.copy(model.with_suffix(real), tmp_path / f"copy{wrong}")
            with pytest.raises(tidl.TidlError, match=f"holds a {real} model"):
                tidl.load(copy)


def test_halves_and_strangers(model, tmp_path):
    pair = ti_networks.classifier(tmp_path)
    (tmp_path / "weights.pt").write_bytes(b"PK\3\4\0\0")
    for paths, message in [
        ([pair.net], "half of a TI network"),
        ([model, pair.param], "takes no parameter file"),
        ([pair.net, tmp_path / "absent.bin"], "absent.bin"),
        ([tmp_path / "weights.pt"], "not in a format that tidl reads"),
    ]:
        with pytest.raises(tidl.TidlError, match=message):
            tidl.load(*paths)


@pytest.mark.parametrize("holder", [bytes, bytearray, memoryview])
def test_every_format_loads_from_bytes(model, tmp_path, holder):
    pair = ti_networks.classifier(tmp_path)
    tidl.save(tidl.load(model), tmp_path / "model.tidl")
    exported = build(architectures.resnet, tmp_path)[0]
    for paths in ([model], [exported], [tmp_path / "model.tidl"], [pair.net, pair.param]):
        buffers = [bytearray(path.read_bytes()) for path in paths]
        network = tidl.load(*(x if holder is bytearray else holder(x) for x in buffers))
        for buffer in buffers:
            buffer[:] = bytes(len(buffer))
        tidl.save(network, tmp_path / "from bytes.tidl")
        tidl.save(tidl.load(*paths), tmp_path / "from path.tidl")
        assert len({path.read_bytes() for path in tmp_path.glob("from *.tidl")}) == 1


def test_bytes_that_hold_no_model(model, tmp_path):
    pair = ti_networks.classifier(tmp_path)
    net, param = pair.net.read_bytes(), pair.param.read_bytes()
    for contents, message in [
        ([b""], "the buffer is empty"),
        ([bytes(model)], "a file's name as a str or a Path"),
        ([net], "TI network as its two binaries"),
        ([param, net], "seem swapped"),
        ([net, param[:-1]], "give the complete parameter file"),
        ([model.read_bytes()[:200]], "the buffer: "),
        ([model.read_bytes(), param], "takes no parameter file"),
    ]:
        with pytest.raises(tidl.TidlError, match=message):
            tidl.load(*contents)
