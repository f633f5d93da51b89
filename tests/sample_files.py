"""Small float ONNX models and drawn photos, for tests of commands and of the manual."""

import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LABELS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def write_onnx(path, nodes, inputs, outputs, constants=None):
    """`inputs` and `outputs` map names to the shapes of float tensors."""

    def described(shapes):
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]

    initializers = [numpy_helper.from_array(v, name) for name, v in (constants or {}).items()]
    graph = helper.make_graph(nodes, "sample", described(inputs), described(outputs), initializers)
    opsets = [helper.make_opsetid("", 13)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def write_classifier(path, shape=(1, 3, 32, 32)):
    """From "image" to ten "scores". Each layer has the name of its output, but the last."""
    rng = np.random.default_rng(0)
    constants = {}

    def weighted(kind, name, source, *sides, **attributes):
        deviation = np.sqrt(2 / np.prod(sides[1:]))
        constants[f"{name}.weight"] = rng.normal(0, deviation, sides).astype(np.float32)
        constants[f"{name}.bias"] = rng.normal(0, 0.1, sides[0]).astype(np.float32)
        sources = [source, f"{name}.weight", f"{name}.bias"]
        return helper.make_node(kind, sources, [name], name, **attributes)

    nodes = [
        weighted("Conv", "conv1", "image", 8, 3, 3, 3, pads=[1] * 4, strides=[2, 2]),
        helper.make_node("Relu", ["conv1"], ["relu1"], "relu1"),
        weighted("Conv", "conv2", "relu1", 16, 8, 3, 3, pads=[1] * 4, strides=[2, 2]),
        helper.make_node("Relu", ["conv2"], ["relu2"], "relu2"),
        helper.make_node("GlobalAveragePool", ["relu2"], ["pool"], "pool"),
        helper.make_node("Flatten", ["pool"], ["flatten"], "flatten"),
        weighted("Gemm", "fc", "flatten", len(LABELS), 16, transB=1),
        helper.make_node("Softmax", ["fc"], ["scores"], "softmax"),
    ]
    return write_onnx(path, nodes, {"image": shape}, {"scores": (1, len(LABELS))}, constants)


def photo(seed=0, width=64, height=48):
    """Smooth blobs of colour, as BGR."""
    blobs = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
    return cv2.resize(blobs, (width, height), interpolation=cv2.INTER_CUBIC)


def write_photo(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())
    return path


def write_photos(folder, count=4):
    return [write_photo(folder / f"{seed}.jpg", photo(seed)) for seed in range(count)]
