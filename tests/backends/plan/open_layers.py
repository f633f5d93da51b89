"""More steps for `open_graph`, which reach the lowerings that its own steps leave out."""

import numpy as np

from tests.formats.onnx.open_graphs import CHANNELS, END, listed, pick, side

_AXES = ([0], [1], [2], [3], [2, 3], [1, 2], [0, 2, 3], [1, 2, 3])


def bottleneck(m, x):
    """Wide enough for Winograd and for every depthwise kernel."""
    wide, kernel = pick(m, 16, 33, 64), pick(m, (3, 3), (3, 3), (5, 5), (1, 3), (1, 1))
    y = m.Relu(m.conv(x, CHANNELS, wide, (1, 1)))
    group = pick(m, 1, wide, wide, 3 if wide == 33 else 4)
    y = m.Add(y, m.conv(y, wide, wide, kernel, group))
    return m.conv(m.HardSwish(y), wide, CHANNELS, strides=pick(m, [1, 1], [2, 2]))


def pruned(m, x):
    weights = m.normal(32, 32, 3, 3) * (m.random.random((32, 32, 3, 3)) < 0.03)
    reach = pick(m, 1, 2)
    y = m.Conv(m.conv(x, CHANNELS, 32), weights, pads=[reach] * 4, dilations=[reach] * 2)
    return m.conv(m.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1), 32, CHANNELS)


def branches(m, x):
    left, right = m.Split(m.conv(x, CHANNELS, 2 * CHANNELS), axis=1, outputs=2)
    joined = m.Concat(left, m.Relu(m.conv(right, CHANNELS, CHANNELS)), x, axis=1)
    return m.conv(joined, 3 * CHANNELS, CHANNELS, (1, 1))


def joining(m, x):
    return m.Concat(m.conv(x, CHANNELS, CHANNELS), m.Tanh(x), axis=pick(m, 0, 2, 3))


def reducing(m, x):
    fold = pick(m, m.ReduceMean, m.ReduceMean, m.ReduceMax, m.ReduceL2)
    return pick(m, m.Add, m.Mul, m.Max, m.Sub)(x, fold(x, axes=pick(m, *_AXES)))


def outer_sum(m, x):
    return m.Add(m.ReduceMean(x, axes=[2]), m.ReduceMax(x, axes=[pick(m, 0, 3)]))


def softmax(m, x):
    return pick(m, m.Softmax, m.Softmax, m.LogSoftmax)(x, axis=pick(m, 0, 1, 2, 3))


def layer_norm(m, x):
    rows = m.LayerNormalization(m.Transpose(x, perm=[0, 2, 3, 1]), *m.normal(2, CHANNELS))
    rows = m.Add(rows, m.MatMul(rows, m.normal(CHANNELS, CHANNELS)))
    return m.Transpose(rows, perm=[0, 3, 1, 2])


def group_norm(m, x):
    groups = m.InstanceNormalization(m.Reshape(x, [0, 2, -1]), *m.normal(2, 2), epsilon=0.1)
    return m.Mul(m.Reshape(groups, m.Shape(x)), m.normal(CHANNELS, 1, 1))


def heads(m, x):
    scores = m.Mul(m.MatMul(x, m.Transpose(x, perm=[0, 1, 3, 2])), 0.25)
    return m.MatMul(m.Softmax(scores, axis=-1), m.Relu(x))


def masked_heads(m, x):
    keys = m.Transpose(x, perm=[0, 1, 3, 2])
    scores = m.Add(m.Mul(m.MatMul(x, keys), 0.25), m.normal(CHANNELS, 1, 1))
    padding = m.ReduceMean(keys, axes=pick(m, [2], [1, 2]))
    if pick(m, True, False):
        scores = m.Where(m.Greater(padding, 0.0), scores, -9.0)
    weights = m.Softmax(m.Add(scores, padding), axis=-1)
    turned = m.MatMul(m.Relu(keys), m.Transpose(weights, perm=[0, 1, 3, 2]))
    return m.Transpose(turned, perm=[0, 1, 3, 2])


def patches(m, x):
    wide = m.conv(m.Resize(x, "", [1.0, 1, 2, 2]), CHANNELS, 16)
    sides = (side(m, x, 2), 2, side(m, x, 3), 2)
    cut = m.Transpose(m.Reshape(wide, listed(m, -1, *sides)), perm=[0, 1, 3, 2, 4])
    cut = m.Transpose(m.Reshape(cut, listed(m, -1, 16, *sides[::2], 4)), perm=[0, 4, 2, 3, 1])
    return m.ReduceMax(cut, axes=[4], keepdims=0)


def turning(m, x):
    return m.Transpose(x, perm=pick(m, [0, 1, 3, 2], [2, 1, 0, 3], [3, 1, 2, 0]))


def padding(m, x):
    return m.Pad(x, [0, 0, 1, 0, 0, 0, 2, 1], mode=pick(m, "constant", "edge"))


def cubic(m, x):
    return m.Resize(x, "", [1.0, 1, 1.5, 2], mode="cubic")


def sampling(m, x):
    grid = m.Transpose(m.Tanh(m.conv(x, CHANNELS, 2)), perm=[0, 2, 3, 1])
    return m.GridSample(x, grid, padding_mode=pick(m, "zeros", "border"))


def ranking(m, x):
    axis = pick(m, 2, 3)
    return m.TopK(x, listed(m, m.Div(m.Add(side(m, x, axis), 1), 2)), axis=axis, outputs=2)[0]


def gathering(m, x):
    axis = pick(m, 1, 2, 3)
    best = m.GatherElements(x, m.ArgMax(x, axis=axis), axis=axis)
    return m.Sub(m.Gather(x, np.array([3, 0, 2, 1]), axis=1), best)


def selecting(m, x):
    mirrored = m.Slice(x, [-1], [-END], [pick(m, 0, 2, 3)], [-1])
    return m.Where(m.Greater(x, mirrored), m.Cos(x), m.PRelu(x, m.normal(CHANNELS, 1, 1)))


LAYERS = (
    *(bottleneck, pruned, branches, joining, reducing, outer_sum, softmax, layer_norm, group_norm),
    *(
        heads,
        masked_heads,
        patches,
        turning,
        padding,
        cubic,
        sampling,
        ranking,
        gathering,
        selecting,
    ),
)
