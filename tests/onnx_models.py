"""Builds small ONNX models, and asks onnxruntime about them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tidl
from tidl.graph.evaluate import compute_layer

onnxruntime.set_default_logger_severity(4)

INTEGER_KERNELS = ("Conv", "Gemm", "MatMul", "QLinearConv", "QGemm", "QLinearMatMul")


class Model:
    """`model.Conv(x, weights, strides=[2, 2])` adds a node. Arrays become initializers."""

    def __init__(self, opset=17, seed=0):
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.initializers, self.declared = [], [], [], []

    def input(self, shape, dtype=np.float32, name="x"):
        self.inputs.append(declare(name, shape, dtype))
        return name

    def constant(self, value):
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def __getattr__(self, operator):
        if not operator[0].isupper():
            raise AttributeError(operator)

        def add(*inputs, name=None, outputs=1, **attributes):
            name = name or f"{operator}{len(self.nodes)}"
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            results = [f"{name}:{number}" for number in range(outputs)]
            self.nodes.append(helper.make_node(operator, names, results, name, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def normal(self, *shape, deviation=1.0):
        return self.random.normal(0, deviation, shape).astype(np.float32)

    def conv(self, x, inputs, outputs, kernel=(3, 3), group=1, **attributes):
        shape = (outputs, inputs // group, *kernel)
        weights = self.normal(*shape, deviation=np.sqrt(2 / np.prod(shape[1:])))
        if "auto_pad" not in attributes:
            attributes.setdefault("pads", [side // 2 for side in kernel] * 2)
        return self.Conv(x, weights, self.normal(outputs, deviation=0.1), group=group, **attributes)

    def batch_norm(self, x, channels, **attributes):
        scale, bias, mean = self.normal(3, channels)
        variance = self.random.uniform(0.5, 2, channels)
        return self.BatchNormalization(x, scale, bias, mean, variance, **attributes)

    def quantize(self, x, scale, zero_point=0, dtype=np.uint8):
        return self.QuantizeLinear(x, float(scale), dtype(zero_point))

    def dequantize(self, x, scale, zero_point=0, dtype=np.uint8):
        return self.DequantizeLinear(x, float(scale), dtype(zero_point))

    def qdq(self, x, *encoding):
        return self.dequantize(self.quantize(x, *encoding), *encoding)

    def proto(self, *outputs, functions=()):
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(
            self.nodes, "test", self.inputs, results, self.initializers, value_info=self.declared
        )
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [helper.make_opsetid(domain, 1) for domain in domains]
        opsets.append(helper.make_opsetid("", self.opset))
        return helper.make_model(graph, opset_imports=opsets, ir_version=9, functions=functions)

    def save(self, folder, *outputs, **options):
        path = folder / "model.onnx"
        path.write_bytes(self.proto(*outputs, **options).SerializeToString())
        return path


def declare(name, shape, dtype=np.float32):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def run(path, *frames, **arguments):
    with tidl.Session(tidl.load(path, **arguments), devices=1, threads=1) as session:
        return session.run(frames if len(frames) > 1 else frames[0])


def peer_session(model, optimize=True):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = (
        levels.ORT_ENABLE_EXTENDED if optimize else levels.ORT_DISABLE_ALL
    )
    # Without this, its integer kernels saturate on CPUs that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def oracle(path, *frames, also=(), optimize=True):
    """onnxruntime's outputs by name, with those of the tensors in `also`."""
    model = onnx.load(path)
    present = {output.name for output in model.graph.output}
    computed = {name for node in model.graph.node for name in node.output}
    extra = sorted(computed.intersection(also) - present)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in extra)
    shifted = make_unsigned(model.graph) if also else set()
    session = peer_session(model, optimize)
    feeds = {x.name: frame for x, frame in zip(session.get_inputs(), frames, strict=True)}
    names = [output.name for output in session.get_outputs()]
    results = dict(zip(names, session.run(None, feeds), strict=True))
    return results | {name: (results[name] ^ 128).view(np.int8) for name in shifted & set(names)}


def make_unsigned(graph):
    """Add 128 to all int8 values and zero points, and return the computed tensors that change.

    onnxruntime does much the same to reach its integer kernels, but not where a tensor is read out.
    """
    signed = {x.name: x for x in graph.initializer if x.data_type == onnx.TensorProto.INT8}
    for name, tensor in signed.items():
        unsigned = numpy_helper.to_array(tensor).view(np.uint8) ^ np.uint8(128)
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(unsigned), name))
    return {
        x.output[0] for x in graph.node if x.op_type == "QuantizeLinear" and x.input[-1] in signed
    }


def assert_close(results, expected, tolerance=1e-4):
    """Within a share of each output's range."""
    for result, wanted in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        reach = float(np.ptp(wanted * 1.0)) or float(np.abs(wanted * 1.0).max())
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * reach)


def assert_layers_agree(path, *frames, is_fused=True):
    """Given onnxruntime's inputs, weighted layers give its bytes, and others are within a step.

    Unless `is_fused`, onnxruntime computes in float, and every layer may be a step away.
    Returns the names of the layers that were compared.
    """
    network = tidl.load(path)
    byte_names = [tensor.name for tensor in network.tensors.values() if tensor.is_byte]
    expected = oracle(path, *frames, also=byte_names, optimize=is_fused)
    values = {**network.constants, **dict(zip(network.input_names, frames, strict=True))}
    exact = {node.name for node in onnx.load(path).graph.node if node.op_type in INTEGER_KERNELS}
    compared = []
    for layer in network.layers:
        results = compute_layer(network, layer, [values[name] for name in layer.inputs])
        for name, result in zip(layer.outputs, results, strict=True):
            values[name] = expected.get(name, result)
            if name in expected and network.tensors[name].is_byte:
                assert result.shape == expected[name].shape, layer.name
                steps = np.abs(result.astype(int) - expected[name]).max()
                assert steps <= (0 if is_fused and layer.name in exact else 1), layer.name
                compared.append(layer.name)
            elif name in expected:
                assert_close([result], [expected[name]])
    return compared


def float_tensors_inside(network):
    edges = (*network.input_names, *network.output_names)
    return [
        t.name for t in network.tensors.values() if t.dtype == np.float32 and t.name not in edges
    ]
