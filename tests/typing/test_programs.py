"""Users' programs pass strict mypy with public names alone."""

import os
import re
import subprocess
import sys
from pathlib import Path

import tidl
from tests.docs.following import ROOT, program_of

PROGRAM = Path(__file__).with_name("program.py")
# As for an installed package, only tidl's signatures are read. The heavy libraries are in none.
SETTINGS = """
[mypy]
strict = True
[mypy-tidl.*]
ignore_errors = True
[mypy-cv2.*,onnx.*,google.*,distributed.*,matplotlib.*,jinja2.*]
follow_imports = skip
follow_imports_for_stubs = True
"""


def test_the_program_uses_every_public_name():
    assert set(tidl.__all__) - set(re.findall(r"tidl\.(\w+)", PROGRAM.read_text("utf-8"))) == set()


def test_the_program_and_the_readmes_example_pass(tmp_path):
    example = program_of((ROOT / "README.md").read_text("utf-8"))
    assert "tidl.Predictor" in example
    (tmp_path / "readme.py").write_text(example, "utf-8")
    (tmp_path / "mypy.ini").write_text(SETTINGS)
    # mypy finds an installed wheel by itself, and refuses to be told of site-packages.
    folder = Path(tidl.__file__).parents[1]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--cache-dir", os.devnull, "readme.py", PROGRAM],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(ROOT) if folder == ROOT else "", "PYTHONPATH": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
