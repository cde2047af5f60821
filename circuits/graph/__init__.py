"""Circuits of edges: find them, keep only them, and judge them."""

import lazy_loader

# Each name is imported on first use, from where __init__.pyi says.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

__all__ = [
    "Circuit",
    "Curves",
    "Edge",
    "Found",
    "Graph",
    "Judgement",
    "Ranking",
    "attribute",
    "curves",
    "judge",
    "search",
]
