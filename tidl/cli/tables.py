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
    """Converters join the names of fused layers, and the end tells them apart."""
    return name if len(name) <= width else f"...{name[3 - width :]}"


def sides(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
