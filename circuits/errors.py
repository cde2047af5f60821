"""The one exception that the toolkit raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class CircuitsError(ValueError):
    """Bad input, or a request whose answer would be misleading. The message names the cause."""


def cause(error: BaseException) -> str:
    """Another library's error, on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Put a place, such as a file and its line, before the message of any refusal."""
    try:
        yield
    except CircuitsError as error:
        raise CircuitsError(f"{place}: {error}") from None
