"""Attention patterns as labelled tables."""

from circuits.data import Data, Inputs, as_data
from circuits.engine.result import Result
from circuits.engine.runs import Interventions, run
from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.model.sites import Site, Sites, heads, parse_head, parse_sites
from circuits.table import Table
from circuits.where import At, as_where

__all__ = ["mass", "patterns", "record"]


def record(
    model: Model, inputs: Inputs, *interventions: Interventions, of: Sites | None = None
) -> Result:
    """A run that keeps the pattern of every head, or of the heads `of`.

    >>> list(attention.record(model, data, of="L0H0").activations)
    ['L0H0.pattern']
    """
    chosen = parse_sites(heads(model) if of is None else of)
    return run(
        model, inputs, *interventions, read=[Site(*parse_head(h), "pattern") for h in chosen]
    )


def mass(recorded: Result, head: str, to: At, at: At = None, given: At = None) -> float:
    """The head's mean attention to the keys `to`, from the queries `at`.

    With `given`, only queries at or after a position that meets it count.

    >>> round(attention.mass(attention.record(model, data), "L0H0", to="BOS", at=0))
    1
    """
    name, data = str(Site(*parse_head(head), "pattern")), recorded.data
    if name not in recorded.activations:
        raise CircuitsError(f"This run did not keep {name}. Use attention.record.")
    queries = as_where(at).mask(data) & (as_where(given).mask(data).cumsum(1) > 0)
    if not queries.any():
        raise CircuitsError(
            f"No input has a query at {as_where(at)} that has seen {as_where(given)}."
        )
    keys = as_where(to).mask(data)[:, None, :]
    return float((recorded.activations[name] * keys).sum(-1)[queries].double().mean())


def patterns(
    model: Model, example: Inputs, *interventions: Interventions, of: Sites | None = None
) -> dict[str, Table]:
    """Query × key attention on one input, for every head or for the heads `of`.

    >>> attention.patterns(model, data[0])["L0H0"]["0:BOS", "0:BOS"]
    1.0
    """
    data = as_data(example)
    if len(data) != 1:
        raise CircuitsError(f"Patterns are shown for one input, not {len(data):,}. Use data[i].")
    out = record(model, data, *interventions, of=of)
    names = [name.removesuffix(".pattern") for name in out.activations]
    labels, real = position_labels(out.data), out.data.unpadded[0]
    axes = ("query", labels), ("key", labels)
    return {
        name: Table.of(
            name, out.activations[f"{name}.pattern"][0, real][:, real], *axes, out.method
        )
        for name in names
    }


def position_labels(example: Data) -> list[str]:
    """`0:BOS`, `1:a`, … for the first input. The position keeps repeated tokens apart."""
    ids = example.tokens[0, example.unpadded[0]].tolist()
    names = [example.vocab.tokens[i] if example.vocab else round(i, 2) for i in ids]
    return [f"{p}:{name}" for p, name in enumerate(names)]
