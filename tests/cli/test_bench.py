import json
from dataclasses import replace

import pytest

import tidl
from tests import ti_networks
from tidl.cli.main import main


@pytest.fixture
def files(tmp_path):
    return ti_networks.classifier(tmp_path)


def bench(model, *flags):
    return main(["bench", str(model), "--seconds", "0.003", *flags])


def test_the_table_has_a_line_for_each_layer_then_the_totals(files, capsys):
    assert bench(files.config) == 0
    header, *lines = capsys.readouterr().out.splitlines()
    layers = files.load().layers
    assert header.split() == ["Layer", "Kind", "Backend", "Kernel", "MMAC", "µs", "Share", "GMAC/s"]
    first_words = [line.split()[0] for line in lines if line]
    assert first_words == [layer.name for layer in layers] + ["Latency", "Throughput", "Work"]


def test_json_shows_the_flags_in_effect(files, capsys):
    flags = ["--json", "--threads", "2", "--devices", "3", "--option", "InstructionSet=portable"]
    assert bench(files.config, *flags) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["threads"], result["devices"], result["instruction_set"]) == (2, 3, "portable")
    assert result["macs"] == sum(layer["macs"] for layer in result["layers"]) > 0
    assert any(layer["gmacs_per_second"] > 0 for layer in result["layers"])


def test_names_stay_text(files, tmp_path, capsys):
    network = files.load()
    first, *rest = network.layers
    tidl.save(network.rebuilt([replace(first, name="[red]{0}\x1b[2J"), *rest]), tmp_path / "m.tidl")
    assert bench(tmp_path / "m.tidl") == 0
    assert r"[red]{0}\x1b[2J" in capsys.readouterr().out


@pytest.mark.parametrize("flags", [("--threads", "-1"), ("--devices", "0"), ("--seconds", "0")])
def test_a_bad_number_is_one_line(files, capsys, flags):
    assert bench(files.config, *flags) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert flags[0].removeprefix("--") in line
