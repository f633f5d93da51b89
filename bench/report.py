"""The results as tables, as JSON and in the docs."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from bench.results import MODES, Figure, Race, Results

BEGIN, END = "<!-- make bench: begin -->", "<!-- make bench: end -->"


def duration(seconds: float) -> str:
    value, unit = (seconds * 1e3, "ms") if seconds >= 1e-3 else (seconds * 1e6, "µs")
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def size(count: float) -> str:
    return f"{count / 2**20:.1f} MiB"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _race_row(race: Race) -> list[str]:
    return [
        race.model,
        *(
            duration(timing.median) + (" †" if name in race.wrong_peers else "")
            for name, timing in race.timings.items()
        ),
        f"{race.ratio:.2f}",
        f"{race.ratio_of_minima:.2f}",
        f"{race.target:g}" + ("" if race.ratio >= race.target else ", missed"),
        f"{race.share_of_peak:.0%}",
    ]


def _figure_row(figure: Figure) -> list[str]:
    target = f"≥ {figure.at_least:.3g}" if figure.at_most is None else f"≤ {figure.at_most:g}"
    missed = "" if figure.is_met else ", missed"
    return [figure.name, figure.detail, f"{figure.value:.2f}", target + missed]


def markdown(results: Results) -> str:
    parts = ["; ".join(f"{name}: {value}" for name, value in results.machine.items()) + "."]
    for mode in MODES:
        if races := [race for race in results.races if race.mode == mode]:
            header = ["Model", *races[0].timings, "Ratio", "Of minima", "Target", "Of peak"]
            parts += [f"### {mode}", _table(header, map(_race_row, races))]
    if any(race.wrong_peers for race in results.races):
        parts.append("† The peer's output was wrong. Its time still counts in the ratio.")
    if results.figures:
        header = ["Measurement", "Quantities", "Result", "Target"]
        parts += ["### Other costs", _table(header, map(_figure_row, results.figures))]
    return "\n\n".join(parts)


def as_json(results: Results) -> str:
    content = asdict(results)
    for entry, race in zip(content["races"], results.races, strict=True):
        entry.update(ratio=race.ratio, ratio_of_minima=race.ratio_of_minima)
    return json.dumps(content, indent=1) + "\n"


def update_docs(results: Results, docs: Path) -> Path:
    """Rewrites the page for this kind of CPU, and returns it."""
    from bench.chart import draw

    is_main = results.machine["Instruction set"] == "avx512_vnni"
    page = docs / ("performance.md" if is_main else "performance-other-cpus.md")
    before, _, after = re.split(f"{BEGIN}|{END}", page.read_text(encoding="utf-8"))
    page.write_text(f"{before}{BEGIN}\n\n{markdown(results)}\n\n{END}{after}", encoding="utf-8")
    if is_main:
        draw(results, docs / "images" / "speed.svg")
    return page
