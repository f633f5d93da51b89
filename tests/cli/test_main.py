import os
import subprocess
import sys
import warnings

import pytest

import tidl
from tests import sample_files, ti_networks
from tests.cli.invocation import invoke, refusal
from tidl.cli import main


def test_version_and_overview():
    assert invoke("--version") == (0, f"tidl {tidl.__version__}\n", "")
    assert all(f" {name} " in invoke("--help").out for name in main.COMMANDS)


@pytest.mark.parametrize("name", main.COMMANDS)
def test_every_command_has_help(name):
    outcome = invoke(name, "--help")
    assert outcome.status == 0
    assert f"tidl {name} " in outcome.out


def test_a_misspelt_command_is_a_usage_error():
    outcome = invoke("rnu")
    assert outcome.status == 2
    assert "No such command" in outcome.err


def test_only_the_chosen_command_is_imported(monkeypatch):
    monkeypatch.setitem(main.COMMANDS, "bench", ("no_such_module", "Broken."))
    assert invoke("run", "--help").status == invoke("--help").status == 0


def test_warnings_show_once_and_cannot_steer_the_terminal(capsys):
    def action():
        for _ in range(3):
            warnings.warn("layer '\x1b[2J[bold]'", tidl.TidlWarning, stacklevel=1)
        raise tidl.TidlError("no")

    assert main.reporting_problems(action) == 1
    assert capsys.readouterr().err == "warning: layer '\\x1b[2J[bold]'\nerror: no\n"


def test_a_missing_extra_is_named_once(tmp_path, monkeypatch):
    sample_files.write_photos(tmp_path / "photos")
    config = ti_networks.classifier(tmp_path).config
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert "pip install 'tidl[vision]'" in refusal("run", config, tmp_path / "photos")
    assert invoke("run", config, tmp_path / "classifier.y").status == 0


def test_python_dash_m_on_an_ascii_terminal(tmp_path):
    config = ti_networks.classifier(tmp_path).config
    path = sample_files.write_photo(tmp_path / "été.png", sample_files.photo())
    done = subprocess.run(
        [sys.executable, "-m", "tidl", "run", config, path],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[0].endswith(r"\xe9t\xe9.png")
