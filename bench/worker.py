"""Times one row on the tidl of any commit, so it uses only public names.

Usage: python -m bench.worker TREE MODE MODEL FRAME.npy FAST_MATH FRAMES

It prints a digest of the outputs. Then for each line that it reads, it takes a turn of calls of
FRAMES frames each, and prints their seconds.
"""

from __future__ import annotations

import hashlib
import json
import sys
from collections import deque
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.results import ROUND_TRIP, TWO_STREAMS, TWO_THREADS
from bench.timing import Call, calls_per_turn, repeated, sample, wait_until_idle


def prepare(
    mode: str, model: str, frame: Any, fast_math: bool, frames: int
) -> tuple[Call, Sequence[Any]]:
    """The call to time, and the outputs that it gives."""
    import tidl

    network = tidl.load(model)
    if mode == ROUND_TRIP:
        configuration = tidl.Configuration()
        configuration.network = network
        executor = tidl.Executor(tidl.DeviceType.EVE, {tidl.DeviceId.ID0}, configuration)
        device = executor.at(0)
        output = np.zeros(device.get_output_buffer_size_in_bytes(), np.uint8)
        device.set_input_output_buffer(tidl.ArgInfo(frame), tidl.ArgInfo(output))

        # The default keeps the executor open.
        def round_trip(owner: object = executor) -> None:
            device.process_frame_start_async()
            device.process_frame_wait()

        round_trip()
        return repeated(round_trip, frames), [output]
    options = tidl.BackendOptions("CpuAcc")
    options.AddOption(tidl.BackendOption("FastMathEnabled", fast_math))
    devices, threads = {TWO_STREAMS: (2, 1), TWO_THREADS: (1, 2)}.get(mode, (1, 1))
    session = tidl.Session(network, devices=devices, threads=threads, options=[options])
    if mode == TWO_STREAMS:
        outputs = [output for each in session.stream([frame] * 4) for output in each]
        return lambda: deque(session.stream([frame] * frames), 0), outputs
    return repeated(partial(session.run, frame), frames), session.run(frame)


def main(tree: str, mode: str, model: str, frame_path: str, fast_math: str, frames: str) -> None:
    sys.path.insert(0, tree)
    call, outputs = prepare(mode, model, np.load(frame_path), fast_math == "True", int(frames))
    assert Path(sys.modules["tidl"].__path__[0]) == Path(tree, "tidl")
    digest = hashlib.sha256(b"".join(output.tobytes() for output in outputs)).hexdigest()
    print(json.dumps(digest), flush=True)
    count = 0
    for _ in sys.stdin:
        count = count or calls_per_turn(sample(call, 1)[0])
        seconds = sample(call, count)
        wait_until_idle()
        print(json.dumps(seconds), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
