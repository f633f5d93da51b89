"""`tidl eval`: a classifier's accuracy on labelled data."""

import json
from dataclasses import replace
from pathlib import Path

import typer

from tidl.cli.arguments import BackendFlags, Json, LabelsFile, Model, ModelFlags, RecipeFlags
from tidl.cli.flags import flag
from tidl.graph.errors import require
from tidl.graph.text import printable
from tidl.quantization.progress import progress_bar
from tidl.tools.evaluation import Evaluation, evaluate, needs_preprocessing
from tidl.vision.datasets import read_dataset
from tidl.vision.labels import read_labels
from tidl.vision.recipes import with_recipe


def command(
    *,
    model: Model,
    data: Path = typer.Argument(
        metavar="DATA", help="A folder with a folder of images per class, or an .npz of x and y."
    ),
    loading: ModelFlags,
    recipe: RecipeFlags,
    backend: BackendFlags,
    labels: LabelsFile = None,
    scheduler: str | None = flag(
        "--scheduler ADDRESS", "Run on the workers of this dask scheduler."
    ),
    as_json: Json = False,
) -> None:
    """Measure a classifier's top-1 and top-5 accuracy, on all cores or on a dask cluster."""
    network, dataset = loading.load(model), read_dataset(data)
    if labels:
        network = replace(network, labels=read_labels(labels).names)
    require(
        dataset.holds_images or not recipe.given,
        f"the preprocessing flags apply to uint8 images, which {data} does not hold",
    )
    if recipe.given or needs_preprocessing(network, dataset):
        network = with_recipe(network, **recipe.choices())
    with progress_bar("Evaluating", len(dataset.labels)) as advance:
        result = evaluate(
            network, dataset, scheduler=scheduler, progress=advance, options=backend.options()
        )
    print(_as_json(result) if as_json else _as_text(result))


def _as_json(result: Evaluation) -> str:
    return json.dumps(vars(result), default=lambda x: str(x) if isinstance(x, Path) else x.tolist())


def _as_text(result: Evaluation) -> str:
    lines = [
        f"samples     {result.count}",
        f"top-1       {result.top1:.2%}",
        f"top-5       {result.top5:.2%}",
    ]
    if result.unreadable:
        lines.append(f"unreadable  {len(result.unreadable)}, left out of the figures:")
        lines += [f"  {printable(str(path))}" for path in result.unreadable]
    return "\n".join(lines)
