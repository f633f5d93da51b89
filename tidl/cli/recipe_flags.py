"""The preprocessing flags, and the recipe that follows from them and the model."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Annotated, Any

import typer

from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.network import Network
from tidl.graph.recipe import Preprocessing
from tidl.graph.tensor import Tensor
from tidl.vision.preprocessing import ImageInput, check_recipe, image_input
from tidl.vision.ti_preprocessing import TI_RECIPES

IMAGENET = Preprocessing(
    fit="crop",
    crop_fraction=0.875,
    mean=(123.675, 116.28, 103.53),
    scale=(1 / 58.395, 1 / 57.12, 1 / 57.375),
)


def _flag(name: str, metavar: str | None, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Preprocessing")


@dataclass(frozen=True)
class RecipeFlags:
    fit: Annotated[
        str | None, _flag("--fit", "resize|crop|letterbox", "Stretch, take the centre, or pad.")
    ] = None
    crop_fraction: Annotated[
        float | None,
        _flag("--crop-fraction", "SHARE", "How much of the shorter side a crop keeps."),
    ] = None
    fill: Annotated[int | None, _flag("--fill", "PIXEL", "The grey of a letterbox's bars.")] = None
    channel_order: Annotated[
        str | None, _flag("--channel-order", "RGB|BGR|GRAY", "The input's channels.")
    ] = None
    mean: Annotated[
        str | None, _flag("--mean", "A[,B,C]", "Subtracted from pixels, which are 0 to 255.")
    ] = None
    scale: Annotated[
        str | None, _flag("--scale", "A[,B,C]", "Multiplies them next. 1/255 is understood.")
    ] = None
    std: Annotated[str | None, _flag("--std", "A[,B,C]", "Divides them, in place of --scale.")] = (
        None
    )
    imagenet: Annotated[
        bool, _flag("--imagenet", None, "ImageNet's usual crop, mean and standard deviation.")
    ] = False
    ti_type: Annotated[
        int | None, _flag("--ti-type", "0-5", "TI's preProcType, in place of all these.")
    ] = None

    @property
    def given(self) -> bool:
        return self != RecipeFlags()

    def apply(self, network: Network) -> Network:
        """The network with the recipe for its photos, or an error that says which flags to give."""
        target = image_input(network)
        recipe = self._recipe(network, target)
        check_recipe(recipe, target)
        _warn_of_likely_mistakes(recipe, target)
        return replace(network, preprocessing=recipe)

    def _recipe(self, network: Network, target: ImageInput) -> Preprocessing:
        if self.ti_type is not None:
            require(
                self == RecipeFlags(ti_type=self.ti_type),
                "--ti-type takes the place of the other preprocessing flags; give it alone",
            )
            return Preprocessing(ti_type=self.ti_type)
        changes = self._changes()
        base = IMAGENET if self.imagenet else network.preprocessing
        if base is None:
            has_range = bool({"mean", "scale"} & changes.keys())
            base = Preprocessing() if has_range else self._assumed(network, target)
        elif base.ti_type is not None and changes:
            base = _without_ti_type(base.ti_type, target)
        return replace(base, **changes)

    def _changes(self) -> dict[str, Any]:
        require(self.scale is None or self.std is None, "give --scale or --std, not both")
        fields: dict[str, Any] = {
            "fit": self.fit,
            "crop_fraction": self.crop_fraction,
            "fill": self.fill,
            "channel_order": self.channel_order,
            "mean": _numbers("--mean", self.mean),
            "scale": _numbers("--scale", self.scale),
        }
        if deviations := _numbers("--std", self.std):
            require(all(deviations), "--std must not be 0")
            fields["scale"] = tuple(1 / deviation for deviation in deviations)
        if self.fit is None and self.crop_fraction is not None:
            fields["fit"] = "crop"
        elif self.fit is not None and self.fit.lower() != "crop" and self.crop_fraction is None:
            fields["crop_fraction"] = 1.0
        return {name: value for name, value in fields.items() if value is not None}

    def _assumed(self, network: Network, target: ImageInput) -> Preprocessing:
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
        order = self.channel_order or ("grey" if target.channels == 1 else "RGB")
        recipe = _pixels_as_stored(target.tensor)
        warnings.warn(
            f"the model does not say how to prepare photos; assuming that {order} pixels span its "
            f"whole input (--mean {recipe.mean[0]:g} --scale {recipe.scale[0]:.9g})",
            TidlWarning,
            stacklevel=2,
        )
        return recipe


def _pixels_as_stored(tensor: Tensor) -> Preprocessing:
    return Preprocessing(mean=(tensor.zero_point - tensor.limits[0],), scale=(tensor.scale or 1.0,))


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


def _numbers(flag: str, text: str | None) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        fractions = (part.partition("/") for part in text.strip(" ()[]").split(","))
        return tuple(float(top) / (float(bottom) if bar else 1) for top, bar, bottom in fractions)
    except (ValueError, ZeroDivisionError):
        raise TidlError(f"{flag} is {text!r}; write it like 127.5, 1/255 or 104,117,123") from None
