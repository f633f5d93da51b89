"""Miniatures of the networks that people export, spelled as their exporters spell them.

Each function adds the nodes to a Model and returns its outputs.
"""

import numpy as np


def silu(m, x):
    return m.Mul(x, m.Sigmoid(x))


def flatten_as_torch_does(m, x):
    batch = m.Unsqueeze(m.Gather(m.Shape(x), 0), [0])
    return m.Reshape(x, m.Concat(batch, [-1], axis=0))


def resnet(m):
    x = m.Relu(m.conv(m.input([1, 3, 20, 20]), 3, 8, (7, 7), strides=[2, 2]))
    x = m.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = m.conv(m.Relu(m.conv(x, 8, 16, strides=[2, 2])), 16, 16, group=4)
    x = m.Relu(m.Add(y, m.conv(x, 8, 16, (1, 1), strides=[2, 2])))
    x = m.Flatten(m.GlobalAveragePool(x))
    return [m.Softmax(m.Gemm(x, m.normal(10, 16, deviation=0.2), m.normal(10), transB=1))]


def efficientnet(m):
    x = m.Pad(m.input([1, 3, 16, 16]), [0, 0, 0, 0, 0, 0, 1, 1])
    x = silu(m, m.conv(x, 3, 8, strides=[2, 2], pads=[0] * 4))
    y = silu(m, m.conv(silu(m, m.conv(x, 8, 24, (1, 1))), 24, 24, (5, 5), group=24))
    gate = silu(m, m.conv(m.ReduceMean(y, axes=[2, 3]), 24, 6, (1, 1)))
    y = m.Mul(y, m.Sigmoid(m.conv(gate, 6, 24, (1, 1))))
    return [m.Add(m.conv(y, 24, 8, (1, 1)), x)]


def mobilenet_v3(m):
    x = m.HardSwish(m.conv(m.input([1, 3, 15, 16]), 3, 16, strides=[2, 2]))
    x = m.Clip(m.conv(x, 16, 16, group=16), 0.0, 6.0)
    gate = m.conv(m.Relu(m.conv(m.GlobalAveragePool(x), 16, 8, (1, 1))), 8, 16, (1, 1))
    x = m.conv(m.Mul(x, m.HardSigmoid(gate, alpha=1 / 6)), 16, 12, (1, 1))
    x = m.Mul(x, m.Div(m.Clip(m.Add(x, 3.0), 0.0, 6.0), 6.0))
    x = flatten_as_torch_does(m, m.AveragePool(x, kernel_shape=[4, 4], strides=[4, 4]))
    return [m.Add(m.MatMul(x, m.normal(48, 5)), m.normal(5))]


