"""An emulated CPU that counts a frame's instructions, in what `.ci/arm PYTHON build` leaves."""

from __future__ import annotations

import os
import pickle
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from bench.models import ROOT
from tidl.graph.tensor import Array

FOLDER = ROOT / "build" / "arm"
Count = Callable[[str, Any, Array, Any], tuple[int, list[Array]]]
"""From the arguments of `guest.prepare` to a warm frame's instructions, and its outputs."""


class Cpu(NamedTuple):
    name: str
    model: str
    """QEMU's."""
    instruction_set: str
    part: int
    features: str


_BASIC = "fp asimd aes pmull sha1 sha2 crc32 cpuid"
_DOT = f"{_BASIC} atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"
CPUS = (
    Cpu("Cortex-A72", "cortex-a72", "neon", 0xD08, _BASIC),
    Cpu("Cortex-A76", "cortex-a76", "neon_dot", 0xD0B, _DOT),
    # Without pointer authentication the same instructions run, and are emulated far faster.
    Cpu("i8mm", "max,sve=off,sme=off,pauth=off", "neon_i8mm", 0xD47, f"{_DOT} asimdfhm i8mm bf16"),
)


def _make_root(root: Path, cpu: Cpu) -> None:
    """The peers choose kernels by these files, which would otherwise describe the host."""
    root.mkdir()
    for folder in (FOLDER / "root").iterdir():
        if folder.name not in ("proc", "sys"):
            (root / folder.name).symlink_to(folder)
    about = {"processor": 0, "Features": cpu.features, "CPU implementer": "0x41"}
    about |= {"CPU architecture": 8, "CPU variant": "0x0", "CPU part": hex(cpu.part)}
    files = {f"sys/devices/system/cpu/{name}": "0" for name in ("possible", "present", "online")}
    files["proc/cpuinfo"] = "".join(f"{key}\t: {value}\n" for key, value in about.items())
    files["proc/cpuinfo"] += "CPU revision\t: 0\n"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


@contextmanager
def emulating(cpu: Cpu) -> Iterator[Count]:
    with tempfile.TemporaryDirectory() as scratch:
        root, plugin, totals = (Path(scratch, name) for name in ("root", "counter.so", "totals"))
        _make_root(root, cpu)
        source = Path(__file__).with_name("counter.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", plugin], check=True)
        command = ["qemu-aarch64", "-cpu", cpu.model, "-plugin", f"{plugin},to={totals}"]
        command += ["-L", str(root), str(root / "usr/bin/python3"), "-m", "bench.arm.guest"]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, (FOLDER / "site", ROOT))),
            "PYTHONDONTWRITEBYTECODE": "",
            "OPENBLAS_NUM_THREADS": "1",
            "TIDL_INSTRUCTION_SET": "",
        }
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, cwd=FOLDER / "tree", env=environment
        ) as guest:

            def count(*job: Any) -> tuple[int, list[Array]]:
                assert guest.stdin and guest.stdout
                pickle.dump(job, guest.stdin)
                guest.stdin.flush()
                outputs = pickle.load(guest.stdout)
                before, after = map(int, totals.read_text().split()[-2:])
                return after - before, outputs

            assert guest.stdout and pickle.load(guest.stdout) == cpu.instruction_set
            yield count
