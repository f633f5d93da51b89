"""Small, valid TI networks with seeded weights, their ranges measured on a frame.

    pair = classifier(tmp_path)   # or segmenter, detector, every_layer
    pair.net, pair.param, pair.config, pair.frame, pair.load()

For another network, add layers to a `RandomNetwork` and call its `write`.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidl.formats.ti import records
from tidl.formats.ti.builder import TiBuilder, both_ways
from tidl.formats.ti.reader import read_ti
from tidl.formats.ti.records import ElementwiseKind, LayerType, PoolKind, ReluKind
from tidl.formats.ti.writer import write_ti


@dataclass(frozen=True)
class TiPair:
    net: Path
    param: Path
    config: Path
    """Names the two binaries and, as inData, `frame`."""
    inputs: tuple
    """The arrays that the ranges were measured on."""

    @property
    def frame(self):
        return self.inputs[0]

    def load(self):
        return read_ti(self.net, self.param)


def float_word(value):
    return int(np.float32(value).view(np.int32))


def random_bytes(rng, dims, dtype):
    return rng.integers(0, 256, dims, np.uint8).view(dtype)


class RandomNetwork(TiBuilder):
    """Set `group` before adding a layer to put it in another layer group."""

    def __init__(self, seed=0, weight_bits=8):
        super().__init__(weight_bits)
        self.rng = np.random.default_rng(seed)

    def _draw(self, *shape):
        weights = self.rng.normal(0, math.sqrt(2 / math.prod(shape[1:])), shape)
        return weights, self.rng.normal(0, 0.1, shape[0])

    def conv(self, source, channels, kernel=3, groups=1, relu=True, **options):
        """Options are `stride` and `pool`."""
        drawn = self._draw(channels, source.dims[1] // groups, kernel, kernel)
        return self.convolution(source, *drawn, pad=kernel // 2, relu=relu, **options)

    def dense(self, source, outputs, relu=False):
        drawn = self._draw(outputs, math.prod(source.dims[1:]))
        return self.inner_product(source, *drawn, relu=relu)

    def deconvolution(self, source):
        batch, channels, height, width = source.dims
        fields, parameters = self.quantize(*self._draw(channels, 1, 4, 4))
        fields |= {"inputs": channels, "outputs": channels, "groups": channels, "has_bias": 1}
        fields |= both_ways(kernel=4, stride=2, pad=1, dilation=1)
        dims = (batch, channels, 2 * height, 2 * width)
        return self._one(LayerType.DECONVOLUTION, [source], dims, True, fields, parameters)

    def batch_norm(self, source, prelu=False):
        """Without PReLU it maps the bytes of a Q 255 frame to about -2..2."""
        channels = source.dims[1]
        gains = self.rng.uniform(0.8, 1.2, (channels, 1, 1, 1))
        if prelu:
            fields, parameters = self.quantize(gains, self.rng.normal(0, 0.1, channels))
            fields |= {"relu_kind": ReluKind.PRELU, "slope_q": 300, "slope_zero": 100}
            parameters["slopes"] = self.rng.integers(0, 256, channels)
        else:
            fields, parameters = self.quantize(gains / 64, -2 * gains.ravel())
        fields["channels"] = channels
        return self._one(LayerType.BATCH_NORM, [source], source.dims, True, fields, parameters)

    def pool(self, source, size=2, kind=PoolKind.MAX):
        """A size of 0 pools globally."""
        batch, channels, height, width = source.dims
        dims = (batch, channels, height // size, width // size) if size else (batch, 1, 1, channels)
        fields = {"pool_kind": kind} | both_ways(pool_kernel=size, pool_stride=size)
        return self._one(LayerType.POOLING, [source], dims, source.signed, fields)

    def global_average(self, source):
        return self.pool(source, 0, PoolKind.AVERAGE)

    def relu(self, source):
        return self._one(LayerType.RELU, [source], source.dims, False)

    def elementwise(self, sources, kind=ElementwiseKind.SUM, relu=False):
        signed = not relu and any(source.signed for source in sources)
        fields = {"kind": kind, "input_count": len(sources), "has_relu": relu}
        return self._one(LayerType.ELEMENTWISE, sources, sources[0].dims, signed, fields)

    def concat(self, sources):
        dims = list(sources[0].dims)
        axis = 3 if dims[1:3] == [1, 1] else 1
        dims[axis] = sum(source.dims[axis] for source in sources)
        return self._one(LayerType.CONCAT, sources, tuple(dims), any(x.signed for x in sources))

    def slice(self, source, channel_counts):
        dims = [(source.dims[0], count, *source.dims[2:]) for count in channel_counts]
        return self.add(LayerType.SLICE, [source], dims, signed=source.signed)

    def split(self, source, copies=2):
        return self.add(LayerType.SPLIT, [source], [source.dims] * copies, signed=source.signed)

    def dropout(self, source):
        return self._one(LayerType.DROPOUT, [source], source.dims, source.signed)

    def crop(self, source, like, top, left):
        dims, fields = (*source.dims[:2], *like.dims[2:]), {"offset_h": top, "offset_w": left}
        return self._one(LayerType.CROP, [source, like], dims, source.signed, fields)

    def argmax(self, source):
        return self._one(LayerType.ARGMAX, [source], (source.dims[0], 1, *source.dims[2:]), False)

    def detection_output(self, offsets, scores, priors, classes, keep=10, threshold=0.4):
        fields = {
            "prior_count": len(priors),
            "classes": classes,
            "box_coding": records.CENTRE_AND_SIZE,
            "score_threshold": float_word(threshold),
            "overlap_threshold": float_word(0.45),
            "eta": float_word(1),
            "top_k": 100,
            "keep_top_k": keep,
            "shared_locations": 1,
        }
        stored, dims = {"priors": np.array(priors, np.float32)}, (1, 1, 1, 28 * keep)
        return self._one(LayerType.DETECTION_OUTPUT, [offsets, scores], dims, True, fields, stored)

    def _one(self, layer_type, sources, dims, signed, fields=None, parameters=None):
        options = {"signed": signed, "fields": fields, "parameters": parameters}
        return self.add(layer_type, sources, [dims], **options)[0]

    def write(self, folder, name="network", version=records.CURRENT):
        sources = [x for r in self.records if r.type is LayerType.DATA for x in r.outputs]
        inputs = tuple(random_bytes(self.rng, x.dims, x.dtype) for x in sources)
        folder = Path(folder)
        net, param, raw, config = (
            folder / f"{name}{ending}" for ending in ("_net.bin", "_param.bin", ".y", ".txt")
        )
        write_ti(self.model([inputs]), net, param, version)
        raw.write_bytes(b"".join(array.tobytes() for array in inputs))
        _, channels, height, width = sources[0].dims
        config.write_text(
            f'numFrames = 1\npreProcType = 4\ninData = "{raw}"\n'
            f'netBinFile = "{net}"\nparamsBinFile = "{param}"\n'
            f"inWidth = {width}\ninHeight = {height}\ninNumChannels = {channels}\n"
        )
        return TiPair(net, param, config, inputs)


def head_priors(columns, rows, image, sizes):
    """One head's part of the priors; `image` and each size are (width, height)."""
    geometry = [len(sizes), columns, rows, *image, image[0] / columns, image[1] / rows, 0.5]
    return [*geometry, 0.1, 0.1, 0.2, 0.2, *(side for size in sizes for side in size)]


