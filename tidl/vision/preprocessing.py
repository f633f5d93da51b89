"""Turning a photo into a network's input by a recipe."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tidl.graph.errors import TidlError, require
from tidl.graph.network import Network
from tidl.graph.recipe import Preprocessing
from tidl.graph.tensor import FLOAT32, INT8, UINT8, Array, Tensor
from tidl.vision.images import allocating_images, opencv, read_image
from tidl.vision.ti_preprocessing import TI_RECIPES, centre_start, ti_pixels

MAX_IMAGE_CHANNELS = 3


@dataclass(frozen=True)
class ImageInput:
    """An input tensor, seen as an image."""

    tensor: Tensor
    width: int
    height: int
    channels: int
    channels_first: bool


class Region(NamedTuple):
    """The part of a photo that an input shows, in its pixels. A letterbox passes its edges."""

    left: float
    top: float
    width: float
    height: float


@allocating_images()
def preprocess(
    image: Array | str | os.PathLike[str], network: Network, recipe: Preprocessing | None = None
) -> Array:
    """A new array that the network takes, from an image file or an 8-bit BGR or grey array.

    `recipe` takes the place of the one that the network carries.
    """
    if not isinstance(network, Network) or not isinstance(recipe, Preprocessing | None):
        raise TypeError("preprocess takes an image, a Network and optionally a Preprocessing")
    recipe = recipe or network.preprocessing
    if recipe is None:
        raise TidlError(
            "the network carries no preprocessing; pass the one that it was trained with, "
            "such as tidl.Preprocessing(scale=1 / 255)"
        )
    target = image_input(network)
    check_recipe(recipe, target)
    image = read_image(image) if isinstance(image, str | os.PathLike) else as_bgr(image)
    if recipe.ti_type is None:
        pixels = _in_channel_order(_fitted(image, recipe, target), recipe, target)
        values = opencv().LUT(pixels, _stored_values(recipe, target))
    else:
        pixels = ti_pixels(image, TI_RECIPES[recipe.ti_type], target.width, target.height)
        values = pixels[..., : target.channels]
    values = values.reshape(target.height, target.width, target.channels)
    if target.channels_first:
        values = values.transpose(2, 0, 1)
    frame: Array = np.array(values, target.tensor.dtype, order="C").reshape(target.tensor.shape)
    return frame


def image_input(network: Network) -> ImageInput:
    """The network's one input. Its channel axis is the end that is short enough to be one."""
    require(
        len(network.inputs) == 1,
        f"the network has {len(network.inputs)} inputs, and an image fills one; give it arrays",
    )
    (tensor,) = network.inputs
    shape = tensor.shape[1:] if len(tensor.shape) == 4 and tensor.shape[0] == 1 else tensor.shape
    if len(shape) == 3 and (tensor.dtype.kind == "f" or tensor.is_byte or tensor.scale):
        first, last = (side <= MAX_IMAGE_CHANNELS for side in (shape[0], shape[2]))
        if first and (not last or network.board is not None):
            return ImageInput(tensor, shape[2], shape[1], shape[0], channels_first=True)
        if last and not first and network.board is None:
            return ImageInput(tensor, shape[1], shape[0], shape[2], channels_first=False)
    raise TidlError(
        f"input {tensor.name!r} is {tensor.dtype} {tensor.shape}, not one image of 1 to "
        f"{MAX_IMAGE_CHANNELS} float or quantized channels; give it arrays"
    )


def check_recipe(recipe: Preprocessing, target: ImageInput) -> None:
    tensor = target.tensor
    if recipe.ti_type is not None:
        made = UINT8 if TI_RECIPES[recipe.ti_type].mean is None else INT8
        require(
            tensor.dtype in (made, FLOAT32),
            f"TI's preprocessing type {recipe.ti_type} makes {made}, but input {tensor.name!r} is "
            f"{tensor.dtype}; types 0, 3 and 4 are unsigned, and 1, 2 and 5 are signed",
        )
        return
    require(
        target.channels != 2 or recipe.channel_order == "GRAY",
        f"input {tensor.name!r} has 2 channels, which {recipe.channel_order} does not fit; "
        "the channel order GRAY fills both",
    )
    require(
        {len(recipe.mean), len(recipe.scale)} <= {1, target.channels},
        f"input {tensor.name!r} does not have three channels; give one mean and one scale",
    )


