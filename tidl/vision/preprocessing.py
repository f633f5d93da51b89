"""Turning a photo into a network's input by a recipe."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.network import Network
from tidl.graph.ops import Pointwise
from tidl.graph.recipe import Preprocessing
from tidl.graph.tensor import FLOAT32, INT8, UINT8, Array, Tensor
from tidl.vision.images import Photo, allocating_images, opencv, read_photo
from tidl.vision.spelling import setting
from tidl.vision.ti_preprocessing import TI_RECIPES, centre_start, ti_pixels

MAX_IMAGE_CHANNELS = 3
# No model is trained on fewer levels of a pixel's 256, and a scale above this is a deviation.
_FEWEST_LEVELS, _LARGEST_SCALE = 16, 50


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


class View(NamedTuple):
    """A photo's size, and how a network's input lies on it."""

    seen: Region
    width: int
    height: int
    extent: tuple[int, int]
    """The input's width and height."""

    def placed(self, points: Array) -> Array:
        """From x and y as fractions of the input, to the photo's pixels."""
        return np.asarray(points * np.array(self.seen[2:], float) + self.seen[:2])


def preprocess(
    image: Photo, network: Network, recipe: Preprocessing | None = None, *, order: str = "BGR"
) -> Array:
    """A new array that the network takes, from a path, encoded bytes, a PIL image or an array.

    `recipe` takes the place of the one that the network carries. `order` is that of an array's
    channels.
    """
    if not isinstance(network, Network) or not isinstance(recipe, Preprocessing | None):
        raise TypeError("preprocess takes an image, a Network and optionally a Preprocessing")
    recipe = recipe or network.preprocessing
    if recipe is None:
        raise TidlError(
            "the network carries no preprocessing; pass the one that it was trained with, "
            "such as tidl.Preprocessing(scale=1 / 255)"
        )
    frame = prepared(read_photo(image, order), network, recipe)
    warn_if_ruinous(recipe, network)
    return frame


@allocating_images()
def prepared(
    image: Array,
    network: Network,
    recipe: Preprocessing | None = None,
    stored: Tensor | None = None,
) -> Array:
    """The input for a BGR image, or what quantizing it to `stored` gives."""
    cv2, target, recipe = opencv(), image_input(network), recipe or network.preprocessing
    assert recipe is not None
    check_recipe(recipe, target)
    if recipe.ti_type is not None:
        pixels = ti_pixels(image, TI_RECIPES[recipe.ti_type], target.width, target.height)
        values = pixels[..., : target.channels]
        values = values.transpose(2, 0, 1) if target.channels_first else values
        values = np.array(values, target.tensor.dtype, order="C").reshape(target.tensor.shape)
        return stored.quantize(values) if stored else values
    pixels, table = _fitted(image, recipe, target), _stored_values(recipe, target)
    table = stored.quantize(table) if stored else table
    if recipe.channel_order == "GRAY" or target.channels == 1:
        pixels = cv2.merge([cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)] * target.channels)
    is_reversed = recipe.channel_order == "RGB" and target.channels == 3
    if target.channels_first:
        # Bytes are transposed several times as fast as floats.
        values = np.empty((target.channels, target.height, target.width), table.dtype)
        planes = values if table.dtype == UINT8 else np.empty(values.shape, UINT8)
        cv2.split(pixels, list(planes[:: -1 if is_reversed else 1]))
        if planes is not values or (np.arange(256) != table[:, 0].T).any():
            for at, plane in enumerate(planes):
                cv2.LUT(plane, table[..., at].copy(), values[at])
    else:
        values = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if is_reversed else pixels, table)
    return np.asarray(values, (stored or target.tensor).dtype).reshape(target.tensor.shape)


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


