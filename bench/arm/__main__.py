"""Counts tidl's instructions for one frame beside LiteRT's and onnxruntime's.

Usage: python -m bench.arm [PART_OF_A_NAME ...]

Names choose among the CPUs and the models. A run without any rewrites the table of docs/arm.md.
"""

from __future__ import annotations

import hashlib
import json
import statistics
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bench import report
from bench.arm.emulator import CPUS, FOLDER, Count, Cpu, emulating
from bench.case import FOLDER as FORMS
from bench.case import HOPELESS, Case
from bench.forms import Form, rebuilt_forms
from bench.models import DATA, MODELS, PHOTO, ROOT, ZOO_MODELS, Model
from bench.peers import LITERT, ONNXRUNTIME, Peer, Setting, runnable
from tidl.graph.tensor import Array

_YOLO = Model("yolo11n", "YOLO11n", DATA / "models/yolo11n_int8.tflite", PHOTO, has_fast_math=True)
ROWS = (
    *(MODELS[key] for key in ("mobilenet", "vww", "resnet8", "resnet18")),
    _YOLO,
    ZOO_MODELS["mobilenetv4_float32"],
)
PEERS = (LITERT, replace(ONNXRUNTIME, may_saturate=False))
# The peers' counts change only with their wheels, their files, their settings and this code.
SAVED = FOLDER / "peers.json"
DRIVERS = ("peers.py", "arm/counter.c", "arm/emulator.py", "arm/guest.py")


class Row(NamedTuple):
    cpu: str
    model: str
    ours: int
    """With fast math, where the model has it."""
    default: int
    peers: dict[str, int]

    def ratio(self, default: bool = False) -> float:
        return min(self.peers.values()) / (self.default if default else self.ours)


def version(peer: Peer) -> str:
    (found,) = (FOLDER / "site").glob(f"{peer.package.replace('-', '_')}-*.dist-info")
    return found.stem.rpartition("-")[2]


class CountedCase(Case):
    def on_host(self, fast_math: bool) -> Sequence[Array]:
        with self.session(fast_math, threads=1) as session:
            return session.run(self.frame)

    @cached_property
    def offered(self) -> list[Form]:
        own = Form("its own file", self.model.path, self.frame, tuple(self.on_host(False)))
        if self.model is _YOLO:
            # The peers are counted on its own file alone.
            return [own]
        return [own, *rebuilt_forms(self.model, self.network, self.frame, FORMS).values()]

    def count_ours(self, count: Count, fast_math: bool) -> int:
        setting = {"FastMathEnabled": fast_math}
        instructions, outputs = count("tidl", self.network, self.frame, setting)
        for ours, wanted in zip(outputs, self.on_host(fast_math), strict=True):
            np.testing.assert_array_equal(ours.view(np.uint8), wanted.view(np.uint8))
        return instructions

    def count_peers(self, cpu: Cpu, count: Count) -> dict[str, int]:
        """Each peer's best form, with each of its settings in turn that helps."""
        saved: dict[str, int] = json.loads(SAVED.read_text()) if SAVED.exists() else {}
        code = b"".join((ROOT / "bench" / name).read_bytes() for name in DRIVERS)

        def counted(peer: Peer, form: Form, setting: Setting) -> int:
            digest = hashlib.sha256(form.path.read_bytes() + code).hexdigest()[:16]
            key = f"{cpu.model} {peer.name} {version(peer)} {form.path.name} {digest} {setting}"
            if key not in saved:
                instructions, outputs = count(peer.name, str(form.path), form.frame, setting)
                form.check(outputs, peer)
                saved[key] = instructions
                SAVED.write_text(json.dumps(saved, indent=1))
            return saved[key]

        best: dict[str, int] = {}
        for peer in PEERS:
            forms = [form for form in self.offered if form.path.suffix in peer.suffixes]
            if not forms:
                continue
            form, chosen = min(forms, key=lambda form: counted(peer, form, {})), {}
            best[peer.name] = counted(peer, form, {})
            # No setting makes up so much.
            if best[peer.name] > HOPELESS * min(best.values()):
                continue
            for setting in runnable(peer.settings, cpu.instruction_set):
                if (other := counted(peer, form, {**chosen, **setting})) < best[peer.name]:
                    best[peer.name], chosen = other, {**chosen, **setting}
        return best


def markdown(rows: Sequence[Row]) -> str:
    def millions(count: int | None) -> str:
        return "" if count is None else f"{count / 1e6:.{2 if count < 1e7 else 1}f}"

    parts = ["; ".join(f"{peer.name}: {version(peer)}" for peer in PEERS) + "."]
    header = ["Model", "tidl", *(p.name for p in PEERS), "Ratio", "tidl's default", "Its ratio"]
    for cpu in dict.fromkeys(row.cpu for row in rows):
        own = [row for row in rows if row.cpu == cpu]
        lines = [
            [
                row.model,
                *map(millions, (row.ours, *(row.peers.get(peer.name) for peer in PEERS))),
                f"{row.ratio():.2f}",
                millions(row.default),
                f"{row.ratio(default=True):.2f}",
            ]
            for row in own
        ]
        fast, default = (
            f"{statistics.geometric_mean(row.ratio(default) for row in own):.2f}"
            for default in (False, True)
        )
        lines.append(["Geometric mean", "", *[""] * len(PEERS), fast, "", default])
        parts += [f"### {cpu}", report.table(header, lines)]
    return "\n\n".join(parts)


def main(names: Sequence[str]) -> None:
    def is_named(title: str) -> bool:
        return any(name.lower() in title.lower() for name in names)

    cpus = [cpu for cpu in CPUS if is_named(cpu.name)]
    models = [model for model in ROWS if is_named(model.title)]
    if names and not cpus and not models:
        sys.exit(f"no CPU or model is called {' or '.join(names)}")
    for model in models or ROWS:
        if not model.find().exists():
            sys.exit(f"{model.path} is missing; see the test data and the zoo in docs/building.md")
    cases, rows = [CountedCase(model, reuse=False) for model in models or ROWS], []
    for cpu in cpus or CPUS:
        with emulating(cpu) as count:
            for case in cases:
                default = case.count_ours(count, False)
                ours = case.count_ours(count, True) if case.model.has_fast_math else default
                peers = case.count_peers(cpu, count)
                rows.append(Row(cpu.name, case.model.title, ours, default, peers))
                print(f"{cpu.name}, {case.model.title}: {rows[-1].ratio():.2f}", flush=True)
    print(text := markdown(rows))
    if not names:
        report.publish(ROOT / "docs" / "arm.md", "make bench-arm", text)


if __name__ == "__main__":
    main(sys.argv[1:])
