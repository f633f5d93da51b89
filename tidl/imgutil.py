"""TI's image preprocessing, into the input buffer of an execution object or a pipeline."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tidl.graph.errors import require
from tidl.graph.tensor import Array
from tidl.ti.configuration import Configuration
from tidl.vision.images import as_bgr
from tidl.vision.ti_preprocessing import TI_RECIPES, ti_pixels

__all__ = ["preprocess_image"]


def preprocess_image(image: Array, buffer: Any, configuration: Configuration) -> bool:
    """Write an 8-bit BGR image to the start of `buffer` as the configuration's planes.

    `buffer` is an ArgInfo or any other writable, contiguous buffer. An unknown `pre_proc_type` or
    an image of over three channels prints the cause and gives False. The image is not changed.
    """
    recipe = TI_RECIPES.get(configuration.pre_proc_type)
    if recipe is None:
        print(f"Unsupported preProcType : {configuration.pre_proc_type}", file=sys.stderr)
        return False
    if isinstance(image, np.ndarray) and image.ndim == 3 and image.shape[2] > 3:
        print(f"Unsupported number of image channels : {image.shape[2]}", file=sys.stderr)
        return False
    channels, height, width = configuration.channels, configuration.height, configuration.width
    require(
        1 <= channels <= 3 and height > 0 and width > 0,
        f"the configuration's frame is {width}x{height} with {channels} channels; "
        "an image needs a width and a height above 0, and 1 to 3 channels",
    )
    view = memoryview(buffer)
    require(not view.readonly and view.c_contiguous, "the buffer must be writable and contiguous")
    size = channels * height * width
    require(
        view.nbytes >= size,
        f"the buffer holds {view.nbytes} bytes, but {channels} planes of {width}x{height} "
        f"need {size}",
    )
    planes = ti_pixels(as_bgr(image), recipe, width, height).transpose(2, 0, 1)[:channels]
    np.frombuffer(view, planes.dtype, size).reshape(planes.shape)[...] = planes
    return True
