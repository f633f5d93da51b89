import json
from xml.etree import ElementTree

import cv2
import pytest

from tests.systems import IS_WINDOWS
from tests.ti_networks import classifier
from tidl.cli.main import main

LOG = "".join(
    f"{n},EO1:PFSA:Start,{1000 * n},{1 - n % 2},0\n{n},EO1:PFW:End,{1000 * n + 1500}\n"
    for n in range(3, 103)
)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_log_gives_figures_and_a_chart_of_its_first_frames(tmp_path, capsys):
    name = "&a $x^$.txt" if IS_WINDOWS else "<a> $x^$.txt"
    (tmp_path / name).write_text(LOG)
    assert main(["timeline", name, "-o", "chart.SVG"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "100 frames (3 to 102), 1,005 µs per frame, mean latency 1,500 µs",
        "DSP0  group 1    50 frames      1,500 µs each  busy  75%",
        "EVE0  group 1    50 frames      1,500 µs each  busy  75%",
    ]
    assert ElementTree.parse("chart.SVG").getroot().tag.endswith("svg")
    assert "the first 64 are drawn" in (tmp_path / "chart.SVG").read_text("utf-8")


def test_a_model_is_run_and_each_device_has_its_colour(tmp_path):
    config = classifier(tmp_path, split=True).config
    assert main(["timeline", str(config), "--frames", "4", "--eves", "1"]) == 0
    above_the_legend = cv2.imread("timeline.png")[:-50].reshape(-1, 3)
    for blue_or_orange in ((180, 119, 31), (14, 127, 255)):
        assert (above_the_legend == blue_or_orange).all(axis=1).any()


@pytest.mark.parametrize(
    ("line", "flags"), [("", ["--split", "5"]), ("layerIndex2LayerGroupId = {{5, 2}, {6, 2}}", [])]
)
def test_groups_come_from_a_flag_or_the_configuration(tmp_path, capsys, line, flags):
    config = classifier(tmp_path).config
    config.write_text(config.read_text() + line)
    assert main(["timeline", str(config), "--json", "--trace", "trace.json", *flags]) == 0
    printed = json.loads(capsys.readouterr().out)
    on_dsp = {x["name"] for x in printed["spans"] if (x["kind"], x["device"]) == ("layer", "DSP0")}
    assert (printed["frames"], on_dsp) == (16, {"inner_product_5", "softmax_6"})
    assert "softmax_6" in (tmp_path / "trace.json").read_text()
    assert not (tmp_path / "timeline.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["classifier.txt", "--split", "1"], "the layers are 1 to 6"),
        (["classifier.txt", "-o", "chart.txt"], ".png, .svg, .pdf"),
        (["classifier.txt", "--trace", "absent/trace.json"], "cannot write"),
        (["run.log", "--frames", "3"], "need a model"),
        (["absent.log"], "cannot read absent.log"),
    ],
)
def test_refusals(tmp_path, capsys, arguments, message):
    classifier(tmp_path)
    (tmp_path / "run.log").write_text(LOG)
    assert main(["timeline", *arguments]) == 1
    assert message in capsys.readouterr().err
