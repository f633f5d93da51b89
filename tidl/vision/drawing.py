"""Drawing a result over its photo."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from tidl.graph.tensor import Array
from tidl.graph.text import printable
from tidl.vision.images import opencv
from tidl.vision.labels import Colour, is_background

if TYPE_CHECKING:
    from tidl.vision.results import Prediction

LEAST_KEYPOINT_SCORE = 0.3
LEAST_SHARE_IN_LEGEND = 0.001
OVERLAY_OPACITY = 0.5
DARK: Colour = (32, 32, 32)
WHITE: Colour = (255, 255, 255)
_GOLDEN_RATIO = (5**0.5 - 1) / 2
# COCO's 17 keypoints, as chains: the face, the arms, the legs, and the trunk's two sides.
_SKELETON = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))


def annotated(image: Array, result: Prediction, least_longer_side: int = 1) -> Array:
    """A smaller picture is enlarged, to leave room for text."""
    canvas = _Canvas(image, result._colours, -(-least_longer_side // max(image.shape[:2])))
    if result.kind == "classes":
        places = range(len(result))
        canvas.legend([(f"{result._score_text(at)}  {result._name(at)}", DARK) for at in places])
    elif result.mask is not None:
        canvas.segments(result, result.mask)
    elif result.boxes is not None:
        canvas.objects(result, result.boxes)
    return canvas.pixels


class _Canvas:
    def __init__(self, image: Array, colours: Mapping[int, Colour], zoom: int) -> None:
        self.cv2 = opencv()
        self.colours, self.zoom = colours, zoom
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

    def objects(self, result: Prediction, boxes: Array) -> None:
        # The best is drawn last, on top.
        places = range(len(result))[::-1]
        colours = list(map(self.colour, result.classes.tolist()))
        for at in places if result._mask_parts is not None else ():
            self.tint(*result._mask_in_box(at), colours[at])
        for at in places:
            left, top, right, bottom = (round(edge * self.zoom) for edge in boxes[at].tolist())
            self.cv2.rectangle(
                self.pixels, (left, top), (right, bottom), colours[at], round(2 * self.unit)
            )
            if result.keypoints is not None:
                self.pose(result.keypoints[at], colours[at])
            text = f"{result._name(at)} {result.scores[at]:.0%}"
            self.tag(text, left, top, colours[at], above=True)

    def pose(self, keypoints: Array, colour: Colour) -> None:
        seen = {
            number: (round(x * self.zoom), round(y * self.zoom))
            for number, (x, y, score) in enumerate(keypoints.tolist())
            if score >= LEAST_KEYPOINT_SCORE and np.isfinite(x + y)
        }
        for chain in _SKELETON if len(keypoints) == 17 else ():
            for start, end in pairwise(chain):
                if start in seen and end in seen:
                    ends = seen[start], seen[end]
                    self.cv2.line(
                        self.pixels, *ends, colour, round(2 * self.unit), self.cv2.LINE_AA
                    )
        for point in seen.values():
            self.cv2.circle(self.pixels, point, round(3 * self.unit), WHITE, -1, self.cv2.LINE_AA)

    def segments(self, result: Prediction, mask: Array) -> None:
        legend = []
        for at, (number, label) in enumerate(
            zip(result.classes.tolist(), result.labels, strict=True)
        ):
            if number != 0 if label is None else not is_background(label):
                self.tint(0, 0, mask == number, self.colour(number))
                if (share := result.scores[at]) >= LEAST_SHARE_IN_LEGEND:
                    legend.append((f"{result._name(at)} {share:.1%}", self.colour(number)))
        self.legend(legend)

    def tint(self, left: int, top: int, where: Array, colour: Colour) -> None:
        if self.zoom > 1:
            where = where.repeat(self.zoom, axis=0).repeat(self.zoom, axis=1)
        part = self.pixels[top * self.zoom :, left * self.zoom :][: len(where), : where.shape[1]]
        if part.size:
            # Each channel keeps a share of itself, and gains a share of the colour.
            blend = np.c_[np.eye(3) * (1 - OVERLAY_OPACITY), np.multiply(colour, OVERLAY_OPACITY)]
            self.cv2.copyTo(self.cv2.transform(part, blend), where.view(np.uint8), part)
