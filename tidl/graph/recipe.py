"""How a photo becomes a network's input."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Preprocessing:
    """Geometry, then channel order, then `(pixel - mean) * scale`."""

    fit: str = "resize"
    """"resize" stretches, "crop" takes the centre, "letterbox" pads with `fill`."""
    crop_fraction: float = 1.0
    """The share of the shorter side that "crop" keeps."""
    fill: int = 114
    channel_order: str = "RGB"
    """"RGB", "BGR" or "GRAY"."""
    mean: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    ti_type: int | None = None
    """TI's `preProcType`. It takes the place of every other field."""
