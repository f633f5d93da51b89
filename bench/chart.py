"""The speed chart: one thread and default options, every runtime against the fastest peer."""

from __future__ import annotations

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bench.report import duration
from bench.results import ONE_THREAD, Results

COLOURS = {"tidl": "#c8372d", "OpenVINO": "#3f6fa8", "onnxruntime": "#8a8f98", "LiteRT": "#d9a441"}
MARKERS = {"OpenVINO": "o", "onnxruntime": "s", "LiteRT": "D"}


def draw(results: Results, path: Path) -> None:
    races = [race for race in results.races if race.mode == ONE_THREAD and not race.fast_math]
    rows = range(len(races))
    speeds = {
        name: [
            race.timings[race.best_peer].median / race.timings[name].median
            if name in race.timings
            else float("nan")
            for race in races
        ]
        for name in COLOURS
    }
    figure = Figure(figsize=(8, 1.3 + 0.32 * len(races)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(rows, speeds["tidl"], 0.62, color=COLOURS["tidl"], alpha=0.9, label="tidl")
    for peer, marker in MARKERS.items():
        axes.scatter(
            speeds[peer], rows, 42, COLOURS[peer], marker=marker, edgecolors="white", label=peer
        ).set_zorder(3)
    for row, race in enumerate(races):
        text = f"{race.ratio:.2f}\N{MULTIPLICATION SIGN}   {duration(race.timings['tidl'].median)}"
        axes.text(max(race.ratio, 1) + 0.04, row, text, va="center", fontsize=9)
    axes.axvline(1, color="#333333", linewidth=0.8)
    axes.set_yticks(rows, [race.model for race in races])
    axes.set(xlim=(0, 1.28 * max(1, *bars.datavalues)), ylim=(len(races) - 0.4, -0.6))
    axes.set_xlabel("Speed on one thread with default options, the fastest peer being 1")
    machine = results.machine
    title = f"{machine['CPU']}, {machine['Instruction set']}; tidl at {machine['Commit']}"
    axes.set_title(title, fontsize=9, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(COLOURS), frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "tidl"}):
        figure.savefig(path, metadata={"Date": None})
