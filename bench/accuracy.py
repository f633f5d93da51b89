"""The accuracy and speed of `tidl.quantize`, beside onnxruntime's quantizer and NNCF.

Usage: python -m bench.accuracy [MODEL ...]

A run of all the models writes its table into docs/quantization.md. The peers' files and their
scores are kept in build/accuracy.
"""

from __future__ import annotations

import argparse
import json
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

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


def _file(task: Task, form: str) -> Path:
    return FOLDER / f"{task.path.stem}.{form}"


def _answers(task: Task, outputs: Iterable[Sequence[Array]]) -> list[Array]:
    return [task.answer(first) for first, *_ in outputs]


def _run_peer(path: Path, frames: Iterable[Array]) -> Iterator[Sequence[Array]]:
    if path.suffix == ".onnx":
        return quantizers.run_onnxruntime(path, frames)
    compiled = compile_openvino(path, 0)
    return (compiled(frame).to_tuple() for frame in frames)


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
    """tidl's, onnxruntime's and OpenVINO's, on one thread in alternating turns."""
    frame = next(task.frames(VALIDATION))
    with tidl.Session(network, threads=1) as session:
        calls = [_fastest_call(task, forms, frame) for forms in (FORMS[:1], FORMS[1:])]
        calls.insert(0, partial(session.run, frame))
        counts = [calls_per_turn(sample(call, 1)[0]) for call in calls]
        turns = [list(map(sample, calls, counts)) for _ in range(ROUNDS)]
    return [median(np.concatenate(own)) for own in zip(*turns, strict=True)]


def measure(name: str) -> tuple[list[str], list[str]]:
    """The model's row in the table of accuracy, and in that of costs."""
    task = TASKS[name]
    exact = peer_answers(task, None)
    theirs, *presets = (task.score(exact, peer_answers(task, form)) for form in FORMS)
    # In a process of its own, so that the peak memory is the quantizer's.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        seconds, peak = pool.submit(_quantize, task).result()
    network = tidl.load(_file(task, "tidl"))
    with tidl.Session(network) as session:
        ours = task.score(exact, _answers(task, session.stream(task.frames(VALIDATION))))
    times = _times(task, network)
    scores: list[Score] = [ours, theirs, max(presets)]
    return (
        [name, f"{task.score(exact, exact).other:.1%}", *(f"{a:.1%} ({b:.1%})" for a, b in scores)],
        [
            name,
            *map(duration, times),
            f"{min(times[1:]) / times[0]:.2f}",
            f"{seconds:.0f} s",
            f"{peak / 2**20:,.0f} MiB",
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare the quantizer with its peers.")
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(TASKS)}")
    chosen = parser.parse_args().models
    if unknown := set(chosen) - set(TASKS):
        parser.error(f"no model is named {unknown.pop()}")
    logging.disable(logging.WARNING)
    facts = machine.describe()
    accuracies, costs = zip(*map(measure, chosen or TASKS), strict=True)
    runtimes = ["tidl", "onnxruntime", "NNCF"]
    text = "\n\n".join(
        [
            "; ".join(f"{name}: {value}" for name, value in facts.items()) + ".",
            table(["Model", "Float", *runtimes], accuracies),
            table(["Model", *runtimes, "Ratio", "Quantizing", "Its memory"], costs),
        ]
    )
    print(text)
    if not chosen and facts["Commit"] == machine.clean_commit():
        publish(ROOT / "docs" / "quantization.md", "make accuracy", text)


if __name__ == "__main__":
    main()
