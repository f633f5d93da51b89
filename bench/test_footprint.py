"""Start-up time and memory, each in fresh processes."""

import json
import statistics
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from bench.models import ROOT
from bench.report import duration, size
from bench.results import Figure
from tidl.backends.plan.program import Program
from tidl.backends.settings import Settings


@pytest.fixture
def fresh(tmp_path):
    def fresh(measurement, case):
        np.save(tmp_path / "frame.npy", case.frame)
        arguments = [measurement, case.model.path, tmp_path / "frame.npy"]
        command = [sys.executable, "-m", "bench.fresh", *arguments]
        return json.loads(subprocess.check_output(command, cwd=ROOT))

    return fresh


@pytest.mark.parametrize("key", ["resnet18", "resnet50", "mobilenet_exact"])
def test_first_frame(benchmark, results, pytestconfig, case_of, fresh, key):
    case = case_of(key)
    runs = {"tidl": [], "openvino": []}

    def run(runtime):
        runs[runtime].append(fresh(f"first_frame_on_{runtime}", case))

    rounds = 2 if pytestconfig.getoption("quick") else 5
    benchmark.pedantic(partial(run, "tidl"), setup=partial(run, "openvino"), rounds=rounds)
    for field, name, text in (
        ("load", "Load and first frame", duration),
        ("with_import", "Import, load and first frame", duration),
        ("peak", "Peak memory", size),
    ):
        ours, theirs = (statistics.median(run[field] for run in each) for each in runs.values())
        results.figures.append(
            Figure(
                f"{name}, {case.model.title}: OpenVINO's over ours",
                f"tidl {text(ours)}, OpenVINO {text(theirs)}",
                theirs / ours,
                at_least=1,
            )
        )


def test_device_memory_and_idle(results, case_of, fresh):
    case = case_of("resnet50")
    one, two = fresh("one_device", case), fresh("two_devices", case)
    added, program = two["resident"] - one["resident"], Program(case.network, Settings())
    arena, scratch = program.arena_bytes, program.scratch_bytes
    frame_bytes = sum(tensor.nbytes for tensor in case.network.inputs + case.network.outputs)
    results.figures += [
        Figure(
            "A second device's memory, ResNet-50: over its arena, scratch and one frame",
            f"{size(added)} added; arena {size(arena)}, scratch {size(scratch)}, "
            f"frame {size(frame_bytes)}",
            added / (arena + scratch + frame_bytes),
            # The thread's stack, and rounding to huge pages.
            at_most=1.1,
        ),
        Figure(
            "Two idle devices, % of a core", "over half a second", 100 * two["idle"], at_most=0.1
        ),
    ]
