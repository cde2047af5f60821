"""Check a model on every input of its task, or search for inputs that it gets wrong."""

from circuits.verify.exhaustive import exhaustive
from circuits.verify.searching import search
from circuits.verify.verification import Verification

__all__ = ["Verification", "exhaustive", "search"]
