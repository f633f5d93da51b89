"""The operations that a layer can hold, each with its reference arithmetic in NumPy."""

from tidl.graph.ops.base import Operation
from tidl.graph.ops.elementwise import Elementwise, Select
from tidl.graph.ops.interpolation import GridSample, Interpolate
from tidl.graph.ops.linear import Convolution, Dense, MatrixProduct, Weighted, narrow_weights
from tidl.graph.ops.movement import (
    Broadcast,
    Concat,
    Gather,
    GatherND,
    Movement,
    Pad,
    Reshape,
    Slice,
    Split,
    Transpose,
)
from tidl.graph.ops.pointwise import Cast, ChannelScaling, Pointwise, Term
from tidl.graph.ops.pooling import AveragePool, Averaging, MaxPool, Pool
from tidl.graph.ops.postprocess import DetectionPostProcess
from tidl.graph.ops.reduction import ArgMax, Reduce, Softmax, TopK
from tidl.graph.ops.resize import Blending, Resize
from tidl.graph.ops.sampling import Samples, Sampling, Stepping
from tidl.graph.ops.ssd import DetectionOutput
from tidl.graph.ops.suppression import NonMaxSuppression
from tidl.graph.ops.user import UserDefined
from tidl.graph.ops.window import Window

__all__ = [
    "ArgMax",
    "AveragePool",
    "Averaging",
    "Blending",
    "Broadcast",
    "Cast",
    "ChannelScaling",
    "Concat",
    "Convolution",
    "Dense",
    "DetectionOutput",
    "DetectionPostProcess",
    "Elementwise",
    "Gather",
    "GatherND",
    "GridSample",
    "Interpolate",
    "MatrixProduct",
    "MaxPool",
    "Movement",
    "NonMaxSuppression",
    "Operation",
    "Pad",
    "Pointwise",
    "Pool",
    "Reduce",
    "Reshape",
    "Resize",
    "Samples",
    "Sampling",
    "Select",
    "Slice",
    "Softmax",
    "Split",
    "Stepping",
    "Term",
    "TopK",
    "Transpose",
    "UserDefined",
    "Weighted",
    "Window",
    "narrow_weights",
]
