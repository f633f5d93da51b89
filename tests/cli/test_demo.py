import json

import pytest

import tidl
from tidl.cli import demo as demo_command
from tidl.cli.main import main
from tidl.demo.drawing import draw_digits


@pytest.mark.parametrize("instruction_set", tidl.instruction_sets())
def test_figures(capsys, instruction_set):
    option = f"InstructionSet={instruction_set}"
    assert main(["demo", "--frames", "101", "--json", "--option", option]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result.pop("accuracy") >= 0.97 and result.pop("frames_per_second") > 0
    assert result == {"frames": 101, "devices": "EVE0+DSP0", "instruction_set": instruction_set}


def test_wrong_answers_are_counted_as_the_drawings_repeat(capsys, monkeypatch):
    drawings, digits = draw_digits(4)
    digits[0] = 9
    monkeypatch.setattr(demo_command, "draw_digits", lambda _: (drawings, digits))
    assert main(["demo", "--frames", "10"]) == 0
    assert "Accuracy         70.0%" in capsys.readouterr().out


def test_a_single_frame(capsys):
    assert main(["demo", "--frames", "1"]) == 0
    assert "read as 0" in capsys.readouterr().out
