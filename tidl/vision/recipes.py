"""The recipe that follows from a model and its user's choices."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tidl.graph.errors import TidlWarning, require
from tidl.graph.network import Network
from tidl.graph.recipe import Preprocessing
from tidl.vision.preprocessing import ImageInput, check_recipe, image_input
from tidl.vision.ti_preprocessing import TI_RECIPES

IMAGENET = Preprocessing(
    fit="crop",
    crop_fraction=0.875,
    mean=(123.675, 116.28, 103.53),
    scale=(1 / 58.395, 1 / 57.12, 1 / 57.375),
)


def with_recipe(network: Network, **choices: Any) -> Network:
    """The network with the recipe for its photos, or an error that says what to choose.

    The choices are `Preprocessing`'s fields, `std` in place of `scale`, and `imagenet`.
    """
    target = image_input(network)
    base = IMAGENET if choices.get("imagenet") else network.preprocessing
    if "ti_type" in choices:
        require(
            len(choices) == 1,
            "--ti-type takes the place of the other preprocessing flags; give it alone",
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
    _warn_of_likely_mistakes(recipe, target)
    return replace(network, preprocessing=recipe)


def _changes(imagenet: bool = False, std: Sequence[float] = (), **fields: Any) -> dict[str, Any]:
    if std:
        require("scale" not in fields, "give --scale or --std, not both")
        require(all(std), "--std must not be 0")
        fields["scale"] = tuple(1 / deviation for deviation in std)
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
        "preProcType as --ti-type, or --mean and --scale",
    )
    require(
        target.tensor.is_byte,
        "the model does not say how to prepare photos; give the pixel range that it was "
        "trained on: --imagenet, --scale 1/255 (0 to 1), --mean 127.5 --std 127.5 (-1 to 1) "
        "or --scale 1 (0 to 255), and --channel-order BGR if it is not RGB",
    )
    order = order or ("grey" if target.channels == 1 else "RGB")
    mean, scale = target.tensor.zero_point - target.tensor.limits[0], target.tensor.scale or 1.0
    warnings.warn(
        f"the model does not say how to prepare photos; assuming that {order} pixels span its "
        f"whole input (--mean {mean:g} --scale {scale:.9g})",
        TidlWarning,
        stacklevel=2,
    )
    return Preprocessing(mean=mean, scale=scale)


def _without_ti_type(ti_type: int, target: ImageInput) -> Preprocessing:
    """A numbered recipe's colours as fields that flags can change, on the whole photo."""
    ti = TI_RECIPES[ti_type]
    return Preprocessing(
        channel_order=ti.channel_order, mean=ti.mean or (0,), scale=(target.tensor.scale or 1.0,)
    )


def _warn_of_likely_mistakes(recipe: Preprocessing, target: ImageInput) -> None:
    square = None if recipe.ti_type is None else TI_RECIPES[recipe.ti_type].square
    if square is not None and max(target.width, target.height) < square / 2:
        problem = (
            f"TI's preprocessing type {recipe.ti_type} keeps only the central {target.width}x"
            f"{target.height} of {square}x{square} pixels; --fit resize takes the whole photo"
        )
    elif all(0 < mean < 1 for mean in recipe.mean):
        problem = "the mean is below 1, but pixels are 0 to 255; multiply --mean and --std by 255"
    else:
        return
    warnings.warn(problem, TidlWarning, stacklevel=2)
