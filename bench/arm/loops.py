"""Puts the Arm sets' multiplying loops through llvm-mca, for an in-order and an out-of-order core.

Usage: python -m bench.arm.loops [LLVM_MCA]

It reads the objects and the LiteRT that `make bench-arm` leaves, and needs the models of LLVM 17 or
later.
"""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import report
from bench.arm.emulator import FOLDER

CORES = {
    "neon": ("cortex-a53", "cortex-a72"),
    # LLVM models Cortex-A76 as an A57. Neoverse N1 and N2 are A76 and A710 for servers.
    "neon_dot": ("cortex-a55", "neoverse-n1"),
    "neon_i8mm": ("cortex-a510", "neoverse-n2"),
}
SHARED = ("dense_int16", "dense_floats", "depthwise_floats")
OWN = ("dense_bytes", "depthwise_sliding", "sparse")
# Plain NEON's widening additions are part of its multiply-add.
MULTIPLY = re.compile(r"(smull|smlal|sadalp|saddw|sdot|usdot|smmla|usmmla|fmla)2?\s")
FMLA_BY_LANE = re.compile(r"fmla\s+v\d+\.4s.*]")
SPILL = re.compile(r"\s[qd]\d+, .*\[sp")
INSERT = re.compile(r"mov\s+v\d+\.d\[1\], x")
# A jump back past a return is no loop, and these cores are measured without SVE.
NO_NEON_LOOP = re.compile(r"\b(ret|z\d+)\b")
ITERATIONS = 100
# Their float loops fall short, so LiteRT's and a smaller tile's are given beside them.
COMPARED = ("cortex-a53", "cortex-a55")


def loops(path: Path, function: str = "") -> list[list[str]]:
    """The innermost loops of the function, or of the whole file."""
    part = f"--disassemble={function}" if function else "--disassemble"
    command = ["aarch64-linux-gnu-objdump", "--no-show-raw-insn", part]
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
    """The loop of the largest tile. Of dense loops, only the in-order ones branch on a carry."""
    own = [loop for loop in found if loop[-1].startswith("b.cs") == in_order]
    return max(own, key=lambda loop: (len(multiplies(loop)), -len(loop)))


def square_tile_loops(steps: int = 24) -> Iterator[list[str]]:
    """Floats of 8 pixels by 8 channels, which leave room to load four registers at a time.

    Each load needs a pointer of its own. These step between the loads, or together at the end.
    """
    advances = [f"add x{step}, x{step}, #{32 * steps}" for step in range(steps)]
    body = []
    for step in range(steps):
        ahead, weights = 8 * (step % 2) + 4 * (1 - step // 2 % 2), 2 * (step % 4)
        body += [advances[step - 1], f"ld1 {{v{ahead}.4s-v{ahead + 3}.4s}}, [x{step}]"]
        body += [
            f"fmla v{16 + at}.4s, v{weights + at // 8}.4s, v{8 + weights + at // 4 % 2}.s[{at % 4}]"
            for at in range(16)
        ]
    count = "subs x28, x28, #1"
    yield [count, *body, "b.ne ."]
    yield [*(each for each in body if each not in advances), count, *advances, "b.ne ."]


def compared(tool: str, core: str, function: str, peer: Sequence[list[str]]) -> list[str]:
    """The square tile's best loop, LiteRT's best for in-order cores, and its best of any kind."""
    if core not in COMPARED or function != "dense_floats":
        return [""] * 3
    alike = [
        loop
        for loop in peer
        if len(own := multiplies(loop)) >= 16 and all(map(FMLA_BY_LANE.match, own))
        if not NO_NEON_LOOP.search(" ".join(loop))
    ]
    # They load 64 bits at a time, half of them through general registers.
    tuned = [loop for loop in alike if any(map(INSERT.match, loop))]
    return [
        f"{max(share(tool, core, loop) for loop in set(map(tuple, each))):.0%}"
        for each in (square_tile_loops(), tuned, alike)
    ]


def main(tool: str = "llvm-mca") -> None:
    rows, peer = [], loops(FOLDER / "site/ai_edge_litert/libLiteRt.so")
    for name, cores in CORES.items():
        for function in (*OWN, *SHARED):
            holder = "neon" if function in SHARED else name
            found = loops(FOLDER / f"objects/tidl/_core/micro/arm/{holder}.o", function)
            is_dense = function.startswith("dense")
            chosen = [hottest(found, is_dense), hottest(found, False)]
            spills = max(len(SPILL.findall("\n".join(loop))) for loop in found if multiplies(loop))
            shares = (f"{share(tool, *each):.0%}" for each in zip(cores, chosen, strict=True))
            others = compared(tool, cores[0], function, peer)
            rows.append([name, function, str(spills), *shares, *others])
    header = ["Set", "Loop", "Most spills", "In order", "Out of order"]
    print(report.table([*header, "8 by 8", "LiteRT's in-order", "LiteRT's best"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
