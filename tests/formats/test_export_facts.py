"""What export will need stays in the graph, through the passes and a save."""

import numpy as np
import pytest

import tidl
from tests import onnx_models, tflite_models, ti_networks
from tests.formats.onnx import architectures
from tests.formats.onnx.test_architectures import build, quantized
from tidl.graph import ops
from tidl.graph.tensor import Tensor


def from_qdq(architecture):
    return lambda folder, log: tidl.load(quantized(architecture, "qdq-uint8", folder, log)[0])


def from_quantizer(folder, log):
    def spelled_out(m):
        x = m.conv(m.input([1, 3, 8, 8]), 3, 4, (3, 3))
        return [m.conv(m.Add(m.Mul(m.Tanh(x), x), 0.3), 4, 4, (1, 1))]

    path, frames = build(spelled_out, folder)
    return tidl.quantize(tidl.load(path), frames, portable=True)


def from_tflite(folder, log):
    return tidl.load(tflite_models.detector().write(folder / "model.tflite"))


def from_ti(folder, log):
    return ti_networks.every_layer(folder).load()


def saved(network, folder):
    tidl.save(network, folder / "saved.tidl")
    return tidl.load(folder / "saved.tidl")


SOURCES = [from_qdq(architectures.efficientnet), from_quantizer, from_tflite, from_ti]


@pytest.mark.parametrize("make", SOURCES)
def test_weight_scales_explain_the_multipliers(make, tmp_path, caplog):
    network = saved(make(tmp_path, caplog), tmp_path)
    layers = [layer for layer in network.layers if isinstance(layer.op, ops.Weighted)]
    assert layers
    for layer in layers:
        (source,), (output,) = network.inputs_of(layer), network.outputs_of(layer)
        # TI rounds a multiplier to 16 fractional bits, and a tensor's Q to a whole number.
        loose = {"rtol": 0.02, "atol": 2**-16} if network.board else {"rtol": 1e-6}
        expected = layer.op.scales * source.scale / output.scale
        np.testing.assert_allclose(layer.op.requantization.gains, expected, **loose)


def by_formula(formula, source):
    """The last term's stored value for each of the source's."""
    found = [(source.every_value(), source)]
    for term in formula:
        result = Tensor("", (256,), *term.encoding)
        values, inputs = ([found[at][side] for at in term.operands] for side in (0, 1))
        if term.function == "constant":
            value = result.quantize(term.parameters)
        elif term.function == "cast":
            value = values[0].astype(result.dtype)
        else:
            unary = ops.Pointwise(term.function, term.parameters)
            op = unary if len(values) == 1 else ops.Elementwise(term.function)
            (value,) = op.compute(values, inputs, [result])
        found.append((value, result))
    return found[-1][0]


@pytest.mark.parametrize("make", [*SOURCES, from_qdq(architectures.mobilenet_v3)])
def test_a_tables_formula_gives_its_entries(make, tmp_path, caplog):
    network = saved(make(tmp_path, caplog), tmp_path)
    tables = [x for x in network.layers if x.kind == "pointwise" and x.op.table is not None]
    assert tables
    for layer in tables:
        assert layer.op.formula, layer.name
        expected = by_formula(layer.op.formula, *network.inputs_of(layer))
        assert np.abs(layer.op.table.astype(int) - expected).max() <= 1, layer.name


def test_a_resize_keeps_its_mode(tmp_path):
    m = onnx_models.Model()
    x = m.Resize(
        m.input([1, 2, 5, 4]),
        *("", [1.0, 1, 1.5, 2]),
        nearest_mode="ceil",
        coordinate_transformation_mode="align_corners",
    )
    (layer,) = saved(tidl.load(m.save(tmp_path, x)), tmp_path).layers
    assert layer.op.rows == ops.Sampling("ceil", "align_corners", factor=1.5)
    assert layer.op.columns == ops.Sampling("ceil", "align_corners", factor=2)
