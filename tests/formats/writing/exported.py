"""Exports a network, and runs the file in the format's own runtime."""

import warnings
from dataclasses import replace

import numpy as np
import onnx

import tidl
from tests.fuzz.graphs.checks import decibels
from tests.onnx_models import peer_session
from tests.tflite_models import Reference
from tidl.graph.evaluate import compute_layer, evaluate

SUFFIXES = ("onnx", "tflite")


def written(network, folder, suffix):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tidl.TidlWarning)
        tidl.export(network, path := folder / f"exported.{suffix}")
    return path


def in_onnxruntime(path, frames, optimize=True):
    """Each frame's stored outputs."""
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    session = peer_session(model, optimize)
    names = [edge.name for edge in session.get_inputs()]
    return [session.run(None, dict(zip(names, frame, strict=True))) for frame in frames]


def _turned(values, shape, order):
    """Images have changed their layout unless their shape forbids it."""
    is_image = values.ndim == 4 and tuple(values.shape[axis] for axis in order) == shape
    return ([values.transpose(order)] if is_image else []) + [values] * (values.shape == shape)


def in_litert(network, path, frames, planar):
    """Each frame's real outputs in the network's axis order. tidl must give the same bytes."""
    back, reference, results = tidl.load(path), Reference(path.read_bytes()), []
    has_floats = any(tensor.dtype.kind == "f" for tensor in back.tensors.values())
    choice = 0 if planar else -1
    for frame in frames:
        given = []
        for values, own, edge in zip(frame, network.inputs, back.inputs, strict=True):
            real = _turned(own.dequantize(values), edge.shape, (0, 2, 3, 1))[choice]
            given.append(np.asarray(edge.quantize(real), order="C"))
        outputs = reference.run(given)
        if not has_floats:
            np.testing.assert_equal(list(evaluate(back, given)), outputs)
        results.append(
            [
                _turned(edge.dequantize(values), own.shape, (0, 3, 1, 2))[choice]
                for values, own, edge in zip(outputs, network.outputs, back.outputs, strict=True)
            ]
        )
    return results


def is_planar(network):
    return not all(getattr(layer.op, "channels_last", True) for layer in network.layers)


def _both(network, frames, folder, suffix):
    """For each frame, the real outputs of the peer on the exported file, and of CpuRef."""
    path = written(network, folder, suffix)

    def real(outputs):
        return [x.dequantize(values) for x, values in zip(network.outputs, outputs, strict=True)]

    if suffix == "onnx":
        results = list(map(real, in_onnxruntime(path, frames)))
        assert [x.shape for x in tidl.load(path).outputs] == [x.shape for x in network.outputs]
    else:
        results = in_litert(network, path, frames, is_planar(network))
    for found, frame in zip(results, frames, strict=True):
        yield [
            [np.asarray(x, np.float64) for x in y] for y in (found, real(evaluate(network, frame)))
        ]


def likeness(network, frames, folder, suffix):
    """The decibels of the worst output."""
    return min(decibels(*pair) for pair in _both(network, frames, folder, suffix))


def most_steps(network, frame, folder, suffix):
    ((found, wanted),) = _both(network, [frame], folder, suffix)
    outputs = zip(found, wanted, network.outputs, strict=True)
    return max(round(np.abs(a - b).max() / tensor.scale) for a, b, tensor in outputs)


def each_layer(network, frame):
    """Every layer as a network of its own, with the values that it meets on this frame."""
    values = {**network.constants, **dict(zip(network.input_names, frame, strict=True))}
    bare = replace(network, board=None, calibration=None, preprocessing=None)
    for layer in network.layers:
        if layer.kind == "user_defined" or not values.keys() >= set(layer.inputs):
            continue
        results = compute_layer(network, layer, [values[name] for name in layer.inputs])
        values.update(zip(layer.outputs, results, strict=True))
        if names := [x for x in dict.fromkeys(layer.inputs) if x not in network.constants]:
            alone = bare.rebuilt([layer], input_names=names, output_names=layer.outputs)
            yield layer, alone, [np.asarray(values[name], order="C") for name in names]
