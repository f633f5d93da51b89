"""Runs under the emulator. For each job that it is sent, it brackets one warm frame."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tidl
from tidl.graph.tensor import Array


def prepare(runtime: str, model: Any, frame: Array, setting: Any) -> Callable[[], Sequence[Array]]:
    if runtime == "tidl":
        return partial(tidl.Session(model, threads=1, options={"CpuAcc": setting}).run, frame)
    from bench.peers import PEERS

    (peer,) = (peer for peer in PEERS if peer.name == runtime)
    return peer.prepare(Path(model), frame, 1, setting)


def main() -> None:
    # Whatever the runtimes print must stay out of the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    pickle.dump(tidl.instruction_sets()[0], answers)
    while answers.flush() or sys.stdin.buffer.peek():
        infer = prepare(*pickle.load(sys.stdin.buffer))
        infer()
        os.getsid(0)
        outputs = infer()
        os.getsid(0)
        pickle.dump([np.array(output) for output in outputs], answers)
        del outputs, infer


if __name__ == "__main__":
    main()
