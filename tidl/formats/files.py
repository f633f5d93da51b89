"""Writing a file whole or not at all."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tidl.graph.errors import TidlError, require


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path that takes the place of `path` if the block ends without an error.

    It has the same suffix, for writers that choose their format by it. The file keeps its mode,
    its owner where that is allowed, and its links.
    """
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".tidl-{os.urandom(8).hex()}{Path(path).suffix}"
    try:
        # Renaming over a device or a pipe would destroy it.
        require(
            target.is_file() or not target.exists(),
            f"cannot write {path}: it is a folder or a device; name a file",
        )
        old = target.stat() if target.exists() else None
        temporary.touch(0o600 if old else 0o666, exist_ok=False)
        yield temporary
        if old and old.st_nlink > 1:
            # A rename would part it from its other names. The temporary has shown that it fits.
            content, before = temporary.read_bytes(), target.read_bytes()
            temporary.unlink()
            try:
                target.write_bytes(content)
            except BaseException:
                target.write_bytes(before)
                raise
            return
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if old:
            _copy_ownership(old, temporary)
        temporary.replace(target)
    except OSError as error:
        raise TidlError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def _copy_ownership(old: os.stat_result, path: Path) -> None:
    # There a file takes its rights from its folder, and a read-only one cannot be replaced.
    if sys.platform == "win32":
        return
    # Anyone may give a file to a group of theirs, but only root may give it to another user.
    with suppress(OSError):
        os.chown(path, -1, old.st_gid)
        os.chown(path, old.st_uid, -1)
    path.chmod(stat.S_IMODE(old.st_mode))
