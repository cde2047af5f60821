"""Phrases that several reports share."""

from collections.abc import Mapping
from typing import Any

from circuits.errors import CircuitsError


def caveats(about: Mapping[str, Any]) -> list[str]:
    """What a reader must know about a checkpoint before reading any number."""
    notes = [str(about["caveat"])] if "caveat" in about else []
    if "unfinished" in about:
        notes.append("This checkpoint is from an unfinished training run.")
    return notes


def model_name(name: object) -> str:
    """What a report calls its model."""
    if not isinstance(name, str):
        raise CircuitsError(
            f"The third argument is the model's name, not a {type(name).__name__}. Answers go "
            "with their tokens, as Data(tokens, answers)."
        )
    return name.removeprefix("bundled:")
