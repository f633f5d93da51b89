"""For each TFLite operator, a function that adds its layers to the graph."""

from collections.abc import Callable

from tidl.formats.tflite.node import Node
from tidl.formats.tflite.operators import (
    blocks,
    constants,
    custom,
    elementwise,
    images,
    linear,
    movement,
    reduction,
)

CONVERTERS: dict[str, Callable[[Node], None]] = {
    name: converter
    for module in (blocks, constants, custom, elementwise, images, linear, movement, reduction)
    for name, converter in module.CONVERTERS.items()
}
