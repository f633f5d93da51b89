"""Sizes past which a model is refused. Each is far above any real network's."""

MAX_FILE_BYTES = 1 << 30
# What a reader derives from a file: widened weights, tables and folded constants.
MAX_LOAD_BYTES = 1 << 30
# The work of folding them, counted as a frame's is.
MAX_FOLDED_WORK = 1 << 30
# The JSON in a .tidl file.
MAX_DESCRIPTION_BYTES = 1 << 25
MAX_CONFIGURATION_BYTES = 1 << 20
# ONNX nodes, or TFLite operators.
MAX_NODES = 30_000
# As a reader spells them out. Only a node with a long list of operands gives more than its share.
MAX_LAYERS = 16 * MAX_NODES
# ONNX functions and branches.
MAX_NESTING = 32
# In a TFLite file.
MAX_TENSORS = 4 * MAX_NODES
# The inputs or the outputs of one layer.
MAX_OPERANDS = 1 << 12
MAX_RANK = 8
MAX_TENSOR_ELEMENTS = 1 << 28
# The tensors that are needed at one time.
MAX_NETWORK_BYTES = 1 << 34
# Multiplications, window taps and elements moved; `cost.layer_work` counts them.
MAX_FRAME_WORK = 1 << 41
# Strides, dilations, pads and kernel sides.
MAX_WINDOW_SIDE = 1 << 14
