"""TI's six numbered ways to turn a photo into input bytes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tidl.graph.tensor import Array
from tidl.vision.images import opencv


@dataclass(frozen=True)
class TiRecipe:
    channel_order: str
    mean: tuple[int, ...] | None = None
    """With a mean the bytes are signed."""
    square: int | None = None
    """The photo is resized to a square of this side, whose centre is the input."""
    fraction: float = 1.0
    """Otherwise this share of each axis is resized to the input."""

    def crops_square(self, width: int, height: int) -> bool:
        # TI's segmentation configuration names type 0 for 1024x512, and resizes the photo whole.
        return self.square is not None and max(width, height) <= self.square

    def kept(self, side: int) -> int:
        return max(1, int(self.fraction * side))


TI_RECIPES = {
    0: TiRecipe("BGR", square=256),
    1: TiRecipe("BGR", (104, 117, 123), square=256),
    2: TiRecipe("RGB", (128,), fraction=0.875),
    3: TiRecipe("RGB", square=32),
    4: TiRecipe("BGR"),
    5: TiRecipe("RGB", (128,)),
}


def centre_start(whole: int, part: int) -> int:
    return whole // 2 - part // 2


def ti_pixels(image: Array, recipe: TiRecipe, width: int, height: int) -> Array:
    """A BGR image as `height` x `width` x 3 bytes: int8 where the recipe has a mean."""
    cv2 = opencv()
    if recipe.crops_square(width, height):
        square = cv2.resize(image, (recipe.square, recipe.square), interpolation=cv2.INTER_AREA)
        pixels = _centre(square, width, height)
    else:
        part = _centre(image, recipe.kept(image.shape[1]), recipe.kept(image.shape[0]))
        pixels = cv2.resize(part, (width, height), interpolation=cv2.INTER_AREA)
    if recipe.channel_order == "RGB":
        pixels = pixels[..., ::-1]
    if recipe.mean is None:
        return pixels
    signed: Array = np.clip(pixels - np.array(recipe.mean, np.int16), -128, 127).astype(np.int8)
    return signed


def _centre(image: Array, width: int, height: int) -> Array:
    left, top = centre_start(image.shape[1], width), centre_start(image.shape[0], height)
    return image[top : top + height, left : left + width]
