"""A model with almost nothing to compute, which shows what a call costs."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from bench.graphs.files import as_onnx, as_tflite
from tidl.graph.fixed_point import Requantization
from tidl.graph.network import Layer, Network
from tidl.graph.ops import Dense
from tidl.graph.tensor import UINT8, Tensor

FRAME = np.arange(16, dtype=np.uint8)[None]
# Timed together, since reading the clock takes a good part of one call.
CALLS = 100


def write(folder: Path) -> tuple[Path, Path]:
    """A dense layer of 16 by 16, as an ONNX file and as a TFLite file."""
    weights = np.random.default_rng(0).integers(-127, 128, (16, 16), np.int8)
    dense = Dense(
        weights=weights,
        bias=np.zeros(16, np.int32),
        requantization=Requantization.float32([0.01] * 16),
    )
    tensors = {name: Tensor(name, (1, 16), UINT8, 0.1, 128 * (name == "y")) for name in "xy"}
    network = Network(tensors, (Layer("dense", dense, ("x",), ("y",)),), ("x",), ("y",))
    paths = folder / "one_layer.onnx", folder / "one_layer.tflite"
    paths[0].write_bytes(as_onnx(network, interleaved=False).content())
    paths[1].write_bytes(as_tflite(network).content())
    return paths
