"""`tidl run`: a model's answers for photos, video, cameras and arrays."""

import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Event

import typer

from tidl.cli.arguments import (
    BackendFlags,
    Json,
    LabelsFile,
    Model,
    ModelFlags,
    RecipeFlags,
    ResultFlags,
)
from tidl.cli.flags import flag
from tidl.cli.terminal import report
from tidl.graph.errors import require
from tidl.graph.text import printable
from tidl.quantization.progress import progress_bar
from tidl.vision.predictor import Predictor
from tidl.vision.results import Prediction, summarised
from tidl.vision.run_files import RunFiles
from tidl.vision.sources import Sources

_SHOWN_VALUES = 8


def command(
    *,
    model: Model,
    inputs: list[str] = typer.Argument(
        metavar="INPUT...",
        help="Photos, folders, videos, camera:0, URLs, .npy or .npz arrays, or raw frame files.",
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
    newest: bool = flag("--newest", "Drop a live source's frames while busy.", False),
    frame_bytes: int | None = flag(
        "--frame-bytes", "A raw frame's size, if zeros must fill it up.", min=1
    ),
) -> None:
    """Run a model, and print each frame's best classes, boxes or segments."""
    sources = Sources(inputs, loading.load(model), recipe.choices(), limit, frame_bytes)
    unreadable: list[Exception] = []

    def skip(error: Exception) -> None:
        report("error", error)
        unreadable.append(error)

    with Predictor(
        sources.network, labels=labels_file, options=backend.options(), **shown.given
    ) as predictor:
        require(
            pictures is None or predictor.kind != "outputs",
            "there is nothing to draw, as the outputs are not classes, boxes or a mask; "
            "say what they are with --task, --head or --boxes, or use --save-outputs",
        )
        with (
            _interruption() as interrupted,
            RunFiles(predictor.network, pictures, raw_outputs) as files,
            progress_bar("Running", sources.count()) as advance,
        ):
            frames = sources.frames(skip, until=interrupted.is_set)
            with closing(predictor._stream(frames, newest)) as results:
                for result in results:
                    print(result.to_json() if as_json else _as_text(result), flush=True)
                    files.write(result)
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


def _as_text(result: Prediction) -> str:
    lines = [
        f"{result._score_text(at):>8}  {result.classes[at]:>4}  {label or ''}".rstrip()
        for at, label in enumerate(result.labels)
    ]
    if result.boxes is not None:
        width = max(map(len, lines), default=0)
        lines = [
            f"{line:<{width}}  ({', '.join(f'{edge:.0f}' for edge in box)})"
            for line, box in zip(lines, result.boxes, strict=True)
        ] or ["  nothing found"]
    elif result.kind == "outputs":
        for tensor, stored in zip(result._tensors, result.outputs, strict=True):
            values = tensor.dequantize(stored)
            if values.size <= _SHOWN_VALUES:
                figures = [f"{value:.4g}" for value in values.ravel().tolist()]
            else:
                figures = [f"{key} {value:.4g}" for key, value in summarised(values).items()]
            lines += [f"  {tensor.name}: {tensor.dtype} {list(tensor.shape)}  {', '.join(figures)}"]
    title = f"{result.source}" + ("" if result._frame.index is None else f" [{result.index}]")
    title += f" ({result.dropped} dropped so far)" if result.dropped else ""
    return printable("\n".join([title, *lines]))
