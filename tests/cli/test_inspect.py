"""`tidl inspect` and `tidl_viewer`."""

import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import tidl
from tests import ti_networks
from tidl.cli import viewer
from tidl.cli.main import main
from tidl.graph.ops import UserDefined

SVG = "{http://www.w3.org/2000/svg}"
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


@pytest.fixture
def pair(tmp_path):
    return ti_networks.classifier(tmp_path, split=True)


@pytest.fixture
def mapped_config(pair):
    with pair.config.open("a") as file:
        file.write("layerIndex2LayerGroupId = { {4, 1}, {6, 3} }\n")
    return str(pair.config)


def drawn(path, kind):
    """The lines of text of each node, edge or cluster."""
    groups = ElementTree.parse(path).iter(f"{SVG}g")
    return [[t.text for t in g.iter(f"{SVG}text")] for g in groups if g.get("class") == kind]


def rows(capsys):
    return [line.split() for line in capsys.readouterr().out.splitlines()]


def test_table(pair, capsys):
    assert main(["inspect", str(pair.net), "--params", str(pair.param), "--tensors"]) == 0
    table = rows(capsys)
    assert table[1] == ["Input", "data_0", "1x3x16x16", "uint8", "1", "0"]
    assert table[2] == ["Output", "data_6", "1x1x1x10", "uint8", "0.003922", "0"]
    dense = next(row for row in table if "inner_product_5" in row)
    assert dense[:5] == ["5", "inner_product_5", "dense", "1x1x1x10", "int8"]
    assert (dense[6], dense[8], dense[9], dense[-1]) == ("160", "2", "CpuAcc", "data_5")
    assert table[-2][:6] == ["7", "layers,", "65,440", "MACs,", "955", "weights"]


def test_fused_layers_are_shown_by_their_first_name(pair, tmp_path, capsys):
    network, shared = pair.load(), "model/batch_norm/ReadVariableOp/resource"
    layers = [replace(x, name=f"block{n}/Relu;{shared}") for n, x in enumerate(network.layers)]
    tidl.save(network.rebuilt(layers), tmp_path / "fused.tidl")
    assert main(["inspect", str(tmp_path / "fused.tidl")]) == 0
    names = [row[1] for row in rows(capsys) if "CpuAcc" in row]
    assert names == [f"block{n}/Relu" for n in range(7)]


