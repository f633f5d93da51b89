"""Names the likely cause of a costly tensor."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tidl.graph.calibration import TensorRecord
from tidl.graph.network import Layer, Network
from tidl.graph.ops import Concat, Weighted
from tidl.quantization.precision import UNLIKE
from tidl.quantization.results import Finding, TensorReport, WeightReport
from tidl.quantization.scoring import noise_share
from tidl.quantization.statistics import Statistics
from tidl.quantization.structure import keeps_scale

UNLIKE_INPUTS = "inputs unlike the calibration data"
OUTLIERS = "outliers"

# One rounding that leaves the output this noisy is suspect. A healthy one leaves over 30 dB.
_COSTLY_DB = 25.0
_COSTLY_IF_DOMINANT_DB = 40.0
_POOR_DB = 15.0
# A range this much wider than its typical values costs them three bits.
_OVERSIZE = 8.0
_MUCH_CLIPPED = 0.02
_MOST_FINDINGS = 3


class Diagnosis:
    def __init__(
        self, reference: Network, seen: Mapping[str, Statistics], records: Sequence[TensorRecord]
    ) -> None:
        self._reference, self._seen = reference, seen
        self._records = {record.name: record for record in records}

    def findings(
        self, ranked: Sequence[TensorReport], weights: Sequence[WeightReport], snr: float
    ) -> list[Finding]:
        # With the wrong inputs every tensor looks ill, and none is to blame.
        if found := list(self._unlike_inputs({tensor.name: tensor for tensor in ranked})):
            return found
        has_weights = any(isinstance(layer.op, Weighted) for layer in self._reference.layers)
        if has_weights and not weights and snr < _POOR_DB:
            text = (
                "The output is noisy, and no layer's weights resemble the float model's. "
                "Check that the quantized model was made from this float one."
            )
            return [Finding("different models", None, text)]
        noises = [noise_share(tensor.snr_alone) for tensor in ranked]
        for tensor, noise in zip(ranked, noises, strict=True):
            dominates = noise > sum(noises) / 2
            if noise > noise_share(_COSTLY_IF_DOMINANT_DB if dominates else _COSTLY_DB):
                cause = self._joined(tensor) or self._oversized(tensor) or self._misfit(tensor)
                found += [cause] if cause else []
        if not found and weights and weights[0].snr_alone < _COSTLY_DB:
            text = (
                f"Rounding the weights of layer {weights[0].layer!r}, and nothing else, leaves "
                f"{weights[0].snr_alone:.1f} dB. A few large weights may be setting their scales."
            )
            found.append(Finding("coarse weights", None, text))
        if not found and snr < _POOR_DB:
            text = (
                "The output is noisy, but no range looks wrong. The model is sensitive to "
                "rounding, and the ranking shows where."
            )
            found.append(Finding("unexplained", None, text))
        return found[:_MOST_FINDINGS]

    def _unlike_inputs(self, reports: Mapping[str, TensorReport]) -> Iterator[Finding]:
        for name in self._reference.input_names:
            report, record = reports.get(name), self._records.get(name)
            if record is not None:
                then = record.bulk
            elif report is not None:
                then = report.limits
            else:
                continue
            now = self._seen[name].distribution().bulk
            spans = [max(high, 0) - min(low, 0) for low, high in (then, now)]
            clipped = report is not None and (report.clipped or 0) > 2 * _MUCH_CLIPPED
            uncentred = -UNLIKE * then[0] > spans[0] and self._seen[name].minima.min() >= 0
            if clipped or uncentred or max(spans) > UNLIKE * min(spans):
                yield Finding(
                    UNLIKE_INPUTS,
                    name,
                    f"Input {name!r} spans {now[0]:.3g} to {now[1]:.3g} on these frames, but the "
                    f"model was calibrated for {then[0]:.3g} to {then[1]:.3g}. This is usually the "
                    "wrong pixel range: prepare frames as calibration did, or calibrate on these.",
                )

    def _concat_near(self, name: str) -> Layer | None:
        producer = self._reference.producers.get(name)
        if producer and isinstance(producer.op, Concat):
            return producer
        while (layer := self._reference.only_consumer(name)) and keeps_scale(layer):
            name = layer.outputs[0]
        return layer if layer and isinstance(layer.op, Concat) else None

    def _joined(self, tensor: TensorReport) -> Finding | None:
        concat = self._concat_near(tensor.name)
        sizes = {}
        for name in concat.inputs if concat else ():
            if name in self._seen and self._seen[name].magnitudes.any():
                record = self._records.get(name)
                gains = 1 if record is None or record.gains is None else record.gains
                sizes[name] = float((self._seen[name].magnitudes * gains).max())
        if concat is None or not sizes:
            return None
        small, large = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
        if min(sizes[large], tensor.limits[1] - tensor.limits[0]) <= _OVERSIZE * sizes[small]:
            return None
        return Finding(
            "unlike scales joined",
            tensor.name,
            f"Layer {concat.name!r} joins {large!r}, which reaches {sizes[large]:.3g}, with "
            f"{small!r}, which reaches {sizes[small]:.3g}. They share steps of {tensor.scale:.3g}.",
        )

    def _oversized(self, tensor: TensorReport) -> Finding | None:
        sizes = np.maximum(np.negative(tensor.minima), tensor.maxima)
        channel = int(sizes.argmax())
        others = np.delete(sizes, channel)
        if not others.any():
            return None
        typical = float(np.median(others[others > 0]))
        seen = self._seen[tensor.name]
        bulk = seen.distribution(np.arange(len(sizes)) == channel).bulk
        is_steady = UNLIKE * max(-bulk[0], bulk[1]) > seen.magnitudes[channel]
        if not is_steady or min(sizes[channel], np.ptp(tensor.limits)) < _OVERSIZE * typical:
            return None
        return Finding(
            "oversized channel",
            tensor.name,
            f"Channel {channel} of {tensor.name!r} reaches {sizes[channel]:.3g}, which is "
            f"{sizes[channel] / typical:.0f} times the median channel. All share one scale, so the "
            f"median channel has only {typical / tensor.scale:.1f} of the 255 steps.",
        )

    def _misfit(self, tensor: TensorReport) -> Finding | None:
        """The range is far narrower or far wider than the values."""
        record, (low, high) = self._records.get(tensor.name), tensor.limits
        gains = None if record is None else record.gains
        bulk = self._seen[tensor.name].distribution(gains).bulk
        span = max(bulk[1], 0) - min(bulk[0], 0)
        if (tensor.clipped or 0) > _MUCH_CLIPPED:
            text = (
                f"{tensor.clipped:.1%} of the values of {tensor.name!r} lie outside the "
                f"{low:.3g} to {high:.3g} that calibration gave it."
            )
            return Finding(UNLIKE_INPUTS, tensor.name, text)
        if high - low > _OVERSIZE * span:
            text = (
                f"Rare values stretched the range of {tensor.name!r} to {low:.3g} to {high:.3g}, "
                f"but 98% of its values lie from {bulk[0]:.3g} to {bulk[1]:.3g}, "
                f"in {span / tensor.scale:.1f} of the 255 steps."
            )
            return Finding(OUTLIERS, tensor.name, text)
        return None
