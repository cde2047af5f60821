"""Causal experiments on TransformerLens models. Knows no task, and draws only in `plot`."""

from circuits import (
    ablate,
    attention,
    claims,
    decompose,
    dense,
    embeddings,
    force,
    graph,
    metrics,
    mlps,
    partition,
    patch,
    plot,
    program,
    routes,
    rules,
    simplex,
    targets,
    verify,
    where,
    wiring,
)
from circuits.data import Data
from circuits.data.vocab import Vocab
from circuits.engine.intervention import Intervention, edit
from circuits.engine.result import Result
from circuits.engine.runs import measure, run, run_each
from circuits.errors import CircuitsError
from circuits.model.sites import heads
from circuits.pairs import Pairs
from circuits.table import Table

__all__ = [
    "CircuitsError",
    "Data",
    "Intervention",
    "Pairs",
    "Result",
    "Table",
    "Vocab",
    "ablate",
    "attention",
    "claims",
    "decompose",
    "dense",
    "edit",
    "embeddings",
    "force",
    "graph",
    "heads",
    "measure",
    "metrics",
    "mlps",
    "partition",
    "patch",
    "plot",
    "program",
    "routes",
    "rules",
    "run",
    "run_each",
    "simplex",
    "targets",
    "verify",
    "where",
    "wiring",
]
