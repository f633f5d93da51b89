"""The valid files that the fuzzer damages. Small ones run fast, and a change hits what matters."""

import functools
import logging
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np

import tidl
from tests import tflite_models, ti_networks
from tests.tflite_models import Model, options
from tidl.formats.ti import records


def _ti_pairs(folder):
    return [
        ti_networks.classifier(folder, split=True),
        ti_networks.segmenter(folder),
        ti_networks.detector(folder),
        ti_networks.every_layer(folder, weight_bits=8),
        ti_networks.classifier(Path(tempfile.mkdtemp(dir=folder)), version=records.OLD),
    ]


def ti(folder, thorough):
    return [(pair.net.read_bytes(), pair.param.read_bytes()) for pair in _ti_pairs(folder)]


def configuration(folder, thorough):
    pair = ti_networks.classifier(folder, size=8)
    text = pair.config.read_text().replace(f"{folder}/", "")
    text += "# groups\nlayerIndex2LayerGroupId = { {4, 2}, {5, 2} }\nenableTrace = false\n"
    text += "inScaleF2Q = 127.5 1e2\ninIsSigned = 1 0\nquantMargin = 20;\noutData = out.bin\n"
    names = (pair.net, pair.param)
    return [(text.encode(), {path.name: path.read_bytes() for path in names})]


def _tflite_models(dtype):
    from tests.formats.tflite import test_arithmetic, test_custom, test_linear, test_movement

    for build in (tflite_models.classifier, tflite_models.detector, tflite_models.decoder):
        yield build(dtype)
    for geometry in test_linear.GEOMETRIES:
        for depthwise in (False, True):
            model = Model(dtype)
            model.conv(model.input(1, 9, 12, 6), 6, 6, depthwise=depthwise, **geometry)
            yield model
    for kind, constants, table in test_movement.REARRANGEMENTS:
        model = Model(dtype)
        source = model.input(2, 4, 6, 8)
        model.add(kind, [source, *map(model.integers, constants)], model.like(source), table)
        yield model
    for kind in ("ADD", "SUB", "MUL", "DIV"):
        model = Model(dtype)
        inputs = [model.input(1, 4, 5, 6), model.input(1, 1, 5, 6)]
        model.add(kind, inputs, table=options(kind.title()))
        yield model
    for table in ("ResizeBilinear", "ResizeNearestNeighbor"):
        yield test_movement.resizing(dtype, table, (3, 4), [(6, 8), (5, 3)])
    for kind in ("HARD_SWISH", "LEAKY_RELU", "GELU"):
        yield test_arithmetic.unary_model(kind, dtype, 0)
    model = Model(dtype)
    source = model.input(1, 9, 10, 4)
    convolve = functools.partial(model.conv, depth=4, channels=4, padding=tflite_models.VALID)
    yield test_linear.dilated(model, source, [2, 3], [[2, 3], [3, 5]], [[0, 1], [0, 2]], convolve)
    yield test_movement.cutting_and_joining(dtype)
    yield test_custom.detection(dtype, use_regular_nms=True)
    if dtype == np.float32:
        yield from (test_linear.sparse_dense(2, np.float16), test_movement.shape_arithmetic())
        yield test_custom.custom((2,))


def tflite(folder, thorough):
    types = (np.int8, np.uint8, np.float32) if thorough else (np.int8,)
    models = (model for dtype in types for model in _tflite_models(dtype))
    return [model.content(every_field=True) for model in models]


def _node_cases(folder):
    from tests.formats.onnx import node_cases

    path, counts = folder / "node.onnx", {}
    for case in node_cases.collect():
        operator = node_cases.operator_of(case)
        if operator is None or counts.get(operator, 0) >= 3:
            continue
        content = node_cases.frozen(case)[0].SerializeToString()
        path.write_bytes(content)
        with suppress(tidl.TidlError):
            if len(content) < 20_000 and tidl.load(path).layers:
                counts[operator] = counts.get(operator, 0) + 1
                yield content


def onnx(folder, thorough):
    from tests.formats.onnx import architectures
    from tests.formats.onnx.test_architectures import STYLES, build, quantized

    class Log:
        set_level = logging.getLogger().setLevel

    contents = []
    for architecture in architectures.ALL if thorough else architectures.ALL[:1]:
        contents.append(build(architecture, folder)[0].read_bytes())
        # Twice each, since only these reach the native kernels.
        for style in STYLES:
            contents += [quantized(architecture, style, folder, Log)[0].read_bytes()] * 2
    return contents + (list(_node_cases(folder)) if thorough else [])


def native(folder, thorough):
    networks = [tidl.load(pair.config) for pair in _ti_pairs(folder)[:4]]
    sources = [("a.tflite", content) for content in tflite(folder, thorough)]
    if thorough:
        sources += [("a.onnx", content) for content in dict.fromkeys(onnx(folder, thorough))]
    for name, content in sources:
        (folder / name).write_bytes(content)
        networks.append(tidl.load(folder / name))
    model = tflite_models.classifier(np.float32)
    floats = tidl.load(model.write(folder / "a.tflite"))
    networks += [tidl.quantize(floats, (model.frame()[0] for _ in range(3)))] + networks[:4] * 3
    contents = []
    for network in networks:
        # With the defaults spelled out, so that mutations reach those fields too.
        with mock.patch("tidl.formats.native.writer._differs", return_value=True):
            tidl.save(network, folder / "a.tidl", labels=["a", "b"])
        contents.append((folder / "a.tidl").read_bytes())
    released = sorted((Path(__file__).parents[1] / "release").glob("version_*/*.tidl"))
    return contents + [path.read_bytes() for path in released]
