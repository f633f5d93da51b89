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
from tidl.quantization.progress import progress_bar
from tidl.vision.predictor import Predictor, stream_frames
from tidl.vision.run_files import RunFiles
from tidl.vision.sources import Sources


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
            with closing(stream_frames(predictor, frames, newest)) as results:
                for result in results:
                    print(result.to_json() if as_json else result.to_text(), flush=True)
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
