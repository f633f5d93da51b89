"""`tidl demo`: drawn digits through an EVE+DSP pipeline, by TI's API."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
import typer

from tidl import demo
from tidl.backends.options import resolve_settings
from tidl.backends.settings import CPU_ACC
from tidl.cli.arguments import BackendFlags, Json
from tidl.cli.terminal import progress_bar
from tidl.demo.drawing import draw_digits
from tidl.graph.tensor import Array
from tidl.ti.buffers import allocate_memory
from tidl.ti.configuration import Configuration
from tidl.ti.executor import Executor
from tidl.ti.pipeline import ExecutionObjectPipeline
from tidl.ti.soc import DeviceId, DeviceType

# The convolutions stay in group 1. These are the flatten, the inner products and the softmax.
_DSP_LAYERS = (3, 4, 5, 6)
_MOST_DRAWINGS = 1000
_SHOWN_DIGITS = 5


def command(
    backend: BackendFlags,
    frames: Annotated[int, typer.Option(min=1, max=10**8, help="How many to stream.")] = 10_000,
    as_json: Json = False,
) -> None:
    """Draw digits, and classify them with a small TI network on an emulated EVE and DSP."""
    drawings, digits = draw_digits(min(frames, _MOST_DRAWINGS))
    configuration = Configuration()
    configuration.network_binary = str(demo.NET_PATH)
    configuration.parameter_binary = str(demo.PARAM_PATH)
    configuration.layer_index_to_layer_group_id = dict.fromkeys(_DSP_LAYERS, 2)
    options = backend.options()
    with (
        Executor(DeviceType.EVE, {DeviceId.ID0}, configuration, 1, options=options) as eve,
        Executor(DeviceType.DSP, {DeviceId.ID0}, configuration, 2, options=options) as dsp,
        progress_bar("Classifying", frames) as advance,
    ):
        # Two pipelines over the same devices keep both of them busy.
        pipelines = [ExecutionObjectPipeline([eve[0], dsp[0]]) for _ in range(2)]
        allocate_memory(pipelines)
        start = time.perf_counter()
        answers = _classify(pipelines, drawings, frames, advance)
        rate = frames / (time.perf_counter() - start)
    accuracy = float(np.mean(answers == np.resize(digits, frames)))
    devices = pipelines[0].get_device_name()
    instruction_set = resolve_settings(options, [CPU_ACC]).instruction_set
    if as_json:
        figures = {"frames": frames, "accuracy": accuracy, "frames_per_second": rate}
        print(json.dumps({**figures, "devices": devices, "instruction_set": instruction_set}))
        return
    print(
        f"{_picture(drawings[:_SHOWN_DIGITS], answers[:_SHOWN_DIGITS])}\n\n"
        f"Streamed {frames:,} frames ({len(drawings):,} drawn digits) through {devices}\n"
        f"Accuracy         {accuracy:.1%}\n"
        f"Speed            {rate:,.0f} frames/s\n"
        f"Instruction set  {instruction_set}"
    )


def _classify(
    pipelines: Sequence[ExecutionObjectPipeline],
    drawings: Array,
    count: int,
    advance: Callable[[int], None],
) -> Array:
    """The best class of each of `count` frames, which cycle through the drawings."""
    answers = np.empty(count, np.uint8)
    frames = drawings.reshape(len(drawings), -1)
    inputs = [np.asarray(pipeline.get_input_buffer()) for pipeline in pipelines]
    outputs = [np.asarray(pipeline.get_output_buffer()) for pipeline in pipelines]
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
            advance(len(frames))
    return answers


def _picture(drawings: Array, answers: Array) -> str:
    """The drawings side by side, a character for every 3x2 pixels, each over its answer."""
    strip = np.hstack(list(drawings[:, 2:26]))
    shades = strip.reshape(8, 3, -1, 2).mean((1, 3)) // 52
    rows = ["".join(" .+#@"[int(shade)] for shade in row) for row in shades]
    rows.append("".join(f"read as {answer}".center(drawings.shape[2] // 2) for answer in answers))
    return "\n".join(row.rstrip() for row in rows)
