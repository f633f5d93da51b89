"""Runs frames one at a time on one emulated EVE.

    python examples/one_device.py [CONFIGURATION]

The frames are the configuration's inData. Without arguments they are digits, for the demo's
network.
"""

import sys

import numpy as np

import tidl
from tidl.demo import CONFIG_PATH
from tidl.demo.drawing import draw_digits

configuration = tidl.Configuration()
if not configuration.read_from_file(sys.argv[1] if len(sys.argv) > 1 else CONFIG_PATH):
    sys.exit(1)
pixels = np.fromfile(configuration.in_data, np.uint8) if sys.argv[1:] else draw_digits(10)[0]

with tidl.Executor(tidl.DeviceType.EVE, {tidl.DeviceId.ID0}, configuration) as executor:
    eo = executor.at(0)
    tidl.allocate_memory([eo])
    source, scores = np.asarray(eo.get_input_buffer()), np.asarray(eo.get_output_buffer())
    for index, frame in enumerate(pixels.reshape(-1, source.size)):
        source[:] = frame
        eo.process_frame_start_async()
        eo.process_frame_wait()
        print(
            f"frame {index}: class {scores.argmax()} at {scores.max() / 255:.0%}, "
            f"{eo.get_process_time_in_ms():.3f} ms on {eo.get_device_name()}"
        )
