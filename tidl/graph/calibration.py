"""What quantization saw and changed, kept with the network for the accuracy report."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Calibration:
    frames: int
