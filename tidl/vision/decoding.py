"""Recognising a network's outputs as classes, boxes or a mask, and decoding a frame's."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.network import Network
from tidl.graph.ops import ArgMax, Cast, NonMaxSuppression, Operation, Pointwise, Reshape, Softmax
from tidl.graph.ops.elementary import exp
from tidl.graph.recipe import Postprocessing
from tidl.graph.tensor import Array
from tidl.runtime.outputs import Outputs, outputs_named
from tidl.vision import box_layouts
from tidl.vision.box_layouts import Found, Layout, UserFunction
from tidl.vision.heads import head_layout, likely_heads
from tidl.vision.labels import MAX_CLASSES, Labels
from tidl.vision.preprocessing import ImageInput, Region, View, image_input, seen_region
from tidl.vision.results import Kind, Prediction
from tidl.vision.sources import Frame
from tidl.vision.sparse_head import SparseHead
from tidl.vision.spelling import setting


class Decoder:
    """Decides once what a model's outputs are, by the model, its recipe and its labels."""

    def __init__(
        self, model: Network, labels: Labels | None = None, function: UserFunction | None = None
    ) -> None:
        self._recipe = model.postprocessing or Postprocessing()
        self._input: ImageInput | None = None
        with suppress(TidlError):
            self._input = image_input(model)
        self._last = last_operation(model)
        self._class_axis = 0 if self._input is not None and self._input.channels_first else -1
        self._layout = self._box_layout(model, function)
        count = self._layout.classes if self._layout else self._class_count(model)
        labels = labels or Labels(model.labels, {})
        self.class_count, self._labels = count, labels.fitted(count)
        self.model = model = replace(model, labels=self._labels.names)
        """With the labels, lined up with its classes."""
        self.kind: Kind = "boxes" if self._layout else self._kind_of_output()
        needed = self._layout.names if self._layout else ()
        inner = [name for name in needed if name not in model.output_names]
        self.network = model.rebuilt(model.layers, output_names=(*model.output_names, *inner))
        """The one to run: its outputs are the model's, then any inner tensors that boxes need."""
        self._unit_hint = f"if they count pixels, add {setting('box_pixels', True)}"
        self._of_logits = (
            f"scores lie above 1, so the threshold misreads them; for a DETR's logits, give "
            f"{setting('head', 'detr')} or {setting('head', 'rtdetr')}"
        )
        if count is not None and len(model.labels) not in (0, count):
            problem = (
                f"there are {len(model.labels)} labels for {count} classes; each class needs "
                "one, a background class too, and nothing else may stand in the file"
            )
            require(self.kind != "classes", problem)
            # A numbering says which class each name is, so it may leave out the last ones.
            if self.kind != "outputs" and not (labels.numbered and len(model.labels) < count):
                warnings.warn(problem, TidlWarning, stacklevel=2)

    def sparse_head(self) -> SparseHead | None:
        if (layout := self._layout) and layout.takes_any_columns and layout.classes:
            with suppress(TidlError):
                return SparseHead(
                    self.network, layout.names[0], layout.classes, self._recipe.threshold
                )
        return None

    def warn_if_undecided(self) -> None:
        model, image = self.model, self._input
        if self.kind != "outputs" or self._recipe.task is not None or image is None:
            return
        choices = [setting("head", name) for name in likely_heads(model, image)]
        suppresses = any(isinstance(x.op, NonMaxSuppression) for x in model.layers)
        if suppresses or box_layouts.boxes_and_score_rows(model.outputs):
            choices.append(
                f"{setting('boxes', 'xyxy')} (or yxyx or cxcywh, with "
                f"{setting('box_pixels', True)} if they count the input's pixels)"
            )
        if len(model.outputs) == 1 and self._fits_mask(model):
            choices.append(setting("task", "segment"))
        choices = choices or [f"{setting('head')} or {setting('boxes')} for a detector"]
        warnings.warn(
            f"the model does not say what its outputs are; to decode them, give "
            f"{' or '.join(choices)}; to leave them as they are, {setting('task', 'summary')}",
            TidlWarning,
            stacklevel=3,
        )

    # A model may give infinities and NaNs. They are values here, as they are in a session.
    @np.errstate(all="ignore")
    def decode(
        self,
        outputs: Outputs,
        frame: Frame,
        model: Network,
        whole: Callable[[], Outputs] | None = None,
    ) -> Prediction:
        """`model` has the recipe that the frame's photo went through.

        `whole` gives the model's outputs, if these are only the part that passes.
        """

        def real(name: str) -> Array:
            return self.network.tensors[name].dequantize(outputs[name])

        own = outputs_named(model.output_names)(outputs[: len(model.output_names)])
        view = self._view(frame.image, model)
        colours = self._labels.colours
        made = partial(Prediction, self.kind, whole or own, frame, view, model.outputs, colours)
        fields: dict[str, Any]
        if self._layout is not None:
            found = self._layout.read(*map(real, self._layout.names))
            fields = self._boxes(found, view, self._layout.overlaps)
        elif self.kind == "outputs":
            return made()
        elif self.kind == "segments":
            fields = self._segments(model.outputs[0].dequantize, own[0], view)
        else:
            fields = self._classes(real(own.names[0]))
        numbers, names = fields.pop("classes").astype(np.int64), self._labels.names
        labels = (names[x] or None if 0 <= x < len(names) else None for x in numbers.tolist())
        return made(classes=numbers, labels=tuple(labels), **fields)

    def _box_layout(self, network: Network, function: UserFunction | None) -> Layout | None:
        image, recipe = self._input, self._recipe
        if function is None and recipe.head is None and recipe.boxes is None:
            return box_layouts.recorded_layout(network) if image and not recipe.task else None
        if image is None:
            name = "postprocessing" if function else "head" if recipe.head else "boxes"
            raise TidlError(f"{setting(name)} needs a model whose input is one image")
        if function is not None:
            return box_layouts.users_layout(network, (image.width, image.height), function)
        if recipe.head is not None:
            return head_layout(network, image, recipe)
        extent = (image.width, image.height) if recipe.box_pixels else (1, 1)
        return box_layouts.StatedBoxes(recipe, extent).layout(network)

    def _sides(self, network: Network) -> tuple[int, ...]:
        return box_layouts.long_sides(network.outputs[0]) if len(network.outputs) == 1 else ()

    def _fits_mask(self, network: Network) -> bool:
        """Scores by class, or one plane: of classes, or of an object's score."""
        output, sides = network.outputs[0], self._sides(network)
        is_image = len(output.shape) == 4 or self._recipe.task == "segment"
        is_plane = len(sides) == 2 and (box_layouts.holds_indices(output) or is_image)
        return self._input is not None and (len(sides) == 3 or is_plane)

    def _class_count(self, network: Network) -> int | None:
        sides = self._sides(network)
        if len(sides) == 2:
            has_classes = box_layouts.holds_indices(network.outputs[0]) or isinstance(
                self._last, ArgMax
            )
            return 2 if self._fits_mask(network) and not has_classes else None
        return sides[self._class_axis] if len(sides) in (1, 3) else None

    def _kind_of_output(self) -> Kind:
        network, recipe, last = self.model, self._recipe, self._last
        require(
            not recipe.box_pixels and recipe.background is None,
            f"{setting('box_pixels')} and {setting('background')} go with {setting('boxes')}",
        )
        sides, task = self._sides(network), recipe.task
        fits_classes = len(sides) == 1 and not isinstance(last, ArgMax)
        if task == "classify" or recipe.softmax:
            require(fits_classes, f"classes need one output with a score per class: {network}")
            return "classes"
        if task == "segment":
            fits = self._fits_mask(network)
            require(fits, f"a mask needs one output with each pixel's class: {network}")
            return "segments"
        suggests_classes = isinstance(last, Softmax) or network.labels or self._input
        if task is None and fits_classes and suggests_classes:
            return "classes"
        if task is None and self._fits_mask(network):
            labelled = self._class_count(network) == len(network.labels)
            if labelled or (len(sides) == 2 and isinstance(last, ArgMax)):
                return "segments"
        return "outputs"

    def _view(self, image: Array | None, model: Network) -> View:
        """An array that is already the model's input is its own photo."""
        target, recipe = self._input, model.preprocessing
        extent = (target.width, target.height) if target else (1, 1)
        if image is None or recipe is None or target is None:
            return View(Region(0, 0, *extent), *extent, extent)
        height, width = image.shape[:2]
        return View(seen_region(recipe, target, width, height), width, height, extent)

    def _classes(self, values: Array) -> dict[str, Any]:
        scores = values.ravel().astype(np.float64)
        are_logits = not isinstance(self._last, Softmax) or self._last.logarithm
        if self._recipe.softmax and are_logits:
            weights = exp(scores - scores.max())
            scores, are_logits = weights / weights.sum(), False
        best = np.argsort(-scores, kind="stable")[: self._recipe.top]
        if not are_logits:
            # The order among zeros says nothing.
            best = best[: max(1, np.count_nonzero(scores[best]))]
        return {"classes": best, "scores": scores[best], "_are_logits": are_logits}

    def _boxes(self, found: Found, view: View, overlaps: bool) -> dict[str, Any]:
        recipe = self._recipe
        if recipe.boxes and not recipe.box_pixels and (found.corners[:, :2] > 1.5).any():
            problem = f"boxes lie far outside the picture; {self._unit_hint}"
            warnings.warn(problem, TidlWarning, stacklevel=2)
        if recipe.boxes and (found.scores > box_layouts.LARGEST_SCORE).any():
            warnings.warn(self._of_logits, TidlWarning, stacklevel=2)
        kept = box_layouts.best(found, recipe, overlaps)
        limits = (view.width, view.height)
        boxes = view.placed(found.corners[kept].reshape(-1, 2)).clip(0, limits).reshape(-1, 4)
        scores = found.scores[kept].astype(np.float64)
        fields: dict[str, Any] = {"classes": found.classes[kept], "scores": scores, "boxes": boxes}
        if found.keypoints is not None:
            points = fields["keypoints"] = np.ones((len(kept), found.keypoints.shape[1], 3))
            points[..., : found.keypoints.shape[2]] = found.keypoints[kept]
            points[..., :2] = view.placed(points[..., :2]).clip(0, limits)
        if found.masks is not None:
            fields["_mask_parts"] = found.masks[0][kept], found.masks[1]
        return fields

    def _segments(
        self, real: Callable[[Array], Array], stored: Array, view: View
    ) -> dict[str, Any]:
        mask, seen = stored.squeeze(), view.seen
        if mask.ndim == 3:
            mask = mask.argmax(self._class_axis)
        elif not box_layouts.holds_indices(self.model.outputs[0]):
            mask = _classes_in_plane(real(mask))
        # A letterbox's bars are no part of the photo.
        rows = seen.top + (np.arange(mask.shape[0]) + 0.5) * seen.height / mask.shape[0]
        columns = seen.left + (np.arange(mask.shape[1]) + 0.5) * seen.width / mask.shape[1]
        inside = mask[(rows >= 0) & (rows < view.height)]
        inside = inside[:, (columns >= 0) & (columns < view.width)]
        numbers, counts = np.unique(inside, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        shares = counts[order] / inside.size
        return {"classes": numbers[order], "scores": shares, "_small_mask": mask}


def _classes_in_plane(values: Array) -> Array:
    """From class numbers that are held as floats, or from one object's probabilities or logits."""
    if values.min() >= 0 and values.max() < MAX_CLASSES and (values == np.rint(values)).all():
        return values.astype(np.int32)
    are_logits = values.min() < 0 or values.max() > 1
    return np.asarray(values > (0 if are_logits else 0.5), np.uint8)


def last_operation(network: Network) -> Operation | None:
    """What computes the first output, before changes of shape and type."""
    name = network.output_names[0]
    while layer := network.producers.get(name):
        converts = isinstance(layer.op, Pointwise) and layer.op.function == "identity"
        if not converts and not isinstance(layer.op, Reshape | Cast):
            return layer.op
        name = layer.inputs[0]
    return None
