"""The arguments and flags that commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tidl.backends.options import BackendOptions, options_from_text
from tidl.cli.flags import Flags, flag
from tidl.formats.loading import load
from tidl.graph.errors import TidlError
from tidl.graph.network import Network
from tidl.graph.recipe import BOX_ORDERS, HEADS, TASKS, Postprocessing
from tidl.graph.tensor import Shape
from tidl.ti.groups import configured_groups

Model = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL",
        help="A .tidl, .onnx or .tflite file, a TI configuration, or a TI network with --params.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
LabelsFile = Annotated[
    Path | None,
    typer.Option("--labels", metavar="FILE", help="Class names: TI's JSON, or a line per class."),
]


class ModelFlags(Flags):
    panel = "Model"
    params: Path | None = flag("--params FILE", "The parameter file of a TI network.")
    input_shape: list[str] | None = flag(
        "--input-shape NAME=1,3,224,224", "The first size of an open input. Repeatable."
    )
    output_tensor: list[str] | None = flag(
        "--output-tensor NAME", "Cut the graph, making this tensor an output. Repeatable."
    )

    def load(self, model: Path) -> Network:
        shapes = dict(map(_named_shape, self.input_shape or ())) or None
        return load(model, self.params, input_shapes=shapes, outputs=self.output_tensor or None)

    def groups(self, model: Path, network: Network) -> dict[int, int]:
        return {} if self.params else configured_groups(model, network)


class BackendFlags(Flags):
    panel = "Backend"
    option: list[str] | None = flag(
        "--option NAME=VALUE", "A backend option, such as NumberOfThreads=2. Repeatable."
    )

    def options(self) -> list[BackendOptions]:
        return options_from_text(self.option or ())


class RecipeFlags(Flags):
    panel = "Preprocessing"
    fit: str | None = flag("--fit resize|crop|letterbox", "Stretch, take the centre, or pad.")
    crop_fraction: float | None = flag(
        "--crop-fraction SHARE", "How much of the shorter side a crop keeps."
    )
    fill: int | None = flag("--fill PIXEL", "The grey of a letterbox's bars.")
    interpolation: str | None = flag("--interpolation area|linear", "How a photo shrinks.")
    channel_order: str | None = flag("--channel-order RGB|BGR|GRAY", "The input's channels.")
    mean: str | None = flag("--mean A[,B,C]", "Subtracted from pixels, which are 0 to 255.")
    scale: str | None = flag("--scale A[,B,C]", "Multiplies them next. 1/255 is understood.")
    std: str | None = flag("--std A[,B,C]", "Divides them, in place of --scale.")
    imagenet: bool = flag(
        "--imagenet", "ImageNet's usual crop, mean and standard deviation.", False
    )
    ti_type: int | None = flag("--ti-type 0-5", "TI's preProcType, in place of all these.")

    def choices(self) -> dict[str, Any]:
        """The keywords of `with_recipe`."""
        return {
            name: _numbers(name, value) if name in ("mean", "scale", "std") else value
            for name, value in self.given.items()
        }


def _choice(name: str, words: tuple[str, ...], text: str) -> Any:
    """Another word is a usage error."""

    def parsed(word: str) -> str:
        if word.lower() not in words:
            raise typer.BadParameter(f"{word!r} is not one of {', '.join(words)}")
        return word

    return flag(f"{name} {'|'.join(words)}", text, parser=parsed)


class ResultFlags(Flags):
    panel = "Results"
    task: str | None = _choice(
        "--task", TASKS, "What the output is, where the model does not show it."
    )
    head: str | None = _choice("--head", HEADS, "The family of a model that finds boxes or poses.")
    keypoints: int | None = flag("--keypoints", "How many keypoints each box of a YOLO has.", min=1)
    top: int = flag("--top", "How many classes to show.", Postprocessing.top, min=1)
    softmax: bool = flag("--softmax", "Turn class logits into probabilities.", False)
    threshold: float = flag(
        "--threshold", "The least score of a box.", Postprocessing.threshold, min=0, max=1
    )
    overlap: float | None = flag(
        "--overlap", "Of a class's boxes that overlap by more, keep the best.", min=0, max=1
    )
    max_boxes: int = flag("--max-boxes", "The most boxes to keep.", Postprocessing.max_boxes, min=1)
    boxes: str | None = _choice(
        "--boxes", BOX_ORDERS, "The model is a detector, and its boxes are in this order."
    )
    box_pixels: bool = flag(
        "--box-pixels", "Those boxes count the input's pixels, not fractions of it.", False
    )
    background: int | None = flag("--background", "That detector's class for no object.", min=0)


def _numbers(name: str, text: str) -> tuple[float, ...]:
    try:
        fractions = (part.partition("/") for part in text.strip(" ()[]").split(","))
        return tuple(float(top) / (float(bottom) if bar else 1) for top, bar, bottom in fractions)
    except (ValueError, ZeroDivisionError):
        raise TidlError(
            f"--{name} is {text!r}; write it like 127.5, 1/255 or 104,117,123"
        ) from None


def _named_shape(text: str) -> tuple[str, Shape]:
    name, _, sides = text.rpartition("=")
    numbers = sides.lower().replace("x", ",").strip(" ()[]").split(",")
    if not name.strip() or not all(number.strip().isdecimal() for number in numbers):
        raise TidlError(f"--input-shape is {text!r}; write it like image=1,3,224,224")
    return name.strip(), tuple(map(int, numbers))
