"""How a photo becomes a network's input, and how its outputs are read."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import InitVar, dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING

from tidl.graph.errors import require

FITS = ("resize", "crop", "letterbox")
CHANNEL_ORDERS = ("RGB", "BGR", "GRAY")
INTERPOLATIONS = ("area", "linear")
TI_TYPES = range(6)
TASKS = ("classify", "segment", "summary")
HEADS = ("yolov5", "yolov8", "yolo11", "yolo26", "yolox", "detr", "rtdetr", "movenet")
BOX_ORDERS = ("xyxy", "yxyx", "cxcywh")


@dataclass(frozen=True)
class Preprocessing:
    """Geometry, then channel order, then `(pixel - mean) * scale` on pixels from 0 to 255."""

    fit: str = "resize"
    """"resize" stretches, "crop" takes the centre, "letterbox" pads with `fill`."""
    crop_fraction: float = 1.0
    """The share of the shorter side that "crop" keeps."""
    fill: int = 114
    channel_order: str = "RGB"
    """"RGB", "BGR" or "GRAY". An input with one channel always gets grey."""
    mean: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    """Like `mean`: one value, or one per channel in `channel_order`."""
    ti_type: int | None = None
    """TI's `preProcType`. It takes the place of every other field."""
    interpolation: str = "area"
    """How a photo shrinks: "area" averages, and "linear" samples, as YOLO is trained."""
    std: InitVar[float | Iterable[float] | None] = None
    """Divides, in place of `scale`, which becomes its reciprocal."""

    if TYPE_CHECKING:
        # It takes more than the fields hold.
        def __init__(
            self,
            fit: str = ...,
            crop_fraction: float = ...,
            fill: int = ...,
            channel_order: str = ...,
            mean: float | Iterable[float] = ...,
            scale: float | Iterable[float] = ...,
            ti_type: int | None = ...,
            interpolation: str = ...,
            std: float | Iterable[float] | None = ...,
        ) -> None: ...

    @classmethod
    def imagenet(cls) -> Preprocessing:
        """The crop, mean and deviation that most ImageNet classifiers are trained with."""
        return cls("crop", 0.875, mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))

    def __post_init__(self, std: float | Iterable[float] | None) -> None:
        fit = _one_of("fit", self.fit, FITS)
        order = str(self.channel_order).upper().replace("GREY", "GRAY")
        require(
            order in CHANNEL_ORDERS,
            f"channel_order is {self.channel_order!r}; use one of {', '.join(CHANNEL_ORDERS)}",
        )
        require(
            _is_finite(self.crop_fraction) and 0 < self.crop_fraction <= 1,
            f"crop_fraction is {self.crop_fraction!r}; it must be above 0 and at most 1",
        )
        require(
            self.crop_fraction == 1 or fit == "crop",
            f"crop_fraction is {self.crop_fraction}, but fit is {fit!r}; use fit 'crop'",
        )
        require(
            isinstance(self.fill, Integral) and 0 <= self.fill <= 255,
            f"fill is {self.fill!r}; it must be a whole number from 0 to 255",
        )
        require(
            self.ti_type is None or self.ti_type in TI_TYPES,
            f"ti_type is {self.ti_type!r}; TI's preProcType must be from 0 to {TI_TYPES[-1]}",
        )
        scale = _per_channel("scale", self.scale)
        if std is not None:
            deviations = _per_channel("std", std)
            require(scale == (1,), f"std is {std!r}, but scale is given too; give one of them")
            require(all(deviations), f"std is {std!r}; it must not be 0")
            scale = _per_channel("scale", [1 / deviation for deviation in deviations])
        require(all(scale), f"scale is {self.scale!r}; a scale of 0 would erase the image")
        cleaned = {
            "fit": fit,
            "crop_fraction": float(self.crop_fraction),
            "fill": int(self.fill),
            "channel_order": order,
            "mean": _per_channel("mean", self.mean),
            "scale": scale,
            "ti_type": None if self.ti_type is None else int(self.ti_type),
            "interpolation": _one_of("interpolation", self.interpolation, INTERPOLATIONS),
        }
        for name, value in cleaned.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True, kw_only=True)
class Postprocessing:
    """What a model's outputs are, where its graph does not show it, and which results to keep."""

    task: str | None = None
    """"classify", "segment" for a class per pixel, or "summary" to leave the outputs alone."""
    head: str | None = None
    """The family of a model that finds boxes, masks or poses, such as "yolov8"."""
    boxes: str | None = None
    """For another detector, its boxes' order: "xyxy", "yxyx" or "cxcywh"."""
    box_pixels: bool = False
    """Those boxes count the input's pixels, not fractions of it."""
    background: int | None = None
    """A detector's class for no object."""
    keypoints: tuple[int, int] | None = None
    """A YOLO's keypoints for each box, and the values of each. A number alone means 3 values."""
    threshold: float = 0.25
    """The least score of a box."""
    overlap: float = 0.45
    """Of a class's boxes whose intersection over union passes this, only the best is kept."""
    max_boxes: int = 300
    top: int = 5
    """How many of a classifier's classes to keep."""
    softmax: bool = False
    """Turn its logits into probabilities."""

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            task: str | None = ...,
            head: str | None = ...,
            boxes: str | None = ...,
            box_pixels: bool = ...,
            background: int | None = ...,
            keypoints: int | Iterable[int] | None = ...,
            threshold: float = ...,
            overlap: float = ...,
            max_boxes: int = ...,
            top: int = ...,
            softmax: bool = ...,
        ) -> None: ...

    def __post_init__(self) -> None:
        cleaned: dict[str, object] = {}
        for name, known in (("task", TASKS), ("head", HEADS), ("boxes", BOX_ORDERS)):
            if (value := getattr(self, name)) is not None:
                cleaned[name] = _one_of(name, value, known)
        require(len(cleaned) < 2, f"give {' or '.join(list(cleaned)[:2])}, not both")
        for name in ("threshold", "overlap"):
            value = getattr(self, name)
            require(_is_finite(value) and 0 <= value <= 1, f"{name} is {value!r}; give 0 to 1")
            cleaned[name] = float(value)
        for name in ("max_boxes", "top"):
            cleaned[name] = _whole(name, getattr(self, name), 1)
        if self.background is not None:
            cleaned["background"] = _whole("background", self.background, 0)
        if (given := self.keypoints) is not None:
            pair = tuple(given) if isinstance(given, Iterable) else (given, 3)
            require(
                pair[1:] in ((2,), (3,)) and str(cleaned.get("head")).startswith("yolo"),
                f"keypoints is {given!r}; give a count, or a count and 2 or 3, with a YOLO's head",
            )
            cleaned["keypoints"] = tuple(_whole("keypoints", each, 1) for each in pair)
        cleaned |= {"box_pixels": bool(self.box_pixels), "softmax": bool(self.softmax)}
        for name, value in cleaned.items():
            object.__setattr__(self, name, value)


def _one_of(name: str, given: object, known: tuple[str, ...]) -> str:
    word = str(given).strip().lower()
    require(word in known, f"{name} is {given!r}; use one of {', '.join(known)}")
    return word


def _whole(name: str, given: int, least: int) -> int:
    require(
        isinstance(given, Integral) and given >= least,
        f"{name} is {given!r}; give a whole number from {least}",
    )
    return int(given)


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _per_channel(name: str, given: float | Iterable[float]) -> tuple[float, ...]:
    values = tuple(given) if isinstance(given, Iterable) else (given,)
    require(
        len(values) in (1, 3) and all(map(_is_finite, values)),
        f"{name} is {given!r}; give one finite number, or three: one per channel",
    )
    return tuple(map(float, values))
