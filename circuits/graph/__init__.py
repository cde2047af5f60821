"""Circuits of edges: find them, keep only them, and judge them."""

from circuits.graph.circuit import Circuit
from circuits.graph.edges import Graph
from circuits.graph.judging import Judgement, judge
from circuits.graph.ranking import Ranking
from circuits.graph.searching import Found, attribute, search
from circuits.graph.sizes import Curves, curves
from circuits.language.edge import Edge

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
