"""Random convolutions, and a way to choose the method that runs them."""

from contextlib import suppress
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
)
from tidl.backends.acc.conv import lowering as convolution
from tidl.graph import ops
from tidl.graph.ops.window import surplus


def random_weights(rng, shape, largest):
    style = pick(rng, ("uniform", "uniform", "sparse", "extreme", "outliers"))
    weights = rng.integers(-min(largest + 1, 128), min(largest, 127) + 1, shape)
    if style == "sparse":
        weights *= rng.random(shape) < pick(rng, (0.0, 0.1, 0.3))
    elif style == "extreme":
        weights = rng.choice((-largest, largest), shape)
    elif style == "outliers":
        weights = np.where(
            rng.random(shape) < 0.02, rng.integers(-largest, largest, shape), weights
        )
    return ops.narrow_weights(weights)


def random_window(rng):
    def pair(choices):
        first = pick(rng, choices)
        return first, first if rng.random() < 0.7 else pick(rng, choices)

    kernel, dilations = pair((1, 1, 2, 3, 3, 3, 4, 5, 7)), pair((1, 1, 1, 2, 3))
    pads = tuple(int(pad) for pad in rng.integers(0, 4, 4))
    if rng.random() < 0.6:
        pads = (
            tuple((side - 1) * step // 2 for side, step in zip(kernel, dilations, strict=True)) * 2
        )
    return ops.Window(kernel, pair((1, 1, 1, 2, 2, 3, 4)), dilations, pads)


def random_convolution(rng, kind, largest=None):
    window, last = random_window(rng), bool(rng.integers(2))
    groups = pick(rng, (1, 1, 1, 2, 4))
    inputs, outputs = (pick(rng, CHANNELS[: 23 if groups == 1 else 14]) for _ in range(2))
    if kind in ("depthwise 3x3", "depthwise 5x5", "depthwise 7x7"):
        side, stride = int(kind[-1]), 1 if "7" in kind else pick(rng, (1, 2))
        dilations = window.dilations if stride == 1 else (1, 1)
        window = ops.Window((side, side), (stride, stride), dilations, window.pads)
    elif kind == "narrow":
        groups, inputs, outputs = 1, pick(rng, (4, 12, 16)), pick(rng, (3, 16, 24, 32, 80, 96))
        kernel, strides = (pick(rng, (1, 3)), 3), (pick(rng, (1, 2)), 1)
        window = ops.Window(kernel, strides, (1, 1), window.pads)
    if kind.startswith("depthwise"):
        groups, inputs, outputs = pick(rng, CHANNELS), 1, 1
    elif kind == "winograd":
        groups, window = 1, replace(window, kernel=(3, 3), strides=(1, 1))
    elif kind != "narrow" and rng.random() < 0.15:
        groups, inputs, outputs = pick(rng, CHANNELS[:14]), 1, pick(rng, (1, 2, 3))
    wide = (63, 64, 65, 130) if inputs * groups < 10 else ()
    wide = range(16, 50) if kind == "narrow" else wide
    size = [int(rng.integers(1, 15)), pick(rng, (*range(1, 18), 24, *wide))]
    if kind == "transposed":
        out = [
            max(window.reach(a, size[a]) - 2 * window.pads[a] + rng.integers(3), 1) for a in (0, 1)
        ]
    else:
        size = [max(size[a], window.span(a) - window.pads[a] - window.pads[a + 2]) for a in (0, 1)]
        out = window.output_size(*size)
    batch = pick(rng, (1, 1, 1, 2))

    def shape(channels, sides):
        return (batch, *sides, channels) if last else (batch, channels, *sides)

    source = byte_tensor(rng, "x", shape(inputs * groups, size))
    output = byte_tensor(rng, "y", shape(outputs * groups, out))
    largest = largest or pick(rng, (127, 127, 185, 500))
    weights = random_weights(rng, (outputs * groups, inputs, *window.kernel), largest)
    typical = 150 * np.sqrt((weights.astype(float) ** 2).sum() / len(weights)) + 1
    op = ops.Convolution(
        weights=weights,
        bias=rng.integers(-typical, typical, len(weights)),
        requantization=random_requantization(rng, len(weights), typical, output),
        window=window,
        groups=groups,
        channels_last=last,
        transposed=kind == "transposed",
        extra=surplus(out, window.spread_size(*size)) if kind == "transposed" else (0, 0),
    )
    return op, source, output


class NotOffered(Exception):
    pass


def force(monkeypatch, name):
    """Leave the planner only the named method. It raises NotOffered where that does not apply."""
    every = convolution.METHODS

    def only(problem, target):
        offered = [m for methods in every for m in methods(problem, target) if m.name == name]
        if not offered:
            raise NotOffered(name)
        return offered

    monkeypatch.setattr(convolution, "METHODS", (only,))
    monkeypatch.setattr(convolution, "_scales_channels", lambda _: False)


def assert_exact_by(kernel, isa, count, draw):
    """`count` random networks run this kernel, exactly. Those that it refuses are drawn again."""
    ran, wanted = 0, len(seeds(count))
    for seed in range(2 * wanted + 5):
        rng = np.random.default_rng(seed)
        with suppress(NotOffered):
            assert f"{kernel} ({isa})" in assert_exact(draw(rng), rng, isa)
            ran += 1
        if ran == wanted:
            return
    pytest.fail(f"only {ran} networks ran {kernel}")


def random_layer(rng, kind, largest=None):
    op, source, output = random_convolution(rng, kind, largest)
    return network_of((op, [source], [output]))
