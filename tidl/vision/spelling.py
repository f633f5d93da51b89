"""Names a setting in a message as its reader would type it: a keyword, or a command's flag."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_AS_FLAGS = ContextVar("as_flags", default=False)


@contextmanager
def spelled_as_flags() -> Iterator[None]:
    token = _AS_FLAGS.set(True)
    try:
        yield
    finally:
        _AS_FLAGS.reset(token)


def setting(name: str, value: object = "") -> str:
    """A word is quoted for Python. Other text, such as 1/255, is typed as it stands."""
    if _AS_FLAGS.get():
        return f"--{name.replace('_', '-')} {'' if value is True else value}".rstrip()
    is_word = isinstance(value, str) and value[:1].isalpha()
    return f"{name}={value!r}" if is_word else f"{name}={value}"


def choosing_outputs() -> str:
    return "--output-tensor" if _AS_FLAGS.get() else "tidl.load's outputs="
