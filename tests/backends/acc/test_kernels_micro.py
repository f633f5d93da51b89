"""Each microkernel, called directly, against its contract in microkernels.h worked out in NumPy."""

import faulthandler
import multiprocessing
import os
import signal
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from tests.backends.acc.descriptors import C, descriptor
from tests.backends.layers import GUARD, pick, seeds
from tidl._core.kernels import isa as extension

# What a microkernel that is not exact may read around its input. AddressSanitizer holds it to that.
MARGIN = 128
METHODS = ["FLOAT", "FIXED", "FIXED_SIGNED", "SCALAR"]
IS_SANITIZED = "TIDL_SANITIZER" in os.environ
every_method = pytest.mark.parametrize("method", METHODS)


@pytest.fixture(params=list(extension.DESCRIPTORS))
def isa(request):
    return descriptor(request.param)


@pytest.fixture
def rng(request):
    return np.random.default_rng(list(request.node.name.encode()))


def around(*edges):
    return sorted({1} | {edge + step for edge in edges for step in (-1, 0, 1)} - {0})


def sweep(rng, *axes):
    """Every combination, or six for each of TIDL_TEST_EXAMPLES."""
    cases = list(product(*axes))
    return [cases[at] for at in rng.permutation(len(cases))[: 6 * len(seeds(len(cases)))]]


