"""Names the likely cause of a costly tensor."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tidl.graph.calibration import TensorRecord
from tidl.graph.network import Layer, Network
from tidl.graph.ops import Concat
from tidl.quantization.matching import rescalings_of
from tidl.quantization.precision import UNLIKE
from tidl.quantization.results import Finding, TensorReport, WeightReport
from tidl.quantization.scoring import noise_share
from tidl.quantization.sensitivity import Rounding
from tidl.quantization.statistics import Rescaling, Seen, narrow_span
from tidl.quantization.structure import keeps_scale, norm_layers, score_logits

Noises = Sequence[tuple[Rounding, float]]
"""What each rounding alone costs the task, the costliest first."""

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
# Where the task fails, these count too: a share of the noise, channels this far apart, and peaks
# this far past the range.
_NOTABLE_SHARE, _UNEVEN, _FAR_PAST = 0.05, 3.0, 1.2
# Near one half, this much of a logit is a tenth of a score.
_LOST_LOGIT = 0.4


def _coarse(weights: WeightReport) -> Finding:
    text = (
        f"Rounding the weights of layer {weights.layer!r}, and nothing else, leaves "
        f"{weights.snr_alone:.1f} dB. A few large weights may be setting their scales."
    )
    return Finding("coarse weights", None, text)


def _much_clipped(tensor: TensorReport) -> Finding | None:
    if (tensor.clipped or 0) <= _MUCH_CLIPPED:
        return None
    text = (
        f"{tensor.clipped:.1%} of the values of {tensor.name!r} lie outside the "
        f"{tensor.limits[0]:.3g} to {tensor.limits[1]:.3g} that calibration gave it."
    )
    return Finding(UNLIKE_INPUTS, tensor.name, text)


class Diagnosis:
    def __init__(self, reference: Network, seen: Seen, records: Sequence[TensorRecord]) -> None:
        self._reference, self._seen = reference, seen
        self._rescalings = rescalings_of(records)
        self._norms = norm_layers(reference)
        self._logits = score_logits(reference)
        self._records = {record.name: record for record in records}

    def findings(
        self,
        ranked: Sequence[TensorReport],
        weights: Sequence[WeightReport],
        snr: float,
        costs: Noises,
        fails: bool,
        has_integer_weights: bool,
    ) -> list[Finding]:
        """`fails` says that the network misses the goal for its task."""
        # With the wrong inputs every tensor looks ill, and none is to blame.
        if found := list(self._unlike_inputs({tensor.name: tensor for tensor in ranked})):
            return found
        if has_integer_weights and not weights and snr < _POOR_DB:
            text = (
                "The output is noisy, and no layer's weights resemble the float model's. "
                "Check that the quantized model was made from this float one."
            )
            return [Finding("different models", None, text)]
        if fails:
            return list(self._culprits(ranked, weights, costs))
        noises = [noise_share(tensor.snr_alone) for tensor in ranked]
        for tensor, noise in zip(ranked, noises, strict=True):
            dominates = noise > sum(noises) / 2
            if noise > noise_share(_COSTLY_IF_DOMINANT_DB if dominates else _COSTLY_DB):
                signs = self._joined, self._oversized, _much_clipped, self._outliers
                cause = next(filter(None, (sign(tensor) for sign in signs)), None)
                found += [cause] if cause else []
        if not found and weights and weights[0].snr_alone < _COSTLY_DB:
            found.append(_coarse(weights[0]))
        return found[:_MOST_FINDINGS]

    def _culprits(
        self, tensors: Sequence[TensorReport], weights: Sequence[WeightReport], costs: Noises
    ) -> Iterator[Finding]:
        reports, layers = {x.name: x for x in tensors}, {x.layer: x for x in weights}
        if not any(noise for _, noise in costs):
            yield Finding("unexplained", None, "The task fails, but no one rounding shows why.")
            return
        for rounding, noise in costs[:_MOST_FINDINGS]:
            if noise < _NOTABLE_SHARE * costs[0][1]:
                break
            if rounding.match is None:
                yield _coarse(layers[rounding.name])
                continue
            tensor, share = reports[rounding.name], noise / sum(each for _, each in costs)
            text = (
                f"Rounding {tensor.name!r} causes {share:.0%} of the noise, though its range looks "
                "right. The model is sensitive there."
            )
            yield (
                self._in_norm(tensor)
                or self._joined(tensor)
                or self._capped_score(tensor)
                or self._oversized(tensor)
                or self._outliers(tensor)
                or self._uneven(tensor)
                or self._clipped_peaks(tensor)
                or Finding("sensitive tensor", tensor.name, text)
            )

    def _in_norm(self, tensor: TensorReport) -> Finding | None:
        readers = self._reference.consumers[tensor.name]
        if not any(layer.name in self._norms for layer in readers):
            return None
        text = (
            f"{tensor.name!r} goes into a norm, or is a step of one, and is rounded to bytes. The "
            "norm magnifies that error wherever values are small, so it needs floats."
        )
        return Finding("norm in bytes", tensor.name, text)

    def _capped_score(self, tensor: TensorReport) -> Finding | None:
        high = tensor.limits[1]
        if tensor.name not in self._logits or max(tensor.maxima) <= high + _LOST_LOGIT:
            return None
        text = (
            f"{tensor.name!r} reaches {max(tensor.maxima):.3g} on these frames, but its bytes end "
            f"at {high:.3g}, so its sigmoid is capped at {(1 + math.tanh(high / 2)) / 2:.2f}. "
            "High scores are rare, and they are the answer."
        )
        return Finding("clipped peaks", tensor.name, text)

    def _uneven(self, tensor: TensorReport) -> Finding | None:
        spans = np.subtract(tensor.maxima, tensor.minima)
        small = narrow_span(spans)
        if _UNEVEN * small > spans.max():
            return None
        text = (
            f"The channels of {tensor.name!r} share one scale, though the widest spans "
            f"{spans.max() / tensor.scale:.0f} steps and a quarter of them span "
            f"{small / tensor.scale:.0f} or fewer. Bytes have 255, so each needs its own scale."
        )
        return Finding("uneven channels", tensor.name, text)

    def _clipped_peaks(self, tensor: TensorReport) -> Finding | None:
        (low, high), least, most = tensor.limits, min(tensor.minima), max(tensor.maxima)
        if max(most - high, low - least) <= (_FAR_PAST - 1) * (high - low):
            return None
        text = (
            f"{tensor.name!r} spans {least:.3g} to {most:.3g} on these frames, but its bytes hold "
            f"{low:.3g} to {high:.3g}. Such peaks are rare, and they carry the answer."
        )
        return Finding("clipped peaks", tensor.name, text)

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
                gains = self._rescalings[name].gains if name in self._rescalings else 1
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
        bulk = seen.distribution(Rescaling(np.arange(len(sizes)) == channel, 0 * sizes)).bulk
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

    def _outliers(self, tensor: TensorReport) -> Finding | None:
        low, high = tensor.limits
        bulk = self._seen[tensor.name].distribution(self._rescalings.get(tensor.name)).bulk
        span = max(bulk[1], 0) - min(bulk[0], 0)
        if high - low <= _OVERSIZE * span:
            return None
        text = (
            f"Rare values stretched the range of {tensor.name!r} to {low:.3g} to {high:.3g}, "
            f"but 98% of its values lie from {bulk[0]:.3g} to {bulk[1]:.3g}, "
            f"in {span / tensor.scale:.1f} of the 255 steps."
        )
        return Finding(OUTLIERS, tensor.name, text)
