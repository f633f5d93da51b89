"""The optional dependencies, and how to get one that is missing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tidl.graph.errors import TidlError

EXTRA_OF_MODULE = {
    "cv2": "vision",
    "jinja2": "report",
    "matplotlib": "report",
    "pycocotools": "metrics",
    "PIL": "metrics",
    "dask": "cluster",
    "distributed": "cluster",
}


@contextmanager
def optional_imports() -> Iterator[None]:
    """Turn the failed import of an extra's module into a TidlError with the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if module not in EXTRA_OF_MODULE:
            raise
        raise TidlError(
            f"this needs {module}, which is not installed: "
            f"pip install 'tidl[{EXTRA_OF_MODULE[module]}]'"
        ) from None
