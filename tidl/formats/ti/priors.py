"""A detection output layer, from its record and its list of priors."""

from __future__ import annotations

from itertools import islice

import numpy as np

from tidl.formats.ti.records import CENTRE_AND_SIZE, LayerRecord
from tidl.graph.errors import require
from tidl.graph.ops.ssd import DetectionOutput, Head
from tidl.graph.tensor import Array


def detection_output(record: LayerRecord, priors: Array) -> DetectionOutput:
    require(
        record["box_coding"] == CENTRE_AND_SIZE,
        f"its box coding is {record['box_coding']}; only 2 (centre and size) is supported",
    )
    require(record["shared_locations"] != 0, "its classes must share their box locations")
    return DetectionOutput(
        heads=_heads(priors, record["variance_encoded"] != 0),
        classes=record["classes"],
        background=record["background"],
        score_threshold=record.real("score_threshold"),
        overlap_threshold=record.real("overlap_threshold"),
        detections=record["keep_top_k"],
        eta=record.real("eta"),
        top_k=None if record["top_k"] == -1 else record["top_k"],
    )


def _heads(priors: Array, variance_encoded: bool) -> tuple[Head, ...]:
    require(bool(np.isfinite(priors).all()), "its priors are not all finite")
    remaining = iter(priors.tolist())

    def take(count: int) -> list[float]:
        values = list(islice(remaining, min(count, len(priors))))
        require(len(values) == count, f"its {len(priors)} priors end in the middle of a head")
        return values

    def take_count(what: str) -> int:
        (value,) = take(1)
        require(value >= 1 and value.is_integer(), f"its priors give {value} {what}")
        return int(value)

    heads = []
    for _ in range(take_count("heads")):
        boxes, columns, rows = map(take_count, ("boxes per cell", "grid columns", "grid rows"))
        image_width, image_height, step_x, step_y, offset, *variances = take(9)
        sizes = take(2 * boxes)
        heads.append(
            Head(
                grid=(columns, rows),
                image=(image_width, image_height),
                steps=(step_x, step_y),
                offset=offset,
                variances=(1.0,) * 4 if variance_encoded else tuple(variances),
                sizes=tuple(zip(sizes[::2], sizes[1::2], strict=True)),
            )
        )
    return tuple(heads)
