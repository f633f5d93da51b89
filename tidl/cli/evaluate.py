"""`tidl eval`: a model's accuracy on labelled data, or its agreement with a float model."""

import json
import math
from dataclasses import replace
from pathlib import Path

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
from tidl.cli.flags import Flags, flag
from tidl.formats.loading import load
from tidl.graph.errors import require
from tidl.graph.network import Network
from tidl.graph.text import printable
from tidl.quantization.progress import progress_bar
from tidl.tools.evaluation import LEAST_SCORE, Evaluation, choose_metric, measured
from tidl.tools.metrics.classes import is_classifier
from tidl.vision.datasets import Dataset, needs_preprocessing, read_dataset, unlabelled
from tidl.vision.labels import read_labels
from tidl.vision.recipes import with_postprocessing, with_recipe

_SPELLINGS = {"top": "top-", "map": "mAP", "miou": "mIoU", "_": " "}


class DecodingFlags(Flags):
    """Those of `tidl run` that bear on a score."""

    panel = ResultFlags.panel
    task: str | None = ResultFlags.task
    head: str | None = ResultFlags.head
    keypoints: int | None = ResultFlags.keypoints
    overlap: float | None = ResultFlags.overlap
    max_boxes: int = ResultFlags.max_boxes
    boxes: str | None = ResultFlags.boxes
    box_pixels: bool = ResultFlags.box_pixels
    background: int | None = ResultFlags.background


def command(
    *,
    model: Model,
    data: Path = typer.Argument(
        metavar="DATA",
        help="Class folders or an .npz; COCO's JSON; a folder of images and labels or masks; "
        "or with --reference, any photos.",
    ),
    loading: ModelFlags,
    recipe: RecipeFlags,
    decoding: DecodingFlags,
    backend: BackendFlags,
    labels: LabelsFile = None,
    reference: Path | None = flag("--reference MODEL", "Measure agreement with this float model."),
    images: Path | None = flag("--images FOLDER", "The photos of the boxes or masks in DATA."),
    class_shift: int | None = flag("--class-shift", "Add this to each of the data's classes."),
    threshold: float = flag("--threshold", "The least score of a box.", LEAST_SCORE, min=0, max=1),
    scheduler: str | None = flag(
        "--scheduler ADDRESS", "Run on the workers of this dask scheduler."
    ),
    as_json: Json = False,
) -> None:
    """Measure top-1, COCO mAP, mIoU or agreement, on all cores or on a dask cluster."""
    network = with_postprocessing(loading.load(model), **decoding.given)
    exact = load(reference) if reference else None
    if labels:
        count = network.outputs[0].size if is_classifier(network) else None
        network = replace(network, labels=read_labels(labels).fitted(count).names)
    dataset = unlabelled(data) if exact else read_dataset(data) if is_classifier(network) else None
    require(
        not dataset or dataset.holds_images or not recipe.given,
        f"the preprocessing flags apply to uint8 images, which {data} does not hold",
    )
    if recipe.given or (dataset and _lacks_recipe(network, exact, dataset)):
        network = with_recipe(network, **recipe.choices())
        if exact and recipe.given:
            exact = replace(exact, preprocessing=network.preprocessing)
    settings = {"options": backend.options()}
    metric = choose_metric(
        network, dataset or data, settings, exact, images, class_shift, threshold
    )
    with progress_bar("Evaluating", len(metric.samples)) as advance:
        result = measured(metric, scheduler, advance)
    print(_as_json(result) if as_json else _as_text(result))


def _lacks_recipe(network: Network, exact: Network | None, dataset: Dataset) -> bool:
    return needs_preprocessing(network, dataset) and not (exact and exact.preprocessing)


def _as_json(result: Evaluation) -> str:
    fields = vars(result) | ({"top1": None, "top5": None} if math.isnan(result.top1) else {})
    return json.dumps(fields, default=lambda x: str(x) if isinstance(x, Path) else x.tolist())


def _as_text(result: Evaluation) -> str:
    rows = {"samples": str(result.count)}
    for name, value in result.metrics.items():
        for plain, spelled in _SPELLINGS.items():
            name = name.replace(plain, spelled)
        rows[name] = f"{value:.2%}" + (f" ({result.measure})" if name == "agreement" else "")
    if result.class_shift:
        rows["class shift"] = f"{result.class_shift:+}"
    if result.unreadable:
        rows["unreadable"] = f"{len(result.unreadable)}, left out of the figures:"
    width = max(11, *map(len, rows))
    lines = [f"{name:{width}} {text}" for name, text in rows.items()]
    return "\n".join(lines + [f"  {printable(str(path))}" for path in result.unreadable])
