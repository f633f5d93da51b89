import json
import shlex
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

import tidl
from tests import sample_files, ti_networks
from tests.quantization.graphs import four_convolutions, noise
from tidl.cli.main import main

MARKUP = "<script>alert(\"a/b\")</script> 'q' [bold]\x1b[2J"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_planted(name="relu2.out"):
    network = four_convolutions(60)

    def renamed(names):
        return tuple(name if x == "relu2.out" else x for x in names)

    network = network.rebuilt(
        [
            replace(
                x,
                name=x.name.replace("conv2", name),
                inputs=renamed(x.inputs),
                outputs=renamed(x.outputs),
            )
            for x in network.layers
        ],
        [replace(network.tensors["relu2.out"], name=name)],
    )
    tidl.save(network, "float.tidl")
    np.save("my frames.npy", np.stack([frame for (frame,) in noise(network, 6)]))
    flags = ["--calibration", "my frames.npy", "--no-equalize", "--min-agreement", "0"]
    assert main(["import", "float.tidl", "-o", "plain.tidl", *flags]) == 0


def compare(capsys, model, *flags):
    capsys.readouterr()
    assert main(["compare", "float.tidl", model, "--inputs", "my frames.npy", *flags]) == 0
    return capsys.readouterr().out


def test_the_printed_command_gives_the_promised_gain(capsys):
    write_planted()
    promised = json.loads(compare(capsys, "plain.tidl", "--json"))["advice"]["snr"]
    summary = compare(capsys, "plain.tidl")
    assert "Likely cause: oversized channel" in summary
    (line,) = (line for line in summary.splitlines() if "tidl import" in line)
    assert main(shlex.split(line)[1:]) == 0
    after = json.loads(compare(capsys, "better.tidl", "--json"))
    assert (after["snr"], after["findings"]) == (pytest.approx(promised), [])


def test_every_remedys_flags_give_its_settings(capsys):
    write_planted()
    for remedy in json.loads(compare(capsys, "plain.tidl", "--json"))["remedies"]:
        command = ["import", "float.tidl", "-o", "new.tidl", "--calibration", "my frames.npy"]
        assert main([*command, *remedy["flags"]]) == 0
        settings = vars(tidl.load("new.tidl").calibration.settings)
        assert json.loads(json.dumps(settings)) == remedy["settings"]


def test_the_report_is_self_contained_and_names_stay_text(capsys, tmp_path):
    write_planted(MARKUP)
    summary = compare(capsys, "plain.tidl", "-o", "report.html")
    assert "[bold]" in summary
    assert "\x1b" not in summary
    page = Page(tmp_path / "report.html")
    assert MARKUP in page.text
    assert "Likely cause: oversized channel" in page.text
    assert "svg" in page.tags
    assert not page.tags & {"script", "link", "img"}
    assert not page.attributes & {"src", "href"}


def test_fused_names_are_shortened_and_kept_as_tooltips(capsys, tmp_path):
    fused = "block/Relu;" + 8 * "block/BiasAdd;"
    write_planted(fused)
    summary = compare(capsys, "plain.tidl", "-o", "report.html")
    assert any(line.endswith("%  block/Relu") for line in summary.splitlines())
    assert f'title="{fused}">block/Relu<' in (tmp_path / "report.html").read_text()


def test_photos_follow_the_stored_recipe_unless_flags_change_it(capsys, tmp_path):
    sample_files.write_classifier("model.onnx")
    sample_files.write_photos(tmp_path / "photos")
    importing = ["import", "model.onnx", "-o", "q.tidl", "--calibration", "photos"]
    assert main([*importing, "--scale", "1"]) == 0
    command = ["compare", "model.onnx", "q.tidl", "--inputs", "photos"]
    assert main(command) == 0
    assert "wrong pixel range" not in " ".join(capsys.readouterr().out.split())
    assert main([*command, "--scale", "1/255"]) == 0
    assert "wrong pixel range" in " ".join(capsys.readouterr().out.split())


def test_a_ti_network_alone(capsys, tmp_path):
    pair = ti_networks.classifier(tmp_path)
    np.save("dim.npy", pair.frame // 32)
    assert main(["compare", str(pair.net), "--params", str(pair.param), "--inputs", "dim.npy"]) == 0
    assert "Likely cause: unused range" in capsys.readouterr().out
    assert "Likely cause: unused range" in Page(tmp_path / "accuracy-report.html").text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["plain.tidl", "float.tidl"], "float one first"),
        (["float.tidl"], "not quantized"),
        (["float.tidl", "plain.tidl", "-o", "plain.tidl"], "must end in .html"),
        (["float.tidl", "plain.tidl", "-o", "gone/report.html"], "no folder gone"),
    ],
)
def test_mistakes_give_one_line_and_no_report(words, message, capsys, tmp_path):
    write_planted()
    assert main(["compare", *words, "--inputs", "my frames.npy"]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("*.html"))
