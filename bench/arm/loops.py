"""Puts the Arm sets' multiplying loops through llvm-mca, for an in-order and an out-of-order core.

Usage: python -m bench.arm.loops [LLVM_MCA]

It reads the objects that `.ci/arm PYTHON build` leaves, and needs the models of LLVM 17 or later.
"""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Sequence

from bench import report
from bench.arm.emulator import FOLDER

CORES = {
    "neon": ("cortex-a53", "cortex-a72"),
    # LLVM models Cortex-A76 as an A57. Neoverse N1 and N2 are A76 and A710 for servers.
    "neon_dot": ("cortex-a55", "neoverse-n1"),
    "neon_i8mm": ("cortex-a510", "neoverse-n2"),
}
SHARED = ("dense_int16", "dense_floats", "depthwise_floats")
OWN = ("dense_bytes", "depthwise_3x3", "sparse")
# Plain NEON's widening additions are part of its multiply-add.
MULTIPLY = re.compile(r"(smull|smlal|sadalp|saddw|sdot|usdot|usmmla|fmla)2?\s")
SPILL = re.compile(r"\s[qd]\d+, .*\[sp")
ITERATIONS = 100


def loops(instruction_set: str, function: str) -> list[list[str]]:
    """The function's innermost loops."""
    path = FOLDER / f"objects/tidl/_core/micro/arm/{instruction_set}.o"
    command = ["aarch64-linux-gnu-objdump", "--no-show-raw-insn", f"--disassemble={function}"]
    listing = subprocess.check_output([*command, path], text=True)
    code = {int(at, 16): text for at, text in re.findall(r"^ +(\w+):\t(.*)", listing, re.MULTILINE)}
    found, last = [], -1
    for end, text in code.items():
        branch = re.match(r"(?:b\.\w+|[ct]bn?z)\s.*?(\w+) <", text)
        if branch and last < (start := int(branch[1], 16)) <= end:
            found.append([re.sub(r"\w+ <.*", ".", code[at]) for at in range(start, end + 4, 4)])
            last = end
    return found


def multiplies(loop: Sequence[str]) -> list[str]:
    return list(filter(MULTIPLY.match, loop))


def analysis(tool: str, core: str, loop: Sequence[str], field: str) -> float:
    command = [tool, "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    text = subprocess.check_output(command, input="\n".join(loop), text=True)
    return float(re.findall(rf"{field}: +([\d.]+)", text)[0])


def share(tool: str, core: str, loop: Sequence[str]) -> float:
    """The cycles in which the core could issue the multiplies alone, over the loop's."""
    least = analysis(tool, core, multiplies(loop), "Block RThroughput")
    return least * ITERATIONS / analysis(tool, core, loop, "Total Cycles")


def hottest(found: Sequence[list[str]], in_order: bool) -> list[str]:
    """The loop of the largest tile. Of dense loops, only the in-order ones load at offsets."""
    if in_order:
        found = [loop for loop in found if re.search(r"\[x(9|10), #", "".join(loop))] or found
    return max(found, key=lambda loop: (len(multiplies(loop)), -len(loop)))


def main(tool: str = "llvm-mca") -> None:
    rows = []
    for name, cores in CORES.items():
        for function in (*OWN, *SHARED):
            found = loops("neon" if function in SHARED else name, function)
            chosen = [hottest(found, in_order) for in_order in (True, False)]
            spills = max(len(SPILL.findall("\n".join(loop))) for loop in chosen)
            shares = (f"{share(tool, *each):.0%}" for each in zip(cores, chosen, strict=True))
            rows.append([name, function, str(spills), *shares])
    print(report.table(["Set", "Loop", "Spills", "In order", "Out of order"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
