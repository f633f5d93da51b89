"""Runs MODEL.tflite on FRAMES.npy in tflite-micro, and writes OUTPUTS.npy. It needs no tidl."""

import sys

import numpy as np
from tflite_micro import runtime

model, frames, outputs = sys.argv[1:]
interpreter, results = runtime.Interpreter.from_file(model, arena_size=1 << 22), []
for frame in np.load(frames):
    interpreter.set_input(frame, 0)
    interpreter.invoke()
    results.append(interpreter.get_output(0).copy())
np.save(outputs, results)
