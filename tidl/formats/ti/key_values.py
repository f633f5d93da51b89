"""The text of TI's configurations: one `key = value` per line."""

from __future__ import annotations

import difflib
import math
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.limits import MAX_CONFIGURATION_BYTES

WHERE_SOUGHT = (
    "sought from the working directory, then from the configuration's folder and its parents"
)
_LONGEST_QUOTATION = 200

_INTEGER = r"[+-]?[0-9]{1,18}"
_REAL = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_PAIR = rf"\{{\s*({_INTEGER})\s*,\s*({_INTEGER})\s*\}}"
# Words after a complete value are ignored. More digits could be part of it, as in "1 024".
_REST = r"(?:[;#].*|\s+[^\s0-9+\-.,{}].*)?"
_QUOTES = {'"': '"', "'": "'", "\u201c": "\u201d", "\u2018": "\u2019"}


class BadLine(TidlError):
    def __init__(self, path: Path, number: int, line: str, cause: str) -> None:
        shown = line[:_LONGEST_QUOTATION]
        self.line = "".join(c if c.isprintable() or c == "\t" else "?" for c in shown)
        self.number, self.cause = number, cause
        super().__init__(f"{path}, line {number}: {cause}")


def _complete(pattern: str, text: str, wanted: str) -> str:
    match = re.fullmatch(f"({pattern}){_REST}", text, re.IGNORECASE)
    if match is None:
        raise TidlError(f"needs {wanted}, not {text[:_LONGEST_QUOTATION]!r}")
    return match[1]


def integer(text: str) -> int:
    return int(_complete(_INTEGER, text, "a whole number"))


def switch(text: str) -> bool:
    return _complete("true|false", text, "true or false").lower() == "true"


def integers(text: str) -> list[int]:
    found = _complete(rf"{_INTEGER}(?:\s+{_INTEGER})*", text, "whole numbers between spaces")
    return [int(word) for word in found.split()]


def reals(text: str) -> list[float]:
    found = _complete(rf"{_REAL}(?:\s+{_REAL})*", text, "numbers such as 127.5 between spaces")
    values = [float(word) for word in found.split()]
    require(all(map(math.isfinite, values)), "needs finite numbers")
    return values


def group_map(text: str) -> dict[int, int]:
    pattern = rf"\{{\s*{_PAIR}(?:\s*,\s*{_PAIR})*\s*(?:,\s*)?\}}"
    found = _complete(pattern, text, "a map such as { {12, 2}, {13, 2} }")
    groups = {int(index): int(group) for index, group in re.findall(_PAIR, found)}
    require(min(groups) >= 0, f"needs layer indices of 0 or more, not {min(groups)}")
    return groups


def file_name(text: str) -> str:
    if closing := _QUOTES.get(text[:1]):
        path, closed, _ = text[1:].partition(closing)
        require(bool(closed), f"needs a closing {closing}")
    else:
        path = re.split(r"(?:^|\s)#", text, maxsplit=1)[0].rstrip()
    require(bool(path), "needs a path")
    return path.replace("\\", "/")


@dataclass(frozen=True)
class Keys:
    """The keys of one kind of configuration. Their case does not matter."""

    parsers: Mapping[str, Callable[[str], object]]
    ignored: Collection[str] = ()
    why_ignored: str = ""

    def spelled(self, typed: str) -> str:
        spellings = {key.lower(): key for key in (*self.parsers, *self.ignored)}
        if key := spellings.get(typed.lower()):
            return key
        typed = typed[:_LONGEST_QUOTATION]
        near = difflib.get_close_matches(typed.lower(), spellings, n=1)
        hint = f"did you mean {spellings[near[0]]}?" if near else f"use {', '.join(self.parsers)}"
        raise TidlError(f"unknown key {typed!r}; {hint}")

    def assignment(self, typed: str, text: str) -> Iterator[tuple[str, object]]:
        """The key and its value, unless it is ignored."""
        key = self.spelled(typed)
        if key in self.ignored:
            warnings.warn(f"{key} {self.why_ignored}", TidlWarning, stacklevel=4)
            return
        try:
            yield key, self.parsers[key](text)
        except TidlError as error:
            raise TidlError(f"{key} {error}") from None

    def read(self, path: Path) -> Iterator[tuple[str, object]]:
        """Each key and its value, until a line raises `BadLine`."""
        for number, line in enumerate(_lines(path), 1):
            try:
                require("\0" not in line, "this is not UTF-8 text; save the configuration as UTF-8")
                if line.strip()[:1] not in ("", "#"):
                    typed, equals, text = line.partition("=")
                    require(bool(equals), "expected key = value, or a comment that starts with #")
                    yield from self.assignment(typed.strip(), text.strip())
            except TidlError as error:
                raise BadLine(path, number, line, str(error)) from None


def located(name: str, configuration: Path) -> str:
    """`name` from the working directory, else from the configuration's folder or a parent."""
    elsewhere = (str(folder / name) for folder in Path(os.path.abspath(configuration)).parents)
    return next((path for path in (name, *elsewhere) if os.path.exists(path)), name)


def _lines(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_CONFIGURATION_BYTES + 1)
    except (OSError, ValueError):
        raise TidlError(f"cannot read file: {path}") from None
    require(
        len(text) <= MAX_CONFIGURATION_BYTES,
        f"cannot read file: {path} is over {MAX_CONFIGURATION_BYTES:,} bytes, "
        "so it is not a configuration",
    )
    return text.split("\n")
