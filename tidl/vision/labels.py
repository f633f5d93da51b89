"""Class names, from TI's JSON or from text with a line per class."""

from __future__ import annotations

import json
import os
import re
import warnings
from pathlib import Path
from typing import NamedTuple

from tidl.graph.errors import TidlError, TidlWarning, require

Colour = tuple[int, int, int]
MAX_CLASSES = 1 << 20
_NUMBERED = re.compile(r"(\d{1,7})(?: ?: ?| )(.+)")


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
        text = Path(path).read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
        is_json = Path(path).suffix.lower() == ".json" or text.lstrip().startswith("{")
        labels = _from_json(text) if is_json else _from_lines(text)
        require(any(labels.names), "it holds no labels")
    except OSError as error:
        raise TidlError(f"cannot read the labels in {path}: {error.strerror}") from None
    except UnicodeError:
        raise TidlError(f"cannot read the labels in {path}: save it as UTF-8 text") from None
    except TidlError as error:
        raise TidlError(f"cannot read the labels in {path}: {error}") from None
    return labels


def _from_lines(text: str) -> Labels:
    lines = [" ".join(line.split()) for line in text.rstrip().split("\n")]
    numbered = [_NUMBERED.fullmatch(line) for line in lines if line]
    numbers = [int(match[1]) for match in numbered if match]
    # Speed limits such as "30 km/h" are names; a numbering starts at 0 or 1.
    if len(numbers) == len(numbered) and min(numbers, default=2) <= 1:
        require(len(set(numbers)) == len(numbers), "two lines start with the same class number")
        require(max(numbers) < MAX_CLASSES, f"class numbers must be below {MAX_CLASSES:,}")
        names = {int(match[1]): match[2] for match in numbered if match}
        by_number = tuple(names.get(number, "") for number in range(max(numbers) + 1))
        return Labels(by_number, {}, tuple(filter(None, lines)))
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
        raise TidlError(f"it is not valid JSON: {error}") from None
    entries = document.get("objects") if isinstance(document, dict) else document
    if not isinstance(entries, list):
        raise TidlError('the JSON must be a list of names, or {"objects": [{"label": ...}, ...]}')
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
