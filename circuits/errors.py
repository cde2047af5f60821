"""The one exception that the toolkit raises on purpose."""


class CircuitsError(ValueError):
    """Bad input, or a request whose answer would be misleading. The message names the cause."""
