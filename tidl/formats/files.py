"""Writing a file whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tidl.graph.errors import TidlError, require


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path that takes the place of `path` if the block ends without an error.

    It has the same suffix, for writers that choose their format by it.
    """
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".tidl-{os.urandom(8).hex()}{Path(path).suffix}"
    try:
        # Renaming over a device or a pipe would destroy it.
        require(
            target.is_file() or not target.exists(),
            f"cannot write {path}: it is a folder or a device; name a file",
        )
        temporary.touch(exist_ok=False)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    except OSError as error:
        raise TidlError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary.unlink()
