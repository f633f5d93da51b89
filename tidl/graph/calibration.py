"""What quantization saw and changed, kept with the network for the accuracy report."""

from __future__ import annotations

from dataclasses import dataclass

from tidl.graph.errors import require
from tidl.graph.tensor import Array

RANGE_METHODS = ("mse", "minmax", "percentile")


@dataclass(frozen=True)
class QuantizerSettings:
    """The keywords of `tidl.quantize`."""

    ranges: str = "mse"
    percentile: float = 99.99
    equalize: bool = True
    bias_correction: bool = True
    float_tail: bool = True
    keep_float: tuple[str, ...] = ()
    min_agreement: float = 0.95
    portable: bool = False

    def __post_init__(self) -> None:
        require(
            self.ranges in RANGE_METHODS,
            f"ranges is {self.ranges!r}; use one of {', '.join(RANGE_METHODS)}",
        )
        require(
            isinstance(self.percentile, int | float) and 50 < self.percentile <= 100,
            f"percentile is {self.percentile!r}; use a number above 50 and up to 100, like 99.99",
        )
        require(
            isinstance(self.min_agreement, int | float) and 0 <= self.min_agreement <= 1,
            f"min_agreement is {self.min_agreement!r}; use a share from 0 to 1, like 0.99",
        )


@dataclass(frozen=True, eq=False)
class TensorRecord:
    """One tensor of the float model. Values are in that model's units."""

    name: str
    stored_as: str | None
    """The byte tensor that stands for it, if any."""
    minima: Array
    """For each channel, over all the frames."""
    maxima: Array
    """Likewise."""
    bulk: tuple[float, float]
    """The range of the values that are not zero, without a hundredth of them at either end."""
    gains: Array | None = None
    """What equalisation multiplied each channel by."""
    offsets: Array | None = None
    """What it then added to each."""

    def __post_init__(self) -> None:
        require(
            self.minima.ndim == 1
            and self.minima.size > 0
            and self.maxima.shape == self.minima.shape
            and all(x is None or x.shape == self.minima.shape for x in (self.gains, self.offsets)),
            f"the calibration record of {self.name!r} needs one value per channel",
        )


@dataclass(frozen=True, eq=False)
class Calibration:
    """What the quantizer saw and reached: a quantized network's `calibration`."""

    frames: int
    """How many it was given."""
    settings: QuantizerSettings = QuantizerSettings()
    tensors: tuple[TensorRecord, ...] = ()
    float_layers: tuple[str, ...] = ()
    """Every layer that was left in float, whether by request or not."""
    agreement: float | None = None
    """With the float model, from 0 to 1. None in a file from before the quantizer checked."""
    measure: str = ""
    """What agrees: "top class", "boxes", "pixels", "outputs" or "metric"."""
    checked_frames: int = 0
    """How many frames were held out to judge by. With 0, they were too few to spare any."""
    moved_layers: tuple[str, ...] = ()
    """The float layers that it took to reach the goal."""
    float_share: float | None = None
    """An estimate of the float layers' share of a frame's time."""
