"""What a route does where it ends: to a query, to the attention, and to the values read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from circuits.data import Data, Inputs
from circuits.engine.runs import run, run_each
from circuits.errors import CircuitsError
from circuits.language.edge import Edge
from circuits.model import Adapter, Model
from circuits.model.checks import working
from circuits.routes.twins import paired, patches
from circuits.table import Table, Tabular

Queries = Float[Tensor, "answer d_head"]
COSINE, WHOLE_COSINE, WHOLE_SIZE = "cosine", "whole change's cosine", "whole change's size"
AT_CHANGE, LATER, AT_ANSWER = "read at the change", "read later", "read at the answer"


@dataclass(frozen=True, eq=False, repr=False)
class Effects(Tabular):
    """What edges do, with each receiver's edges patched by themselves.

    In `receivers`, a query has the `cosine` between the edges' change and the query without it. Its
    whole change from the twin's query, by every path, has a cosine with that and a relative size.
    A value has the shares of its change that are read where the tokens differ, later, and at the
    answer. `attention` is from the answer, by key token: each head's on the inputs and on the
    twins, and what the edges into a query or key add to it.
    """

    receivers: Table
    attention: Table

    def _tables(self) -> list[Table]:
        return [table for table in (self.receivers, self.attention) if not table.frame.empty]

    def to_json(self) -> dict[str, Any]:
        """Both tables as plain JSON values."""
        return {"receivers": self.receivers.to_json(), "attention": self.attention.to_json()}


def effects(model: Model, inputs: Inputs, source: Inputs, edges: Sequence[Edge]) -> Effects:
    """What these edges do on any inputs, which pair up with the twins `source` row by row.

    >>> built, _ = models.load("unique-count-built")
    >>> edge = routes.Edge("L0H2", "ANS", "L1H3.q")
    >>> does = routes.effects(built, *patch.twins(task, data, "c"), [edge])
    >>> round(does.receivers["L1H3.q", "cosine"], 2)
    -1.0
    """
    if not edges:
        raise CircuitsError("There are no edges to measure. Give those of a route that was found.")
    data, twins = paired(Adapter(model), inputs, source)
    patterns_of = {edge.receiver: f"{edge.target}.pattern" for edge in edges}
    receivers, patterns = list(patterns_of), list(dict.fromkeys(patterns_of.values()))
    theirs = run(model, twins, read=[*receivers, *patterns]).activations
    variants = {r: patches([e for e in edges if e.receiver == r], twins) for r in receivers}
    patched = run_each(model, data, {"clean": [], **variants}, read=[*receivers, *patterns])
    ours = patched["clean"].activations

    attention, rows = {}, {}
    for pattern in patterns:
        head = pattern.removesuffix(".pattern")
        attention[f"{head} on inputs"] = _by_token(ours[pattern], data)
        attention[f"{head} on twins"] = _by_token(theirs[pattern], twins)
    for receiver in receivers:
        pattern, seen = patterns_of[receiver], patched[receiver].activations
        without = working(seen[receiver])
        change = working(ours[receiver]) - without
        if receiver.endswith("v"):
            rows[receiver] = _where_read(change, ours[pattern], data, twins)
            continue
        attention[f"{receiver} adds"] = _by_token(ours[pattern] - seen[pattern], data)
        if receiver.endswith("q"):
            queries = (ours[receiver], without, theirs[receiver])
            rows[receiver] = _turn(*(working(q)[data.answer_positions] for q in queries))

    by_receiver = pd.DataFrame.from_dict(rows, orient="index").rename_axis("receiver")
    by_token = pd.DataFrame(attention).fillna(0).sort_index()
    names = [data.vocab.tokens[i] if data.vocab else str(i) for i in by_token.index]
    by_token.index = pd.Index(names, name="key")
    by_receiver = by_receiver.replace(torch.inf, torch.nan)  # A query of zero has no scale.
    return Effects(
        Table("What the route does to queries and values", by_receiver, data.method),
        Table("Attention from the answer", by_token, data.method),
    )


def _turn(query: Queries, without: Queries, twin: Queries) -> dict[str, float]:
    return {
        COSINE: float(torch.cosine_similarity(query - without, without).mean()),
        WHOLE_COSINE: float(torch.cosine_similarity(query - twin, twin).mean()),
        WHOLE_SIZE: float((query - twin).norm(dim=1).mean() / twin.norm(dim=1).mean()),
    }


def _from_answers(pattern: Float[Tensor, "n pos pos"], data: Data) -> Float[Tensor, "n pos"]:
    """Each key's part of the attention from all the inputs' answers."""
    answers = data.answer_positions
    return (working(pattern) * answers[..., None]).sum(1) / answers.sum()


def _by_token(pattern: Float[Tensor, "n pos pos"], data: Data) -> pd.Series:
    mass = _from_answers(pattern, data)[data.unpadded].double()
    return pd.Series(mass.numpy()).groupby(data.tokens[data.unpadded].numpy()).sum()


def _where_read(
    change: Float[Tensor, "n pos d_head"],
    pattern: Float[Tensor, "n pos pos"],
    data: Data,
    twins: Data,
) -> dict[str, float]:
    """Shares of attention × the size of the value's change, by the kind of position."""
    read = _from_answers(pattern, data) * change.norm(dim=-1)
    differs = (data.tokens != twins.tokens) & data.unpadded
    answers = data.answer_positions & ~differs
    later = (differs.cumsum(1) > 0) & ~differs & ~answers
    places = {AT_CHANGE: differs, LATER: later, AT_ANSWER: answers}
    return {name: float(read[place].sum() / read.sum()) for name, place in places.items()}
