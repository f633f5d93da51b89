"""Builds and installs the last commit outside the checkout. `make test-dist` runs these tests."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(sys.executable).parent


def run(*command, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] = os.pathsep.join((str(TOOLS), environment["PATH"]))
    done = subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}\n{done.stderr}"
    return done.stdout


@dataclass(frozen=True)
class Installation:
    """A virtual environment that holds only tidl and what it requires."""

    folder: Path

    @classmethod
    def of(cls, requirement, folder, **variables):
        run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder)
        pip = (TOOLS / "pip", "--python", folder / "bin" / "python")
        run(*pip, "install", "--no-compile", requirement, cwd=folder, **variables)
        return cls(folder)

    def run(self, program, *arguments, under=()):
        return run(*under, self.folder / "bin" / program, *arguments, cwd=self.folder)


@pytest.fixture(scope="session")
def tool(tmp_path_factory):
    """Runs a program that is installed beside this Python."""
    folder = tmp_path_factory.mktemp("tool")
    return lambda name, *arguments: run(TOOLS / name, *arguments, cwd=folder)


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", ROOT, folder, cwd=folder)
    return folder


@pytest.fixture(scope="session")
def tracked(clone):
    return set(run("git", "ls-files", cwd=clone).splitlines())


@pytest.fixture(scope="session")
def built(clone, tool):
    """The folder of the sdist, and of the wheel that `build` makes from the sdist."""
    tool("python", "-m", "build", clone)
    return clone / "dist"


@pytest.fixture(scope="session")
def wheel(built, tool):
    """Tagged by auditwheel, which fails if the wheel needs more than that platform has."""
    (plain,) = built.glob("*.whl")
    tool("auditwheel", "repair", "--wheel-dir", built / "manylinux", plain)
    (repaired,) = (built / "manylinux").glob("*.whl")
    return repaired


@pytest.fixture(scope="session")
def from_wheel(wheel, tmp_path_factory):
    return Installation.of(wheel, tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="session")
def from_git_by_clang(clone, tmp_path_factory):
    """Unrolled, the microkernels take Clang five times as long. `make wheels` builds them so."""
    folder = tmp_path_factory.mktemp("git")
    return Installation.of(f"git+{clone.as_uri()}", folder, CC="clang -DUNROLL=")
