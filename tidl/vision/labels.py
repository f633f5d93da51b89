"""Class names, from the files in which people keep them."""

from __future__ import annotations

import codecs
import csv
import json
import os
import re
import warnings
from pathlib import Path
from typing import NamedTuple

from tidl.formats.metadata import literal
from tidl.graph.errors import TidlError, TidlWarning, require

Colour = tuple[int, int, int]
MAX_CLASSES = 1 << 20
MAX_LABEL_BYTES = 1 << 24
_NUMBERED = re.compile(r"(\d{1,7})(?: ?[:,;] ?|\.? )(.+)")
_YAML_NAMES = re.compile(r"^names *:(.*(?:\n(?:[ \t#-].*)?)*)", re.MULTILINE)
# Quoted names are matched first, since they may hold a number sign.
_YAML_COMMENT = re.compile(r"""(?<![^\s\[,])('[^'\n]*'|"[^"\n]*")|(?<!\S)#.*""")
_LABEL_MAP_ITEM = re.compile(r"^[ \t]*item *:? *\{", re.MULTILINE)
_LABEL_MAP_FIELD = re.compile(r"""\b(id|name|display_name) *: *(\d{1,7}\b|"[^"\n]*"|'[^'\n]*')""")


class Labels(NamedTuple):
    names: tuple[str, ...]
    colours: dict[int, Colour]
    """Blue, green and red, for the classes that the file gives a colour."""
    numbered: tuple[str, ...] = ()
    """The whole lines, if their first words were taken for class numbers."""

    def fitted(self, count: int | None) -> Labels:
        """The reading that gives one name to each of a model's `count` classes, if one does."""
        names = self.names
        if count is None or len(names) in (0, count):
            return self
        if len(names) == count + 1 and (not names[0] or is_background(names[0])):
            cause = f"start with {names[0]!r}" if names[0] else "are numbered from 1"
            warnings.warn(
                f"the labels {cause}, but the model has only {count} classes, "
                f"so {names[1]!r} names class 0",
                TidlWarning,
                stacklevel=2,
            )
            return Labels(names[1:], {at - 1: colour for at, colour in self.colours.items()})
        if len(self.numbered) == count < len(names):
            return Labels(self.numbered, {})
        return self


def is_background(label: str) -> bool:
    return label.strip("_ ").lower() in ("background", "???", "bg")


def read_labels(path: str | os.PathLike[str]) -> Labels:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_LABEL_BYTES + 1)
        require(len(content) <= MAX_LABEL_BYTES, f"the limit is {MAX_LABEL_BYTES:,} bytes")
        # Notepad's "Unicode", and PowerShell's redirection.
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = re.sub(r"\r\n?", "\n", content.decode("utf-16" if is_wide else "utf-8-sig"))
        if "\0" in text:
            raise UnicodeError
        labels = _parsed(text, Path(path).suffix.lower())
        require(any(labels.names), "it holds no labels")
    except OSError as error:
        raise TidlError(f"cannot read the labels in {path}: {error.strerror}") from None
    except UnicodeError:
        raise TidlError(f"cannot read the labels in {path}: save it as UTF-8 text") from None
    except (TidlError, csv.Error) as error:
        raise TidlError(f"cannot read the labels in {path}: {error}") from None
    return labels


def _parsed(text: str, suffix: str) -> Labels:
    if suffix == ".json" or re.match(r"""\s*+(\{|\[\s*+["'{])""", text):
        return _from_json(text)
    if _LABEL_MAP_ITEM.search(text):
        return _from_label_map(text)
    if suffix in (".yaml", ".yml") or _YAML_NAMES.search(text):
        return _from_yaml(text)
    return _from_lines(text)


def _by_number(entries: list[tuple[int, str]], lines: tuple[str, ...] = ()) -> Labels:
    names = dict(entries)
    require(len(names) == len(entries), "two lines start with the same class number")
    require(max(names, default=0) < MAX_CLASSES, f"class numbers must be below {MAX_CLASSES:,}")
    every = range(max(names, default=-1) + 1)
    return Labels(tuple(" ".join(names.get(number, "").split()) for number in every), {}, lines)


