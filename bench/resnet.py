"""Turns one of timm's ResNet checkpoints on Hugging Face into a float ONNX graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

Array = NDArray[np.float32]

CHECKPOINTS = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
INPUT = "input"
OUTPUT = "logits"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
BATCH_NORM_EPSILON = 1e-5


class _Builder:
    def __init__(self, state: Mapping[str, Array]) -> None:
        self.state = state
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, name: str, value: Array) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name

    def node(self, op: str, inputs: Sequence[str], name: str = "", **attributes: Any) -> str:
        name = name or f"{op.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name=name, **attributes))
        return name

    def convolution(self, x: str, name: str, norm: str, stride: int) -> str:
        """A convolution with its batch norm folded in."""
        state = self.state
        gain = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + BATCH_NORM_EPSILON)
        weight = state[f"{name}.weight"] * gain[:, None, None, None]
        bias = state[f"{norm}.bias"] - state[f"{norm}.running_mean"] * gain
        kernel = weight.shape[-1]
        return self.node(
            "Conv",
            [x, self.constant(f"{name}.w", weight), self.constant(f"{name}.b", bias)],
            name,
            kernel_shape=[kernel] * 2,
            strides=[stride] * 2,
            pads=[kernel // 2] * 4,
        )

    def residual(self, x: str, block: str, stride: int) -> str:
        strides = (1, stride, 1) if f"{block}.conv3.weight" in self.state else (stride, 1)
        y = x
        for number, step in enumerate(strides, start=1):
            y = self.convolution(y, f"{block}.conv{number}", f"{block}.bn{number}", step)
            if number < len(strides):
                y = self.node("Relu", [y])
        if f"{block}.downsample.0.weight" in self.state:
            x = self.convolution(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        return self.node("Relu", [self.node("Add", [y, x])])


def timm_resnet(repository: str, size: int = 224) -> onnx.ModelProto:
    """Takes normalized RGB of shape (1, 3, size, size), and gives ImageNet's 1,000 logits.

    The depth and the block type are read off the checkpoint's keys.
    """
    state = load_file(hf_hub_download(repository, "model.safetensors"))
    builder = _Builder(state)
    x = builder.node("Relu", [builder.convolution(INPUT, "conv1", "bn1", 2)])
    x = builder.node("MaxPool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, 5):
        index = 0
        while f"layer{stage}.{index}.conv1.weight" in state:
            x = builder.residual(x, f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1)
            index += 1
    features = builder.node("Flatten", [builder.node("GlobalAveragePool", [x])])
    weight = builder.constant("fc.w", state["fc.weight"])
    builder.node(
        "Gemm", [features, weight, builder.constant("fc.b", state["fc.bias"])], OUTPUT, transB=1
    )
    graph = helper.make_graph(
        builder.nodes,
        "resnet",
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, [1, 3, size, size])],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, [1, len(state["fc.bias"])])],
        builder.constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
