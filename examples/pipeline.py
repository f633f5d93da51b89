"""Cuts a network in two, and runs frames through double-buffered EVE+DSP pipelines.

    python examples/pipeline.py [CONFIGURATION]

The frames are the configuration's inData, and the cut is its layerIndex2LayerGroupId. Without
arguments they are digits, for the demo's network.
"""

import sys

import numpy as np

import tidl
from tidl import DeviceId, DeviceType
from tidl.demo import CONFIG_PATH
from tidl.demo.drawing import draw_digits

configuration = tidl.Configuration()
if not configuration.read_from_file(sys.argv[1] if len(sys.argv) > 1 else CONFIG_PATH):
    sys.exit(1)
if sys.argv[1:]:
    pixels = np.fromfile(configuration.in_data, np.uint8)
else:
    pixels = draw_digits(10)[0]
    last_layers = tidl.load(CONFIG_PATH).layers[-2:]
    configuration.layer_index_to_layer_group_id = {layer.index: 2 for layer in last_layers}

with (
    tidl.Executor(DeviceType.EVE, {DeviceId.ID0, DeviceId.ID1}, configuration, 1) as eves,
    tidl.Executor(DeviceType.DSP, {DeviceId.ID0}, configuration, 2) as dsps,
):
    # Two pipelines to a route: a device computes one's frame while the other's is read.
    routes = [[eve, dsps.at(0)] for eve in eves.get_execution_objects()] * 2
    pipelines = [tidl.ExecutionObjectPipeline(route) for route in routes]
    tidl.allocate_memory(pipelines)
    frames = pixels.reshape(-1, pipelines[0].get_input_buffer_size_in_bytes())

    # The extra turns collect the frames that are still in flight.
    for turn in range(len(frames) + len(pipelines)):
        pipeline = pipelines[turn % len(pipelines)]
        if pipeline.process_frame_wait():
            scores = np.asarray(pipeline.get_output_buffer())
            print(
                f"frame {pipeline.get_frame_index()}: class {scores.argmax()}, "
                f"{pipeline.get_process_time_in_ms():.3f} ms on {pipeline.get_device_name()}"
            )
        if turn < len(frames):
            np.asarray(pipeline.get_input_buffer())[:] = frames[turn]
            pipeline.set_frame_index(turn)
            pipeline.process_frame_start_async()
