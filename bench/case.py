"""One model, ready to time: tidl checked against CpuRef, and each peer at its fastest."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tidl
from bench.forms import Form, make_forms
from bench.models import ROOT, Model
from bench.peers import Peer, Setting, Stream
from bench.timing import Call, fastest
from tidl.graph.tensor import Array

FOLDER = ROOT / "build" / "bench"


@dataclass
class Findings:
    """What is slow to work out. A quick run takes it from the last run."""

    expected: Sequence[Array] = ()
    forms: list[Form] = field(default_factory=list)
    best_forms: dict[str, Form] = field(default_factory=dict)
    best_settings: dict[tuple[str, str], Setting] = field(default_factory=dict)


class Entry(NamedTuple):
    """A peer, ready to race."""

    call: Call
    note: str
    """The form and the setting that it runs."""
    is_right: bool


class Case:
    def __init__(self, model: Model, reuse: bool) -> None:
        self.model = model
        self.network = network = tidl.load(model.find())
        self.frame = model.frame(network)
        self.macs = sum(
            layer.op.macs(network.inputs_of(layer), network.outputs_of(layer))
            for layer in network.layers
        )
        FOLDER.mkdir(parents=True, exist_ok=True)
        self._saved: Path = FOLDER / f"{model.key}.pickle"
        found = reuse and self._saved.exists()
        self.findings: Findings = pickle.loads(self._saved.read_bytes()) if found else Findings()

    def save(self) -> None:
        self._saved.write_bytes(pickle.dumps(self.findings))

    def check(self, outputs: Sequence[Array]) -> None:
        """tidl's outputs must be CpuRef's bytes."""
        expected = self.findings.expected
        if not expected or not all(map(np.array_equal, outputs, expected)):
            options = self.model.options
            with tidl.Session(self.network, options=options, backends=["CpuRef"]) as reference:
                self.findings.expected = expected = reference.run(self.frame)
        for ours, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(ours, wanted)

    def best_form(self, peer: Peer) -> Form:
        findings = self.findings
        if peer.name not in findings.best_forms:
            findings.forms = findings.forms or make_forms(
                self.model, self.network, self.frame, FOLDER
            )
            calls = {}
            for index, form in enumerate(findings.forms):
                refused = form.path == self.model.path and peer.name in self.model.refused_by
                if form.path.suffix in peer.suffixes and not refused:
                    calls[index] = peer.prepare(form.path, form.frame, 1, {})
                    form.check(calls[index](), peer)
            findings.best_forms[peer.name] = findings.forms[fastest(calls)]
        return findings.best_forms[peer.name]

    def infer(self, peer: Peer, threads: int) -> Entry:
        form = self.best_form(peer)
        prepare = partial(peer.prepare, form.path, form.frame, threads)
        call, note = self._tuned(peer, f"{threads} threads", peer.settings, prepare)
        return Entry(call, note, form.check(call(), peer))

    def stream(self, peer: Peer, frames: int) -> Entry:
        form = self.best_form(peer)

        def prepare(setting: Setting) -> Call:
            stream: Stream = peer.prepare_streams(form.path, form.frame, setting)
            return partial(stream, frames)

        is_right = form.check(peer.prepare(form.path, form.frame, 1, {})(), peer)
        return Entry(*self._tuned(peer, "2 streams", peer.stream_settings, prepare), is_right)

    def _tuned(
        self, peer: Peer, mode: str, settings: Sequence[Setting], prepare: Callable[[Setting], Any]
    ) -> tuple[Any, str]:
        known = self.findings.best_settings.get((peer.name, mode))
        candidates = [{}, *settings] if known is None else [known]
        calls = dict(enumerate(map(prepare, candidates)))
        best = fastest(calls) if known is None else 0
        self.findings.best_settings[peer.name, mode] = candidates[best]
        return calls[best], f"{self.best_form(peer).name} {candidates[best] or ''}".strip()
