"""Sizes past which a model is refused. Each is far above any real network's."""

MAX_FILE_BYTES = 1 << 30
# What a reader derives from a file: widened weights, tables and folded constants.
MAX_LOAD_BYTES = 1 << 30
# The work of folding them, counted as a frame's is.
MAX_FOLDED_WORK = 1 << 30
# The JSON in a .tidl file.
MAX_DESCRIPTION_BYTES = 1 << 25
MAX_CONFIGURATION_BYTES = 1 << 20
MAX_LAYERS = 10_000
# ONNX nodes. Most of those in a quantized or traced model fold away.
MAX_NODES = 3 * MAX_LAYERS
# ONNX functions and branches.
MAX_NESTING = 32
MAX_TENSORS = 40_000
# The inputs or the outputs of one layer.
MAX_OPERANDS = 1 << 12
MAX_RANK = 8
MAX_TENSOR_ELEMENTS = 1 << 28
# All tensors together.
MAX_NETWORK_BYTES = 1 << 34
# Multiplications, window taps and elements moved; `cost.layer_work` counts them.
MAX_FRAME_WORK = 1 << 41
# Strides, dilations, pads and kernel sides.
MAX_WINDOW_SIDE = 1 << 14
