"""Where the zoo lies, and how its models read a photo. `make zoo` imports this without tidl."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

ZOO = Path(os.environ.get("TIDL_ZOO", Path(__file__).resolve().parents[1] / "build" / "zoo"))


def about(model: Path) -> Any:
    """A model's input recipe, and where its weights came from."""
    return json.loads(model.with_name(f"{model.name.partition('.')[0]}.json").read_text())


def read_photo(path: Path, size: int, mean: Sequence[float], std: Sequence[float]) -> NDArray[Any]:
    with Image.open(path) as photo:
        pixels = np.asarray(ImageOps.fit(photo.convert("RGB"), (size, size), bleed=0.0625)) / 255
    return np.ascontiguousarray(((pixels - mean) / std).transpose(2, 0, 1)[None], np.float32)
