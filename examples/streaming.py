"""Streams frames through a classifier on every usable core.

    python examples/streaming.py [MODEL FRAMES]

MODEL is any file that tidl.load reads, and FRAMES is a raw file of its inputs, end to end.
Without arguments the frames are digits, for the demo's network.
"""

import sys
import time

import numpy as np

import tidl
from tidl.demo import CONFIG_PATH
from tidl.demo.drawing import draw_digits

if len(sys.argv) not in (1, 3):
    sys.exit(__doc__)
network = tidl.load(sys.argv[1] if sys.argv[1:] else CONFIG_PATH)
(source,) = network.inputs
pixels = np.fromfile(sys.argv[2], source.dtype) if sys.argv[1:] else draw_digits(10)[0]
frames = pixels.reshape(-1, *source.shape)

with tidl.Session(network) as session:
    began = time.perf_counter()
    for index, outputs in enumerate(session.stream(frames)):
        print(f"frame {index}: class {outputs[0].argmax()}")
    milliseconds = 1000 * (time.perf_counter() - began)
    print(f"{len(frames)} frames in {milliseconds:.1f} ms on {session.devices} devices")
