"""What a frame's outputs mean. Places are in the photo's pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tidl.graph.tensor import Array
from tidl.vision.preprocessing import Region

Kind = Literal["classes", "boxes", "segments", "outputs"]


@dataclass(frozen=True)
class Prediction:
    number: int
    label: str | None
    score: float
    """Of a segment, its share of the photo."""
    box: tuple[float, ...] = ()
    """Left, top, right and bottom."""

    @property
    def name(self) -> str:
        return self.label or f"class {self.number}"


@dataclass(frozen=True, eq=False)
class Result:
    kind: Kind
    outputs: Sequence[Array]
    """As the model stores them. Where they are not understood, there is nothing else."""
    predictions: Sequence[Prediction] = ()
    """The best first."""
    are_logits: bool = False
    mask: tuple[Array, Region] | None = None
    """A class number per pixel, at the network's resolution, and where those pixels lie."""

    def score_text(self, prediction: Prediction) -> str:
        return f"{prediction.score:.4g}" if self.are_logits else f"{prediction.score:.2%}"


def summarised(values: Array) -> dict[str, float]:
    with np.errstate(invalid="ignore"):
        mean = values.mean(dtype=np.float64)
    return {"minimum": float(values.min()), "mean": float(mean), "maximum": float(values.max())}
