"""The builder and the writer, read back."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tidl
from tests import ti_networks
from tidl.formats.ti import records
from tidl.formats.ti.builder import TiBuilder
from tidl.formats.ti.parsing import VERSIONS
from tidl.formats.ti.reader import read_board, read_model, read_net, to_network
from tidl.formats.ti.writer import encode_net, encode_parameters, write_ti
from tidl.graph.evaluate import evaluate


@pytest.mark.parametrize("build", [ti_networks.every_layer, ti_networks.detector])
def test_reading_and_writing_again_changes_nothing(tmp_path, build):
    pair = build(tmp_path)
    model = read_model(pair.net, pair.param)
    assert encode_net(model.net) == pair.net.read_bytes()
    assert encode_parameters(model) == pair.param.read_bytes()


def test_both_versions_hold_the_same_network(tmp_path):
    new = ti_networks.classifier(tmp_path)
    size, board = new.net.stat().st_size, read_board(new.net)
    old = ti_networks.classifier(tmp_path, version=records.OLD)
    assert (size, old.net.stat().st_size) == (484_384, 483_364)
    assert read_board(old.net) == board


def test_what_the_format_cannot_hold_is_refused(tmp_path):
    pair = ti_networks.classifier(tmp_path)
    net = read_model(pair.net, pair.param).net
    with pytest.raises(tidl.TidlError, match="up to 256 layers, not 264"):
        encode_net(replace(net, layers=net.layers * 33))
    with pytest.raises(tidl.TidlError, match="up to 16 tensors a side, not 17"):
        encode_net(replace(net, layers=(*net.layers, replace(net.layers[-1], input_ids=(0,) * 17))))
    mixed = (replace(net.layers[0], stride_offset_method=1), *net.layers[1:])
    with pytest.raises(tidl.TidlError, match="one stride offset method"):
        encode_net(replace(net, layers=mixed), records.OLD)


@pytest.mark.parametrize("bits", [8, 10])
def test_a_built_network_follows_its_real_weights(bits):
    rng = np.random.default_rng(0)
    weights, bias = rng.normal(0, 0.3, (6, 12)), rng.normal(0, 1, 6)
    frame = rng.integers(-128, 128, (1, 3, 2, 2), np.int8)
    builder = TiBuilder(bits)
    source = builder.input(frame.shape, signed=True, q=255 * 64)
    builder.output(builder.inner_product(source, weights, bias))
    network = to_network(builder.model([[frame]]))
    found = network.outputs[0].dequantize(evaluate(network, [frame])[0])
    expected = weights @ frame.ravel() / 64 + bias
    np.testing.assert_allclose(found.ravel(), expected, atol=0.02 * np.abs(expected).max())


def test_the_board_describes_every_record(tmp_path):
    pair = ti_networks.classifier(tmp_path, split=True)
    network = pair.load()
    assert network.board == read_board(pair.net)
    assert [(x.type, x.group, x.details, x.parameter_bytes) for x in network.board.layers] == [
        ("Data", 0, "", 0),
        ("BatchNorm", 1, "", 3 + 6),
        ("Convolution", 1, "3x3, bias, ReLU, 2x2 max pooling", 8 * 27 + 16),
        ("Convolution", 1, "3x3, bias, ReLU", 16 * 36 + 32),
        ("Pooling", 2, "global average", 0),
        ("InnerProduct", 2, "", 160 + 20),
        ("SoftMax", 2, "", 0),
        ("Data", 0, "", 0),
    ]
    assert [(layer.index, layer.name, *layer.outputs) for layer in network.layers[:3]] == [
        (1, "batch_norm_1", "data_1"),
        (2, "convolution_2", "data_2_unpooled"),
        (2, "convolution_2_pooling", "data_2"),
    ]
    assert network.preprocessing is None


def test_rewriting_tis_own_files_gives_every_byte(data):
    paths = list((data / "ti").rglob("tidl_net_*.bin"))
    assert len(paths) == 14
    for path in paths:
        content = path.read_bytes()
        assert encode_net(read_net(path), VERSIONS[len(content)]) == content, path.name
        if (parameters := path.with_name(path.name.replace("_net_", "_param_"))).exists():
            assert encode_parameters(read_model(path, parameters)) == parameters.read_bytes()


@pytest.mark.parametrize("has_old", [True, False])
@pytest.mark.parametrize("failing", ["net", "param"])
def test_a_failure_leaves_both_old_files(tmp_path, monkeypatch, failing, has_old):
    pair, folder = ti_networks.classifier(tmp_path), tmp_path / "out"
    folder.mkdir()
    old = {folder / "net": b"old net", folder / "param": b"old param"} if has_old else {}
    for path, content in old.items():
        path.write_bytes(content)
    rename = Path.replace

    def replace_or_fail(source, target):
        if target.name == failing:
            raise OSError(28, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises(tidl.TidlError, match="No space left"):
        write_ti(read_model(pair.net, pair.param), folder / "net", folder / "param")
    assert {path: path.read_bytes() for path in folder.iterdir()} == old
