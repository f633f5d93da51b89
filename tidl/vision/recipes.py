"""The recipe that follows from a model and its user's choices."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from tidl.graph.errors import TidlWarning, require
from tidl.graph.network import Network
from tidl.graph.recipe import Postprocessing, Preprocessing
from tidl.vision.preprocessing import (
    ImageInput,
    check_recipe,
    image_input,
    spanning,
    warn_if_ruinous,
    whole_range,
)
from tidl.vision.spelling import setting
from tidl.vision.ti_preprocessing import TI_RECIPES


def with_recipe(network: Network, **choices: Any) -> Network:
    """The network with the recipe for its photos, or an error that says what to choose.

    The choices are `Preprocessing`'s fields, `std` in place of `scale`, and `imagenet`.
    """
    target = image_input(network)
    base = Preprocessing.imagenet() if choices.get("imagenet") else network.preprocessing
    if "ti_type" in choices:
        require(
            len(choices) == 1,
            f"{setting('ti_type')} takes the place of the other preprocessing flags; give it alone",
        )
        base = Preprocessing()
    changes = _changes(**choices)
    if base is None:
        has_range = {"mean", "scale"} & changes.keys()
        base = (
            Preprocessing()
            if has_range
            else _assumed(network, target, changes.get("channel_order"))
        )
    elif base.ti_type is not None and changes:
        base = _without_ti_type(base.ti_type, target)
    recipe = replace(base, **changes)
    check_recipe(recipe, target)
    warn_if_ruinous(recipe, network)
    _warn_of_a_small_centre(recipe, target)
    return replace(network, preprocessing=recipe)


def with_postprocessing(network: Network, **choices: Any) -> Network:
    """The choices are `Postprocessing`'s fields. A new layout takes the place of the model's."""
    if not choices:
        return network
    recipe = network.postprocessing or Postprocessing()
    if any(choices.get(name) for name in ("task", "head", "boxes")):
        keypoints = (
            recipe.keypoints if str(choices.get("head")).lower().startswith("yolo") else None
        )
        if choices.get("task") or (recipe.boxes and choices.get("head")):
            recipe = replace(recipe, box_pixels=False, background=None)
        recipe = replace(recipe, task=None, head=None, boxes=None, keypoints=None)
        choices = {"keypoints": keypoints} | choices
    return replace(network, postprocessing=replace(recipe, **choices))


def _changes(imagenet: bool = False, std: Any = None, **fields: Any) -> dict[str, Any]:
    if std is not None:
        require("scale" not in fields, f"give {setting('scale')} or {setting('std')}, not both")
        require(bool(np.all(std)), f"{setting('std')} must not be 0")
        fields["scale"] = Preprocessing(std=std).scale
    if "crop_fraction" in fields:
        fields.setdefault("fit", "crop")
    elif fields.get("fit", "crop").lower() != "crop":
        fields["crop_fraction"] = 1.0
    return fields


def _assumed(network: Network, target: ImageInput, order: str | None) -> Preprocessing:
    """A byte input has 256 steps, as a pixel has. Nothing shows a float input's range."""
    require(
        network.board is None,
        "a TI network file does not say how to prepare photos; give its configuration's "
        f"preProcType as {setting('ti_type')}, or {setting('mean')} and {setting('scale')}",
    )
    require(
        target.tensor.is_byte,
        "the model does not say how to prepare photos; give the pixel range that it was "
        f"trained on: {setting('imagenet', True)}, {setting('scale', '1/255')} (0 to 1), "
        f"{setting('mean', 127.5)} {setting('std', 127.5)} (-1 to 1) or {setting('scale', 1)} "
        f"(0 to 255), and {setting('channel_order', 'BGR')} if it is not RGB",
    )
    order = order or ("grey" if target.channels == 1 else "RGB")
    warnings.warn(
        f"the model does not say how to prepare photos; assuming that {order} pixels span its "
        f"whole input ({spanning(target.tensor)})",
        TidlWarning,
        stacklevel=2,
    )
    return whole_range(target.tensor)


def _without_ti_type(ti_type: int, target: ImageInput) -> Preprocessing:
    """A numbered recipe's colours as fields that flags can change, on the whole photo."""
    ti = TI_RECIPES[ti_type]
    return Preprocessing(
        channel_order=ti.channel_order, mean=ti.mean or (0,), scale=(target.tensor.scale or 1.0,)
    )


def _warn_of_a_small_centre(recipe: Preprocessing, target: ImageInput) -> None:
    square = None if recipe.ti_type is None else TI_RECIPES[recipe.ti_type].square
    if square is not None and max(target.width, target.height) < square / 2:
        warnings.warn(
            f"TI's preprocessing type {recipe.ti_type} keeps only the central {target.width}x"
            f"{target.height} of {square}x{square} pixels; "
            f"{setting('fit', 'resize')} takes the whole photo",
            TidlWarning,
            stacklevel=2,
        )
