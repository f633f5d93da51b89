"""What a frame's outputs mean, as lines of text and as JSON. Places are in the photo's pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tidl.graph.tensor import Array, Tensor
from tidl.vision.preprocessing import Region

SHOWN_VALUES = 8


@dataclass(frozen=True)
class Finding:
    number: int
    label: str | None
    score: float
    box: tuple[float, float, float, float] | None = None
    """Left, top, right and bottom."""

    @property
    def name(self) -> str:
        return self.label or f"class {self.number}"

    def as_json(self, score_key: str = "score") -> dict[str, Any]:
        fields = {"class": self.number, "label": self.label, score_key: _json_number(self.score)}
        return fields if self.box is None else {**fields, "box": list(map(_json_number, self.box))}

    def line(self, score: str) -> str:
        return f"{score:>8}  {self.number:>4}  {self.label or ''}".rstrip()


@dataclass(frozen=True)
class Classes:
    best: list[Finding]
    are_probabilities: bool

    def score_text(self, finding: Finding) -> str:
        return f"{finding.score:.2%}" if self.are_probabilities else f"{finding.score:.4g}"

    def lines(self) -> list[str]:
        return [finding.line(self.score_text(finding)) for finding in self.best]

    def as_json(self) -> dict[str, Any]:
        return {"classes": [finding.as_json() for finding in self.best]}


@dataclass(frozen=True)
class Boxes:
    found: list[Finding]

    def lines(self) -> list[str]:
        lines = [finding.line(f"{finding.score:.2%}") for finding in self.found]
        width = max(map(len, lines), default=0)
        return [
            f"{line:<{width}}  ({', '.join(f'{edge:.0f}' for edge in finding.box or ())})"
            for line, finding in zip(lines, self.found, strict=True)
        ] or ["  nothing found"]

    def as_json(self) -> dict[str, Any]:
        return {"boxes": [finding.as_json() for finding in self.found]}


@dataclass(frozen=True, eq=False)
class Segments:
    mask: Array
    """A class number per pixel of `region`, at the network's resolution."""
    region: Region
    shares: list[Finding]

    def lines(self) -> list[str]:
        return [finding.line(f"{finding.score:.2%}") for finding in self.shares]

    def as_json(self) -> dict[str, Any]:
        return {"segments": [finding.as_json("share") for finding in self.shares]}


@dataclass(frozen=True, eq=False)
class Summary:
    tensors: Sequence[Tensor]
    values: Sequence[Array]
    """Real values."""

    def lines(self) -> list[str]:
        lines = []
        for tensor, values in zip(self.tensors, self.values, strict=True):
            if values.size <= SHOWN_VALUES:
                figures = ", ".join(f"{value:.4g}" for value in values.ravel().tolist())
            else:
                figures = ", ".join(f"{key} {value:.4g}" for key, value in _figures(values).items())
            lines.append(f"  {tensor.name}: {tensor.dtype} {list(tensor.shape)}  {figures}")
        return lines

    def as_json(self) -> dict[str, Any]:
        return {
            "outputs": [
                {"name": tensor.name, "dtype": str(tensor.dtype), "shape": tensor.shape}
                | {key: _json_number(value) for key, value in _figures(values).items()}
                for tensor, values in zip(self.tensors, self.values, strict=True)
            ]
        }


Result = Classes | Boxes | Segments | Summary


def _figures(values: Array) -> dict[str, float]:
    with np.errstate(invalid="ignore"):
        mean = values.mean(dtype=np.float64)
    return {"minimum": float(values.min()), "mean": float(mean), "maximum": float(values.max())}


def _json_number(value: float) -> float | None:
    """JSON has no NaN or infinity, and float32 has about seven digits."""
    return float(f"{value:.7g}") if math.isfinite(value) else None
