"""What the tests do differently on Windows."""

import sys
from contextlib import suppress

import pytest

IS_WINDOWS = sys.platform == "win32"
# In the words of Linux, Windows and wine.
NO_SUCH_FILE = "(No such file|The system cannot find|File not found)"


def needs(feature):
    """Skips a test on Windows, which lacks the feature."""
    return pytest.mark.skipif(IS_WINDOWS, reason=f"Windows has no {feature}")


def link(path, target):
    """Makes a symbolic link, or skips the test: Windows wants a privilege, and wine 8 has none."""
    with suppress(OSError):
        path.symlink_to(target)
    if IS_WINDOWS and not path.is_symlink():
        pytest.skip("no symbolic link can be made here")
