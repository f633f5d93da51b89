"""What the board's input bytes mean, and the frames to calibrate on."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tidl.formats.ti.builder import Dims
from tidl.formats.ti.import_configuration import IMAGENET_TYPE, OWN_TYPE, ImportConfiguration
from tidl.formats.ti.key_values import WHERE_SOUGHT
from tidl.formats.ti.scaling import UNIT_Q
from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.network import Network
from tidl.graph.ops.base import Arrays
from tidl.graph.recipe import Preprocessing
from tidl.graph.tensor import INT8, UINT8, Array, Tensor
from tidl.graph.text import counted, sides
from tidl.vision.images import IMAGE_SUFFIXES, find_files, read_image
from tidl.vision.preprocessing import MAX_IMAGE_CHANNELS, prepared
from tidl.vision.ti_preprocessing import TI_RECIPES

# As in TI's networks from TensorFlow, whose inputs run from -1 to 1.
_SIGNED_Q = 128 * UNIT_Q
# Caffe's models take pixels less a mean, unscaled.
_CAFFE_TYPE = 1


@dataclass(frozen=True)
class InputBytes:
    """The model takes `byte * 255 / q * gains + offsets`. `recipe` makes the bytes of a photo."""

    signed: bool
    q: int
    recipe: Preprocessing | None = None
    gains: Array = field(default_factory=lambda: np.ones(1))
    offsets: Array = field(default_factory=lambda: np.zeros(1))

    @property
    def dtype(self) -> np.dtype[np.int8] | np.dtype[np.uint8]:
        return INT8 if self.signed else UINT8


def input_bytes(given: ImportConfiguration, channels: int) -> InputBytes:
    if (given.mean or given.scale) and (given.is_raw or given.pre_proc_type != OWN_TYPE):
        warnings.warn(
            "inMean and inScale have no effect, except on photos with preProcType = 256",
            TidlWarning,
            stacklevel=3,
        )
    if given.is_raw or given.samples is None:
        signed = given.signed != 0
        return InputBytes(signed, given.input_q or (_SIGNED_Q if signed else UNIT_Q))
    require(
        channels <= MAX_IMAGE_CHANNELS,
        f"a photo cannot fill {channels} channels; give raw frames, with rawSampleInData = 1",
    )
    if given.pre_proc_type in (IMAGENET_TYPE, OWN_TYPE):
        return _normalized(given, channels)
    signed = TI_RECIPES[given.pre_proc_type].mean is not None
    require(
        given.signed in (None, signed),
        f"preProcType {given.pre_proc_type} makes {'' if signed else 'un'}signed bytes; "
        f"set inElementType = {signed:d}",
    )
    usual = _SIGNED_Q if signed and given.pre_proc_type != _CAFFE_TYPE else UNIT_Q
    return InputBytes(signed, given.input_q or usual, Preprocessing(ti_type=given.pre_proc_type))


def _normalized(given: ImportConfiguration, channels: int) -> InputBytes:
    recipe = Preprocessing.imagenet()
    if given.pre_proc_type == OWN_TYPE:
        for key, values in (("inMean", given.mean), ("inScale", given.scale)):
            require(
                len(values or [0]) in {1, channels} - {2},
                f"{key} has {len(values or ())} values, for {counted(channels, 'channel')}",
            )
        recipe = Preprocessing(mean=given.mean or 0, scale=given.scale or 1)
    require(len(recipe.mean) in (1, channels), f"preProcType 6 is for 3 channels, not {channels}")
    mean, scale = np.array(recipe.mean), np.array(recipe.scale)
    if ((mean > 0) & (mean < 1)).all():
        problem = "inMean is below 1, but pixels are 0 to 255; scale inMean and inScale to match"
        warnings.warn(problem, TidlWarning, stacklevel=4)
    ends = (np.array([[0.0], [255.0]]) - mean) * scale
    reach = float(np.abs(ends).max())
    require(
        1e-4 < reach < 1e4, f"inMean and inScale take pixels to {reach:.3g}; use about 1 to 255"
    )
    if given.signed == 0 and given.input_q is None:
        q = round(UNIT_Q * 255 / reach)
        pixels = replace(recipe, mean=(0.0,), scale=(UNIT_Q / q,))
        return InputBytes(False, q, pixels, scale * q / UNIT_Q, -mean * scale)
    low, high = (0, 255) if given.signed == 0 else (-128, 127)
    q = given.input_q or round(UNIT_Q * 127.5 / reach)
    if ends.min() * q / UNIT_Q < low - 2 or ends.max() * q / UNIT_Q > high + 2:
        warnings.warn(
            f"pixels become {ends.min():.3g} to {ends.max():.3g}, but the input holds only "
            f"{low * UNIT_Q / q:.3g} to {high * UNIT_Q / q:.3g}; leave inQuantFactor out",
            TidlWarning,
            stacklevel=4,
        )
    return InputBytes(given.signed != 0, q, recipe)


def sample_frames(
    given: ImportConfiguration, meaning: InputBytes, inputs: Sequence[Dims]
) -> list[Arrays]:
    if given.samples is None:
        require(bool(given.is_random), "sampleInData is missing; name frames to calibrate on")
        random = np.random.default_rng(0)
        return [[random.integers(0, 256, x, np.uint8).view(meaning.dtype) for x in inputs]]
    require(
        os.path.exists(given.samples), f"sampleInData not found: {given.samples} ({WHERE_SOUGHT})"
    )
    path = Path(given.samples)
    if given.is_raw:
        return _raw_frames(path, given.sample_count or 1, meaning, inputs)
    require(len(inputs) == 1, "a photo fills one input; give raw frames, with rawSampleInData = 1")
    require(path.is_dir() or path.is_file(), f"sampleInData {path} is not a file or a folder")
    photos = find_files(path) if path.is_dir() else [path]
    count = given.sample_count or max(len(photos), 1)
    require(
        count <= len(photos),
        f"sampleInData {path} holds {counted(len(photos), 'photo')}, and numSampleInData is "
        f"{count}; name a folder with enough of them",
    )
    tensor = Tensor("input", inputs[0], meaning.dtype, UNIT_Q / meaning.q)
    target = Network({tensor.name: tensor}, (), (tensor.name,), (tensor.name,))
    try:
        return [[prepared(read_image(x), target, meaning.recipe)] for x in photos[:count]]
    except TidlError as error:
        is_photo = path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES
        hint = "" if is_photo else "; for raw frames, set rawSampleInData = 1"
        raise TidlError(f"sampleInData: {error}{hint}") from None


def _raw_frames(
    path: Path, count: int, meaning: InputBytes, inputs: Sequence[Dims]
) -> list[Arrays]:
    require(
        path.is_file() and path.suffix.lower() not in (*IMAGE_SUFFIXES, ".npy", ".npz"),
        f"sampleInData {path} is not a file of bare bytes; for photos, set rawSampleInData = 0, "
        "and save an array with its tofile",
    )
    sizes, length = [math.prod(dims) for dims in inputs], path.stat().st_size
    held, rest = divmod(length, sum(sizes))
    frame = f"{' and '.join(sides(dims[1:]) for dims in inputs)} bytes"
    require(not rest, f"sampleInData {path} has {length:,} bytes, not whole frames of {frame}")
    require(
        count <= held,
        f"sampleInData {path} holds {counted(held, 'frame')} of {frame}, "
        f"and numSampleInData is {count}",
    )
    rows = np.fromfile(path, meaning.dtype, count * sum(sizes)).reshape(count, -1)
    parts = np.split(rows, np.cumsum(sizes)[:-1], 1)
    return list(
        zip(*(x.reshape(count, *d) for x, d in zip(parts, inputs, strict=True)), strict=True)
    )
