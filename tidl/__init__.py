"""A fast, exact int8 CNN runtime for CPUs, with TI's TIDL API. `__all__` is the public API."""

from tidl.graph.errors import TidlError, TidlWarning
from tidl.graph.network import Network
from tidl.graph.recipe import Preprocessing

__version__ = "0.1.0"

__all__ = [
    "Network",
    "Preprocessing",
    "TidlError",
    "TidlWarning",
]
