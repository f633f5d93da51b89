"""Starts the benchmark's other processes."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bench.case import FOLDER
from bench.models import ROOT
from tidl.graph.tensor import Array


@contextmanager
def start(
    module: str, tree: Path, task: str, model: Path, frame: Array, *more: object
) -> Iterator[subprocess.Popen[str]]:
    """Runs a module of the benchmark on the tidl in `tree`, and waits for it on leaving."""
    # One cache of bytecode, so that every package has one, however it was installed.
    caching = {"PYTHONPYCACHEPREFIX": str(FOLDER / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, frame)
        command = [sys.executable, "-m", module, *map(str, (tree, task, model, file.name, *more))]
        pipe, environment = subprocess.PIPE, os.environ | caching
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT, env=environment
        ) as process:
            yield process


def answer(process: subprocess.Popen[str]) -> Any:
    assert process.stdout
    line = process.stdout.readline()
    assert line, f"{process.args} ended with status {process.wait()}"
    return json.loads(line)


def measure(measurement: str, model: Path, frame: Array, tree: Path = ROOT) -> Any:
    """One of the measurements in bench/fresh.py."""
    with start("bench.fresh", tree, measurement, model, frame) as process:
        return answer(process)
