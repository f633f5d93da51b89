"""Random graphs with open axes, whose steps depend on the size as exporters make them."""

import numpy as np
from onnx import numpy_helper

from tests.onnx_models import Model

CHANNELS = 4
END = 2**63 - 1


def side(m, x, axis):
    return m.Gather(m.Shape(x), axis)


def listed(m, *sides):
    pieces = [m.Unsqueeze(x, [0]) if isinstance(x, str) else np.array([x]) for x in sides]
    return m.Concat(*pieces, axis=0)


def pick(m, *choices):
    return choices[m.random.integers(len(choices))]


# Each step takes an image of CHANNELS channels, and gives one.
def convolution(m, x):
    padding = pick(m, {}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"})
    x = m.conv(x, CHANNELS, CHANNELS, strides=pick(m, [1, 1], [2, 2], [1, 3]), **padding)
    return m.Relu(m.batch_norm(x, CHANNELS))


def transposed_convolution(m, x):
    padding = pick(m, {}, {"auto_pad": "SAME_UPPER"}, {"output_padding": [1, 0]})
    return m.ConvTranspose(x, m.normal(CHANNELS, CHANNELS, 3, 3) / 4, strides=[2, 2], **padding)


def pool(m, x):
    padding = pick(m, {"pads": [1] * 4, "ceil_mode": 1}, {"auto_pad": "SAME_UPPER"})
    return pick(m, m.MaxPool, m.AveragePool)(x, kernel_shape=[3, 3], strides=[2, 2], **padding)


def excitation(m, x):
    pooled = pick(m, m.GlobalAveragePool, m.GlobalMaxPool)(x)
    return m.Mul(x, m.Sigmoid(m.conv(pooled, CHANNELS, CHANNELS, (1, 1))))


def pyramid(m, x):
    small = m.conv(x, CHANNELS, CHANNELS, strides=[2, 2])
    sizes = m.Concat(m.Slice(m.Shape(small), [0], [2]), m.Slice(m.Shape(x), [2], [4]), axis=0)
    return m.Add(x, m.Resize(small, "", "", sizes, mode=pick(m, "nearest", "linear")))


def scaling(m, x):
    factors = [1.0, 1, *pick(m, (2, 2), (1.5, 1), (1, 1.3))]
    return m.Resize(x, "", factors, mode=pick(m, "nearest", "linear"))


def scaling_through_floats(m, x):
    sizes = m.Floor(m.Mul(m.Cast(m.Shape(x), to=1), [1.0, 1, 1.5, 1.25]))
    return m.Resize(x, "", "", m.Cast(sizes, to=7), mode="linear")


def fixed_resize(m, x):
    sizes = m.Concat(m.Slice(m.Shape(x), [0], [2]), [pick(m, 1, 6), 6], axis=0)
    return m.Resize(x, "", "", sizes, mode="linear", coordinate_transformation_mode="align_corners")


def shuffle(m, x):
    batch, height, width = (side(m, x, axis) for axis in (0, 2, 3))
    x = m.Reshape(x, listed(m, batch, 2, m.Div(side(m, x, 1), 2), height, width))
    return m.Reshape(m.Transpose(x, perm=[0, 2, 1, 3, 4]), listed(m, batch, -1, height, width))


def attention(m, x):
    tokens = m.Transpose(m.Reshape(x, [0, 0, -1]), perm=[0, 2, 1])
    wanted = listed(m, side(m, x, 0), -1, -1)
    ones = m.ConstantOfShape(m.Shape(wanted), value=numpy_helper.from_array(np.ones(1, np.int64)))
    wanted = m.Where(m.Equal(wanted, m.Mul(ones, -1)), ones, wanted)
    tokens = m.Concat(m.Expand(m.normal(1, 1, CHANNELS), wanted), tokens, axis=1)
    keys = m.Transpose(m.MatMul(tokens, m.normal(CHANNELS, CHANNELS) / 4), perm=[0, 2, 1])
    tokens = m.MatMul(m.Softmax(m.MatMul(tokens, keys), axis=-1), tokens)
    first = m.Reshape(m.Gather(tokens, pick(m, 0, -1), axis=1), [-1, CHANNELS, 1, 1])
    rest = m.Transpose(m.Slice(tokens, [1], [END], [1]), perm=[0, 2, 1])
    return m.Add(m.Reshape(rest, m.Shape(x)), first)


def positions(m, x):
    columns = m.Range(0.0, m.Cast(side(m, x, 3), to=1), 1.0)
    rows = m.Unsqueeze(m.Cast(m.Range(side(m, x, 2), 0, -1), to=1), [1])
    return m.Add(x, m.Mul(m.Sin(m.Add(rows, columns)), 0.5))


def averaging_by_hand(m, x):
    count = m.Cast(m.Mul(side(m, x, 2), side(m, x, 3)), to=1)
    return m.Sub(x, m.Div(m.ReduceSum(x, [2, 3]), count))


def padding_to_blocks(m, x):
    below, right = (m.Mod(m.Sub(2, m.Mod(side(m, x, axis), 2)), 2) for axis in (2, 3))
    x = m.Pad(x, listed(m, 0, 0, 0, 0, 0, 0, below, right))
    x = m.conv(m.SpaceToDepth(x, blocksize=2), 4 * CHANNELS, 4 * CHANNELS, (1, 1))
    return m.DepthToSpace(x, blocksize=2)


def cropping(m, x):
    half = listed(m, m.Div(m.Add(side(m, x, 2), 1), 2))
    cut = pick(m, ([0], half, [2]), ([-3], [END], [3]), ([0], [5], [2]), ([-1], [-END], [3], [-2]))
    return m.Slice(x, *cut)


def tiling(m, x):
    return pick(m, lambda: m.Tile(x, [1, 1, 2, 1]), lambda: m.Concat(x, m.Neg(x), axis=3))()


def swapping(m, x):
    """At a batch and a height of 1, none of this moves anything."""
    flat = m.Reshape(m.Transpose(x, perm=[2, 1, 0, 3]), m.Shape(x))
    return m.Add(flat, m.normal(CHANNELS, 1, 1))


def folding_the_batch(m, x):
    tall = m.Reshape(m.conv(x, CHANNELS, CHANNELS), listed(m, 1, CHANNELS, -1, side(m, x, 3)))
    return m.Relu(m.Mul(tall, m.normal(CHANNELS, 1, 1)))


def normalizing(m, x):
    return m.InstanceNormalization(x, m.normal(CHANNELS), m.normal(CHANNELS), epsilon=0.1)


STEPS = (
    *(convolution, transposed_convolution, pool, excitation, pyramid, scaling, fixed_resize),
    *(scaling_through_floats, shuffle, attention, positions, averaging_by_hand, padding_to_blocks),
    *(cropping, tiling, swapping, folding_the_batch, normalizing),
)


def open_graph(folder, seed, steps=None):
    """The path of a model whose input is (batch, 3, height, width)."""
    m = Model(seed=seed)
    x = m.conv(m.input(["batch", 3, "height", "width"]), 3, CHANNELS)
    for step in steps or [pick(m, *STEPS) for _ in range(4)]:
        x = step(m, x)
    return m.save(folder, m.conv(x, CHANNELS, 2, (1, 1)))