def _from_label_map(text: str) -> Labels:
    """TensorFlow's .pbtxt."""
    entries: list[tuple[int, str]] = []
    for item in _LABEL_MAP_ITEM.split(text)[1:]:
        # The first of each: an item's keypoints have ids too.
        fields = dict(reversed(_LABEL_MAP_FIELD.findall(item)))
        name = fields.get("display_name", fields.get("name"))
        if name is None or not fields.get("id", "").isdecimal():
            raise TidlError(f"item {len(entries) + 1} needs an id and a name")
        entries.append((int(fields["id"]), name[1:-1]))
    return _by_number(entries)


def _from_yaml(text: str) -> Labels:
    """The `names` of a YOLO data set, in the three ways that they are written."""
    if not (found := _YAML_NAMES.search(text)):
        raise TidlError('the YAML must list the classes under "names:"')
    body = _YAML_COMMENT.sub(r"\1", found[1]).strip()
    if body.startswith("[") and body.endswith("]"):
        quote = "'" if body[1:].lstrip().startswith("'") else '"'
        line = " ".join(body[1:-1].split()).rstrip(", ")
        (row,) = csv.reader([line], quotechar=quote, skipinitialspace=True)
        return Labels(tuple(map(_unquoted, row)), {})
    lines = [line.strip() for line in body.split("\n") if line.strip()]
    if all(line.startswith("- ") for line in lines):
        return Labels(tuple(_unquoted(line[2:]) for line in lines), {})
    pairs = [line.partition(":") for line in lines]
    require(
        all(re.fullmatch(r"\d{1,7}", _unquoted(number)) for number, _, _ in pairs),
        'write "names:" as a list, or as lines such as "0: person"',
    )
    return _by_number([(int(_unquoted(number)), _unquoted(name)) for number, _, name in pairs])


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] in "'\"" else text


def _from_lines(text: str) -> Labels:
    lines = [" ".join(line.split()) for line in text.rstrip().split("\n")]
    numbered = [_NUMBERED.fullmatch(line) for line in lines if line]
    numbers = [int(match[1]) for match in numbered if match]
    # Speed limits such as "30 km/h" are names; a numbering starts at 0 or 1.
    if len(numbers) == len(numbered) and min(numbers, default=2) <= 1:
        entries = [(int(match[1]), _unquoted(match[2])) for match in numbered if match]
        return _by_number(entries, tuple(filter(None, lines)))
    if any(lines) and "" in lines:
        raise TidlError(
            f"line {lines.index('') + 1} is blank, so the classes after it are uncertain; "
            "remove it, or write a name there"
        )
    return Labels(tuple(lines), {})


def _from_json(text: str) -> Labels:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        try:
            document = literal(text)
        except TidlError:
            raise TidlError(f"it is not valid JSON: {error}") from None
    entries = document
    if isinstance(document, dict):
        entries = document.get("objects", document.get("id2label", document))
    if isinstance(entries, dict) and all(re.fullmatch(r"\d{1,7}", str(key)) for key in entries):
        # Keras pairs each name with its WordNet id.
        given = [x[-1] if x and isinstance(x, list) else x for x in entries.values()]
        require(all(isinstance(x, str) for x in given), "each class number needs a name")
        return _by_number(list(zip(map(int, entries), given, strict=True)))
    if not isinstance(entries, list):
        raise TidlError(
            'the JSON must be a list of names, {"0": name, ...}, or {"objects": [{"label": name}]}'
        )
    names, colours = [], {}
    for number, entry in enumerate(entries):
        fields = entry if isinstance(entry, dict) else {"label": entry}
        require(isinstance(fields.get("label"), str), f'class {number} has no text under "label"')
        names.append(" ".join(fields["label"].split()))
        match fields.get("color_bgr"):
            case None:
                pass
            case [int(blue), int(green), int(red)] if {blue, green, red} <= set(range(256)):
                colours[number] = (blue, green, red)
            case _:
                raise TidlError(f'class {number}: "color_bgr" must be three numbers from 0 to 255')
    return Labels(tuple(names), colours)
