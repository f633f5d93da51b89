"""Labels and recipes from what exporters write beside a graph, in ONNX and TFLite alike."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.network import Network
from tidl.graph.recipe import Postprocessing, Preprocessing

MAX_METADATA_BYTES = 1 << 20
OWN_ENTRY = "tidl"
_RECIPES = {"preprocessing": Preprocessing, "postprocessing": Postprocessing}
_YOLO_INPUT = Preprocessing("letterbox", scale=1 / 255, interpolation="linear")
# The default of Ultralytics' own predictor. YOLOv5's is ours.
_ULTRALYTICS_OVERLAP = 0.7


def described(network: Network, describe: Callable[[], Network], name: str, cut: bool) -> Network:
    """The graph runs without its metadata, so bad metadata is refused alone."""
    try:
        found = describe()
    except TidlError as error:
        warnings.warn(f"{name}: its metadata is not used: {error}", TidlWarning, stacklevel=2)
        return network
    # Other outputs mean other things.
    return replace(found, labels=(), postprocessing=None) if cut else found


def literal(text: str) -> Any:
    """JSON, or a value as Python prints it. Nothing in it is run."""
    import json  # Most models have no metadata, and should not wait for it.

    require(
        len(text) <= MAX_METADATA_BYTES,
        f"an entry has {len(text):,} characters; the limit is {MAX_METADATA_BYTES:,}",
    )
    try:
        try:
            return json.loads(text)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise TidlError(f"{text[:40]!r} is neither JSON nor a Python literal") from None


def names_in_order(names: object) -> tuple[str, ...]:
    """From a list, or from a mapping of class numbers."""
    if isinstance(names, dict):
        by_number = {str(number): name for number, name in names.items()}
        names = [by_number.get(str(number)) for number in range(len(by_number))]
    if not isinstance(names, list) or not all(isinstance(x, str | int) for x in names):
        raise TidlError("its names are not one for each class from 0")
    return tuple(str(name).encode(errors="replace").decode() for name in names)


def own_entries(network: Network) -> dict[str, str]:
    """The metadata that `tidl.export` writes: one entry of JSON, if there is anything to say."""
    import json

    recipes = {name: getattr(network, name) for name in _RECIPES}
    found: dict[str, Any] = {name: asdict(recipe) for name, recipe in recipes.items() if recipe}
    found |= {"labels": network.labels} if network.labels else {}
    text = json.dumps(found)
    require(
        len(text) <= MAX_METADATA_BYTES,
        f"its labels take {len(text):,} characters; the limit is {MAX_METADATA_BYTES:,}",
    )
    return {OWN_ENTRY: text} if found else {}


def with_own_entry(network: Network, text: str) -> Network:
    entry = literal(text)
    require(isinstance(entry, dict), f"its entry {OWN_ENTRY!r} is no JSON object")
    try:
        recipes = {name: kind(**entry[name]) for name, kind in _RECIPES.items() if name in entry}
    except (TypeError, ValueError, OverflowError) as error:
        raise TidlError(f"its entry {OWN_ENTRY!r} holds no recipe: {error}") from None
    return replace(network, labels=names_in_order(entry.get("labels", [])), **recipes)


def with_ultralytics(network: Network, entries: Mapping[str, Any], is_sized: bool) -> Network:
    """By the entries that Ultralytics' exporters write, YOLOv5's too. ONNX holds them as text."""

    def entry(key: str) -> Any:
        value = entries.get(key)
        return literal(value) if isinstance(value, str) else value

    if not {"names", "stride"} <= entries.keys() or len(network.inputs) != 1:
        return network
    labels, task = names_in_order(entry("names")), entries.get("task")
    (image,), size = network.inputs, entry("imgsz")
    if not is_sized and {2, 3} <= network.open_axes.get(image.name, {}).keys():
        size = size or [640, 640]
        require(
            isinstance(size, list) and [type(side) for side in size] == [int, int],
            "its imgsz is not a height and a width",
        )
        network = network.resized({image.name: (*map(int, image.shape[:2]), *size)})
    if len(image.shape) != 4 or int(image.shape[0]) != 1:
        # The recipes are for one photo at a time.
        return replace(network, labels=labels)
    before: Preprocessing | None = _YOLO_INPUT
    after: Postprocessing | None
    if task is None:
        # YOLOv5 names no task. Its detectors have objectness, and perhaps 32 mask coefficients.
        widths = {x.shape[-1] - len(labels) for x in network.outputs if len(x.shape) == 3}
        before, after = (
            (before, Postprocessing(head="yolov5")) if widths & {5, 37} else (None, None)
        )
    elif task == "classify":
        before, after = Preprocessing("crop", scale=1 / 255), None
    elif "RTDETR" in str(entries.get("head")) or "rtdetr" in _plain(entries.get("description")):
        before, after = replace(_YOLO_INPUT, fit="resize"), Postprocessing(head="rtdetr")
    elif task in ("detect", "segment", "pose"):
        require(task != "pose" or "kpt_shape" in entries, "it is a pose model without kpt_shape")
        after = Postprocessing(
            head="yolo26" if entry("end2end") else "yolov8",
            keypoints=entry("kpt_shape") if task == "pose" else None,
            overlap=_ULTRALYTICS_OVERLAP,
        )
    else:
        # Rotated boxes would pass for upright ones, with their angle as a class.
        after = Postprocessing(task="segment" if task == "semantic" else "summary")
    return replace(network, labels=labels, preprocessing=before, postprocessing=after)


def _plain(description: object) -> str:
    """The model's own name, before the data that it was trained on."""
    return str(description).partition(" trained on")[0].lower().replace("-", "")
