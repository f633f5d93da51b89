"""Custom operators: the stock ones, and everything else as a user-defined layer."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from flatbuffers import flexbuffers

from tidl.formats.arguments import ask_for_shapes
from tidl.formats.tflite.node import Node
from tidl.formats.tflite.operators import mediapipe
from tidl.graph.errors import TidlError, require
from tidl.graph.ops import UserDefined
from tidl.graph.ops.postprocess import DetectionPostProcess
from tidl.graph.tensor import Shape, Tensor

_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
_THRESHOLDS = ("nms_score_threshold", "nms_iou_threshold")
_COUNTS = ("num_classes", "max_detections", "max_classes_per_detection")
_DEFAULTS = {"detections_per_class": 100, "use_regular_nms": False}
_LARGEST_OPTIONS = 4096
DETECTION = "TFLite_Detection_PostProcess"


def _detection_options(blob: bytes) -> dict[str, Any]:
    require(len(blob) <= _LARGEST_OPTIONS, f"its options take {len(blob):,} bytes")
    known = {*_SCALES, *_THRESHOLDS, *_COUNTS, *_DEFAULTS}
    try:
        stored = flexbuffers.GetRoot(blob).AsMap
        keys = [stored.Keys[at].AsKey for at in range(min(len(stored), _LARGEST_OPTIONS))]
        # Keys with an underscore are TensorFlow's notes to its converter.
        options = {key: stored.Values[at] for at, key in enumerate(keys) if key[:1] != "_"}
        values = {
            key: value.AsFloat if key in _SCALES + _THRESHOLDS else value.AsInt
            for key, value in options.items()
            if key in known
        }
    except (struct.error, TypeError, ValueError, LookupError, OverflowError):
        raise TidlError("its options are damaged") from None
    require(options.keys() <= known, f"tidl does not know {sorted(options.keys() - known)}")
    values = _DEFAULTS | values
    require(values.keys() == known, f"the options {sorted(known - values.keys())} are missing")
    return values


def _detection(node: Node) -> None:
    options = _detection_options(node.operator.custom_options)
    op = DetectionPostProcess(
        classes=options["num_classes"],
        box_scales=(options["y_scale"], options["x_scale"], options["h_scale"], options["w_scale"]),
        score_threshold=options["nms_score_threshold"],
        overlap_threshold=options["nms_iou_threshold"],
        detections=options["max_detections"],
        classes_per_detection=options["max_classes_per_detection"],
        detections_per_class=options["detections_per_class"]
        if options["use_regular_nms"]
        else None,
    )
    node.finish(op, node.inputs())


def detection_options(op: DetectionPostProcess) -> dict[str, Any]:
    """What `_detection` reads as this layer."""
    reals = (*op.box_scales, op.score_threshold, op.overlap_threshold)
    counts = (op.classes, op.detections, op.classes_per_detection)
    options: dict[str, Any] = dict(zip(_SCALES + _THRESHOLDS, map(float, reals), strict=True))
    options |= dict(zip(_COUNTS, counts, strict=True)) | _DEFAULTS
    if op.detections_per_class is not None:
        options |= {"detections_per_class": op.detections_per_class, "use_regular_nms": True}
    return options


def _user_shapes(node: Node, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
    kind, count = node.operator.custom_type, len(node.operator.outputs)
    function = node.reading.udl_shapes.get(kind)
    if function is None:
        records = [node.reading.records[number] for number in node.operator.outputs]
        require(
            not node.reading.resized and all(x.shape and not any(x.open_axes) for x in records),
            f"its output shapes are unknown; pass udl_shapes={{{kind!r}: function}}",
        )
        return tuple(record.shape for record in records)
    return ask_for_shapes(function, inputs, node.operator.custom_options, count)


_STOCK = {DETECTION: _detection, **mediapipe.CONVERTERS}


def _custom(node: Node) -> None:
    if (
        node.operator.custom_type in _STOCK
        and node.operator.custom_type not in node.reading.udl_shapes
    ):
        _STOCK[node.operator.custom_type](node)
        return
    inputs = [node.input(at) for at in range(len(node.operator.inputs)) if node.has_input(at)]
    kind, blob = node.operator.custom_type, node.operator.custom_options
    node.finish(UserDefined(kind, blob, _user_shapes(node, inputs)), inputs)


CONVERTERS = {"CUSTOM": _custom}