def as_bgr(image: Array) -> Array:
    """An 8-bit image with three channels. Grey is repeated and alpha is dropped."""
    if not isinstance(image, np.ndarray):
        raise TypeError(f"an image is a NumPy array, not {type(image).__name__}")
    pixels = image[..., None] if image.ndim == 2 else image
    require(
        pixels.dtype == UINT8
        and pixels.ndim == 3
        and pixels.shape[2] in (1, 3, 4)
        and pixels.size > 0,
        f"the image is {image.dtype} {image.shape}; give uint8 of shape (height, width, 3) "
        "in BGR order, or (height, width) for grey",
    )
    return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3]


def seen_region(recipe: Preprocessing, target: ImageInput, width: int, height: int) -> Region:
    """What the network sees of a photo of this size: the way back for its boxes and masks."""
    if recipe.ti_type is not None:
        ti = TI_RECIPES[recipe.ti_type]
        if ti.square is None or not ti.crops_square(target.width, target.height):
            across, down = ti.kept(width), ti.kept(height)
            return Region(centre_start(width, across), centre_start(height, down), across, down)
        x, y = width / ti.square, height / ti.square
        left, top = (centre_start(ti.square, side) for side in (target.width, target.height))
        return Region(left * x, top * y, target.width * x, target.height * y)
    if recipe.fit == "crop":
        return Region(*_crop(recipe, target, width, height))
    if recipe.fit == "letterbox":
        left, top, across, down = _letterbox(target, width, height)
        x, y = width / across, height / down
        return Region(-left * x, -top * y, target.width * x, target.height * y)
    return Region(0, 0, width, height)


def _centred(across: float, down: float, width: int, height: int) -> tuple[int, int, int, int]:
    columns, rows = max(1, round(across)), max(1, round(down))
    return (width - columns) // 2, (height - rows) // 2, columns, rows


def _crop(
    recipe: Preprocessing, target: ImageInput, width: int, height: int
) -> tuple[int, int, int, int]:
    """The input's place in the photo."""
    zoom = recipe.crop_fraction * min(width / target.width, height / target.height)
    return _centred(target.width * zoom, target.height * zoom, width, height)


def _letterbox(target: ImageInput, width: int, height: int) -> tuple[int, int, int, int]:
    """The photo's place in the input."""
    zoom = min(target.width / width, target.height / height)
    return _centred(width * zoom, height * zoom, target.width, target.height)


def _fitted(image: Array, recipe: Preprocessing, target: ImageInput) -> Array:
    height, width = image.shape[:2]
    if recipe.fit == "letterbox":
        left, top, across, down = _letterbox(target, width, height)
        canvas = np.full((target.height, target.width, 3), recipe.fill, np.uint8)
        canvas[top : top + down, left : left + across] = _resized(image, across, down)
        return canvas
    if recipe.fit == "crop":
        left, top, across, down = _crop(recipe, target, width, height)
        image = image[top : top + down, left : left + across]
    return _resized(image, target.width, target.height)


def _resized(image: Array, width: int, height: int) -> Array:
    cv2 = opencv()
    # Bilinear shrinking aliases, and area enlarging is blocky.
    shrinks = width * height < image.shape[0] * image.shape[1]
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    resized: Array = cv2.resize(image, (width, height), interpolation=method)
    return resized


def _in_channel_order(pixels: Array, recipe: Preprocessing, target: ImageInput) -> Array:
    cv2 = opencv()
    if recipe.channel_order == "GRAY" or target.channels == 1:
        grey = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
        return np.repeat(grey[..., None], target.channels, axis=2)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if recipe.channel_order == "RGB" else pixels


def _stored_values(recipe: Preprocessing, target: ImageInput) -> Array:
    """What the input stores for each pixel value, as 256 x 1 x channels."""
    tensor = target.tensor
    real = (np.arange(256.0).reshape(256, 1, 1) - recipe.mean) * recipe.scale
    if tensor.is_byte and tensor.scale is None:
        real = np.clip(np.rint(real), *tensor.limits)
    table = np.broadcast_to(tensor.quantize(real), (256, 1, target.channels))
    # OpenCV looks up no float16.
    return np.ascontiguousarray(table, FLOAT32 if table.dtype.kind == "f" else None)
