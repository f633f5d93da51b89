"""Drawing a result over its photo."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence

import numpy as np

from tidl.graph.tensor import Array
from tidl.graph.text import printable
from tidl.vision.images import opencv
from tidl.vision.labels import Colour
from tidl.vision.preprocessing import Region
from tidl.vision.results import Prediction, Result

# Smaller pictures are enlarged, to leave room for text.
LEAST_LONGER_SIDE = 320
LEAST_SHARE_IN_LEGEND = 0.001
OVERLAY_OPACITY = 0.5
DARK: Colour = (32, 32, 32)
WHITE: Colour = (255, 255, 255)
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def annotated(image: Array, result: Result, colours: Mapping[int, Colour]) -> Array:
    canvas, found = _Canvas(image, colours), result.predictions
    if result.kind == "classes":
        canvas.legend([(f"{result.score_text(each)}  {each.name}", DARK) for each in found])
    elif result.mask is not None:
        canvas.overlay([each for each in found if not _is_background(each)], *result.mask)
    else:
        canvas.boxes(found)
    return canvas.pixels


class _Canvas:
    def __init__(self, image: Array, colours: Mapping[int, Colour]) -> None:
        self.cv2 = opencv()
        self.colours = colours
        self.zoom = -(-LEAST_LONGER_SIDE // max(image.shape[:2]))
        self.pixels: Array = self.cv2.resize(
            image, None, fx=self.zoom, fy=self.zoom, interpolation=self.cv2.INTER_NEAREST
        )
        self.height, self.width = self.pixels.shape[:2]
        self.unit = max(1.0, max(self.width, self.height) / 720)

    def colour(self, number: int) -> Colour:
        # Steps of the golden ratio keep any few classes' hues apart.
        red, green, blue = colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, 0.85, 255)
        return self.colours.get(number, (round(blue), round(green), round(red)))

    def tag(self, text: str, left: int, top: int, colour: Colour, *, above: bool = False) -> int:
        """Write on a coloured patch that stays inside the picture. Gives the row below it."""
        text = printable(text).replace("\n", " ")
        font = (self.cv2.FONT_HERSHEY_SIMPLEX, 0.45 * self.unit)
        weight, margin = int(self.unit), round(3 * self.unit)
        width = self.cv2.getTextSize(text, *font, weight)[0][0] + 2 * margin
        height = round(18 * self.unit)
        left = max(0, min(left, self.width - width))
        top = max(0, top - height if above else top)
        self.pixels[top : top + height, left : left + width] = colour
        brightness = 0.114 * colour[0] + 0.587 * colour[1] + 0.299 * colour[2]
        ink = DARK if brightness > 140 else WHITE
        origin = (left + margin, top + round(13 * self.unit))
        self.cv2.putText(self.pixels, text, origin, *font, ink, weight, self.cv2.LINE_AA)
        return top + height

    def legend(self, entries: Sequence[tuple[str, Colour]]) -> None:
        top = 0
        for text, colour in entries:
            top = self.tag(text, 0, top, colour)

    def boxes(self, found: Sequence[Prediction]) -> None:
        # The best is drawn last, on top.
        for each in reversed(found):
            left, top, right, bottom = (round(edge * self.zoom) for edge in each.box)
            colour = self.colour(each.number)
            self.cv2.rectangle(
                self.pixels, (left, top), (right, bottom), colour, round(2 * self.unit)
            )
            self.tag(f"{each.name} {each.score:.0%}", left, top, colour, above=True)

    def overlay(self, shown: Sequence[Prediction], mask: Array, region: Region) -> None:
        left, top, width, height = (edge * self.zoom for edge in region)
        rows = np.floor((np.arange(self.height) + 0.5 - top) * mask.shape[0] / height).astype(int)
        columns = np.floor((np.arange(self.width) + 0.5 - left) * mask.shape[1] / width).astype(int)
        # Blue, green, red, and whether to paint. A border of clear pixels covers what was cropped.
        paint = np.zeros((mask.shape[0] + 2, mask.shape[1] + 2, 4), np.uint8)
        for each in shown:
            paint[1:-1, 1:-1][mask == each.number] = (*self.colour(each.number), 1)
        paint = paint.take(rows + 1, axis=0, mode="clip").take(columns + 1, axis=1, mode="clip")
        tinted = self.cv2.addWeighted(
            self.pixels, 1 - OVERLAY_OPACITY, paint[..., :3], OVERLAY_OPACITY, 0
        )
        self.cv2.copyTo(tinted, paint[..., 3], self.pixels)
        listed = (each for each in shown if each.score >= LEAST_SHARE_IN_LEGEND)
        self.legend([(f"{x.name} {x.score:.1%}", self.colour(x.number)) for x in listed])


def _is_background(found: Prediction) -> bool:
    label = found.label
    return found.number == 0 if label is None else label.strip("_").lower() == "background"
