"""Drawn digits through an EVE+DSP pipeline, by TI's API."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tidl
from tidl import demo
from tidl.backends.options import BACKENDS, resolve_settings
from tidl.graph.tensor import Array

# The convolutions stay in group 1. These are the flatten, the inner products and the softmax.
_DSP_LAYERS = (3, 4, 5, 6)


def classify(
    drawings: Array,
    digits: Array,
    count: int,
    options: Sequence[tidl.BackendOptions],
    progress: Callable[[int], None],
) -> tuple[Array, dict[str, Any]]:
    """The answers for `count` frames, which cycle through the drawings, and the run's figures."""
    configuration = tidl.Configuration(
        network=tidl.load(demo.NET_PATH, demo.PARAM_PATH),
        layer_index_to_layer_group_id=dict.fromkeys(_DSP_LAYERS, 2),
    )
    ids, frames = {tidl.DeviceId.ID0}, drawings.reshape(len(drawings), -1)
    answers = np.empty(count, np.uint8)
    with (
        tidl.Executor(tidl.DeviceType.EVE, ids, configuration, 1, options=options) as eve,
        tidl.Executor(tidl.DeviceType.DSP, ids, configuration, 2, options=options) as dsp,
    ):
        # Two pipelines over the same devices keep both of them busy.
        pipelines = [tidl.ExecutionObjectPipeline([eve[0], dsp[0]]) for _ in range(2)]
        tidl.allocate_memory(pipelines)
        inputs = [np.asarray(pipeline.get_input_buffer()) for pipeline in pipelines]
        outputs = [np.asarray(pipeline.get_output_buffer()) for pipeline in pipelines]
        start = time.perf_counter()
        for index in range(count + len(pipelines)):
            turn = index % len(pipelines)
            pipeline = pipelines[turn]
            if pipeline.process_frame_wait():
                answers[pipeline.get_frame_index()] = outputs[turn].argmax()
            if index < count:
                inputs[turn][:] = frames[index % len(frames)]
                pipeline.set_frame_index(index)
                pipeline.process_frame_start_async()
            if (index + 1) % len(frames) == 0:
                progress(len(frames))
        seconds = time.perf_counter() - start
    return answers, {
        "frames": count,
        "accuracy": float(np.mean(answers == np.resize(digits, count))),
        "frames_per_second": count / seconds,
        "devices": pipelines[0].get_device_name(),
        "instruction_set": resolve_settings(options, BACKENDS).instruction_set,
    }
