"""Find the simplest rule that fits each head's attention, and test it by forcing it."""

from circuits.rules.discovery import discover, together
from circuits.rules.finding import FITS, HARMLESS, SAME_OUTPUT, SOME_ATTENTION, Finding

__all__ = [
    "FITS",
    "HARMLESS",
    "SAME_OUTPUT",
    "SOME_ATTENTION",
    "Finding",
    "discover",
    "together",
]
