"""The layers without weights against the reference, on every instruction set."""

from dataclasses import replace

import numpy as np
import pytest

from tests.backends.layers import (
    CHANNELS,
    assert_exact,
    byte_tensor,
    network_of,
    pick,
    random_requantization,
    seeds,
    values_for,
)
from tidl.backends.plan import machine
from tidl.backends.settings import instruction_sets
from tidl.graph import ops
from tidl.graph.errors import TidlError
from tidl.graph.ops.window import surplus
from tidl.graph.tensor import Tensor

SIDES = (1, 2, 3, 4, 5, 15, 16, 17, 33)


def random_shape(rng):
    shape = [pick(rng, SIDES[:7]) for _ in range(rng.integers(0, 4))]
    shape.insert(rng.integers(len(shape) + 1), pick(rng, CHANNELS))
    return tuple(shape)


def random_image(rng):
    last, sides = bool(rng.integers(2)), (pick(rng, SIDES), pick(rng, (*SIDES, 64, 65, 131)))
    batch, channels = pick(rng, (1, 1, 2)), pick(rng, CHANNELS)

    def shape(size):
        return (batch, *size, channels) if last else (batch, channels, *size)

    return byte_tensor(rng, "x", shape(sides)), last, sides, shape


def like(tensor, shape, name="y"):
    return replace(tensor, name=name, shape=tuple(shape))


def pointwise(rng):
    source = byte_tensor(rng, "x", random_shape(rng))
    op = ops.Pointwise(pick(rng, ("identity", "sigmoid", "hard_swish", "tanh")))
    return network_of((op, [source], [byte_tensor(rng, "y", source.shape)]))


def conversion(rng):
    stored = replace(byte_tensor(rng, "q", random_shape(rng)), scale=pick(rng, (0.5, 0.037)))
    real, again = (Tensor(name, stored.shape, np.float32) for name in "xy")
    op = pick(rng, (ops.Pointwise("identity"), ops.Pointwise("round_away", (stored.scale,))))
    steps = (op, [real], [stored]), (ops.Pointwise("identity"), [stored], [again])
    special = [np.nan, np.inf, -np.inf, 3e38, 0.25, -0.25, 0.75, 1.25, 0.24999999, -0.0]
    frame = np.where(
        rng.random(real.shape) < 0.3, rng.choice(special, real.shape), values_for(rng, real)
    )
    return network_of(*steps, outputs=("q", "y")), [frame.astype(np.float32)]


def elementwise(rng):
    shape, count = random_shape(rng), pick(rng, (2, 2, 2, 3))
    shapes = [shape] + [
        [side if rng.random() < 0.7 else 1 for side in shape] for _ in range(count - 1)
    ]
    inputs = [byte_tensor(rng, f"x{at}", shapes[at]) for at in rng.permutation(count)]
    output = byte_tensor(rng, "y", shape)
    function = pick(rng, ("add", "add", "subtract", "multiply", "maximum", "minimum", "prelu"))
    if function == "prelu":
        op, inputs = (
            ops.Elementwise(function),
            [byte_tensor(rng, f"x{at}", shapes[at]) for at in (0, 1)],
        )
    elif function == "multiply":
        op = ops.Elementwise(
            function, (1,) * count, random_requantization(rng, 1, 90**count, output)
        )
    else:
        gains = tuple(pick(rng, (1, 256, 12345, 32767, 32768, 900_000)) for _ in inputs)
        op = ops.Elementwise(
            function, gains, random_requantization(rng, 1, 150 * max(gains), output)
        )
    constants = {"x1": values_for(rng, next(t for t in inputs if t.name == "x1"))}
    return network_of((op, inputs, [output]), constants=pick(rng, (None, constants)))


def real_sum(rng):
    inputs = [byte_tensor(rng, name, (256, 256)) for name in "ab"]
    op = ops.Elementwise(pick(rng, ("add", "subtract")))
    pairs = np.meshgrid(*(tensor.every_value() for tensor in inputs))
    return network_of((op, inputs, [byte_tensor(rng, "y", (256, 256))])), list(pairs)


def pooling(rng):
    while True:
        source, last, sides, shape = random_image(rng)
        kernel, strides, dilations = (
            tuple(int(v) for v in rng.integers(1, top, 2)) for top in (6, 4, 3)
        )
        window = ops.Window(
            kernel, strides, dilations, tuple(int(v) for v in rng.integers(0, 3, 4))
        )
        window = pick(rng, (window, window, ops.Window((2, 2), (2, 2))))
        size = [max(side + int(rng.integers(2)), 1) for side in window.output_size(*sides)]
        op, output = ops.MaxPool(window, last), like(source, shape(size))
        if rng.random() < 0.5:
            op = ops.AveragePool(
                window, last, bool(rng.integers(2)), pick(rng, list(ops.Averaging))
            )
            if op.averaging is ops.Averaging.RESCALED:
                output = byte_tensor(rng, "y", output.shape)
        op = replace(op, extra=surplus(size, window.output_size(*sides)))
        try:
            return network_of((op, [source], [output]))
        except TidlError:
            continue  # a window missed the image


