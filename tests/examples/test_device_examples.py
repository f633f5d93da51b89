import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def classes_from(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        found = re.findall(r"frame (\d+): class (\d+)", capsys.readouterr().out)
        return [(int(frame), int(best)) for frame, best in found]

    return run


@pytest.mark.parametrize("name", ["one_device", "pipeline", "streaming"])
def test_the_drawn_digits_are_read(classes_from, name):
    assert classes_from(name) == list(enumerate(range(10)))


def test_with_tis_own_network(classes_from, data):
    vectors = data / "ti/test/testvecs"
    board = (vectors / "reference/j11_v2_ref.bin").read_bytes()
    whole, split = (vectors / f"config/infer/tidl_config_j11_v2{x}.txt" for x in ("", "_lg2"))
    for command in [
        ("one_device", whole),
        ("pipeline", split),
        ("streaming", whole, vectors / "input/preproc_0_224x224.y"),
    ]:
        assert classes_from(*command) == [(0, board.index(max(board)))]
