"""One model, ready to time: tidl's outputs checked, and each peer at its fastest."""

from __future__ import annotations

import multiprocessing
import pickle
import platform
from collections.abc import Callable, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tidl
from bench import quantized
from bench.agreement import Standard, check_each_byte_tensor, run_peer
from bench.forms import Form, make_forms, quantized_forms, zoo_forms
from bench.models import FLOAT, PHOTO, ROOT, Model, cpu_options
from bench.peers import (
    FLOAT32_PEERS,
    ONNXRUNTIME,
    OPENVINO,
    PEERS,
    Peer,
    Setting,
    runnable,
)
from bench.timing import Call, fastest, survey
from tidl.graph.tensor import Array

FOLDER = ROOT / "build" / "bench"
# A form that is this much slower on one thread does not become the fastest on two.
HOPELESS = 1.4
MOST_FINALISTS = 3


@dataclass
class Findings:
    """What is slow to work out. A quick run takes it from the last run."""

    expected: dict[bool, Sequence[Array]] = field(default_factory=dict)
    """CpuRef's outputs, without fast math and with it."""
    forms: list[Form] = field(default_factory=list)
    promising: dict[str, list[Form]] = field(default_factory=dict)
    best: dict[tuple[str, str], tuple[Form, Setting]] = field(default_factory=dict)
    """By peer and mode."""
    taken: dict[Path, bool] = field(default_factory=dict)
    """Whether OpenVINO's Arm build runs each form."""


class Entry(NamedTuple):
    """A peer, ready to race."""

    call: Call
    note: str
    """The form and the setting that it runs."""
    is_right: bool


@cache
def _expendable_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _openvino_is_right(form: Form) -> bool:
    try:
        return form.check(OPENVINO.prepare(form.path, form.frame, 1, {})(), OPENVINO)
    except (RuntimeError, ValueError, AssertionError):
        return False


class Case:
    invited: Sequence[Peer] = PEERS

    def __init__(self, model: Model, reuse: bool) -> None:
        self.model = model
        self.path = self.find()
        self.network = network = tidl.load(self.path)
        self.frame = self.make_frame()
        self.macs = sum(
            layer.op.macs(network.inputs_of(layer), network.outputs_of(layer))
            for layer in network.layers
        )
        FOLDER.mkdir(parents=True, exist_ok=True)
        self._saved: Path = FOLDER / f"{model.key}.findings"
        found = reuse and self._saved.exists()
        self.findings: Findings = pickle.loads(self._saved.read_bytes()) if found else Findings()

    def find(self) -> Path:
        """The file that tidl runs."""
        return self.model.find()

    def make_frame(self) -> Array:
        return self.model.frame(self.network)

    def save(self) -> None:
        self._saved.write_bytes(pickle.dumps(self.findings))

    def session(self, fast_math: bool, **arguments: Any) -> tidl.Session:
        options = cpu_options(FastMathEnabled=fast_math)
        return tidl.Session(self.network, options=options, **arguments)

    def check(self, outputs: Sequence[Array], fast_math: bool = False) -> None:
        """tidl's outputs must be CpuRef's bytes. No classic model computes in float."""
        expected = self.findings.expected.get(fast_math)
        if not expected or not all(map(np.array_equal, outputs, expected)):
            with self.session(fast_math, backends=["CpuRef"]) as reference:
                self.findings.expected[fast_math] = expected = reference.run(self.frame)
        for ours, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(ours, wanted)

    def make_forms(self) -> list[Form]:
        return make_forms(self.model, self.network, self.frame, FOLDER)

    def forms(self, peer: Peer) -> list[Form]:
        findings = self.findings
        findings.forms = findings.forms or self.make_forms()
        refused = self.model.path if peer.name in self.model.refused_by else None
        return [
            form
            for form in findings.forms
            if form.path.suffix in peer.suffixes
            and form.path != refused
            and self._is_taken(peer, form)
        ]

    def _is_taken(self, peer: Peer, form: Form) -> bool:
        """OpenVINO's Arm build fails or crashes on many quantized graphs. Others must not."""
        if peer.name != OPENVINO.name or platform.machine() != "aarch64":
            return True
        taken = self.findings.taken
        if form.path not in taken:
            try:
                taken[form.path] = _expendable_process().submit(_openvino_is_right, form).result()
            except BrokenProcessPool:
                _expendable_process.cache_clear()
                taken[form.path] = False
        return taken[form.path]

    @cached_property
    def peers(self) -> list[Peer]:
        return [peer for peer in self.invited if self.forms(peer)]

    def infer(self, peer: Peer, threads: int) -> Entry:
        def prepare(form: Form, setting: Setting) -> Call:
            return peer.prepare(form.path, form.frame, threads, setting)

        call, form, setting = self._tuned(peer, f"{threads} threads", peer.settings, prepare)
        return Entry(call, f"{form.name} {setting or ''}".strip(), form.check(call(), peer))

    def stream(self, peer: Peer, frames: int) -> Entry:
        def prepare(form: Form, setting: Setting) -> Call:
            return partial(peer.prepare_streams(form.path, form.frame, setting), frames)

        call, form, setting = self._tuned(peer, "2 streams", peer.stream_settings, prepare)
        is_right = form.check(peer.prepare(form.path, form.frame, 1, setting)(), peer)
        return Entry(call, f"{form.name} {setting or ''}".strip(), is_right)

    def _promising(self, peer: Peer) -> list[Form]:
        """Checks every form on one thread, and keeps the fastest few."""
        if peer.name not in self.findings.promising:
            forms = self.forms(peer)
            calls = [peer.prepare(form.path, form.frame, 1, {}) for form in forms]
            for form, call in zip(forms, calls, strict=True):
                form.check(call(), peer)
            seconds = survey(calls)
            self.findings.promising[peer.name] = [
                forms[index]
                for index in np.argsort(seconds)[:MOST_FINALISTS]
                if seconds[index] < HOPELESS * min(seconds)
            ]
        return self.findings.promising[peer.name]

    def _tuned(
        self,
        peer: Peer,
        mode: str,
        settings: Sequence[Setting],
        prepare: Callable[[Form, Setting], Any],
    ) -> tuple[Any, Form, Setting]:
        """The fastest form in this mode, with each setting in turn that makes it faster."""
        if (peer.name, mode) in self.findings.best:
            form, chosen = self.findings.best[peer.name, mode]
            return prepare(form, chosen), form, chosen
        forms = self._promising(peer)
        calls = [prepare(form, {}) for form in forms]
        best = fastest(calls)
        call, form, chosen = calls[best], forms[best], {}
        for setting in runnable(settings, tidl.instruction_sets()[0]):
            other = prepare(form, {**chosen, **setting})
            if fastest([call, other]) == 1:
                call, chosen = other, {**chosen, **setting}
        self.findings.best[peer.name, mode] = form, chosen
        return call, form, chosen


