"""Causal experiments on TransformerLens models. Knows no task, and draws only in `plot`.

Its floors, from the top. Each imports only those below it.

    plot                      figures of results
    program                   a program's tests; the decompiler
    rules, routes, wiring     descriptions of parts, and questions put to the graph
    graph, probe              edges and circuits; variables in activations
    partition, verify, simplex, decompose, mlps, embeddings      analyses
    ablate, patch, force      interventions
    run, engine               one entry, and its evaluators: hooks, dense, token tables
    language, where           one tree of expressions, and conditions built of it
    model, data               what a model is; what inputs and answers are
"""

import lazy_loader

# Each name is imported on first use, from where __init__.pyi says.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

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
    "probe",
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
