"""Builds small TFLite models with seeded weights, and runs them on LiteRT's reference kernels.

    path = classifier().write(tmp_path / "model.tflite")   # or detector(), decoder()

For another model, add inputs and operators to a `Model`.
"""

import math
import warnings
from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3


@dataclass(frozen=True)
class Value:
    number: int
    name: str
    shape: tuple
    dtype: np.dtype
    scale: object = None
    zero_point: object = 0


def options(table, **fields):
    """`options("Conv2D", strideW=1)` is a Conv2DOptions table."""
    made = getattr(schema, f"{table}OptionsT")()
    assert set(fields) <= set(vars(made))
    vars(made).update(fields)
    return made


class Model:
    """Tensors of its `dtype` get a random scale and zero point, unless they are given one."""

    def __init__(self, dtype=np.int8, seed=0):
        self.dtype, self.rng = np.dtype(dtype), np.random.default_rng(seed)
        self.graph, self.root = schema.SubGraphT(), schema.ModelT()
        self.graph.tensors, self.graph.operators = [], []
        self.graph.inputs, self.graph.outputs = [], []
        self.root.version, self.root.subgraphs = 3, [self.graph]
        self.root.operatorCodes, self.root.buffers = [], [schema.BufferT()]
        self.inputs = []

    @property
    def is_float(self):
        return self.dtype == np.float32

    def tensor(self, shape=(), dtype=None, scale=None, zero_point=None, axis=0, name=None):
        """The recorded shape of an operator's output may be left out, since readers infer it."""
        table = schema.TensorT()
        if dtype is None and self.dtype == np.int16:
            scale, zero_point = scale or self.rng.uniform(1e-4, 3e-4), 0
        elif dtype is None and not self.is_float:
            scale = self.rng.uniform(0.02, 0.08) if scale is None else scale
            if zero_point is None:
                zero_point = int(self.rng.integers(90, 166)) + int(np.iinfo(self.dtype).min)
        elif dtype is None:
            scale = None
        dtype, number = np.dtype(dtype or self.dtype), len(self.graph.tensors)
        table.name, table.shape = name or f"t{number}", list(shape)
        table.type = getattr(schema.TensorType, dtype.name.upper())
        if scale is not None:
            scales = np.atleast_1d(scale).astype(np.float32)
            table.quantization = schema.QuantizationParametersT()
            table.quantization.scale, table.quantization.quantizedDimension = scales, axis
            table.quantization.zeroPoint = np.full(len(scales), zero_point or 0, np.int64)
        self.graph.tensors.append(table)
        return Value(number, table.name, tuple(shape), dtype, scale, zero_point or 0)

    def like(self, value, shape=()):
        return self.tensor(shape, value.dtype, value.scale, value.zero_point)

    def input(self, *shape, **description):
        value = self.tensor(shape, **description)
        self.graph.inputs.append(value.number)
        self.inputs.append(value)
        return value

    def constant(self, array, **description):
        array = np.asarray(array)
        value = self.tensor(array.shape, **{"dtype": array.dtype, **description})
        self.graph.tensors[-1].buffer = len(self.root.buffers)
        self.root.buffers.append(schema.BufferT())
        self.root.buffers[-1].data = np.frombuffer(array.tobytes(), np.uint8)
        return value

    def integers(self, values):
        return self.constant(np.array(values, np.int32))

    def random(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "f":
            return self.rng.normal(0, 2, shape).astype(dtype)
        if dtype.kind == "b":
            return self.rng.random(shape) < 0.5
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize <= 2 else (-9, 9)
        return self.rng.integers(low, high, shape, dtype, endpoint=True)

    def operand(self, *shape):
        return self.constant(self.random(shape), dtype=None)

    def frame(self):
        return [self.random(value.shape, value.dtype) for value in self.inputs]

    def add(self, kind, inputs, outputs=None, table=None, blob=None):
        """A `kind` that is no builtin is a custom operator. It returns `outputs`."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if kind == "BROADCAST_TO" else 1
        if code.builtinCode == schema.BuiltinOperator.CUSTOM:
            code.customCode, operator.customOptions = kind, list(blob or b"")
        outputs = outputs or self.tensor()
        operator.opcodeIndex = len(self.root.operatorCodes)
        operator.inputs = [value.number if value else -1 for value in inputs]
        listed = outputs if isinstance(outputs, list) else [outputs]
        operator.outputs = [value.number for value in listed]
        if table is not None:
            operator.builtinOptions = table
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(table).__name__[:-1])
        self.root.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs

    def parameters(self, source, shape, axis=0, per_channel=True):
        """Weights and a bias that keep the output near the input's range."""
        channels = shape[axis]
        spread = 1 / math.sqrt(math.prod(shape) / channels)
        if self.is_float:
            weights = self.random(shape) * np.float32(spread / 2)
            return self.constant(weights), self.constant(self.random(channels))
        signed, is_wide = self.dtype.kind == "i", self.dtype == np.int16
        scales = self.rng.uniform(0.5, 1, channels if per_channel and signed else 1) * spread / 64
        stored = np.maximum(self.random(shape, np.int8 if is_wide else None), -127 if signed else 0)
        weights = self.constant(stored, scale=scales, zero_point=0 if signed else 121, axis=axis)
        bias = self.rng.integers(-2000, 2000, channels, np.int32)
        bias = bias.astype(np.int64) * 256 if is_wide else bias
        return weights, self.constant(bias, scale=scales * source.scale)

    def conv(self, source, depth, channels, kernel=(3, 3), depthwise=False, output=None, **given):
        """`depth` is the input channels per group; `given` are the table's fields."""
        shape, axis = ((1, *kernel, channels), 3) if depthwise else ((channels, *kernel, depth), 0)
        fields = {"strideH": 1, "strideW": 1, **given}
        if depthwise:
            fields["depthMultiplier"] = channels // depth
        kind, table = (
            ("DEPTHWISE_CONV_2D", "DepthwiseConv2D") if depthwise else ("CONV_2D", "Conv2D")
        )
        inputs = [source, *self.parameters(source, shape, axis)]
        return self.add(kind, inputs, output, options(table, **fields))

    def reshape(self, source, *shape):
        return self.add("RESHAPE", [source, self.integers(shape)], self.like(source))

    def probabilities(self, shape=()):
        if self.dtype == np.int16:
            return self.tensor(shape, scale=1 / 32768)
        lowest = 0 if self.is_float else int(np.iinfo(self.dtype).min)
        return self.tensor(shape, scale=1 / 256, zero_point=lowest)

    def detections(self, codes, scores, boxes, classes, **changed):
        anchors = np.hstack([self.rng.random((boxes, 2)), self.rng.uniform(0.1, 0.5, (boxes, 2))])
        if self.dtype == np.uint8 and codes.dtype == np.uint8:
            anchors = self.constant((anchors * 255).astype(np.uint8), scale=1 / 255)
        else:
            anchors = self.constant(anchors.astype(np.float32))
        settings = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
        settings |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.4, "num_classes": classes}
        settings |= {"max_detections": 8, "max_classes_per_detection": 1, **changed}
        outputs = [self.tensor(dtype=np.float32) for _ in range(4)]
        blob = bytes(flexbuffers.Dumps(settings))
        return self.add(
            "TFLite_Detection_PostProcess", [codes, scores, anchors], outputs, blob=blob
        )

    def finish(self, *outputs):
        self.graph.outputs = [value.number for value in outputs]
        return self

    def content(self, every_field=False):
        """Unless `finish` has said otherwise, the outputs are the last operator's."""
        self.graph.outputs = self.graph.outputs or self.graph.operators[-1].outputs
        return pack(self.root, every_field)

    def write(self, path):
        path.write_bytes(self.content())
        return path


