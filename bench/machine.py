"""What the figures were measured on."""

from __future__ import annotations

import os
import platform
import subprocess
from importlib.metadata import version
from typing import Any

from pytest_benchmark.plugin import get_cpu_info

import tidl
from bench.models import ROOT
from bench.peers import PEERS
from tidl.backends.settings import default_instruction_set


def peak(instruction_set: str | None = None) -> float:
    """One core's multiply-accumulates per second, measured now."""
    from tidl._core.kernels.isa import InstructionSet

    chosen = InstructionSet(instruction_set or default_instruction_set())
    return max(chosen.peak_macs_per_second() for _ in range(3))


def is_x86_without_vnni() -> bool:
    return tidl.instruction_sets()[0] in ("avx512", "avx2")


def git(*arguments: str) -> str:
    """What git prints, or nothing if it fails."""
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)
    return "" if done.returncode else done.stdout.strip()


def clean_commit() -> str | None:
    """The commit of the package and the benchmark, unless either has been edited since."""
    if git("status", "--porcelain", "tidl", "bench", "setup.py"):
        return None
    return git("rev-parse", "--short", "HEAD") or None


def cpu_name(cpu: dict[str, Any]) -> str:
    """Arm's CPUs have no family or model, and some no brand."""
    name = cpu.get("brand_raw") or platform.machine()
    return f"{name} (family {cpu['family']}, model {cpu.get('model')})" if "family" in cpu else name


def describe() -> dict[str, str]:
    cpu = get_cpu_info()
    return {
        "Commit": clean_commit() or "none",
        "CPU": cpu_name(cpu),
        "AMX": "yes" if "amx_int8" in cpu.get("flags", ()) else "no",
        "Cores": str(len(os.sched_getaffinity(0))),
        "Instruction set": default_instruction_set(),
        "Peak of one core": f"{peak() / 1e9:.0f} GMAC/s",
        "Python": platform.python_version(),
        **{peer.name: version(peer.package) for peer in PEERS},
    }
