"""Lifts the description in an older .tidl file to today's schema, one version at a time.

A migration sees plain JSON and uses nothing of the graph, so that it never has to change.
"""

from __future__ import annotations

from operator import index
from typing import Any

from tidl.graph.errors import TidlError


def _lift_version_1(network: Any) -> None:
    """Many operations took their meaning from their outputs, and a requantization was a stage."""
    for layer in network["layers"]:
        inputs, outputs = (
            [list(map(index, network["tensors"][name]["shape"])) for name in layer[side]]
            for side in ("inputs", "outputs")
        )
        op, source, shape = layer["op"], inputs[0], outputs[0]
        if "stage" in op:
            op["requantization"] = op.pop("stage")
        match op["kind"]:
            case "argmax" | "broadcast" | "dense" | "reduce" | "reshape" | "softmax":
                op["shape"] = shape
            case "average_pool" | "max_pool":
                op["extra"] = _extra(op, source, shape)
            case "convolution" if op["transposed"]:
                op["extra"] = _extra(op, source, shape)
            case "detection_output":
                op["detections"] = shape[0]
            case "resize":
                op["rows"], op["columns"] = {"points": op["rows"]}, {"points": op["columns"]}
            case "slice":
                axes = zip(op.pop("starts"), map(index, op.pop("steps")), shape, strict=True)
                ends = ((start, start + step * count, step) for start, step, count in axes)
                op["cuts"] = [[start, None if end < 0 else end, step] for start, end, step in ends]
            case "split":
                op["sizes"] = [output[op["axis"]] for output in outputs]
            case "top_k":
                op["count"] = shape[op["axis"]]
            case "user_defined":
                op["shapes"] = outputs


def _extra(op: Any, source: list[int], output: list[int]) -> list[int]:
    extra = []
    for axis, at in enumerate((1, 2) if op["channels_last"] else (2, 3)):
        window = op["window"]
        kernel, stride, gap = (index(window[x][axis]) for x in ("kernel", "strides", "dilations"))
        margin = (kernel - 1) * gap + 1 - sum(window["pads"][axis::2])
        spread, pooled = (source[at] - 1) * stride + margin, (source[at] - margin) // stride + 1
        extra.append(output[at] - (spread if op.get("transposed") else pooled))
    return extra


_MIGRATIONS = (_lift_version_1,)
VERSION = len(_MIGRATIONS) + 1


def migrate(description: Any, version: int) -> None:
    try:
        for lift in _MIGRATIONS[version - 1 :]:
            lift(description)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise TidlError(
            f"it is damaged: it is no file of version {version} ({error!r:.80})"
        ) from None
