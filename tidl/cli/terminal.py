"""Tables and messages. Messages go to stderr, so that stdout holds only results."""

import sys
from collections.abc import Sequence

from tidl.graph.text import one_line, printable


def format_table(rows: Sequence[Sequence[object]], alignments: str) -> str:
    """`alignments` has a "<" or a ">" for each column."""
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    template = "  ".join(
        f"{{:{side}{width}}}" for side, width in zip(alignments, widths, strict=True)
    )
    return "\n".join(template.format(*row).rstrip() for row in cells)


def report(kind: str, message: object) -> None:
    print(f"{kind}: {printable(str(message))}", file=sys.stderr)
