"""Finds photos with their boxes or masks: COCO's JSON, YOLO's text files, and PNG masks."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tidl.graph.errors import TidlError, require
from tidl.tools.metrics.shifts import warn
from tidl.vision.images import find_files
from tidl.vision.spelling import setting

Object = dict[str, Any]
"""One of COCO's annotations."""

_PHOTO_FOLDERS = ("images", "jpegimages")
_MOST_JSON_BYTES = 1 << 31


class Annotated(NamedTuple):
    photos: list[Path]
    objects: list[list[Object]]
    sizes: list[tuple[int, int] | None]
    """The width and the height that the boxes count in, if the file says."""
    categories: dict[int, str]
    """Empty for YOLO's files, whose classes are the model's numbers and whose sizes are 1."""


def paired_files(
    data: Path, images: Path | None, folders: Sequence[str], suffix: str
) -> list[tuple[Path, Path | None]]:
    """Each photo, and the file of the same name in one of `folders` beside the photos' own."""
    require(data.is_dir(), f"{data} is not a folder")
    root, images = (data, images) if images else _two_folders(data.absolute(), folders)
    others = {_key(x, root): x for x in find_files(root.absolute(), (suffix,))}
    photos = find_files(images.absolute())
    pairs = [(photo, others.get(_key(photo, images))) for photo in photos]
    paired = {other for _, other in pairs if other}
    require(bool(paired), f"no photo in {images} has a {suffix} file of its name in {root}")
    if lone := [x for x in others.values() if x not in paired and x.stem != "classes"]:
        warn(f"left out {len(lone):,} files that have no photo in {images}, such as {lone[0]}")
    return pairs


def _key(path: Path, root: Path) -> Path:
    return path.relative_to(root.absolute()).with_suffix("")


def _two_folders(data: Path, folders: Sequence[str]) -> tuple[Path, Path]:
    """`data` holds both, or is the photos' folder or a part of it, as images/val is."""
    for root in (data, data.parent, data.parent.parent):
        children = {path.name.lower(): path for path in root.glob("*") if path.is_dir()}
        photos = next((children[x] for x in _PHOTO_FOLDERS if x in children), None)
        others = next((children[x] for x in folders if x in children), None)
        if photos and others and (root == data or data.is_relative_to(photos)):
            part = Path() if root == data else data.relative_to(photos)
            return others / part, photos / part
    raise TidlError(
        f"{data} must hold the folders images and {folders[0]}; or give the folder of {folders[0]} "
        f"as the data, and that of the photos as {setting('images')}"
    )


def read_boxes(data: Path, images: Path | None) -> Annotated:
    if (
        data.is_dir()
        and not images
        and len(documents := list(data.glob("*.[jJ][sS][oO][nN]"))) == 1
    ):
        data = documents[0]
    try:
        if not data.is_dir():
            return _read_coco(data, images)
        pairs = paired_files(data, images, ("labels",), ".txt")
        objects = [_read_yolo(text) if text else [] for _, text in pairs]
    except OSError as error:
        raise TidlError(f"cannot read {error.filename}: {error.strerror}") from None
    return Annotated([photo for photo, _ in pairs], objects, [(1, 1)] * len(pairs), {})


def _read_yolo(path: Path) -> list[Object]:
    content, objects = path.read_bytes(), []
    text = content.decode(json.detect_encoding(content), "replace")
    for line_number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        try:
            number, x, y, width, height = map(float, line.split())
            # Tools round a box at the edge to a little past it.
            if number % 1 or number < 0 or not all(-0.1 <= z <= 1.1 for z in (x, y, width, height)):
                raise ValueError
        except ValueError:
            raise TidlError(
                f"line {line_number} of {path} must be a class, then a box's centre, width and "
                "height as fractions of the photo; for masks and poses, give COCO's JSON"
            ) from None
        box = [x - width / 2, y - height / 2, width, height]
        objects.append({"category_id": int(number), "bbox": box})
    return objects


def _read_coco(path: Path, images: Path | None) -> Annotated:
    size = path.stat().st_size
    require(
        size <= _MOST_JSON_BYTES, f"{path} has {size:,} bytes; the limit is {_MOST_JSON_BYTES:,}"
    )
    try:
        document = json.loads(path.read_bytes())
        categories = dict(sorted((int(x["id"]), str(x["name"])) for x in document["categories"]))
        entries = document["images"]
        names = [entry["file_name"].replace("\\", "/") for entry in entries]
        sizes = [(int(x["width"]), int(x["height"])) if x.get("width") else None for x in entries]
        objects: dict[Any, list[Object]] = {entry["id"]: [] for entry in entries}
        if not entries or len(objects) < len(entries):
            raise ValueError("it must list images, each with an id of its own")
        for each in document["annotations"]:
            box, number = list(map(float, each["bbox"])), int(each["category_id"])
            if len(box) != 4 or not math.isfinite(sum(box)) or min(box[2:]) < 0:
                raise ValueError(f"the bbox {box} is not a left, a top, a width and a height")
            if each["image_id"] not in objects or number not in categories:
                raise ValueError(f"image {each['image_id']!r} or category {number} is not listed")
            numbers = {key: float(each[key]) for key in ("area", "iscrowd") if each.get(key)}
            rest = {key: each[key] for key in ("segmentation", "keypoints") if each.get(key)}
            objects[each["image_id"]].append({"bbox": box, "category_id": number} | numbers | rest)
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise TidlError(
            f"cannot read {path} as COCO's JSON, with images, annotations and categories: {problem}"
        ) from None
    folder = _photo_folder(path.absolute(), images, names)
    return Annotated([folder / name for name in names], list(objects.values()), sizes, categories)


def _photo_folder(path: Path, given: Path | None, names: Sequence[str]) -> Path:
    """COCO keeps those of annotations/instances_val2017.json in val2017."""
    part, roots = path.stem.rpartition("_")[2], (path.parent, path.parent.parent)
    usual = [root / x for root in roots for x in ("", part, f"images/{part}", "images", "data")]
    for folder in [given.absolute()] if given else usual:
        if any((folder / name).is_file() for name in names[:100]):
            return folder
    raise TidlError(
        f"the photos of {path}, such as {names[0]}, are not in {given or 'a folder near it'}; "
        f"give their folder as {setting('images')}"
    )