def warn_if_ruinous(recipe: Preprocessing, network: Network) -> None:
    if recipe.ti_type is not None:
        return
    target = image_input(network)
    name, tensor = target.tensor.name, _first_bytes(network) or target.tensor
    table = _stored_values(recipe, replace(target, tensor=tensor))
    levels = 1 + np.count_nonzero(table[1:] != table[:-1], axis=0).min()
    if all(0 < mean < 1 for mean in recipe.mean):
        both = f"{setting('mean')} and {setting('std')}"
        problem = f"the mean is below 1, but pixels are 0 to 255; multiply {both} by 255"
    elif levels < _FEWEST_LEVELS and tensor.is_byte:
        least, most = tensor.dequantize(tensor.limits)
        problem = (
            f"the recipe leaves only {levels} of a pixel's 256 levels in input {name!r}, "
            f"which holds {least:.3g} to {most:.3g}; {spanning(tensor)} would span that"
        )
    elif min(map(abs, recipe.scale)) > _LARGEST_SCALE:
        problem = f"the scale is {recipe.scale[0]:g}, and it multiplies; {setting('std')} divides"
    else:
        return
    warnings.warn(problem, TidlWarning, stacklevel=3)


def past_quantizing(network: Network) -> tuple[Network, Tensor | None]:
    """A network that takes the bytes which this one makes of its float input, and their tensor.

    A photo's pixels then never pass through floats.
    """
    is_plain = len(network.inputs) == 1 and not network.open_axes
    stored = _first_bytes(network) if is_plain and network.inputs[0].dtype == FLOAT32 else None
    if not (stored and stored.scale) or not network.output_set.isdisjoint(
        (stored.name, *network.input_names)
    ):
        return network, None
    layers = [layer for layer in network.layers if stored.name not in layer.outputs]
    return network.rebuilt(layers, input_names=[stored.name]), stored


def _first_bytes(network: Network) -> Tensor | None:
    """What a float input becomes, if the model does nothing but quantize it."""
    (tensor,) = network.inputs
    readers = network.consumers.get(tensor.name, ())
    if tensor.is_byte or len(readers) != 1:
        return None
    op, result = readers[0].op, network.outputs_of(readers[0])[0]
    return (
        result
        if isinstance(op, Pointwise) and op.function == "identity" and result.is_byte
        else None
    )


def whole_range(tensor: Tensor) -> Preprocessing:
    """The recipe that gives each pixel value its own step of a byte input."""
    return Preprocessing(mean=tensor.zero_point - tensor.limits[0], scale=tensor.scale or 1.0)


def spanning(tensor: Tensor) -> str:
    recipe = whole_range(tensor)
    return f"{setting('mean', f'{recipe.mean[0]:g}')} {setting('scale', f'{recipe.scale[0]:.9g}')}"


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
        bars = top, target.height - top - down, left, target.width - left - across
        cv2, inner = opencv(), _resized(image, across, down, recipe)
        return np.asarray(
            cv2.copyMakeBorder(inner, *bars, cv2.BORDER_CONSTANT, value=3 * [recipe.fill])
        )
    if recipe.fit == "crop":
        left, top, across, down = _crop(recipe, target, width, height)
        image = image[top : top + down, left : left + across]
    return _resized(image, target.width, target.height, recipe)


def _resized(image: Array, width: int, height: int, recipe: Preprocessing) -> Array:
    cv2 = opencv()
    # Bilinear shrinking aliases, and OpenCV averages areas only if neither axis grows.
    shrunk = min(width, image.shape[1]), min(height, image.shape[0])
    if recipe.interpolation == "area" and shrunk != image.shape[1::-1]:
        image = cv2.resize(image, shrunk, interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR))


@np.errstate(over="ignore")
def _stored_values(recipe: Preprocessing, target: ImageInput) -> Array:
    """What the input stores for each pixel value, as 256 x 1 x channels."""
    tensor = target.tensor
    real = (np.arange(256.0).reshape(256, 1, 1) - recipe.mean) * recipe.scale
    if tensor.is_byte and tensor.scale is None:
        real = np.clip(np.rint(real), *tensor.limits)
    table = np.broadcast_to(tensor.quantize(real), (256, 1, target.channels))
    # OpenCV looks up no float16.
    return np.ascontiguousarray(table, FLOAT32 if table.dtype.kind == "f" else None)
