"""What `tidl.compare` gives."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from tidl.graph.calibration import QuantizerSettings


@dataclass(frozen=True)
class TensorReport:
    """One tensor of a `Comparison`."""

    name: str
    layer: str | None
    """The layer that computes it. None for an input."""
    position: int
    """Its place in running order."""
    scale: float
    limits: tuple[float, float]
    """The real values that its bytes can hold."""
    minima: tuple[float, ...]
    """For each channel on these frames, after equalisation, and so in the units of `limits`."""
    maxima: tuple[float, ...]
    """Likewise."""
    clipped: float | None
    """The share of its values outside `limits`. None where the bytes alone cannot show it."""
    used: float
    """The share of `limits` that its values span."""
    snr: float | None = None
    """Of this tensor in the quantized network, with the errors of all the layers before it."""
    snr_alone: float | None = None
    """Of the final output, when this tensor is rounded and nothing else is."""


@dataclass(frozen=True)
class WeightReport:
    """One layer's weights in a `Comparison`."""

    layer: str
    snr_alone: float
    """Of the final output, when this layer's weights are rounded and nothing else is."""


@dataclass(frozen=True)
class OutputReport:
    """One output of a `Comparison`."""

    name: str
    snr: float


@dataclass(frozen=True)
class Finding:
    """A likely cause of lost accuracy."""

    cause: str
    """One of "oversized channel", "outliers", "unlike scales joined", "inputs unlike the
    calibration data", "coarse weights", "different models", "clipping", "unused range",
    "norm in bytes", "clipped peaks", "uneven channels", "sensitive tensor" and "unexplained"."""
    tensor: str | None
    text: str


@dataclass(frozen=True)
class Remedy:
    """The float network quantized anew on the compared frames, and measured on them."""

    title: str
    settings: QuantizerSettings
    flags: tuple[str, ...]
    """The `tidl import` flags for `settings`."""
    snr: float
    gain: float
    """Decibels over the network that was compared."""
    agreement: float = 0.0


@dataclass(frozen=True)
class Comparison:
    """What `compare` gives. Every `snr` is a signal-to-noise ratio in decibels."""

    frames: int
    tensors: tuple[TensorReport, ...]
    """The costliest to the task first. Without a float network, the most clipped first."""
    findings: tuple[Finding, ...]
    """Empty if nothing is alarming."""
    snr: float | None = None
    """Over all outputs, each counting alike whatever its size."""
    outputs: tuple[OutputReport, ...] = ()
    weights: tuple[WeightReport, ...] = ()
    """The costliest first."""
    remedies: tuple[Remedy, ...] = ()
    """Those that were tried and helped the task, the best first."""
    advice: Remedy | None = None
    """If there are findings, the simplest worthwhile remedy that comes near the best."""
    float_layers: tuple[str, ...] = ()
    """The layers that the quantizer left in float."""
    agreement: float | None = None
    """With the float model, as in a network's `calibration`."""
    measure: str = ""
    """What agrees."""

    def as_dict(self) -> dict[str, Any]:
        """Ready for `json.dumps`, as `tidl compare --json` prints it."""
        return asdict(self)
