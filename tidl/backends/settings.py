"""Everything that shapes a plan, once options and the environment are resolved."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from tidl._core.kernels.isa import DESCRIPTORS
from tidl.graph.errors import require

CPU_ACC = "CpuAcc"
CPU_REF = "CpuRef"
MAX_THREADS = 64


def instruction_sets() -> list[str]:
    """The instruction sets that this CPU can run, best first."""
    return list(DESCRIPTORS)


def default_instruction_set() -> str:
    usable = instruction_sets()
    chosen = os.environ.get("TIDL_INSTRUCTION_SET", "").strip().lower() or usable[0]
    require(
        chosen in usable,
        f"TIDL_INSTRUCTION_SET is {chosen!r}, but this CPU runs only {', '.join(usable)}",
    )
    return chosen


@dataclass(frozen=True)
class Settings:
    backends: tuple[str, ...] = (CPU_ACC, CPU_REF)
    """Those that exist, in order of preference."""
    threads: int = 1
    instruction_set: str = field(default_factory=default_instruction_set)
    fast_math: bool = False
    keep_tensors: bool = False
    """Every tensor stays readable after a frame, at the cost of memory and some speed."""
