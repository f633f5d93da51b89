"""What the tests do differently on Windows."""

import sys

import pytest

IS_WINDOWS = sys.platform == "win32"


def needs(feature):
    """Skips a test on Windows, which lacks the feature."""
    return pytest.mark.skipif(IS_WINDOWS, reason=f"Windows has no {feature}")
