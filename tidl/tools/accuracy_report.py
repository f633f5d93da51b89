"""The accuracy report as one HTML file, with no scripts and nothing to fetch. It needs jinja2."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np

from tidl.formats.files import atomic_write
from tidl.graph.text import counted, percentage, shortened
from tidl.quantization.results import Comparison, TensorReport
from tidl.quantization.scoring import noise_share

_CHARTED = 6
_MOST_BARS = 256


@dataclass(frozen=True)
class _ChannelChart:
    """Heights run from 0 at the top to 100 at the bottom."""

    bars: list[tuple[float, float, bool]]
    """Each bar's top, its height, and whether it leaves the range of the bytes."""
    band: tuple[float, float]
    """The top and the height of that range."""
    zero: float
    extremes: tuple[float, float]
    channels_per_bar: int


def _channel_chart(tensor: TensorReport) -> _ChannelChart:
    per_bar = -(-len(tensor.minima) // _MOST_BARS)
    starts = np.arange(0, len(tensor.minima), per_bar)
    minima = np.minimum.reduceat(tensor.minima, starts).tolist()
    maxima = np.maximum.reduceat(tensor.maxima, starts).tolist()
    low, high = tensor.limits
    bottom, top = min(low, *minima), max(high, *maxima)

    def height(value: float) -> float:
        return 100 * (top - value) / (top - bottom)

    bars = [
        (height(b), max(height(a) - height(b), 0.6), max(low - a, b - high) > tensor.scale)
        for a, b in zip(minima, maxima, strict=True)
    ]
    band = (height(high), height(low) - height(high))
    return _ChannelChart(bars, band, height(0), (bottom, top), per_bar)


def write_report(
    path: Path, result: Comparison, model: Path, reference: Path | None, importing: Sequence[str]
) -> None:
    """`importing` is the command line to which a remedy adds its flags."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tidl.tools"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        db=lambda value: f"{value:.1f} dB",
        number=lambda value: f"{value:.3g}",
        percent=percentage,
        counted=counted,
        shortened=shortened,
        noise=noise_share,
        channel_chart=_channel_chart,
        shell=shlex.join,
    )
    blamed = {finding.tensor for finding in result.findings}
    costs = [x.snr_alone for x in result.tensors] + [x.snr_alone for x in result.weights]
    text = environment.get_template("accuracy_report.html").render(
        result=result,
        model=model.name,
        reference=reference and reference.name,
        importing=list(importing),
        blamed=blamed,
        charted=sorted(result.tensors, key=lambda x: x.name not in blamed)[:_CHARTED],
        in_order=sorted(result.tensors, key=lambda tensor: tensor.position),
        largest_cost=max(map(noise_share, costs), default=0) or 1,
    )
    with atomic_write(path) as temporary:
        temporary.write_text(text, "utf-8", errors="replace")
