"""The accuracy and speed of `tidl.quantize`, beside onnxruntime's quantizer and NNCF.

Usage: python -m bench.accuracy [--part quantizer|export] [MODEL ...]

A run of all the models writes its tables into docs/quantization.md and docs/export.md. The peers'
files and their scores are kept in build/accuracy.
"""

from __future__ import annotations

import argparse
import json
import logging
import platform
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import TypeVar

import numpy as np

import tidl
from bench import machine, quantizers
from bench.fresh import memory
from bench.models import ROOT
from bench.peers import ONNXRUNTIME, OPENVINO, compile_openvino
from bench.report import duration, publish, table
from bench.tasks import CALIBRATION, TASKS, VALIDATION, Detector, Score, Task
from bench.timing import Call, calls_per_turn, fastest, sample
from tidl.graph.tensor import Array

FOLDER = ROOT / "build" / "accuracy"
FORMS = ("int8.onnx", *(f"{preset}.xml" for preset in quantizers.NNCF_PRESETS))
ROUNDS = 15
_Result = TypeVar("_Result")


def _file(task: Task, form: str) -> Path:
    return FOLDER / f"{task.path.stem}.{form}"


def _answers(task: Task, outputs: Iterable[Sequence[Array]]) -> list[Array]:
    return [task.answer(first) for first, *_ in outputs]


def _in_openvino(action: Callable[[], _Result]) -> _Result | None:
    """OpenVINO's Arm build fails on many quantized graphs. Any other failure is an error."""
    try:
        return action()
    except (RuntimeError, ValueError):
        if platform.machine() != "aarch64":
            raise
        return None


def _run_openvino(path: Path, frames: Iterable[Array]) -> Iterator[Sequence[Array]]:
    compiled = compile_openvino(path, 0)
    return (compiled(frame).to_tuple() for frame in frames)


def _run_peer(path: Path, frames: Iterable[Array]) -> Iterator[Sequence[Array]]:
    if path.suffix == ".onnx":
        return quantizers.run_onnxruntime(path, frames)
    return _run_openvino(path, frames)


def peer_answers(task: Task, form: str | None) -> list[Array]:
    """Of the float model in onnxruntime, or of one of its int8 forms."""
    kept = _file(task, f"{form or 'float'}.json")
    if not kept.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        path, is_detector = _file(task, form) if form else task.path, isinstance(task, Detector)
        if path.suffix == ".xml":
            frames, preset = list(task.frames(CALIBRATION)), path.suffixes[0][1:]
            quantizers.with_nncf(task.path, frames, path, preset, is_detector)
        elif form:
            quantizers.with_onnxruntime(task.path, task.frames(CALIBRATION), path, is_detector)
        answers = _answers(task, _run_peer(path, task.frames(VALIDATION)))
        kept.write_text(json.dumps([answer.tolist() for answer in answers]))
    shape = (-1, 6) if isinstance(task, Detector) else ()
    return [np.reshape(answer, shape) for answer in json.loads(kept.read_text())]


def _peer_scores(task: Task, exact: list[Array]) -> tuple[Score, Score | None]:
    """onnxruntime's, and that of the better of NNCF's presets that OpenVINO runs."""
    presets = (_in_openvino(partial(peer_answers, task, form)) for form in FORMS[1:])
    scores = [task.score(exact, answers) for answers in presets if answers is not None]
    return task.score(exact, peer_answers(task, FORMS[0])), max(scores, default=None)


def _cell(score: Score | None) -> str:
    return "fails" if score is None else f"{score.agreement:.1%} ({score.other:.1%})"


def _quantize(task: Task) -> tuple[float, int]:
    start = time.perf_counter()
    network = tidl.quantize(tidl.load(task.path), task.frames(CALIBRATION))
    tidl.save(network, _file(task, "tidl"))
    return time.perf_counter() - start, memory("VmHWM")


def _fastest_call(task: Task, forms: Sequence[str], frame: Array) -> Call:
    calls = [
        peer.prepare(_file(task, form), frame, 1, setting)
        for form in forms
        for peer in [OPENVINO if form.endswith(".xml") else ONNXRUNTIME]
        for setting in ({}, *peer.settings[:2])
    ]
    return calls[fastest(calls)]


def _times(task: Task, network: tidl.Network) -> list[float]:
    """tidl's, onnxruntime's and OpenVINO's if it runs, on one thread in alternating turns."""
    frame = next(task.frames(VALIDATION))
    presets = [form for form in FORMS[1:] if _file(task, f"{form}.json").exists()]
    with tidl.Session(network, threads=1) as session:
        calls = [partial(session.run, frame), _fastest_call(task, FORMS[:1], frame)]
        if presets and (call := _in_openvino(partial(_fastest_call, task, presets, frame))):
            calls.append(call)
        counts = [calls_per_turn(sample(call, 1)[0]) for call in calls]
        turns = [list(map(sample, calls, counts)) for _ in range(ROUNDS)]
    return [median(np.concatenate(own)) for own in zip(*turns, strict=True)]


