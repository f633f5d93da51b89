"""`tidl run`: a model's answers for photos, video, cameras and arrays."""

import json
import math
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from threading import Event
from typing import Any

import typer

from tidl.cli.arguments import BackendFlags, Json, LabelsFile, Model, ModelFlags, RecipeFlags
from tidl.cli.flags import Flags, flag
from tidl.cli.terminal import report
from tidl.graph.errors import require
from tidl.graph.network import Network
from tidl.graph.text import printable
from tidl.quantization.progress import progress_bar
from tidl.runtime.session import Session
from tidl.vision.box_layouts import BoxOrder
from tidl.vision.decoding import Decoder, Task
from tidl.vision.labels import Labels, read_labels
from tidl.vision.results import Result, summarised
from tidl.vision.run_files import RunFiles
from tidl.vision.sources import Frame, Sources

_SHOWN_VALUES = 8


class ResultFlags(Flags):
    panel = "Results"
    task: Task | None = flag("--task", "What the output is, where the model does not show it.")
    top: int = flag("--top", "How many classes to show.", Decoder.top, min=1)
    softmax: bool = flag("--softmax", "Turn class logits into probabilities.", False)
    threshold: float = flag(
        "--threshold", "The least score of a box.", Decoder.threshold, min=0, max=1
    )
    boxes: BoxOrder | None = flag(
        "--boxes", "The model is a detector, and its boxes are in this order."
    )
    box_pixels: bool = flag(
        "--box-pixels", "Those boxes count the input's pixels, not fractions of it.", False
    )
    background: int | None = flag("--background", "That detector's class for no object.", min=0)


def command(
    *,
    model: Model,
    inputs: list[str] = typer.Argument(
        metavar="INPUT...",
        help="Photos, folders, videos, camera:0, .npy or .npz arrays, or raw frame files.",
    ),
    loading: ModelFlags,
    recipe: RecipeFlags,
    shown: ResultFlags,
    backend: BackendFlags,
    labels_file: LabelsFile = None,
    as_json: Json = False,
    pictures: Path | None = flag("--pictures FOLDER", "Write annotated photos and video."),
    raw_outputs: Path | None = flag("--save-outputs FOLDER", "Write each frame's outputs as .npz."),
    limit: int | None = flag("--frames", "Stop after this many frames.", min=1),
    frame_bytes: int | None = flag(
        "--frame-bytes", "A raw frame's size, if zeros must fill it up.", min=1
    ),
) -> None:
    """Run a model, and print each frame's best classes, boxes or segments."""
    sources = Sources(inputs, loading.load(model), recipe.choices(), limit, frame_bytes)
    network = sources.network
    labels = read_labels(labels_file) if labels_file else Labels(network.labels, {})
    decoder = Decoder(replace(network, labels=labels.names), **shown.given)
    require(
        pictures is None or decoder.kind != "outputs",
        "there is nothing to draw, as the outputs are not classes, boxes or a mask; "
        "say what they are with --task or --boxes, or use --save-outputs",
    )
    unreadable: list[Exception] = []

    def skip(error: Exception) -> None:
        report("error", error)
        unreadable.append(error)

    with (
        Session(decoder.network, options=backend.options()) as session,
        _interruption() as interrupted,
        RunFiles(network, labels.colours, pictures, raw_outputs) as files,
        progress_bar("Running", sources.count()) as advance,
        closing(sources.frames(skip)) as frames,
    ):
        wanted = takewhile(lambda _: not interrupted.is_set(), frames)
        for frame, result in decoder.stream(session, wanted):
            print((_as_json if as_json else _as_text)(network, frame, result), flush=True)
            files.write(frame, result)
            advance(1)
    if interrupted.is_set() or unreadable:
        raise typer.Exit(128 + signal.SIGINT if interrupted.is_set() else 1)


@contextmanager
def _interruption() -> Iterator[Event]:
    """The first Ctrl-C only sets the event, so that a video ends whole. The second acts at once."""
    interrupted = Event()

    def note(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, previous)

    previous = signal.signal(signal.SIGINT, note)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)


def _as_text(network: Network, frame: Frame, result: Result) -> str:
    found = result.predictions
    lines = [f"{result.score_text(x):>8}  {x.number:>4}  {x.label or ''}".rstrip() for x in found]
    if result.kind == "boxes":
        width = max(map(len, lines), default=0)
        lines = [
            f"{line:<{width}}  ({', '.join(f'{edge:.0f}' for edge in each.box)})"
            for line, each in zip(lines, found, strict=True)
        ] or ["  nothing found"]
    elif result.kind == "outputs":
        for tensor, stored in zip(network.outputs, result.outputs, strict=True):
            values = tensor.dequantize(stored)
            if values.size <= _SHOWN_VALUES:
                figures = [f"{value:.4g}" for value in values.ravel().tolist()]
            else:
                figures = [f"{key} {value:.4g}" for key, value in summarised(values).items()]
            lines += [f"  {tensor.name}: {tensor.dtype} {list(tensor.shape)}  {', '.join(figures)}"]
    title = str(frame.path) + ("" if frame.index is None else f" [{frame.index}]")
    return printable("\n".join([title, *lines]))


def _as_json(network: Network, frame: Frame, result: Result) -> str:
    score = "share" if result.kind == "segments" else "score"
    entries: list[dict[str, Any]] = [
        {"class": each.number, "label": each.label, score: _json_number(each.score)}
        | ({"box": list(map(_json_number, each.box))} if each.box else {})
        for each in result.predictions
    ]
    if result.kind == "outputs":
        entries = [
            {"name": tensor.name, "dtype": str(tensor.dtype), "shape": tensor.shape}
            | {key: _json_number(x) for key, x in summarised(tensor.dequantize(stored)).items()}
            for tensor, stored in zip(network.outputs, result.outputs, strict=True)
        ]
    return json.dumps({"input": str(frame.path), "frame": frame.index or 0, result.kind: entries})


def _json_number(value: float) -> float | None:
    """JSON has no NaN or infinity, and float32 has about seven digits."""
    return float(f"{value:.7g}") if math.isfinite(value) else None
