"""Attention patterns as labelled tables."""

from typing import Any

from circuits.data import Data, Inputs, as_data
from circuits.errors import CircuitsError
from circuits.runs import Interventions, run
from circuits.sites import Sites, heads, parse_head, parse_sites
from circuits.table import Table

__all__ = ["patterns"]


def patterns(
    model: Any, example: Inputs, *interventions: Interventions, of: Sites | None = None
) -> dict[str, Table]:
    """Query × key attention on one input, for every head or for the heads `of`."""
    data = as_data(example)
    if len(data) != 1:
        raise CircuitsError(f"Patterns are shown for one input, not {len(data):,}. Use data[i].")
    names = [
        "L{}H{}".format(*parse_head(s)) for s in parse_sites(heads(model) if of is None else of)
    ]
    out = run(model, data, *interventions, read=[f"{name}.pattern" for name in names])
    labels = position_labels(data)
    size, axes = len(labels), (("query", labels), ("key", labels))
    return {
        name: Table.of(name, out.activations[f"{name}.pattern"][0, :size, :size], *axes, out.method)
        for name in names
    }


def position_labels(example: Data) -> list[str]:
    """`0:BOS`, `1:a`, … for the first input. The position keeps repeated tokens apart."""
    ids = example.tokens[0, : int(example.last[0]) + 1].tolist()
    return [f"{p}:{example.vocab.tokens[i] if example.vocab else i}" for p, i in enumerate(ids)]
