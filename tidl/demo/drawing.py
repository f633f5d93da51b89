"""Draws digits as a hand might, framed as MNIST's are."""

from __future__ import annotations

import numpy as np

from tidl.graph.tensor import Array

SIDE = 28
_INK_SIDE = 18
_POINTS_PER_STROKE = 48

# Each digit's pen strokes, as points "xy" on a 10x10 grid with y pointing down.
_STROKES = (
    ("50 21 15 28 59 88 85 71 50",),
    ("50 55 59",),
    ("22 40 70 73 37 19", "19 58 99"),
    ("21 50 71 73 44", "44 75 77 59 18"),
    ("20 13 15", "15 55 85", "70 75 79"),
    ("30 60 90", "30 22 24", "24 54 76 68 39 18"),
    ("60 32 26 39 69 76 55 27",),
    ("10 40 80", "80 64 49"),
    ("40 21 23 55 77 59 29 27 54 72 70 40",),
    ("71 40 21 24 54 71", "71 75 69"),
)


def draw_digits(count: int, seed: int = 0) -> tuple[Array, Array]:
    """Frames of uint8 (count, 28, 28), no two alike, and the digit in each: 0 to 9, repeating."""
    rng = np.random.default_rng(seed)
    digits = np.arange(count) % len(_STROKES)
    frames = [_ink(_pen_path(digit, rng), rng.uniform(0.8, 1.5)) for digit in digits.tolist()]
    return np.stack(frames), digits


def as_text(drawings: Array, answers: Array) -> str:
    """The drawings side by side, a character for every 3x2 pixels, each over its answer."""
    strip = np.hstack(list(drawings[:, 2:26]))
    shades = strip.reshape(8, 3, -1, 2).mean((1, 3)) // 52
    rows = ["".join(" .+#@"[int(shade)] for shade in row) for row in shades]
    rows.append("".join(f"read as {answer}".center(drawings.shape[2] // 2) for answer in answers))
    return "\n".join(row.rstrip() for row in rows)


def _pen_path(digit: int, rng: np.random.Generator) -> Array:
    # Strokes that meet at a grid point move together.
    tremor = rng.normal(0, 0.45, (10, 10, 2))
    strokes = []
    for stroke in _STROKES[digit]:
        grid = np.array([[int(x), int(y)] for x, y in map(tuple, stroke.split())])
        strokes.append(_smooth(grid + tremor[grid[:, 0], grid[:, 1]]))
    width, slant, tilt = rng.uniform(0.8, 1.15), rng.uniform(-0.35, 0.15), rng.uniform(-0.15, 0.1)
    path = np.concatenate(strokes) @ np.array([[width, tilt], [slant, 1]])
    path *= _INK_SIDE / np.ptp(path, axis=0).max()
    return np.asarray(path - (path.min(0) + path.max(0)) / 2)


def _smooth(points: Array) -> Array:
    """Evenly spaced points along a polyline whose corners are cut."""
    for _ in range(2):
        steps = np.diff(points, axis=0)
        cut = np.stack([points[:-1] + steps / 4, points[1:] - steps / 4], 1).reshape(-1, 2)
        points = np.concatenate([points[:1], cut, points[-1:]])
    travelled = np.cumsum([0, *np.linalg.norm(np.diff(points, axis=0), axis=1)])
    stops = np.linspace(0, travelled[-1], _POINTS_PER_STROKE)
    return np.stack([np.interp(stops, travelled, along) for along in points.T], 1)


def _ink(path: Array, radius: float) -> Array:
    x, y = ((np.arange(SIDE)[:, None] - SIDE / 2 - along) ** 2 for along in path.T)
    distance = np.sqrt((y[:, None] + x[None]).min(2))
    return np.asarray(np.rint(255 * np.clip(radius + 0.5 - distance, 0, 1)).astype(np.uint8))
