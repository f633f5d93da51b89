"""One converter per ONNX operator. Importing a module here registers its operators."""

from tidl.formats.onnx.operators import (
    arithmetic,
    constants,
    indexing,
    integers,
    linear,
    normalization,
    padded,
    pooling,
    quantization,
    reduction,
    resizing,
    shaping,
    transformers,
)
from tidl.formats.onnx.registry import CONVERTERS

__all__ = [
    "CONVERTERS",
    "arithmetic",
    "constants",
    "indexing",
    "integers",
    "linear",
    "normalization",
    "padded",
    "pooling",
    "quantization",
    "reduction",
    "resizing",
    "shaping",
    "transformers",
]