def reduction(rng):
    source = byte_tensor(rng, "x", pick(rng, (random_shape(rng), (2, 300, 17), (1, 5, 2100))))
    rank = len(source.shape)
    axes = tuple(sorted(int(a) for a in rng.choice(rank, rng.integers(1, rank + 1), replace=False)))
    output = byte_tensor(rng, "y", [1 if at in axes else n for at, n in enumerate(source.shape)])
    gain = pick(rng, (1, 83))
    requantization = random_requantization(rng, 1, 150 * gain * source.size // output.size, output)
    return network_of(
        (ops.Reduce("mean", axes, gain, requantization, keep_axes=True), [source], [output])
    )


def argmax(rng):
    source = byte_tensor(rng, "x", pick(rng, (random_shape(rng), (2, 300, 17), (1, 256, 2100))))
    axis = int(rng.integers(len(source.shape)))
    dtype = pick(rng, (np.int32, np.int64, np.uint8)[: 2 + (source.shape[axis] <= 256)])
    output = Tensor("y", np.delete(source.shape, axis), dtype)
    return network_of((ops.ArgMax(axis), [source], [output]))


def softmax(rng):
    source = byte_tensor(rng, "x", pick(rng, (random_shape(rng), (1, 1001), (2, 257, 3))))
    op = ops.Softmax((int(rng.integers(len(source.shape))),), 1.5, round_down=bool(rng.integers(2)))
    output = pick(
        rng,
        (
            Tensor("y", source.shape, np.int8, 1 / 256, -128),
            Tensor("y", source.shape, np.uint8, 1 / 255),
        ),
    )
    return network_of((op, [source], [output]))


def resize(rng):
    source, last, sides, shape = random_image(rng)
    size = [pick(rng, (*SIDES, 2 * side, 4 * side, 11 * side - 3)) for side in sides]
    mode = "floor" if rng.random() < 0.3 else "linear"
    rules = (ops.Sampling(mode, size=count) for count in size)
    op = ops.Resize(*rules, last, pick(rng, list(ops.Blending)))
    return network_of((op, [source], [like(source, shape(size))]))


def one_movement(rng, source, name, constants):
    shape, rank = list(source.shape), len(source.shape)
    axis, inputs = int(rng.integers(rank)), [source]
    kind = pick(
        rng,
        ("transpose", "transpose", "reshape", "slice", "pad", "gather", "concat", "table", "split"),
    )
    if kind == "transpose":
        op = ops.Transpose(tuple(int(at) for at in rng.permutation(rank)))
        shape = [shape[at] for at in op.order]
    elif kind == "reshape":
        shape = [int(side) for side in rng.permutation(shape)]
        op = ops.Reshape(tuple(shape))
    elif kind == "slice":
        starts, steps = (
            [int(rng.integers(side)) for side in shape],
            [pick(rng, (1, 1, 2, -1)) for _ in shape],
        )
        op = ops.Slice(tuple((at, None, step) for at, step in zip(starts, steps, strict=True)))
        shape = [len(range(n)[at::step]) for n, at, step in zip(shape, starts, steps, strict=True)]
    elif kind == "pad":
        pads = tuple((int(rng.integers(3)), int(rng.integers(2))) for _ in shape)
        op = ops.Pad(pads, pick(rng, ("constant", "constant", "edge", "reflect")), 7)
        shape = [side + sum(pair) for side, pair in zip(shape, pads, strict=True)]
    elif kind == "gather":
        indices = rng.integers(-shape[axis], shape[axis], pick(rng, SIDES))
        constants[f"{name} at"], op, shape[axis] = indices, ops.Gather(axis), len(indices)
        inputs.append(Tensor(f"{name} at", indices.shape, np.int64))
    elif kind == "concat":
        other = byte_tensor(rng, f"{name} other", shape) if source.is_byte else source
        op, inputs, shape[axis] = ops.Concat(axis), [other, source], 2 * shape[axis]
    elif kind == "table" and source.is_byte:
        return ops.Pointwise("tanh"), inputs, [byte_tensor(rng, name, shape)]
    elif shape[axis] > 1:
        rest = like(source, [n if at != axis else 1 for at, n in enumerate(shape)], f"{name} rest")
        shape[axis] -= 1
        return ops.Split(axis, (1, shape[axis])), inputs, [rest, like(source, shape, name)]
    else:
        shape[axis] = 3
        op = ops.Broadcast(tuple(shape))
    return op, inputs, [like(source, shape, name)]


def movement_chain(rng):
    source = byte_tensor(rng, "x", random_shape(rng))
    source = pick(rng, (source, source, Tensor("x", source.shape, np.float32)))
    steps, constants = [], {}
    for at in range(rng.integers(1, 6)):
        steps.append(one_movement(rng, source, f"t{at}", constants))
        source = steps[-1][2][-1]
    return network_of(
        *steps,
        constants=constants,
        outputs=(source.name, *(t.name for t in pick(rng, steps)[2][: rng.integers(2)])),
    )


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize(
    ("build", "count"),
    [
        (pointwise, 15),
        (conversion, 20),
        (elementwise, 60),
        (real_sum, 10),
        (pooling, 60),
        (reduction, 30),
        (argmax, 25),
        (softmax, 20),
        (resize, 30),
        (movement_chain, 150),
    ],
)
def test_matches_the_reference(monkeypatch, isa, build, count):
    monkeypatch.setattr(machine, "_SMALLEST_PART_CYCLES", 1)
    for seed in seeds(count):
        rng = np.random.default_rng(seed)
        case = build(rng)
        network, frames = case if isinstance(case, tuple) else (case, None)
        assert_exact(network, rng, isa, frames)
