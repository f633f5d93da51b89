"""The README's Python runs where tidl is installed as the README says, away from the checkout."""

import pytest

from tests.distribution.conftest import Installation
from tests.docs.following import program_of
from tests.docs.test_pages import write_files

IMPORT = """
inputNetFile = model.onnx
outputNetFile = board_net.bin
outputParamsFile = board_param.bin
sampleInData = photos
preProcType = 4
"""


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_the_example_runs(source, request, clone, tmp_path):
    origin = (
        request.getfixturevalue("wheel").as_uri() if source == "wheel" else f"git+{clone.as_uri()}"
    )
    installed = Installation.of(f"tidl[vision] @ {origin}", tmp_path)
    program = program_of((clone / "README.md").read_text("utf-8"))
    write_files(tmp_path, program)
    printed = installed.run("python", "-c", f"{program}\nprint(tidl.__file__)").splitlines()
    assert printed[:-1] and printed[-1].startswith(str(tmp_path))
    (tmp_path / "import.txt").write_text(IMPORT)
    assert "Convolution" in installed.run("tidl_model_import", "import.txt")