def pack(root, every_field=False):
    builder = flatbuffers.Builder()
    builder.ForceDefaults(every_field)
    builder.Finish(root.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def unpack(content):
    return schema.ModelT.InitFromPackedBuf(bytearray(content))


def for_litert(path):
    """Old files give a bias the channel axis of its weights, which LiteRT now refuses."""
    root = unpack(path.read_bytes())
    for tensor in root.subgraphs[0].tensors:
        if tensor.quantization and np.size(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    return pack(root)


class Reference:
    """LiteRT's reference kernels, with every tensor kept."""

    def __init__(self, content, input_shapes=()):
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        with warnings.catch_warnings(action="ignore"):
            self._interpreter = Interpreter(
                model_content=content,
                experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
                experimental_preserve_all_tensors=True,
            )
        self._inputs = [details["index"] for details in self._interpreter.get_input_details()]
        for number, shape in zip(self._inputs, input_shapes, strict=False):
            self._interpreter.resize_tensor_input(number, shape)
        self._interpreter.allocate_tensors()
        self.numbers = {x["name"]: x["index"] for x in self._interpreter.get_tensor_details()}

    def run(self, frame):
        for number, array in zip(self._inputs, frame, strict=True):
            self._interpreter.set_tensor(number, array)
        self._interpreter.invoke()
        outputs = self._interpreter.get_output_details()
        return [self._interpreter.get_tensor(details["index"]) for details in outputs]

    def tensor(self, name):
        return self._interpreter.get_tensor(self.numbers[name])


def classifier(dtype=np.int8, seed=0, size=16, classes=10):
    """MobileNetV3's blocks: padded stem, hard swish, squeeze-and-excite and a residual sum."""
    model = Model(dtype, seed)
    x = model.input(1, size, size, 3, name="image")
    x = model.add("PAD", [x, model.integers([[0, 0], [0, 1], [0, 1], [0, 0]])], model.like(x))
    stem = model.add("HARD_SWISH", [model.conv(x, 3, 8, strideH=2, strideW=2, padding=VALID)])
    x = model.conv(stem, 8, 8, depthwise=True, fusedActivationFunction=RELU6)
    gate = model.add("MEAN", [x, model.integers([1, 2])], table=options("Reducer", keepDims=True))
    gate = model.add("LOGISTIC", [model.conv(gate, 8, 8, (1, 1))], model.probabilities())
    x = model.conv(model.add("MUL", [x, gate], table=options("Mul")), 8, 8, (1, 1))
    x = model.add("ADD", [x, stem], table=options("Add", fusedActivationFunction=RELU))
    pool = options("Pool2D", strideH=2, strideW=2, filterHeight=2, filterWidth=2)
    x = model.add("AVERAGE_POOL_2D", [x], model.like(x), pool)
    x = model.add("MEAN", [x, model.integers([1, 2])], table=options("Reducer"))
    dense = [x, *model.parameters(x, (classes, 8), per_channel=False)]
    x = model.add("FULLY_CONNECTED", dense, model.tensor(name="logits"), options("FullyConnected"))
    model.add("SOFTMAX", [x], model.probabilities(), options("Softmax", beta=1.0))
    return model


def detector(dtype=np.int8, seed=0, classes=3):
    """An SSD with YOLO's parts: SiLU, a max pool, a nearest resize and a join of two scales."""
    model = Model(dtype, seed)
    x = model.conv(model.input(1, 12, 12, 3, name="image"), 3, 8, strideH=2, strideW=2)
    gate = model.add("LOGISTIC", [x], model.probabilities())
    x = model.add("MUL", [x, gate], table=options("Mul"))
    pool = options("Pool2D", strideH=2, strideW=2, filterHeight=3, filterWidth=3)
    small = model.add("MAX_POOL_2D", [x], model.like(x), pool)
    large = model.add("RESIZE_NEAREST_NEIGHBOR", [small, model.integers([6, 6])], model.like(x))
    x = model.add("CONCATENATION", [x, large], model.like(x), options("Concatenation", axis=3))
    codes = model.reshape(model.conv(x, 16, 8, (1, 1)), 1, -1, 4)
    scores = model.reshape(model.conv(x, 16, 2 * (classes + 1), (1, 1)), 1, 72, -1)
    scores = model.add("LOGISTIC", [scores], model.probabilities())
    if model.dtype == np.int8:
        codes, scores = (
            model.add("DEQUANTIZE", [value], model.tensor(dtype=np.float32))
            for value in (codes, scores)
        )
    model.detections(codes, scores, 72, classes)
    return model


def decoder(dtype=np.int8, seed=0):
    """A segmenter: transposed convolution, PReLU, slices, depth to space, resize and argmax."""
    model = Model(dtype, seed)
    x = model.conv(model.input(1, 6, 5, 2, name="image"), 2, 4, dilationHFactor=2)
    weights, bias = model.parameters(x, (12, 3, 3, 4))
    inputs = [model.integers([1, 12, 10, 12]), weights, x, bias]
    x = model.add("TRANSPOSE_CONV", inputs, table=options("TransposeConv", strideH=2, strideW=2))
    x = model.add("PRELU", [x, model.operand(1, 1, 12)])
    cut = [model.integers(row) for row in ([0, 1, 0, 0], [1, 12, 10, 12], [1, 2, 2, 1])]
    x = model.add("STRIDED_SLICE", [x, *cut], model.like(x), options("StridedSlice"))
    x = model.add("DEPTH_TO_SPACE", [x], model.like(x), options("DepthToSpace", blockSize=2))
    x = model.add("TRANSPOSE", [x, model.integers([0, 2, 1, 3])], model.like(x))
    centred = options("ResizeBilinear", halfPixelCenters=True)
    x = model.add("RESIZE_BILINEAR", [x, model.integers([20, 24])], model.like(x), centred)
    classes = model.tensor(dtype=np.int32)
    model.add("ARG_MAX", [x, model.integers(3)], classes, options("ArgMax", outputType=2))
    return model