class ZooCase(Case):
    """The peers run the model's own ONNX file, so onnxruntime's outputs are the standard."""

    def __init__(self, model: Model, reuse: bool) -> None:
        super().__init__(model, reuse)
        self.invited = FLOAT32_PEERS if model.group == FLOAT else (OPENVINO, ONNXRUNTIME)

    @cached_property
    def standard(self) -> Standard:
        check_each_byte_tensor(self.model.path, self.network, self.frame)
        return Standard.of(self.model.path, self.network, self.frame)

    def check(self, outputs: Sequence[Array], fast_math: bool = False) -> None:
        self.standard.check(outputs)

    def make_forms(self) -> list[Form]:
        return zoo_forms(self.model, self.frame, self.standard.outputs, FOLDER)


class QuantizedCase(Case):
    """Each runtime runs what its own quantizer makes. The second row is `min_agreement=0`."""

    invited = (OPENVINO, ONNXRUNTIME)

    def __init__(self, model: Model, reuse: bool) -> None:
        super().__init__(model, reuse)
        self.standard = cache(self._standard)

    def find(self) -> Path:
        return quantized.tidl_file(self.model)

    def make_frame(self) -> Array:
        return quantized.frames(self.model, [PHOTO])[0]

    def session(self, fast_math: bool, **arguments: Any) -> tidl.Session:
        return tidl.Session(tidl.load(quantized.tidl_file(self.model, fast_math)), **arguments)

    def _standard(self, is_unchecked: bool) -> Standard:
        with self.session(is_unchecked, backends=["CpuRef"]) as reference:
            outputs = reference.run(self.frame)
        exact = run_peer(self.model.path, self.frame, is_plain=False)
        return Standard.near(outputs, exact, self.network)

    def check(self, outputs: Sequence[Array], fast_math: bool = False) -> None:
        """Float layers round otherwise on CpuRef, so the bytes after them may differ."""
        self.standard(fast_math).check(outputs)

    def make_forms(self) -> list[Form]:
        return quantized_forms(self.model, self.frame, FOLDER)
