"""Names, counts and shapes, as tables, pictures and reports write them."""

from __future__ import annotations

from collections.abc import Sequence


def printable(text: str) -> str:
    """Text from a model or a file name, with what would steer a terminal spelled out."""
    return "".join(
        character if character.isprintable() or character == "\n" else repr(character)[1:-1]
        for character in text
    )


def one_line(text: str) -> str:
    return printable(text).replace("\n", r"\n")


def shortened(name: str, width: int = 40) -> str:
    """Converters join fused layers' names with ";". The first, by its end, tells layers apart."""
    if len(name) <= width:
        return name
    first = name.partition(";")[0] or name
    return first if len(first) <= width else f"...{first[3 - width :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percentage(share: float | None, digits: int = 2) -> str:
    if share is None:
        return "-"
    least = 10.0 ** -(digits + 2)
    return f"<{least:.{digits}%}" if 0 < share < least else f"{share:.{digits}%}"


def sides(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
