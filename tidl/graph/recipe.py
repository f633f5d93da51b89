"""How a photo becomes a network's input."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING

from tidl.graph.errors import require

FITS = ("resize", "crop", "letterbox")
CHANNEL_ORDERS = ("RGB", "BGR", "GRAY")
TI_TYPES = range(6)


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
        ) -> None: ...

    def __post_init__(self) -> None:
        fit = str(self.fit).lower()
        order = str(self.channel_order).upper().replace("GREY", "GRAY")
        require(fit in FITS, f"fit is {self.fit!r}; use one of {', '.join(FITS)}")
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
        require(all(scale), f"scale is {self.scale!r}; a scale of 0 would erase the image")
        cleaned = {
            "fit": fit,
            "crop_fraction": float(self.crop_fraction),
            "fill": int(self.fill),
            "channel_order": order,
            "mean": _per_channel("mean", self.mean),
            "scale": scale,
            "ti_type": None if self.ti_type is None else int(self.ti_type),
        }
        for name, value in cleaned.items():
            object.__setattr__(self, name, value)


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _per_channel(name: str, given: float | Iterable[float]) -> tuple[float, ...]:
    values = tuple(given) if isinstance(given, Iterable) else (given,)
    require(
        len(values) in (1, 3) and all(map(_is_finite, values)),
        f"{name} is {given!r}; give one finite number, or three: one per channel",
    )
    return tuple(map(float, values))
