"""The results as tables, as JSON and in the docs."""

from __future__ import annotations

import json
import re
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path

from bench.results import MODES, Change, Figure, Race, Results, Start

# The make target that each part's block in docs/performance.md is marked with.
MARKS = {"classic": "make bench", "zoo": "make bench-zoo", "quantized": "make bench-quantized"}


def duration(seconds: float) -> str:
    value, unit = (seconds * 1e3, "ms") if seconds >= 1e-3 else (seconds * 1e6, "µs")
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def size(count: float) -> str:
    return f"{count / 2**20:.1f} MiB"


def against_best_peer(
    name: str, costs: Mapping[str, float], text: Callable[[float], str]
) -> Figure:
    """tidl's cost comes first."""
    ours, *peers = costs.values()
    detail = ", ".join(f"{runtime} {text(cost)}" for runtime, cost in costs.items())
    return Figure(f"{name}: best peer's over ours", detail, min(peers) / ours)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _race_row(race: Race, runtimes: Iterable[str]) -> list[str]:
    return [
        race.model,
        *(
            duration(race.timings[name].median) + " †" * (name in race.wrong_peers)
            if name in race.timings
            else "fails"
            for name in runtimes
        ),
        f"{race.ratio:.2f}",
        f"{race.ratio_of_minima:.2f}",
        # The peak is that of bytes.
        *([] if race.group else [f"{race.share_of_peak:.0%}"]),
    ]


def _summary(races: Sequence[Race]) -> str:
    ranked = sorted((race for race in races if not race.fast_math), key=lambda race: race.ratio)
    least, most = ranked[0], ranked[-1]
    return (
        f"With default options tidl leads on {sum(race.ratio > 1 for race in ranked)} of "
        f"{len(ranked)} models.\nThe ratio runs from {least.ratio:.2f} ({least.model}) to "
        f"{most.ratio:.2f} ({most.model}). Its geometric mean is "
        f"{statistics.geometric_mean(race.ratio for race in ranked):.2f}."
    )


def _start_tables(starts: Sequence[Start]) -> list[str]:
    parts = []
    for title, text, costs in (
        ("Load and first frame", duration, [start.seconds for start in starts]),
        ("Peak memory", size, [start.peak_bytes for start in starts]),
    ):
        runtimes = max(costs, key=len)
        rows = (
            [
                start.model,
                *(text(cost[name]) if name in cost else "fails" for name in runtimes),
                f"{cost['OpenVINO'] / cost['tidl']:.2f}" if "OpenVINO" in cost else "",
            ]
            for start, cost in zip(starts, costs, strict=True)
        )
        parts += [f"### {title}", table(["Model", *runtimes, "OpenVINO's over ours"], rows)]
    return parts


def _figure_row(figure: Figure) -> list[str]:
    return [figure.name, figure.detail, f"{figure.value:.2f}"]


def _change_row(change: Change) -> list[str]:
    times = duration(change.baseline.median), duration(change.ours.median)
    return [
        change.mode,
        change.model,
        *times,
        f"{change.ratio:.2f}",
        f"{change.ratio_of_minima:.2f}",
    ]


def markdown(results: Results) -> str:
    parts = ["; ".join(f"{name}: {value}" for name, value in results.machine.items()) + "."]
    for group, mode in product(dict.fromkeys(race.group for race in results.races), MODES):
        if races := [race for race in results.races if (race.group, race.mode) == (group, mode)]:
            title = f"{group}, {mode.lower()}" if group else mode
            runtimes = max((race.timings for race in races), key=len)
            header = ["Model", *runtimes, "Ratio", "Of minima", *["Of peak"] * (not group)]
            rows = (_race_row(race, runtimes) for race in races)
            parts += [f"### {title}", _summary(races), table(header, rows)]
    if any(race.wrong_peers for race in results.races):
        parts.append("† The peer's output was wrong. Its time still counts in the ratio.")
    if results.starts:
        parts += _start_tables(results.starts)
    if results.figures:
        header = ["Measurement", "Quantities", "Result"]
        parts += ["### Other costs", table(header, map(_figure_row, results.figures))]
    return "\n\n".join(parts)


def against_baseline(results: Results) -> str:
    header = ["Mode", "Model", "Baseline", "Ours", "Ratio", "Of minima"]
    changes = table(header, map(_change_row, results.changes))
    mean = statistics.geometric_mean(change.ratio for change in results.changes)
    method = "The baseline's time over ours, turn by turn."
    return f"{changes}\n\n{method} The geometric mean is {mean:.3f}."


def as_json(results: Results) -> str:
    content = asdict(results)
    entries = content["races"] + content["changes"]
    for entry, row in zip(entries, [*results.races, *results.changes], strict=True):
        entry.update(ratio=row.ratio, ratio_of_minima=row.ratio_of_minima)
    return json.dumps(content, indent=1) + "\n"


def publish(page: Path, mark: str, text: str) -> None:
    """Replace the page's block that is marked with a make target."""
    begin, end = (f"<!-- {mark}: {which} -->" for which in ("begin", "end"))
    before, _, after = re.split(f"{begin}|{end}", page.read_text(encoding="utf-8"))
    page.write_text(f"{before}{begin}\n\n{text}\n\n{end}{after}", encoding="utf-8")


def update_docs(part: str, results: Results, docs: Path) -> None:
    from bench.chart import draw

    publish(docs / "performance.md", MARKS[part], markdown(results))
    if part == "classic":
        draw(results, docs / "images" / "speed.svg")