def measure(name: str) -> tuple[list[str], list[str]]:
    """The model's row in the table of accuracy, and in that of costs."""
    task = TASKS[name]
    exact = peer_answers(task, None)
    peers = _peer_scores(task, exact)
    # In a process of its own, so that the peak memory is the quantizer's.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        seconds, peak = pool.submit(_quantize, task).result()
    network = tidl.load(_file(task, "tidl"))
    with tidl.Session(network) as session:
        ours = task.score(exact, _answers(task, session.stream(task.frames(VALIDATION))))
    times = _times(task, network)
    return (
        [name, f"{task.score(exact, exact).other:.1%}", *map(_cell, (ours, *peers))],
        [
            name,
            *[*map(duration, times), "fails"][:3],
            f"{min(times[1:]) / times[0]:.2f}",
            f"{seconds:.0f} s",
            f"{peak / 2**20:,.0f} MiB",
        ],
    )


def measure_export(name: str) -> tuple[list[str], list[str]]:
    """The model's row in the table against the peers' own files, and in that against tidl."""
    task = TASKS[name]
    exact = peer_answers(task, None)
    peers = _peer_scores(task, exact)
    onnx, tflite = (_file(task, f"exported.{suffix}") for suffix in ("onnx", "tflite"))
    with warnings.catch_warnings(action="ignore", category=tidl.TidlWarning):
        network = tidl.quantize(tidl.load(task.path), task.frames(CALIBRATION), portable=True)
        tidl.export(network, onnx)
        tidl.export(network, tflite)
    frames = partial(task.frames, VALIDATION)
    with tidl.Session(network) as session:
        own = _answers(task, session.stream(frames()))
    answers = [
        # With its defaults, which are quicker: a portable network's sums have to fit them.
        _answers(task, quantizers.run_onnxruntime(onnx, frames(), may_saturate=True)),
        _in_openvino(lambda: _answers(task, _run_openvino(onnx, frames()))),
        _answers(task, quantizers.run_litert(tflite, frames())),
    ]
    ours = [None if x is None else task.score(exact, x) for x in answers]
    lead = task.score(exact, answers[0] or []).agreement - max(x.agreement for x in peers if x)
    result = "level" if abs(lead) < 1e-9 else "ahead" if lead > 0 else "behind"
    alike = ["fails" if x is None else f"{task.score(own, x).agreement:.1%}" for x in answers]
    return [name, *map(_cell, (*ours, *peers)), result], [name, *alike]


def _announced(names: Iterable[str]) -> Iterator[str]:
    for name in names:
        print(f"Measuring {name}", file=sys.stderr)
        yield name


def quantizer_tables(names: Iterable[str]) -> list[str]:
    accuracies, costs = zip(*map(measure, _announced(names)), strict=True)
    runtimes = ["tidl", "onnxruntime", "NNCF"]
    return [
        table(["Model", "Float", *runtimes], accuracies),
        table(["Model", *runtimes, "Ratio", "Quantizing", "Its memory"], costs),
    ]


def export_tables(names: Iterable[str]) -> list[str]:
    accuracies, agreements = zip(*map(measure_export, _announced(names)), strict=True)
    runtimes = ["onnxruntime", "OpenVINO", "LiteRT"]
    ours = [f"Ours in {runtime}" for runtime in runtimes]
    return [
        table(["Model", *ours, "onnxruntime's own", "NNCF's own", "Our ONNX is"], accuracies),
        table(["Agreement with tidl", *runtimes], agreements),
    ]


PARTS = {"quantizer": (quantizer_tables, "quantization.md"), "export": (export_tables, "export.md")}


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare the quantizer with its peers.")
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(TASKS)}")
    parser.add_argument("--part", choices=PARTS, help="the default settings, or exported files")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(TASKS):
        parser.error(f"no model is named {unknown.pop()}")
    logging.disable(logging.WARNING)
    facts = machine.describe()
    heading = "; ".join(f"{name}: {value}" for name, value in facts.items()) + "."
    for tables, page in [PARTS[arguments.part]] if arguments.part else PARTS.values():
        text = "\n\n".join([heading, *tables(arguments.models or TASKS)])
        print(text, flush=True)
        if not arguments.models and facts["Commit"] == machine.clean_commit():
            publish(ROOT / "docs" / page, "make accuracy", text)


if __name__ == "__main__":
    main()
