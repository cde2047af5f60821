"""The one exception that the toolkit raises on purpose."""


class CircuitsError(ValueError):
    """Bad input, or a request whose answer would be misleading. The message names the cause."""


def cause(error: BaseException) -> str:
    """Another library's error, on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
