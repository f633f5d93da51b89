"""Plain-text tables."""

from __future__ import annotations

from collections.abc import Sequence

from tidl.cli.terminal import printable


def format_table(rows: Sequence[Sequence[object]], alignments: str) -> str:
    """`alignments` has a "<" or a ">" for each column."""
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    template = "  ".join(
        f"{{:{side}{width}}}" for side, width in zip(alignments, widths, strict=True)
    )
    return "\n".join(template.format(*row).rstrip() for row in cells)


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


def sides(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
