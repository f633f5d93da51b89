"""The exception and the warning that tidl raises."""

from collections.abc import Collection


class TidlError(Exception):
    """A model, file, frame or call was refused. The message says what would work."""

    __module__ = "tidl"


class TidlWarning(UserWarning):
    """Something works, but perhaps not as fast or as accurately as expected."""

    __module__ = "tidl"


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise TidlError(problem)


def require_name(name: str, known: Collection[str], problem: str) -> None:
    if name not in known:
        import difflib

        nearest = ", ".join(map(repr, difflib.get_close_matches(str(name), set(known))))
        hint = f"the nearest names are {nearest}" if nearest else "`tidl inspect` lists the names"
        raise TidlError(f"{problem}; {hint}")
