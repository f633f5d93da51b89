"""Imports a model for a board, and compares what its binaries give with another runtime."""

import numpy as np

import tidl
from tests.onnx_models import oracle

# Frames are signed bytes in steps of 1/64.
STEPS = 64


def keys_for(model, folder, frames):
    """`frames` are real values, in planes."""
    np.rint(np.asarray(frames) * STEPS).astype(np.int8).tofile(folder / "frames.y")
    return {
        "inputNetFile": model,
        "outputNetFile": folder / "net.bin",
        "outputParamsFile": folder / "param.bin",
        "sampleInData": folder / "frames.y",
        "rawSampleInData": 1,
        "numSampleInData": len(frames),
        "inQuantFactor": 255 * STEPS,
    }


def draw(*shape, count=4):
    return (np.random.default_rng(1).integers(-128, 128, (count, *shape)) / STEPS).astype("f")


def imported(model, folder, frames, **keys):
    """What the written files hold."""
    tidl.model_import(**keys_for(model, folder, frames) | keys)
    return tidl.load(folder / "net.bin", folder / "param.bin")


def float_outputs(path, frame):
    return list(oracle(path, frame).values())


def real_outputs(network, frame):
    (tensor,) = network.inputs
    with tidl.Session(network, threads=1) as session:
        outputs = session.run(tensor.quantize(frame).reshape(tensor.shape))
    return [x.dequantize(value) for x, value in zip(network.outputs, outputs, strict=True)]


def assert_follows(found, expected, tolerance=0.04):
    for ours, theirs in zip(found, expected, strict=True):
        assert np.abs(ours.ravel() - theirs.ravel()).max() <= tolerance * np.abs(theirs).max()


def types_of(network):
    return " ".join(layer.type for layer in network.board.layers[1:-1])
