"""Phrases that several reports share."""

from collections.abc import Mapping
from typing import Any


def caveats(about: Mapping[str, Any]) -> list[str]:
    """What a reader must know about a checkpoint before reading any number."""
    notes = [str(about["caveat"])] if "caveat" in about else []
    if "unfinished" in about:
        notes.append("This checkpoint is from an unfinished training run.")
    return notes


def listing(names: Any) -> str:
    """`a`, `a and b`, `a, b and c`."""
    *rest, last = names
    return f"{', '.join(rest)} and {last}" if rest else str(last)
