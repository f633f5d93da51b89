"""Finds or builds the earlier tidl that `--baseline` names."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from bench.machine import git
from bench.models import ROOT

FOLDER = ROOT / "build" / "baselines"


def built_tree(name: str) -> Path:
    """`name` is a commit, or a folder in which tidl has been built in place."""
    if any(Path(name).glob("tidl/**/*.so")):
        return Path(name).resolve()
    commit = git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    if not commit:
        raise pytest.UsageError(f"--baseline {name} is neither a commit nor a built copy of tidl")
    tree = FOLDER / commit
    if not tree.exists():
        print(f"Building {name} in {tree}")
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            copy = Path(scratch, "tree")
            archive = subprocess.check_output(
                ["git", "archive", "--prefix=tree/", commit], cwd=ROOT
            )
            subprocess.run(["tar", "-x"], input=archive, cwd=scratch, check=True)
            build = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
            subprocess.run(build, cwd=copy, check=True, stdout=subprocess.DEVNULL)
            copy.rename(tree)
    return tree