def yolo(m):
    x = m.input([1, 3, 16, 16])
    corners = ((0, 0), (1, 0), (0, 1), (1, 1))
    focus = [m.Slice(x, corner, [2**63 - 1] * 2, [2, 3], [2, 2]) for corner in corners]
    fine = silu(m, m.conv(m.Concat(*focus, axis=1), 12, 8))
    kept, moved = m.Split(fine, [4, 4], axis=1, outputs=2)
    x = m.Concat(kept, moved, m.Add(moved, silu(m, m.conv(moved, 4, 4))), axis=1)
    x = m.LeakyRelu(m.conv(x, 12, 8, strides=[2, 2]), alpha=0.1)
    x = m.Concat(x, m.MaxPool(x, kernel_shape=[5, 5], pads=[2] * 4), axis=1)
    x = m.Resize(
        x, "", [1.0, 1, 2, 2], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
    x = m.Reshape(m.conv(m.Concat(x, fine, axis=1), 24, 14, (1, 1)), [1, 2, 7, 8, 8])
    return [m.Reshape(m.Sigmoid(m.Transpose(x, perm=[0, 1, 3, 4, 2])), [1, -1, 7])]


def unet(m):
    top = m.Relu(m.conv(m.input([1, 1, 12, 16]), 1, 6))
    middle = m.Relu(m.conv(m.MaxPool(top, kernel_shape=[2, 2], strides=[2, 2]), 6, 8))
    x = m.conv(
        m.AveragePool(middle, kernel_shape=[2, 2], strides=[2, 2]),
        8,
        8,
        dilations=[2, 2],
        pads=[2] * 4,
    )
    x = m.Resize(
        x, "", "", [1, 8, 6, 8], mode="linear", coordinate_transformation_mode="align_corners"
    )
    x = m.ConvTranspose(
        m.Concat(x, middle, axis=1), m.normal(16, 6, 2, 2) / 4, m.normal(6), strides=[2, 2]
    )
    return [m.conv(m.Concat(x, top, axis=1), 12, 3, (1, 1))]


def keras(m):
    x = m.Transpose(m.input([1, 12, 10, 3]), perm=[0, 3, 1, 2])
    x = m.Relu(m.conv(x, 3, 8, strides=[2, 2], auto_pad="SAME_UPPER"))
    x = m.Transpose(m.Tanh(m.Transpose(x, perm=[0, 2, 3, 1])), perm=[0, 3, 1, 2])
    x = m.Transpose(m.conv(x, 8, 4, auto_pad="VALID"), perm=[0, 2, 3, 1])
    return [m.Softmax(m.Add(m.MatMul(m.Reshape(x, [-1, 48]), m.normal(48, 6) / 8), m.normal(6)))]


def audio(m):
    x = m.Relu(m.conv(m.input([1, 2, 50]), 2, 8, (5,), strides=[2]))
    x = m.MaxPool(x, kernel_shape=[2], strides=[2], ceil_mode=1)
    x = m.Add(x, m.conv(x, 8, 8, (3,), group=8, dilations=[2], pads=[4, 0]))
    x = m.AveragePool(x, kernel_shape=[3], strides=[2], pads=[1, 1])
    return [m.GlobalAveragePool(m.conv(x, 8, 4, (1,)))]


def super_resolution(m):
    x = m.conv(m.Pad(m.input([1, 1, 8, 9]), [0, 0, 1, 1] * 2, mode="reflect"), 1, 8, pads=[0] * 4)
    x = m.PRelu(x, np.linspace(0.05, 0.3, 8).reshape(8, 1, 1))
    return [m.DepthToSpace(m.conv(x, 8, 8), blocksize=2, mode="CRD")]


def shufflenet(m):
    x = m.Relu(m.conv(m.input([1, 3, 6, 5]), 3, 12))
    for _ in range(3):
        kept, moved = m.Split(x, [6, 6], axis=1, outputs=2)
        x = m.Concat(kept, m.Relu(m.conv(moved, 6, 6, (1, 1))), axis=1)
        x = m.Transpose(m.Reshape(x, [1, 2, 6, 6, 5]), perm=[0, 2, 1, 3, 4])
        x = m.Reshape(x, [1, -1, 6, 5])
    return [m.conv(x, 12, 12, group=12), m.conv(x, 12, 4, (1, 1))]


def convnext(m):
    x = m.conv(m.input([1, 3, 16, 16]), 3, 8, (4, 4), strides=[4, 4], pads=[0] * 4)
    y = m.Transpose(m.conv(x, 8, 8, (7, 7), group=8), perm=[0, 2, 3, 1])
    y = m.LayerNormalization(y, m.normal(8), m.normal(8))
    y = m.Add(m.normal(16), m.MatMul(y, m.normal(8, 16)))
    y = m.Mul(m.Mul(y, m.Add(m.Erf(m.Div(y, np.sqrt(2))), 1.0)), 0.5)
    y = m.Mul(m.normal(8), m.MatMul(y, m.normal(16, 8)))
    return [m.Add(x, m.Transpose(y, perm=[0, 3, 1, 2]))]


def densenet(m):
    x = m.batch_norm(m.conv(m.input([1, 3, 9, 9]), 3, 6), 6)
    x = m.Concat(x, m.conv(m.Relu(m.batch_norm(x, 6, epsilon=0.1)), 6, 4), axis=1)
    x = m.LRN(m.InstanceNormalization(x, m.normal(10), m.normal(10)), size=3, alpha=0.5)
    return [m.LpNormalization(m.Flatten(m.GlobalMaxPool(m.Dropout(x))))]


# Quantized, these have only layers that CpuAcc runs.
ALL_BYTES = (
    resnet,
    efficientnet,
    mobilenet_v3,
    yolo,
    unet,
    keras,
    audio,
    super_resolution,
    shufflenet,
)
ALL = (*ALL_BYTES, convnext, densenet)