def lengths(isa):
    width = isa.vector_bytes
    return around(width // 4, width // 2, width, 3 * width // 2, 2 * width)


def values(rng, shape, low=0, high=255, dtype=np.uint8):
    """Uniform values, only the extremes, or one extreme throughout."""
    style = rng.integers(5)
    if style < 3:
        return rng.integers(low, high + 1, shape).astype(dtype)
    return np.full(shape, rng.choice((low, high), shape if style == 3 else None), dtype)


def byte_weights(rng, isa, shape):
    weights = values(rng, shape, -128, 127, np.int16)
    if isa.clips_pairs:
        first = weights[..., ::2]
        weights[..., 1::2] = (first + weights[..., 1::2]).clip(-128, 128) - first
    return weights.astype(np.int8)


def placed(array, margin=MARGIN, alignment=1):
    """A copy between guard bytes."""
    room = np.full(array.nbytes + 2 * margin + alignment - 1, GUARD, np.uint8)
    start = margin + -(room.ctypes.data + margin) % alignment
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def blank(*shape, alignment=1):
    return placed(np.full(shape, GUARD, np.uint8), 2 * MARGIN + 1, alignment)


def assert_holds(target, wanted, spare=0):
    """Each row starts with the wanted bytes. Past `spare` more, every guard byte is intact."""
    wanted = np.ascontiguousarray(wanted).view(np.uint8)
    length = wanted.shape[-1]
    np.testing.assert_array_equal(target[..., :length], wanted)
    target[..., : length + spare] = GUARD
    assert (target.base == GUARD).all()


def rows_of(source, target):
    return C.Rows(
        source=source,
        target=target,
        source_stride=source.strides[0],
        target_stride=target.strides[0],
        rows=len(source),
        length=source.shape[1],
    )


def spaced(rng, rows, length, margin=MARGIN, gap=3):
    """Rows that lie apart. The last one ends where the margin starts."""
    flat = placed(values(rng, rows * (length + gap) - gap), margin)
    return np.lib.stride_tricks.as_strided(flat, (rows, length), (length + gap, 1))


def requantization(rng, method, sums, first=0, order=None):
    """A Requantization for sums of (..., channels) from channel `first` on, and its results.

    The microkernel holds channel `order[i]` at position i.
    """
    count = sums.shape[-1]
    reach = max(int(np.abs(sums).max()), 256)
    initial = rng.integers(-reach // 4, reach // 4, count)
    gains = rng.uniform(100, 127, count) / reach * pick(rng, (1, 1, 2))
    if rng.random() < 0.3 and reach < 2**22:
        # Every other unit of the first sums then shows, and the rest saturate.
        initial, gains = (
            rng.integers(200, size=count) - sums.reshape(-1, count)[0],
            gains * 0 + 0.49,
        )
    ties = rng.random() < 0.4
    gains = 2.0 ** np.floor(np.log2(gains)) if ties else gains
    fractions, exponents = np.frexp(gains / (1 + (gains >= 0.5)))
    multipliers, shifts = (fractions * 2**31).astype(np.int64), 31 - exponents.astype(np.int64)
    total = sums.astype(np.int64) + initial

    def held(per_channel, dtype):
        chosen = np.asarray(per_channel, dtype)[slice(None) if order is None else order]
        return np.concatenate((np.zeros(first, dtype), chosen, np.zeros(64, dtype)))

    if method == "FLOAT":
        offset = np.float32(3.25 * ties)
        steps = np.rint(total.astype(np.float32) * gains.astype(np.float32) + offset)
        own = {"scales": held(gains, np.float32), "offset": offset}
    elif method == "SCALAR":
        bias, slopes = rng.integers(-99, 99, count), rng.choice((256, 77, -300), count)
        total = np.where(total + bias < 0, (total + bias) * slopes >> 8, total + bias)
        steps = (total.clip(-reach // 2, reach) * multipliers + (1 << (shifts - 1))) >> shifts
        channels = list(zip(bias, slopes, multipliers, shifts, gains, strict=True))
        own = {"channels": held(channels, np.dtype("i8,i8,i8,i8,f8")), "rounding": C.ROUND_HALF_UP}
        own |= {"minimum": -reach // 2, "maximum": reach}
    else:
        nudges, scaled = (1 << (shifts - 1)) + (1 << 30), total * multipliers
        steps = (scaled - (method == "FIXED_SIGNED") * (scaled < 0) * 2**31 + nudges) >> shifts
        own = {"multipliers": held(multipliers, np.int32), "shifts": held(shifts - 32, np.int32)}
        own["even_nudges"], own["odd_nudges"] = (
            held(nudges, np.int64)[::2].copy(),
            held(nudges, np.int64)[1::2].copy(),
        )
    zero, low, high = pick(rng, ((0, 0, 255), (128, 0, 255), (255, 0, 255), (100, 20, 230)))
    own |= {"zero_point": zero, "low": low, "high": high, "initial": held(initial, np.int32)}
    packed = C.Requantization(method=getattr(C, f"REQUANT_{method}"), **own)
    return packed, (steps + zero).clip(low, high).astype(np.uint8)


def channel_block(rng, isa, kernel, pixels, channels, steps, largest=2047):
    """A ChannelBlock's inputs, and its sums for whole vectors of channels."""
    lanes, int16 = isa.vector_bytes // 4, kernel.endswith("int16")
    vectors = -(-channels // lanes)
    if kernel.startswith("dense"):
        depth, own = isa.int16_depth if int16 else isa.byte_depth, 0
    else:
        depth = own = 2 if int16 else 4
    shape = (steps, vectors * lanes, depth)
    starts, hops = rng.integers(50, size=pixels), rng.integers(50, size=steps)
    # Runs of adjacent steps, which may be read together.
    for step in np.flatnonzero(rng.random(steps - 1) < pick(rng, (0, 0.7, 1))):
        hops[step + 1] = hops[step] + depth
    reads = (starts[:, None] + hops)[..., None, None] + np.arange(depth)
    reads = reads + own * np.arange(vectors * lanes)[:, None]
    if int16:
        image = values(rng, reads.max() + 1, -largest, largest, np.int16)
        weights = values(rng, shape, -(2**15), 2**15 - 1, np.int16)
    else:
        image, weights = values(rng, reads.max() + 1), byte_weights(rng, isa, shape)
        if isa.widens and kernel == "dense_bytes":
            weights[..., 2::4], weights[..., 3::4] = (
                weights[..., at::4].clip(-127) for at in (2, 3)
            )
    couples = (
        kernel == "dense_bytes" and isa.clips_pairs and steps % 2 == 0 and pick(rng, (0, 1, 1))
    )
    if couples:
        quads = weights.reshape(steps // 2, 2, vectors * lanes * 2, 2)
        for sign in (1, -1):
            totals = (sign * quads.astype(int)).clip(0).sum((1, 3), keepdims=True)
            shrunk = np.trunc(quads * (128 / totals.clip(128)))
            quads[...] = np.where(np.sign(quads) == sign, shrunk, quads)
    seen = image[reads].astype(np.int64) - (0 if int16 else isa.input_offset)
    fields = {
        "input": placed(image),
        "weights": weights,
        "input_offsets": (starts * image.itemsize).astype(np.int32),
        "step_offsets": (hops * image.itemsize).astype(np.int32),
        "pixels": pixels,
        "steps": steps,
        "vectors": vectors,
        "channels": channels,
        "prefetches": pixels % 2,
        "couples": couples,
        "in_order": pick(rng, (0, 1)),
    }
    if kernel == "dense_bytes" and isa.byte_run:
        runs = weights.reshape(-1, lanes, depth // isa.byte_run, isa.byte_run)
        fields["weights"] = runs.swapaxes(1, 2).copy()
    if kernel.startswith("dense") and isa.gather:
        panels = blank(-(-pixels // 12) * 12 * -(-steps * depth * image.itemsize // 8) * 8)
        isa.gather(C.ChannelBlock(**fields), panels, not int16)
        fields["input"] = placed(panels, 0)
        assert_holds(panels, panels[:0], spare=len(panels))
    return fields, (seen * weights).sum((1, 3))


def row_offsets(target):
    return np.arange(len(target), dtype=np.int32) * target.shape[1]


def block_widths(isa):
    lanes = isa.vector_bytes // 4
    return around(*range(lanes, isa.block_vectors * lanes + 1, lanes))[:-1]


@every_method
@pytest.mark.parametrize(
    "kernel", ["dense_bytes", "dense_int16", "depthwise_bytes", "depthwise_int16"]
)
def test_channel_blocks(rng, isa, kernel, method):
    # Tiles have up to 8 pixels.
    for channels, pixels in sweep(rng, block_widths(isa), (*range(1, 14), 15, 16, 17)):
        fields, sums = channel_block(rng, isa, kernel, pixels, channels, pick(rng, (1, 2, 6, 9)))
        first, output = pick(rng, (0, 64)), blank(pixels, channels + 3)
        requant, wanted = requantization(rng, method, sums[:, :channels], first)
        fields |= {"output": output, "output_offsets": row_offsets(output), "channel": first}
        getattr(isa, kernel)(C.ChannelBlock(**fields, requant=requant))
        assert_holds(output, wanted)


def test_raw_sums_wrap_at_32_bits(rng, isa):
    for channels, pixels in sweep(rng, block_widths(isa), around(4, 6, 8)):
        fields, sums = channel_block(rng, isa, "dense_int16", pixels, channels, 9, 2**15 - 1)
        output = blank(pixels, 4 * sums.shape[1] + 3)
        isa.dense_int16(C.ChannelBlock(**fields, output=output, output_offsets=row_offsets(output)))
        assert_holds(output, sums.astype(np.int32))


@pytest.mark.parametrize("method", METHODS[:3])
@pytest.mark.parametrize(
    ("side", "stride", "height"), [(3, 1, 2), (3, 1, 1), (3, 2, 1), (5, 1, 1), (5, 2, 1), (7, 1, 1)]
)
def test_depthwise_sliding(rng, isa, side, stride, height, method):
    size, phases = isa.vector_bytes // (1 + isa.clips_pairs), 1 + ((side, stride) == (3, 1))
    if (isa.widens and height == 2) or (side > 3 and not isa.clips_pairs):
        pytest.skip("this set takes no such window")
    widths = (1, 2, 3, 6, 13)
    for channels, width, left in sweep(rng, (8, *around(size, 2 * size)), widths, range(side + 1)):
        outputs, fill = (left + width - 1) // stride + 1, pick(rng, (0, 7, 255))
        image = placed(values(rng, (7, width, channels + 3)))
        taps = values(rng, (side, side, channels), -128, 127, np.int8)
        if isa.widens:
            taps.reshape(9, -1)[1::2] = taps.reshape(9, -1)[1::2].clip(-127)
        padded = np.pad(image[..., :channels], ((0, 0), (left, 7), (0, 0)), constant_values=fill)
        seen = padded.astype(np.int64) - isa.input_offset
        sums = sum(
            seen[y : y + height, x::stride][:, :outputs] * taps[y, x]
            for y, x in np.ndindex(side, side)
        )
        # The zips deal runs of four channels out to the vectors of sums.
        runs = 4 * size // isa.vector_bytes
        order = sorted(range(-(-channels // size) * size), key=lambda c: (c // size, c // 4 % runs))
        order = np.minimum(order, channels - 1)
        weights = np.zeros((len(order) // size, phases, side, size, side + 1), np.int8)
        for row, y, x in np.ndindex(phases, side, side):
            weights[:, row, x, :, row + y] = taps[y, x, order].reshape(-1, size)
        if isa.widens:
            weights = taps[..., order].reshape(9, -1, size).swapaxes(0, 1).copy()
        elif isa.clips_pairs:
            weights = np.stack(np.split(weights.astype(np.int16), side // 2 + 1, -1), -3)
        requant, wanted = requantization(rng, method, sums, order=order)
        output = blank(height, outputs, channels + 5)
        row = C.DepthwiseRow(
            rows=tuple(each.ctypes.data for each in image),
            weights=weights,
            output=output,
            requant=requant,
            pixel_stride=channels + 3,
            output_stride=channels + 5,
            below=output.strides[0] * (height - 1),
            width=width,
            outputs=outputs,
            channels=channels,
            taps=side,
            stride=stride,
            left=left,
            fill=fill,
        )
        isa.depthwise_sliding(row)
        assert_holds(output, wanted)


@every_method
@pytest.mark.parametrize("blocks", [1, 3])
def test_sparse(rng, isa, blocks, method):
    size, channels = isa.vector_bytes, 3
    for pixels in around(*range(size, isa.pixel_vectors * size + 1, size))[:-1]:
        image = placed(values(rng, 99 + pixels))
        counts = rng.integers(4, size=(blocks, channels), dtype=np.int32)
        offsets = rng.integers(100, size=(counts.sum(), 4), dtype=np.int32)
        weights = byte_weights(rng, isa, offsets.shape)
        seen = image[offsets[..., None] + np.arange(pixels)].astype(np.int64) - isa.input_offset
        sums = np.zeros((channels, pixels), np.int64)
        owners = np.repeat(np.arange(counts.size) % channels, counts.ravel())
        np.add.at(sums, owners, (seen * weights[..., None]).sum(1))
        requant, wanted = requantization(rng, method, sums.T, first=5)
        quads = np.hstack((offsets, weights.view(np.int32)))
        output = blank(channels, pixels + 3)
        partial = blank(channels * -(-pixels // size) * size * 4, alignment=size)
        fields = {"input": image, "output": output, "output_stride": pixels + 3, "partial": partial}
        fields |= {"requant": requant, "pixels": pixels, "channel": 5, "channels": channels}
        for at in range(blocks):
            own = {"quads": quads[counts[:at].sum() :], "counts": counts[at]}
            isa.sparse(C.PixelBlock(**fields, **own, resumes=at > 0, finishes=at == blocks - 1))
        assert_holds(output, wanted.T)
        assert_holds(partial, partial[:0], spare=len(partial))


# B transposed, and 24 G with its last row quartered, of Lavin and Gray's F(4x4, 3x3).
INPUT_TRANSFORM = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
WEIGHT_TRANSFORM = np.array(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]]
)


def transformed(matrix, squares):
    return np.einsum("ay,bx,yxc->abc", matrix, matrix, squares).reshape(36, -1)


def addresses(rows):
    return np.array([row.ctypes.data for row in rows], np.uintp)


def test_winograd_input(rng, isa):
    for channels in lengths(isa):
        pixels, spare = spaced(rng, 36, channels), -2 * channels % isa.vector_bytes
        target = blank(36, 2 * channels + spare + 6)
        isa.winograd_input(addresses(pixels), channels, target, target.shape[1])
        wanted = transformed(INPUT_TRANSFORM, pixels.reshape(6, 6, -1))
        assert_holds(target, wanted.astype(np.int16), spare)


@every_method
def test_winograd_output_gives_the_plain_convolution(rng, isa, method):
    lanes = isa.vector_bytes // 4
    for channels in block_widths(isa):
        # As if from 64 equal input channels, which brings sums near their limit of 2^25.
        image = values(rng, (6, 6, channels), dtype=np.int64)
        taps = values(rng, (3, 3, channels), -227, 227, np.int64) * pick(rng, (1, 64))
        sums = sum(image[y : y + 4, x : x + 4] * taps[y, x] for y, x in np.ndindex(3, 3))
        products = np.zeros((36, isa.block_vectors * lanes), np.int32)
        products[:, :channels] = transformed(INPUT_TRANSFORM, image) * transformed(
            WEIGHT_TRANSFORM, taps
        )
        requant, wanted = requantization(rng, method, sums.reshape(16, -1), first=64)
        output, skipped = blank(16, channels + 3), rng.random(16) < 0.2
        wanted[skipped] = GUARD
        block = C.ChannelBlock(
            input=placed(products, alignment=isa.vector_bytes),
            output=output,
            output_offsets=np.where(skipped, np.int32(-1), row_offsets(output)),
            requant=requant,
            vectors=-(-channels // lanes),
            channel=64,
            channels=channels,
        )
        isa.winograd_output(block)
        assert_holds(output, wanted)


@pytest.mark.parametrize(
    ("kernel", "dtype"), [("interleave_bytes", "u1"), ("interleave_int16", "i2")]
)
def test_interleave(rng, isa, kernel, dtype):
    for length in lengths(isa):
        rows = [spaced(rng, 3, length) for _ in range(4 // np.dtype(dtype).itemsize)]
        spare = -4 * length % isa.vector_bytes
        target = blank(3, 4 * length + spare + 4)
        getattr(isa, kernel)(addresses(rows), rows_of(rows[0], target))
        assert_holds(target, np.stack(rows, -1).astype(dtype).reshape(3, -1), spare)


def test_widen(rng, isa):
    for length in lengths(isa):
        source, target = placed(values(rng, length)), blank(2 * length, alignment=2)
        isa.widen(source, target, length)
        assert_holds(target, source.astype(np.int16))


def test_copy_or_fill(rng, isa):
    for length in lengths(isa):
        source, spare = spaced(rng, 3, length), -length % isa.vector_bytes
        keep, target = placed(rng.choice(np.uint8([0, 255]), length)), blank(3, length + spare + 1)
        isa.copy_or_fill(rows_of(source, target), keep, 200)
        assert_holds(target, np.where(keep, source, np.uint8(200)), spare)


@pytest.mark.parametrize("step", [1, 2, 3])
def test_decimate(rng, isa, step):
    for length in lengths(isa):
        source, target = spaced(rng, 3, (length - 1) * step + 1), blank(3, length + 1)
        rows = rows_of(source, target)
        rows.length = length
        isa.decimate(rows, step)
        assert_holds(target, source[:, ::step])


def test_copy(rng, isa):
    for length, flip in product((*lengths(isa), *around(64), 150), (0, 128)):
        source, target = spaced(rng, 3, length, margin=0), blank(3, length + 1)
        isa.copy(rows_of(source, target), flip)
        assert_holds(target, source ^ flip)


def test_look_up(rng, isa):
    table = rng.permutation(256).astype(np.uint8)
    every_byte = np.arange(256, dtype=np.uint8)[None]
    sizes = (*lengths(isa), *around(64), 150)
    for source in (every_byte, *(spaced(rng, 3, length, margin=0) for length in sizes)):
        target = blank(len(source), source.shape[1] + 1)
        isa.look_up(rows_of(source, target), table)
        assert_holds(target, table[source])


@pytest.mark.parametrize("gap", [0, 3])
def test_transpose(rng, isa, gap):
    for rows, length in sweep(rng, around(2, 4, 16, 32), around(2, 4, 16, 32, isa.vector_bytes)):
        source, flip = spaced(rng, rows, length, 0, gap), pick(rng, (0, 128))
        target = blank(length, rows + gap)
        isa.transpose(rows_of(source, target), flip)
        assert_holds(target, source.T ^ flip)


@pytest.mark.parametrize("ties_away", [False, True])
def test_quantize(rng, isa, ties_away):
    odd = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-45, -0.0, 0.49999997 / 4, -0.49999997 / 4]
    for length, scale, zero in product(lengths(isa), np.float32([0.25, 0.3]), (0, 131, 255)):
        real = (rng.integers(-600, 600, length) / 8).astype(np.float32)
        real[rng.integers(length, size=len(odd))] = odd
        with np.errstate(over="ignore"):
            steps = np.nan_to_num(real / scale).astype(np.float64)
        steps = np.trunc(steps + np.copysign(0.5, steps)) if ties_away else np.rint(steps)
        target = blank(length)
        isa.quantize(placed(real, 0), target, length, scale, zero, ties_away)
        assert_holds(target, (steps + zero).clip(0, 255).astype(np.uint8))


def test_quantize_rounds_as_division_does_beside_every_tie(rng, isa):
    ties = np.arange(-128, 128, dtype=np.float32) + 0.5
    for scale in np.float32([1e-37, 1e35, *np.exp2(rng.uniform(-70, 70, 40))]):
        bits = (ties * scale).view(np.int32)[:, None] + np.arange(-2, 3, dtype=np.int32)
        real, target = bits.ravel().view(np.float32), blank(bits.size)
        isa.quantize(placed(real, 0), target, len(real), scale, 128, False)
        assert_holds(target, (np.rint(real / scale) + 128).clip(0, 255).astype(np.uint8))


def test_dequantize(rng, isa):
    for length, zero in product(lengths(isa), (0, 131, 255)):
        source, target = placed(values(rng, length), 0), blank(4 * length)
        isa.dequantize(source, target, length, 0.3, zero)
        assert_holds(target, (source.astype(np.float32) - zero) * np.float32(0.3))


def test_exponentiate_rows(rng, isa):
    for count, length in sweep(rng, (1, 4, 7), lengths(isa)):
        real = placed((rng.standard_normal((count, length)) * 30).astype(np.float32))
        target, totals = blank(count, 4 * length + 4), np.zeros(count, np.float32)
        isa.exponentiate_rows(rows_of(real.view(np.uint8), target), 0.5, totals)
        wanted = np.exp((real.astype(np.float64) - real.max(1, keepdims=True)) / 2)
        got = target[:, :-4].copy().view(np.float32)
        np.testing.assert_allclose(got, wanted, 3e-6, 1e-12)
        np.testing.assert_allclose(totals, wanted.sum(1), 1e-6)
        assert_holds(target, got)


def test_round_estimates(rng, isa):
    for length, zero in sweep(rng, lengths(isa), (0, 131)):
        steps = rng.integers(300, size=(4, length)) + rng.uniform(0, 0.4, (4, length))
        off = np.array([-1.8e-5, 1.8e-5, -3e-5, 3e-5])
        steps[np.arange(4), rng.integers(length, size=4)] = 40.5 * (1 + off)
        gains, target, doubts = np.float32([1, 2, 0.3, 255]), blank(4, length + 1), blank(4)
        real = placed((steps / gains[:, None]).astype(np.float32))
        isa.round_estimates(rows_of(real.view(np.uint8), target), gains, zero, doubts)
        assert_holds(target, (np.rint(steps) + zero).clip(0, 255).astype(np.uint8))
        assert_holds(doubts, np.uint8([1, 1, 0, 0]))


def test_permute(rng, isa):
    for length in around(16, 32):
        source, wanted = spaced(rng, 3, 40), rng.integers(40, size=length)
        pieces = []
        for first, start in product(range(0, length, 16), (0, 16, 32)):
            own = wanted[first : first + 16] - start
            picks = np.where((own >= 0) & (own < 16), own, 128).tolist() + [128] * (16 - len(own))
            pieces.append(
                C.Piece(picks=tuple(picks), source=start, completes=len(own) * (start == 32))
            )
        target = blank(3, length + 1)
        isa.permute(rows_of(source, target), (C.Piece * len(pieces))(*pieces), len(pieces))
        assert_holds(target, source[:, wanted])


@every_method
@pytest.mark.parametrize("kernel", ["add", "multiply"])
def test_pairs(rng, isa, kernel, method):
    for length, in_place in product(lengths(isa), (False, True)):
        a, b, target = blank(length), placed(values(rng, length)), blank(length)
        a[:] = values(rng, length)
        if kernel == "add":
            first, second = values(rng, 2, -(2**15), 2**15 - 1, np.int64)
            sums = a * first + b * second
        else:
            first, second = values(rng, 2, dtype=np.int64)
            sums = (a - first) * (b - second)
        requant, wanted = requantization(rng, method, sums[:, None])
        target = a if in_place else target
        getattr(isa, kernel)(a, b, target, length, int(first), int(second), requant)
        assert_holds(target, wanted[:, 0])


def test_add_fitted(rng, isa):
    for length, shift in product(lengths(isa), (0, 9, 22)):
        a, b, target = placed(values(rng, length)), placed(values(rng, length)), blank(length)
        first, second = values(rng, 2, -(2**shift), 2**shift, np.int64) * (3, 4) // 4
        fit = {"first": first, "second": second, "constant": 60 << shift, "shift": shift}
        isa.add_fitted(a, b, target, length, C.LinearFit(**fit, low=3, high=250))
        sums = a * first + b * second + (60 << shift)
        assert_holds(target, (sums >> shift).clip(3, 250).astype(np.uint8))


@every_method
def test_requantize(rng, isa, method):
    for length, largest in product(lengths(isa), (1000, 2**30)):
        sums, target = values(rng, length, -largest, largest, np.int32), blank(length)
        requant, wanted = requantization(rng, method, sums[:, None].astype(np.int64))
        isa.requantize(placed(sums, 4 * isa.vector_bytes), target, length, requant)
        assert_holds(target, wanted[:, 0])


@pytest.mark.parametrize(
    ("rounding", "wanted"),
    [
        ("HALF_UP", [-100, -1, 0, 0, 1, 3, 155]),
        ("TWICE", [-100, -2, -1, 1, 1, 3, 155]),
        ("FLOAT32", [-100, -2, 0, 0, 0, 2, 155]),
        ("FLOAT64", [-100, -2, -1, 0, 1, 3, 155]),
    ],
)
@pytest.mark.parametrize("is_linear", [False, True])
def test_scalar_roundings_of_a_quarter(isa, rounding, wanted, is_linear):
    sums, target = np.int32([-(2**31), -6, -2, 1, 2, 10, 2**31 - 1]), blank(7)
    requant = C.Requantization(
        method=C.REQUANT_SCALAR,
        zero_point=100,
        high=255,
        initial=np.zeros(65, np.int32),
        channels=C.ScalarChannel(slope=256, multiplier=2**30, shift=32, gain=0.25),
        rounding=getattr(C, f"ROUND_{rounding}"),
        is_linear=is_linear,
        minimum=-(2**62),
        maximum=2**62,
    )
    isa.requantize(placed(sums, 4 * isa.vector_bytes), target, 7, requant)
    assert_holds(target, np.add(wanted, 100).astype(np.uint8))


def test_max_pool(rng, isa):
    for channels, rows in product(lengths(isa), (1, 3)):
        image, output = placed(values(rng, (rows, 12, channels))), blank(6, channels + 1)
        windows = [(int(rng.integers(6)), taps) for taps in range(1, 7)]
        pool = C.PoolRow(
            input=image,
            output=output,
            columns=np.int32([(x * channels, taps) for x, taps in windows]),
            row_step=12 * channels,
            column_step=channels,
            output_stride=channels + 1,
            rows=rows,
            outputs=6,
            channels=channels,
        )
        isa.max_pool(pool)
        assert_holds(output, [image[:, x : x + taps].max((0, 1)) for x, taps in windows])


def test_max_pool_halving(rng, isa):
    for length in {2 * half + odd for half in (0, *lengths(isa)) for odd in (0, 1)} - {0}:
        image, target = spaced(rng, 6, length), blank(3, length // 2 + 2)
        isa.max_pool_halving(rows_of(image[::2], target), image.strides[0])
        even = np.pad(image, ((0, 0), (0, length % 2)))
        assert_holds(target, even.reshape(3, 2, -1, 2).max((1, 3)))


def test_add_rows(rng, isa):
    for length, rows in product(lengths(isa), (1, 255, 256, 257, 258, 513)):
        source, spare = spaced(rng, rows, length), -length % isa.vector_bytes
        before, sums = (
            values(rng, length, -(2**31), 2**31 - 1, np.int32),
            blank(4 * (length + spare)),
        )
        sums[: 4 * length] = before.view(np.uint8)
        isa.add_rows(rows_of(source, sums), sums)
        assert_holds(sums, (before + source.sum(0, np.int64)).astype(np.int32), 4 * spare)


def test_argmax(rng, isa):
    for length, rows in product(lengths(isa), (1, 2, 129, 255, 256)):
        source, target = spaced(rng, rows, length), blank(length)
        source[:, 0], source[-1, 0] = 254, 255
        isa.argmax(rows_of(source, target))
        assert_holds(target, source.argmax(0).astype(np.uint8))


def test_blend(rng, isa):
    for length, share, zero in product(lengths(isa), (0, 1, 512, 1023, 1024), (0, 128)):
        step = pick(rng, (1, 512))
        top, bottom = (values(rng, length, 0, 255 * 1024 // step, np.int32) * step for _ in "ab")
        real = (top * (1 - share / 1024) + bottom * (share / 1024)) / 1024 - zero
        target, margin = blank(length), 4 * isa.vector_bytes
        isa.blend(placed(top, margin), placed(bottom, margin), share, zero, target, length)
        assert_holds(target, (np.trunc(real + np.copysign(0.5, real)) + zero).astype(np.uint8))


def breaches(isa):
    """Calls that each break one precondition, by a part of the assertion's text."""
    memory = placed(np.zeros(1 << 17, np.uint8), alignment=64)
    target, initial = blank(1 << 12), np.zeros(999, np.int32)

    def requant(**changes):
        return C.Requantization(**{"initial": initial, "scales": initial, "high": 255} | changes)

    def block(**changes):
        lists = dict.fromkeys(("input_offsets", "output_offsets", "step_offsets"), initial)
        fields = {"input": memory, "weights": memory, "output": target, "requant": requant()}
        sizes = dict.fromkeys(("pixels", "steps", "vectors", "channels"), 1)
        return C.ChannelBlock(**lists | fields | sizes | changes)

    def rows(count, length):
        return rows_of(memory[: count * length].reshape(count, length), target)

    found = {
        "block->steps > 0": lambda: isa.dense_bytes(block(steps=0)),
        "vectors <= BLOCK_VECTORS": lambda: isa.dense_int16(block(vectors=5)),
        "channel % 2 == 0": lambda: isa.depthwise_bytes(block(channel=1)),
        "is_aligned(block->input)": lambda: isa.winograd_output(block(input=memory[4:])),
        "row->stride == 1": lambda: isa.depthwise_sliding(
            C.DepthwiseRow(stride=3, requant=requant())
        ),
        "vectors <= PIXEL_VECTORS": lambda: isa.sparse(C.PixelBlock(pixels=257)),
        "requant->zero_point": lambda: isa.requantize(memory, target, 1, requant(zero_point=256)),
        "(int16_t)first": lambda: isa.add(memory, memory, target, 1, 2**15, 0, requant()),
        "own.rows <= 256": lambda: isa.argmax(rows(257, 1)),
        "has_room(": lambda: isa.copy(rows(2, 2), 0),
        "share <= 1024": lambda: isa.blend(memory, memory, 1025, 0, target, 1),
    }
    if isa.clips_pairs:
        clipping = np.resize(np.int8([64, 65]), 64)
        found["cannot_clip("] = lambda: isa.dense_bytes(block(weights=clipping))
    return found


@pytest.mark.skipif(not IS_SANITIZED, reason="only the sanitized build asserts: make test-memory")
def test_a_broken_precondition_aborts(isa, capfd):
    import resource

    def quietly(call):
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        call()

    for text, call in breaches(isa).items():
        child = multiprocessing.get_context("fork").Process(target=quietly, args=(call,))
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGABRT, text
        (line,) = [each for each in capfd.readouterr().err.splitlines() if "Assertion" in each]
        assert text in line


def test_only_the_sanitized_build_holds_assertions():
    assert (b"vectors <= BLOCK_VECTORS" in Path(extension.__file__).read_bytes()) == IS_SANITIZED