def classifier(folder, seed=0, size=16, classes=10, split=False, version=records.CURRENT):
    """Layers: 0 data, 1 batch norm, 2 convolution with pooling, 3 convolution, 4 global average,
    5 inner product, 6 softmax, 7 data. With `split`, 4 to 6 are stored as group 2.
    """
    network = RandomNetwork(seed)
    x = network.batch_norm(network.input((1, 3, size, size)))
    x = network.conv(network.conv(x, 8, pool=2), 16, stride=2, groups=2)
    network.group = 2 if split else 1
    network.output(network.softmax(network.dense(network.global_average(x), classes)))
    return network.write(folder, "classifier", version)


def segmenter(folder, seed=0, size=16, classes=4):
    """Gives a class byte per pixel, through a sum, a deconvolution and an argmax."""
    network = RandomNetwork(seed)
    x = network.conv(network.batch_norm(network.input((1, 3, size, size))), 8, stride=2)
    x = network.conv(network.elementwise([x, network.conv(x, 8)]), classes, relu=False)
    network.output(network.argmax(network.deconvolution(x)))
    return network.write(folder, "segmenter")


def detector(folder, seed=0, classes=3, keep=10):
    """An SSD on 3x32x48, with two heads. Like TI's, its two layer groups are interleaved."""
    network = RandomNetwork(seed)
    x = network.conv(network.batch_norm(network.input((1, 3, 32, 48))), 8, stride=2, pool=2)
    sizes = [(10, 16), (18, 9)]
    priors, offsets, scores = [2], [], []
    for features in (x, network.conv(x, 8, stride=2)):
        priors += head_priors(features.dims[3], features.dims[2], (48, 32), sizes)
        for flattened, per_prior in ((offsets, 4), (scores, classes)):
            network.group = 1
            head = network.conv(features, len(sizes) * per_prior, kernel=1, relu=False)
            network.group = 2
            flattened.append(network.flatten(head))
    joined = network.concat(offsets), network.concat(scores)
    network.output(network.detection_output(*joined, priors, classes, keep))
    return network.write(folder, "detector")


def every_layer(folder, seed=0, weight_bits=8):
    """Every type of layer but detection output, with two inputs and three outputs."""
    network = RandomNetwork(seed, weight_bits)
    image = network.input((1, 3, 20, 24))
    extra = network.input((1, 6, 10, 12), signed=True, q=32640)
    x = network.conv(network.batch_norm(image), 12, relu=False, pool=2)
    left, right = network.slice(network.batch_norm(x, prelu=True), [6, 6])
    first, second = network.split(network.relu(left))
    branches = [
        network.elementwise([first, right, extra], ElementwiseKind.SUM, relu=True),
        network.elementwise([second, right], ElementwiseKind.MAX),
        network.conv(network.dropout(extra), 6, groups=6),
    ]
    x = network.concat(branches)
    network.output(network.argmax(network.deconvolution(x)))
    small = network.pool(x, 2, PoolKind.AVERAGE)
    network.output(
        network.elementwise([network.crop(x, small, 3, 2), small], ElementwiseKind.PRODUCT)
    )
    pooled = [network.global_average(x), network.pool(x, 0), network.flatten(network.pool(x))]
    network.output(network.softmax(network.dense(network.concat(pooled), 7)))
    return network.write(folder, "every_layer")
