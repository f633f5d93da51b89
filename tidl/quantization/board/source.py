"""The float network that an import configuration names, at the size that it asks for."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from tidl.formats.loading import load
from tidl.formats.ti.import_configuration import ImportConfiguration
from tidl.formats.ti.key_values import WHERE_SOUGHT
from tidl.graph.errors import TidlError, require
from tidl.graph.network import Network
from tidl.graph.text import sides
from tidl.quantization.board.tracing import layout_of
from tidl.quantization.structure import is_quantized
from tidl.quantization.weights import require_finite_weights

_READABLE = (".onnx", ".tflite", ".tidl")
_CAFFE = (".prototxt", ".caffemodel")
_TENSORFLOW = (".pb", ".pbtxt", ".h5", ".keras", ".ckpt", ".meta")
_CAFFE_TYPE, _TENSORFLOW_TYPE = 0, 1


def float_network(given: ImportConfiguration) -> Network:
    if given.model is None:
        raise TidlError("inputNetFile is missing; name a float .onnx or .tflite model")
    _require_readable(given, Path(given.model))
    require(os.path.exists(given.model), f"inputNetFile not found: {given.model} ({WHERE_SOUGHT})")
    network = load(given.model, outputs=given.output_names)
    require(
        not is_quantized(network),
        f"{given.model} is already quantized; give the float model that it was made from, since "
        "a board has one scale for a layer's weights, and no zero points",
    )
    require_finite_weights(network)
    return _sized(network, given)


def _require_readable(given: ImportConfiguration, path: Path) -> None:
    """The file tells its kind. `modelType` counts only where its name does not."""
    suffix = path.suffix.lower()
    if suffix in _READABLE:
        return
    if suffix in _TENSORFLOW or (suffix not in _CAFFE and given.model_type == _TENSORFLOW_TYPE):
        raise TidlError(
            f"{path} is a TensorFlow model; convert it to a float .tflite file with "
            "tf.lite.TFLiteConverter, or to .onnx with `python -m tf2onnx.convert`"
        )
    require(
        suffix not in _CAFFE and given.model_type != _CAFFE_TYPE,
        f"{path} is a Caffe model; convert it and its weights to .onnx, with a tool such as "
        "caffe2onnx, and set modelType = 2",
    )
    raise TidlError(f"inputNetFile is {path}; name a float .onnx or .tflite model")


def _sized(network: Network, given: ImportConfiguration) -> Network:
    tensor = network.inputs[0]
    dims, places = layout_of(network, tensor)
    keys = ("inNumChannels", "inHeight", "inWidth")
    asked = (given.channels, given.height, given.width)
    wanted = tuple(int(side or own) for side, own in zip(asked, dims[1:], strict=True))
    if len(tensor.shape) == 4 and tensor.name in network.open_axes:
        is_planar = tensor.shape[1:] == dims[1:] and (np.diff(places.ravel()) == 1).all()
        axes = (1, 2, 3) if is_planar else (3, 1, 2)
        shape = [int(side) for side in tensor.shape]
        for key, axis, side in zip(keys, axes, asked, strict=True):
            if axis in network.open_axes[tensor.name]:
                require(side is not None, f"{key} is missing, and the model leaves that side open")
                shape[axis] = side or 0
        network = network.resized({tensor.name: shape})
        dims, _ = layout_of(network, network.inputs[0])
    is_flattened = dims[1:3] == (1, 1) and dims[3] == np.prod([side or 1 for side in asked])
    require(
        wanted == dims[1:] or is_flattened,
        f"{', '.join(keys)} give {sides(wanted)}, but the model takes {sides(dims[1:])}",
    )
    for tensor in network.inputs:
        require(
            len(tensor.shape) not in (2, 4) or tensor.shape[0] == 1,
            f"input {tensor.name!r} takes a batch of {tensor.shape[0]}; export it for one frame",
        )
    return network
