"""Random whole graphs. Each step takes an image and adds a few nodes.

Every step is continuous, so that a rounding which falls the other way changes little.
"""

from contextlib import suppress

import numpy as np

from tests.fuzz.graphs.growing import Graph, Unfit

STEPS = []


def step(weight=1):
    def register(function):
        STEPS.append((function, weight))
        return function

    return register


def random_graph(seed):
    """The graph, which knows its tensors' values for one frame, and its model."""
    g = Graph(seed)
    # With only some of the steps, a graph repeats them, and so meets the passes that fuse chains.
    chosen = [x for x, weight in STEPS if x is convolution or g.chance(0.5) for _ in range(weight)]
    count, made = g.between(2, 12), []
    while len(made) < count:
        with suppress(Unfit):
            made.append(g.pick(*chosen)(g, g.images[-1] if g.chance(0.75) else g.pick(*g.images)))
            g.images += made[-1:] if len(g.shape(made[-1])) == 4 else []
    read = {name for node in g.nodes for name in node.input}
    outputs = [name for name in made if g.chance(0.1 if name in read else 0.7)]
    return g, g.finish(list(dict.fromkeys([made[-1], *outputs])))


def bias(g, count):
    return [g.normal(count, deviation=0.3)] if g.chance(0.8) else []


def mixed(g, x, channels):
    """A convolution that keeps the image's size."""
    depth, side = g.shape(x)[1], g.pick(1, 1, 3)
    weights = g.weights(depth * side * side, channels, depth, side, side)
    return g.Conv(x, weights, *bias(g, channels), pads=[side // 2] * 4)


def partner(g, x, free_axis=None):
    """An earlier image whose other axes are those of `x`, or else a new branch."""
    kept = [axis for axis in range(4) if axis != free_axis]
    fitting = [y for y in g.images if all(g.shape(x)[at] == g.shape(y)[at] for at in kept)]
    fitting = [y for y in fitting if y != x or g.chance(0.2)]
    if fitting and g.chance(0.75):
        return g.pick(*fitting)
    return mixed(g, x, g.channels() if free_axis == 1 else g.shape(x)[1])


def either_way(g, first, second):
    return (first, second) if g.chance(0.5) else (second, first)


@step(12)
def convolution(g, x):
    depth, side, dilation = g.shape(x)[1], g.pick(1, 1, 3, 3, 3, 5, 7), g.pick(1, 1, 1, 2)
    kernel, strides, dilations = [side] * 2, [g.pick(1, 1, 2)] * 2, [dilation] * 2
    pads = {"pads": [side // 2 * dilation] * 4}
    if g.chance(0.4):
        kernel, strides, dilations = (g.between(1, most, 2) for most in (5, 3, 2))
        automatic = {"auto_pad": g.pick("VALID", "SAME_UPPER", "SAME_LOWER")}
        pads = g.pick({"pads": g.between(0, 3, 4)}, automatic)
    groups = g.pick(1, 1, 1, depth, depth, g.divisor(depth))
    channels = g.channels() if groups == 1 else groups * g.pick(1, 1, 1, 2, 3)
    filters = (depth // groups, *kernel)
    operands = (g.weights(np.prod(filters), channels, *filters), *bias(g, channels))
    y = g.Conv(x, *operands, group=groups, strides=strides, dilations=dilations, **pads)
    y = batch_norm(g, y) if g.chance(0.2) else y
    return activation(g, y) if g.chance(0.6) else y


@step()
def transposed(g, x):
    depth, kernel, strides = g.shape(x)[1], g.between(1, 4, 2), g.between(1, 3, 2)
    groups, each = g.pick(1, 1, depth, g.divisor(depth)), g.pick(1, 2, 5)
    return g.ConvTranspose(
        x,
        g.weights(2 * depth / groups, depth, each, *kernel),
        *bias(g, groups * each),
        group=groups,
        strides=strides,
        dilations=[g.pick(1, 1, 2), 1],
        pads=[g.between(0, side // 2) for side in kernel * 2],
        output_padding=[g.between(0, stride - 1) for stride in strides],
    )


@step()
def batch_norm(g, x):
    return g.batch_norm(x, g.shape(x)[1])


@step(2)
def activation(g, x):
    plain = ("Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "LeakyRelu", "Abs", "Neg", "Identity")
    rare = ("Elu", "Selu", "Softplus", "Softsign", "Mish", "Erf", "Sin", "Exp")
    return g.pick(
        *[lambda: g.Relu(x)] * 5,
        *[lambda: getattr(g, g.pick(*plain))(x)] * 3,
        lambda: getattr(g, g.pick(*rare))(x),
        lambda: g.Clip(x, *g.pick((0.0, 6.0), (-1.0, 1.0), (0.25, 2.0))),
        lambda: g.Mul(x, g.Sigmoid(x)),
        lambda: g.PRelu(x, g.uniform(-0.2, 0.5, g.shape(x)[1], 1, 1)),
        lambda: g.Gelu(x, approximate=g.pick("none", "tanh")),
        lambda: g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)), 0.5),
    )()


@step(3)
def pool(g, x):
    kernel = [g.between(1, min(side, 5)) for side in g.shape(x)[2:]]
    window = {"kernel_shape": kernel, "strides": g.between(1, 3, 2), "ceil_mode": g.pick(0, 0, 1)}
    window["pads"] = [g.between(0, side // 2) for side in kernel * 2]
    if g.chance(0.5):
        return g.MaxPool(x, **window)
    return g.AveragePool(x, count_include_pad=g.pick(0, 1), **window)


@step(5)
def join(g, x):
    pair = either_way(g, x, partner(g, x))
    y = g.pick(
        *[lambda: g.Add(*pair)] * 4,
        *[lambda: getattr(g, g.pick("Sub", "Mul", "Max", "Min"))(*pair)] * 3,
        lambda: getattr(g, g.pick("Sum", "Mean"))(*pair, partner(g, x)),
        lambda: g.Where(g.Greater(*pair), *pair),
        lambda: g.Div(pair[0], g.Add(g.Abs(pair[1]), 1.0)),
    )()
    return g.Relu(y) if g.chance(0.4) else y


@step(2)
def with_a_constant(g, x):
    shape = [g.pick(1, side) for side in g.shape(x)][g.between(0, 4) :]
    value, operator = g.uniform(0.5, 1.5, *shape), g.pick("Add", "Sub", "Mul", "Div")
    operands = (x, value) if operator == "Div" else either_way(g, x, value * g.pick(1, 1, -1))
    return getattr(g, operator)(*operands)


@step(2)
def broadcast(g, x):
    y = g.pick(*g.images)
    if g.chance(0.2):
        return g.Expand(y, g.shape(x))
    return getattr(g, g.pick("Add", "Sub", "Mul", "Max"))(*either_way(g, x, y))


@step(2)
def gate(g, x):
    if g.chance(0.5):
        summary = mixed(g, g.pick(g.GlobalAveragePool, g.GlobalMaxPool)(x), g.shape(x)[1])
    else:
        reduce = g.pick(g.ReduceMean, g.ReduceMax, g.ReduceMin, g.ReduceSum, g.ReduceL2)
        summary = reduce(x, g.pick([0], [1], [2], [3], [2, 3], [1, 3]))
    g.images.append(summary)
    return g.pick(g.Mul, g.Mul, g.Add)(*either_way(g, x, g.Sigmoid(summary)))


@step(5)
def concatenation(g, x):
    axis = g.pick(1, 1, 1, 1, 0, 2, 3)
    pieces = [x, *(partner(g, x, axis) for _ in range(g.between(1, 3)))]
    return g.Concat(*map(str, g.random.permutation(pieces)), axis=axis)


@step(3)
def split(g, x):
    axis = g.pick(1, 1, 1, 1, 0, 2, 3)
    side = g.shape(x)[axis]
    sizes = np.diff(sorted({0, side, *g.pick([side // 2], g.between(1, side, 2))}))
    if len(sizes) < 2:
        raise Unfit
    pieces = g.Split(x, sizes, axis=axis, outputs=len(sizes))
    g.images += pieces
    if g.chance(0.5):
        return g.pick(*pieces)
    pieces = [mixed(g, y, g.shape(y)[1]) if g.chance(0.5) else y for y in pieces]
    y = g.Concat(*pieces[:: g.pick(1, -1)], axis=axis)
    return shuffle(g, y) if g.chance(0.5) else y


@step(3)
def cut(g, x):
    cuts = []
    for axis in g.pick([1], [1], [0], [2], [3], [2, 3], [1, 3]):
        side, stride = g.shape(x)[axis], g.pick(1, 1, 1, 2, 3, -1, -2)
        low, high = g.between(0, side // 2), g.pick(side, g.between(side // 2, side))
        cuts.append(
            (low, high, axis, stride) if stride > 0 else (high, low - 1 - side, axis, stride)
        )
    return g.Slice(x, *zip(*cuts, strict=True))


@step(2)
def transpose(g, x):
    order = g.pick([0, 1, 3, 2], [0, 2, 3, 1], [0, 3, 1, 2], g.random.permutation(4).tolist())
    y = g.Transpose(x, perm=order)
    return g.Transpose(activation(g, y), perm=np.argsort(order).tolist()) if g.chance(0.4) else y


@step()
def shuffle(g, x):
    batch, channels, *size = g.shape(x)
    groups = g.Reshape(x, [batch, g.divisor(channels), -1, *size])
    return g.Reshape(g.Transpose(groups, perm=[0, 2, 1, 3, 4]), g.shape(x))


@step()
def reshape(g, x):
    n, c, h, w = g.shape(x)
    return g.Reshape(
        x, g.pick([n, c, w, h], [n, -1, 1, w], [n, c, -1, 1], [1, -1, h, w], [n, h, c, w])
    )


@step(2)
def resize(g, x):
    conventions = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    rule = {"mode": g.pick("nearest", "nearest", "linear", "linear", "cubic")}
    rule["coordinate_transformation_mode"] = g.pick(*conventions)
    rule["nearest_mode"] = g.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    if g.chance(0.4):
        return g.Resize(x, "", "", [*g.shape(x)[:2], *g.shape(g.pick(*g.images))[2:]], **rule)
    factors = [g.pick(2.0, 2.0, 3.0, 0.5, 1.3, 1.0) for _ in range(g.pick(1, 2))]
    return g.Resize(x, "", [1, 1, factors[0], factors[-1]], **rule)


@step()
def sample(g, x):
    grid = g.uniform(-1.2, 1.2, g.shape(x)[0], *g.between(1, 9, 2), 2)
    padding = g.pick("zeros", "border", "reflection")
    return g.GridSample(x, grid, align_corners=g.pick(0, 1), padding_mode=padding)


@step(2)
def pad(g, x):
    mode, first = g.pick("constant", "constant", "reflect", "edge", "wrap"), g.pick(1, 2, 2, 2)
    most = [min(2, side - 1) * (axis >= first) for axis, side in enumerate(g.shape(x))]
    y = g.Pad(x, [g.between(0, n) for n in most * 2], g.pick(0.0, 0.0, 0.5), mode=mode)
    return g.pick(convolution, pool)(g, y) if g.chance(0.7) else y


@step()
def blocks(g, x):
    if g.chance(0.5):
        return g.SpaceToDepth(x, blocksize=2)
    return g.DepthToSpace(x, blocksize=2, mode=g.pick("DCR", "CRD"))


@step()
def gather(g, x):
    axis = g.between(1, 3)
    side = g.shape(x)[axis]
    return g.pick(
        lambda: g.Gather(x, g.between(-side, side - 1, g.between(1, side + 1)), axis=axis),
        lambda: g.GatherElements(x, g.between(0, side - 1, g.shape(x)), axis=axis),
        lambda: g.Tile(x, [1 + (at == axis) for at in range(4)]),
        lambda: g.TopK(x, [g.between(1, side)], axis=axis, largest=g.pick(0, 1), outputs=2)[0],
    )()


@step(2)
def normalize(g, x):
    channels, width = g.shape(x)[1], g.shape(x)[3]

    def affine(count):
        return g.uniform(0.5, 1, count), g.normal(count, deviation=0.2)

    # A large epsilon keeps a flat input from magnifying its rounding.
    return g.pick(
        lambda: g.InstanceNormalization(x, *affine(channels), epsilon=0.05),
        lambda: g.LayerNormalization(x, *affine(width), epsilon=0.05),
        lambda: g.GroupNormalization(
            x, *affine(channels), epsilon=0.05, num_groups=g.divisor(channels)
        ),
        lambda: g.pick(g.Softmax, g.LogSoftmax)(x, axis=g.between(1, 3)),
    )()


def dense(g, x, channels):
    depth = g.shape(x)[-1]
    y = g.MatMul(x, g.weights(depth, depth, channels))
    return g.Add(y, g.normal(channels, deviation=0.3)) if g.chance(0.8) else y


def attention(g, tokens):
    batch, count, depth = g.shape(tokens)
    heads = g.divisor(depth)
    queries, keys, values = (
        g.Transpose(g.Reshape(dense(g, tokens, depth), [batch, count, heads, -1]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = g.Mul(g.MatMul(queries, keys), (depth / heads) ** -0.5)
    scores = g.Add(scores, g.normal(count, count)) if g.chance(0.3) else scores
    heard = g.Transpose(g.MatMul(g.Softmax(scores), values), perm=[0, 2, 1, 3])
    return g.Reshape(heard, g.shape(tokens))


@step(3)
def transformer(g, x):
    batch, depth, *size = g.shape(x)
    y = tokens = g.Transpose(g.Reshape(x, [batch, depth, -1]), perm=[0, 2, 1])
    if g.chance(0.5):
        y = g.LayerNormalization(y, g.uniform(0.5, 1, depth), *bias(g, depth), epsilon=0.05)
    y = attention(g, y) if g.chance(0.6) else g.Gelu(dense(g, y, g.channels()))
    y = g.Add(tokens, dense(g, y, depth)) if g.chance(0.7) else y
    return g.Reshape(g.Transpose(y, perm=[0, 2, 1]), [batch, -1, *size])


@step()
def product(g, x):
    y = partner(g, x)
    if g.chance(0.5):
        return g.Div(g.Einsum(x, y, equation="nchw,nciw->nchi"), float(g.shape(x)[3]))
    return g.Div(g.MatMul(g.Transpose(x, perm=[0, 1, 3, 2]), y), float(g.shape(x)[2]))


@step()
def signal(g, x):
    (batch, depth, *size), channels = g.shape(x), g.channels()
    taps, dilation = g.pick(1, 3, 9), g.pick(1, 1, 2, 8)
    operands = (g.weights(depth * taps, channels, depth, taps), *bias(g, channels))
    causal = {"dilations": [dilation], "pads": [dilation * (taps - 1), 0]}
    y = g.Conv(g.Reshape(x, [batch, depth, -1]), *operands, **causal)
    y = g.pick(g.MaxPool, g.AveragePool)(y, kernel_shape=[3], pads=[1, 1]) if g.chance(0.4) else y
    return g.Reshape(y, [batch, -1, *size])


@step()
def classes(g, x):
    y, count = g.Flatten(g.GlobalAveragePool(x) if g.chance(0.5) else x), g.channels()
    depth = g.shape(y)[1]
    y = g.Gemm(y, g.weights(depth, count, depth), *bias(g, count), transB=1)
    return g.Softmax(y) if g.chance(0.4) else y


@step()
def boxes(g, x):
    heads = (g.Transpose(mixed(g, y, 6), perm=[0, 2, 3, 1]) for y in (x, *g.images[-2:]))
    return g.Concat(*(g.Reshape(y, [0, -1, 2]) for y in heads), axis=1)