def test_json_follows_the_configurations_map_and_the_options(mapped_config, capsys):
    assert main(["inspect", mapped_config, "--json", "--option", "InstructionSet=portable"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [layer["group"] for layer in result["layers"]] == [1, 1, 1, 1, 1, 2, 3]
    assert result["instruction_set"] == "portable"
    assert result["inputs"] == [
        {"name": "data_0", "shape": [1, 3, 16, 16], "dtype": "uint8", "scale": 1, "zero_point": 0}
    ]


@needs_dot
def test_picture(pair, tmp_path):
    assert main(["inspect", str(pair.config), "--svg", str(tmp_path / "graph.svg")]) == 0
    assert drawn(tmp_path / "graph.svg", "cluster") == [["Group 1"], ["Group 2"]]
    nodes = [lines[:2] for lines in drawn(tmp_path / "graph.svg", "node")]
    assert len(nodes) == 9 and ["3: convolution_3", "convolution 3x3 s2 g2"] in nodes
    assert len(drawn(tmp_path / "graph.svg", "edge")) == 8


@needs_dot
@pytest.mark.parametrize(
    "name", ['<b>a</b> "x" ]; n1', "a\\Nb\\", "&lt;[red]/é:{0}", "<script>", "a\x1b[2J\nb"]
)
def test_names_stay_text(pair, tmp_path, capsys, name):
    network = replace(pair.load(), board=None)
    layers = [replace(layer, index=None) for layer in network.layers]
    layers[0] = replace(layers[0], name=name, op=UserDefined(name))
    model, picture = str(tmp_path / "model.tidl"), tmp_path / "graph.svg"
    tidl.save(network.rebuilt(layers), model)
    shown = name.replace("\x1b", r"\x1b").replace("\n", r"\n")
    assert main(["inspect", model, "--svg", str(picture)]) == 0
    assert f"0  {shown}  " in capsys.readouterr().out
    assert [f"0: {shown}", f"user_defined {shown}"] in [x[:2] for x in drawn(picture, "node")]
    assert viewer.main([model, "-d", str(tmp_path / "graph")]) == 0
    assert ["0: user_defined", shown] in drawn(picture, "node")


def test_without_graphviz(pair, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["inspect", str(pair.config), "--svg", str(tmp_path / "graph.svg")]) == 1
    assert "needs Graphviz" in capsys.readouterr().err
    assert viewer.main([str(pair.net), "-d", str(tmp_path / "graph")]) == 0
    assert "no .svg" in capsys.readouterr().err
    assert (tmp_path / "graph").read_text().startswith("digraph")
    assert not (tmp_path / "graph.svg").exists()


def test_the_model_is_never_overwritten(pair):
    before = pair.net.read_bytes()
    assert main(["inspect", str(pair.config), "--svg", str(pair.net)]) == 1
    assert viewer.main([str(pair.net), "-d", str(pair.net)]) == 1
    assert pair.net.read_bytes() == before


def test_viewer_table_needs_no_parameters(pair, capsys):
    pair.param.unlink()
    assert viewer.main([str(pair.net), "-p"]) == 0
    table = [" ".join(row) for row in rows(capsys)]
    assert table[0] == "# Name gId #i #o i0 i1 i2 i3 i4 i5 i6 i7 o #roi #ch h w #roi #ch h w"
    assert table[1] == "0 Data 0 -1 1 x x x x x x x x 0 0 0 0 0 1 3 16 16"
    assert table[3] == "2 Convolution 1 1 1 1 x x x x x x x 2 1 3 16 16 1 8 8 8"
    assert table[8:] == ["7 Data 0 1 -1 6 x x x x x x x x 1 1 1 10 0 0 0 0"]


def test_viewer_follows_the_configurations_map(mapped_config, capsys):
    assert viewer.main([mapped_config, "-p"]) == 0
    assert "".join(row[2] for row in rows(capsys)[1:]) == "01111230"


@needs_dot
def test_viewer_picture(pair, tmp_path):
    assert viewer.main([str(pair.net), "-d", str(tmp_path / "my net.dot")]) == 0
    picture = tmp_path / "my net.dot.svg"
    assert drawn(picture, "cluster") == [["Group 1"], ["Group 2"]]
    assert ["2: Convolution", "3x3, bias, ReLU, 2x2 max pooling"] in drawn(picture, "node")
    assert "8x8x8" in [label.strip() for (label,) in drawn(picture, "edge")]
    assert picture.read_text().count("<ellipse") == 2


def test_viewer_refusals(pair, tmp_path, capsys):
    assert viewer.main([str(pair.param), "-d", str(tmp_path / "graph")]) == 1
    assert "a TI network file has 484,384" in capsys.readouterr().err
    assert not (tmp_path / "graph").exists()
    assert viewer.main([str(tmp_path / "absent.onnx"), "-p"]) == 1
    assert "absent.onnx" in capsys.readouterr().err
    assert viewer.main([str(pair.net)]) == 1
    assert "give -d FILE" in capsys.readouterr().err
    assert viewer.main(["-h"]) == 0


@pytest.mark.parametrize(
    ("model", "macs", "first_input"),
    [
        ("mnist_float.onnx", 28 * 28 * 8 * 25 + 14 * 14 * 16 * 200 + 2560, "1 1 28 28"),
        ("kws_dscnn_int8.tflite", 125 * 64 * (40 + 4 * (9 + 64)) + 64 * 12, "1 1 49 10"),
    ],
)
def test_other_formats(data, capsys, model, macs, first_input):
    path = str(data / "models" / model)
    assert main(["inspect", path, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["macs"] == macs
    assert viewer.main([path, "-p"]) == 0
    assert " ".join(rows(capsys)[1][14:18]) == first_input
