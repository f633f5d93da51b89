"""Sends small frames through shared, double-buffered pipelines from several threads, and checks
each result. Does the same through `submit` and `Predictor.stream`. Then makes and drops executors.

    python -m tests.runtime.soak [--frames 1000000] [--executors 1000]
"""

import argparse
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import psutil

import tidl
from tests.backends.layers import network_of
from tests.runtime.rigs import (
    DSP,
    EVE,
    PATIENCE,
    cycle,
    eventually,
    ids,
    rotations,
    thread_ids,
    with_buffers,
)
from tests.user_layers import configuration_of
from tidl.graph.ops import Reshape
from tidl.graph.tensor import Tensor

CALLERS = 4
SHAPE = (2, 3, 4)
IN_FLIGHT = 16
ALLOWED_GROWTH = 1 << 20


def resident_bytes():
    return psutil.Process().memory_info().rss


def frame_of(caller, number):
    """No two are alike."""
    words = np.array([caller, number, number * 2654435761], np.uint64)
    return words.view(np.uint8).reshape(SHAPE)


def executors():
    configuration = configuration_of(rotations(2, SHAPE), layer_index_to_layer_group_id={1: 2})
    eves = tidl.Executor(EVE, ids(0, 1), configuration, 1)
    dsps = tidl.Executor(DSP, ids(0, 1), configuration, 2)
    assert {place.backend for place in eves.placement + dsps.placement} == {"CpuAcc"}
    return eves, dsps


def soak(frames):
    eves, dsps = executors()

    def call(caller, numbers):
        routes = [[eves[index], dsps[(caller + index) % 2]] for index in (0, 1)] * 2
        pipelines = with_buffers(*map(tidl.ExecutionObjectPipeline, routes))
        results = cycle(pipelines, (frame_of(caller, number) for number in numbers))
        for turn, (number, result) in enumerate(zip(numbers, results, strict=True)):
            assert result == (turn, frame_of(caller, number).transpose(2, 0, 1).tobytes())
        return len(numbers)

    with eves, dsps:
        return from_callers(call, frames)


def from_callers(call, frames):
    """Gives the number of results checked, and how much memory grew after the first tenth."""
    each = range(frames // CALLERS)
    checked, sizes = 0, []
    with ThreadPoolExecutor(CALLERS) as callers:
        for numbers in (each[: len(each) // 10], each[len(each) // 10 :]):
            checked += sum(callers.map(call, range(CALLERS), [numbers] * CALLERS))
            sizes.append(resident_bytes())
    return checked, sizes[1] - sizes[0]


def submitted(frames):
    """Futures from several threads, on one session."""

    def call(caller, numbers):
        waiting, later = deque(), iter(numbers)
        for number in numbers:
            more = islice(later, IN_FLIGHT - len(waiting))
            waiting.extend(session.submit(frame_of(caller, x)) for x in more)
            (result,) = waiting.popleft().result(PATIENCE)
            assert result.tobytes() == frame_of(caller, number).transpose(2, 0, 1).tobytes()
        return len(numbers)

    with tidl.Session(rotations(2, SHAPE), devices=2, threads=1) as session:
        return from_callers(call, frames)


def predicted(frames):
    """One stream of photos, whose pixels are the scores."""
    image, scores = (
        Tensor("image", (1, 4, 2, 3), np.uint8, 1.0),
        Tensor("scores", (1, 24), np.uint8, 1.0),
    )
    network = network_of((Reshape(scores.shape), [image], [scores]))
    sizes, checked = [], 0
    with tidl.Predictor(network, scale=1, channel_order="BGR", devices=2, threads=1) as model:
        photos = (frame_of(0, number).reshape(4, 2, 3) for number in range(frames))
        for checked, result in enumerate(model.stream(photos), 1):
            expected = frame_of(0, checked - 1).tobytes()
            assert result.outputs[0].tobytes() == result.photo.tobytes() == expected
            assert result.scores[0] == max(expected)
            if checked in (frames // 10, frames):
                sizes.append(resident_bytes())
    return checked, sizes[-1] - sizes[0]


def churn(count):
    """Drop executors unclosed, half of them with a frame in flight. Gives memory's growth."""
    before, sizes = thread_ids(), []
    for number in range(count // 2):
        eves, dsps = executors()
        pipeline = with_buffers(tidl.ExecutionObjectPipeline([eves[0], dsps[1]]))
        pipeline.process_frame_start_async()
        if number % 2:
            pipeline.process_frame_wait()
        del eves, dsps, pipeline
        sizes.append(resident_bytes())
    eventually(lambda: thread_ids() <= before)
    return sizes[-1] - sizes[len(sizes) // 10]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--executors", type=int, default=1000)
    given = parser.parse_args()
    failed = False
    for name, route in (
        ("pipelines", soak),
        ("submit", submitted),
        ("Predictor.stream", predicted),
    ):
        began = time.monotonic()
        checked, growth = route(given.frames)
        print(f"{name}: {checked:,} frames right and in order in {time.monotonic() - began:.1f} s")
        print(f"resident memory grew by {growth:,} bytes after the first tenth", flush=True)
        failed |= growth > ALLOWED_GROWTH or checked < given.frames // CALLERS * CALLERS
    churn_growth = churn(given.executors)
    print(f"{given.executors:,} executors left no thread; memory grew by {churn_growth:,} bytes")
    return int(failed or churn_growth > ALLOWED_GROWTH)


if __name__ == "__main__":
    raise SystemExit(main())
