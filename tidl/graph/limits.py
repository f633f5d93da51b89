"""Sizes past which a model is refused. Each is far above any real network's."""

MAX_FILE_BYTES = 1 << 30
MAX_LAYERS = 20_000
MAX_RANK = 8
MAX_TENSOR_ELEMENTS = 1 << 28
# Strides, dilations, pads and kernel sides.
MAX_WINDOW_SIDE = 1 << 14
