"""`tidl run`: a model's answers for photos, video, cameras and arrays."""

from __future__ import annotations

import json
import signal
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path
from threading import Event
from typing import Annotated

import typer

from tidl.cli.arguments import BackendFlags, Json, LabelsFile, Model, ModelFlags
from tidl.cli.decoding import Decoder, ResultFlags
from tidl.cli.recipe_flags import RecipeFlags
from tidl.cli.results import Result, Summary
from tidl.cli.run_files import RunFiles
from tidl.cli.sources import Frame, count_frames, find_sources, read_frames, ready_for
from tidl.cli.terminal import printable, progress_bar, report
from tidl.graph.errors import require
from tidl.graph.tensor import Array
from tidl.runtime.session import Session
from tidl.vision.labels import Labels, read_labels


def command(
    model: Model,
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="Photos, folders, videos, camera:0, .npy or .npz arrays, or raw frame files.",
        ),
    ],
    loading: ModelFlags,
    recipe: RecipeFlags,
    shown: ResultFlags,
    backend: BackendFlags,
    labels_file: LabelsFile = None,
    as_json: Json = False,
    pictures: Annotated[
        Path | None,
        typer.Option("--pictures", metavar="FOLDER", help="Write annotated photos and video."),
    ] = None,
    raw_outputs: Annotated[
        Path | None,
        typer.Option(
            "--save-outputs", metavar="FOLDER", help="Write each frame's outputs as .npz."
        ),
    ] = None,
    limit: Annotated[
        int | None, typer.Option("--frames", min=1, help="Stop after this many frames.")
    ] = None,
    frame_bytes: Annotated[
        int | None,
        typer.Option("--frame-bytes", min=1, help="A raw frame's size, if zeros must fill it up."),
    ] = None,
) -> None:
    """Run a model, and print each frame's best classes, boxes or segments."""
    sources = find_sources(inputs, frame_bytes)
    network = ready_for(sources, loading.load(model), recipe)
    labels = read_labels(labels_file) if labels_file else Labels(network.labels, {})
    decoder = Decoder(replace(network, labels=labels.names), shown)
    require(
        pictures is None or decoder.kind is not Summary,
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
        progress_bar("Running", count_frames(sources, network, limit)) as advance,
        closing(read_frames(sources, network, skip)) as frames,
    ):
        wanted = takewhile(lambda _: not interrupted.is_set(), islice(frames, limit))
        for frame, outputs in _streamed(session, wanted):
            result = decoder.decode(outputs, frame.image)
            print(_as_json(frame, result) if as_json else _as_text(frame, result), flush=True)
            files.write(frame, outputs[: len(network.outputs)], result)
            advance(1)
    if interrupted.is_set() or unreadable:
        raise typer.Exit(128 + signal.SIGINT if interrupted.is_set() else 1)


def _streamed(session: Session, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Sequence[Array]]]:
    in_flight: deque[Frame] = deque()

    def feeds() -> Iterator[Array | tuple[Array, ...]]:
        for frame in frames:
            in_flight.append(frame)
            yield frame.feed

    for outputs in session.stream(feeds()):
        yield in_flight.popleft(), outputs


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


def _as_text(frame: Frame, result: Result) -> str:
    return printable("\n".join([frame.name, *result.lines()]))


def _as_json(frame: Frame, result: Result) -> str:
    place = {"input": str(frame.source.path), "frame": frame.index or 0}
    return json.dumps(place | result.as_json())
