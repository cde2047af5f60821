"""Inputs, each beside a corrupt twin: what sweeps and circuit searches compare."""

from circuits.pairs.pairs import Pairs

__all__ = ["Pairs"]
