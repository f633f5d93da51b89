"""The exception and the warning that tidl raises."""


class TidlError(Exception):
    """A model, file, frame or call was refused. The message says what would work."""

    __module__ = "tidl"


class TidlWarning(UserWarning):
    """Something works, but perhaps not as fast or as accurately as expected."""

    __module__ = "tidl"


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise TidlError(problem)
