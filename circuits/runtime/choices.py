"""A user's choices for a search. They are checked without torch, to refuse a slip at once."""

from circuits.errors import CircuitsError

METHODS = ("auto", "exact", "attribution", "mask")
MINUTES = 4.5  # for the decompiler, so that a command ends within five
EXPLAIN_MINUTES = 2.0  # for the same search within an explanation


def check_method(method: str) -> None:
    """Refuse an unknown way to search for a circuit."""
    if method not in METHODS:
        raise CircuitsError(f"The method is one of {', '.join(METHODS)}; not {method!r:.60}.")


def check_minutes(minutes: float | int, optional: bool = False) -> None:
    """Refuse a time budget that is not above 0, as NaN is not. An `optional` search may get 0."""
    if not (minutes > 0 or (optional and minutes == 0)):
        raise CircuitsError(f"The time budget must be more than 0 minutes, not {minutes}.")
