"""The answer at every point of a three-cornered mixture, and where real inputs fall on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool
from torch import Tensor

from circuits import attention, targets
from circuits.data import Data, Task
from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.simplex.mixture import Key, Mixture, mixture
from circuits.table import Table, describe_method, percent

MAX_RESOLUTION = 2000
_ELSEWHERE = 0.02  # of the attention may go to other keys, for a query to count as on the simplex
_CHUNK = 8192


@dataclass(frozen=True, repr=False)
class Probe:
    """`answer` holds indices into `outputs`, and `margin` the lead over the second logit.

    Their columns are the first corner's α and their rows the second's; the third has the rest,
    and cells where that is negative are NaN. `observed` holds the α of real queries, and
    `wrong` those of them where the model's own answer is wrong.
    """

    corners: tuple[str, ...]
    outputs: tuple[str, ...]
    answer: Table
    margin: Table
    observed: Table | None
    wrong: Table | None = None

    @property
    def method(self) -> Mapping[str, Any]:
        return self.answer.method

    def __repr__(self) -> str:
        shares = self.answer.frame.stack().dropna().value_counts(normalize=True).sort_index()
        areas = ", ".join(
            f"{self.outputs[int(i)]} {percent(share, 0)}" for i, share in shares.items()
        )
        lines = [f"Simplex of {', '.join(self.corners)}: {areas}"]
        if self.observed is not None and self.wrong is not None:
            wrong, points = len(self.wrong.frame), len(self.observed.frame)
            lines.append(f"Real inputs fall on {points:,} points; {wrong:,} are answered wrongly.")
        return "\n".join([*lines, f"({describe_method(self.method)})"])

    def to_json(self) -> dict[str, Any]:
        margin = Table(self.margin.title, self.margin.frame.round(3), self.method)
        parts = self.answer, margin, self.observed, self.wrong
        tables = [table and table.to_json() for table in parts]
        return {"corners": self.corners, "outputs": self.outputs, "tables": tables}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Probe":
        tables = (table and Table.from_json(table) for table in saved["tables"])
        return cls(tuple(saved["corners"]), tuple(saved["outputs"]), *tables)


def probe(
    model: Model,
    example: Data | Task,
    corners: str | Sequence[Key],
    query: Key | None = None,
    head: str | None = None,
    resolution: int = 300,
    observe: Data | None = None,
) -> Probe:
    """Evaluate a `mixture` of three corners on a grid.

    `observe` gives inputs whose real α to record. Only queries that give the corners 98% of
    their attention lie on this simplex, so sample from those symbols alone.

    >>> model, task = models.load("histogram-dot-sftm")
    >>> probe(model, task, "BCD", query="B", resolution=20).answer.frame.shape
    (20, 20)
    """
    if type(resolution) is not int or not 2 <= resolution <= MAX_RESOLUTION:
        raise CircuitsError(f"resolution must be from 2 to {MAX_RESOLUTION}, not {resolution!r}.")
    mix = mixture(model, example, corners, query, head)
    if len(mix.corners) != 3:
        raise CircuitsError(
            f"A simplex has three corners, not {len(mix.corners)}. For two, use mixture().sweep()."
        )
    steps = torch.arange(resolution)
    row, column = (steps[:, None] + steps < resolution).nonzero().T
    alpha = torch.stack([column, row, resolution - 1 - row - column], 1) / (resolution - 1)
    tops = [mix.logits(part).topk(2) for part in alpha.split(_CHUNK)]
    grids = torch.full((2, resolution, resolution), torch.nan, dtype=torch.float32)
    grids[0, row, column] = torch.cat([top.indices[:, 0] for top in tops]).float()
    grids[1, row, column] = torch.cat([top.values[:, 0] - top.values[:, 1] for top in tops]).float()

    labels = [f"{step / (resolution - 1):.5g}" for step in range(resolution)]
    axes = (f"α({mix.corners[1]})", labels), (f"α({mix.corners[0]})", labels)
    observed, wrong = (None, None) if observe is None else _observed(model, mix, observe)
    method = mix.method | {"grid": f"{resolution} × {resolution}"}
    return Probe(
        mix.corners,
        mix.example.require_vocab().outputs,
        Table.of(f"query {mix.query}", grids[0], *axes, method),
        Table.of(f"Margin, query {mix.query}", grids[1], *axes, method),
        observed,
        wrong,
    )


def _observed(model: Model, mix: Mixture, data: Data) -> tuple[Table, Table]:
    """The distinct points of all real queries, and of those answered wrongly."""
    out = attention.record(model, data, of=mix.head)
    data, (pattern,) = out.data, out.activations.values()
    alpha = pattern @ torch.stack([key.mask(data) for key in mix.keys], -1).to(pattern)
    kept = mix.queries.mask(data) & (alpha.sum(-1) >= 1 - _ELSEWHERE)
    if not kept.any():
        raise CircuitsError(
            f"In {data.describe()}, no query at {mix.query} attends to {', '.join(mix.corners)} "
            "alone, so none lies on this simplex. Observe inputs written in those symbols."
        )
    if data.target != targets.CLASS:
        raise CircuitsError(
            "Real inputs are marked by their answers, which must be single outputs."
        )
    truth = data.truth if data.per_position else data.truth[:, None].expand_as(kept)
    kept &= truth != targets.NO_ANSWER
    wrong = out.logits.argmax(-1).reshape(len(data), -1) != truth
    places = torch.cat([alpha, truth[..., None]], -1).round(decimals=4)

    def table(title: str, chosen: Bool[Tensor, "n pos"]) -> Table:
        points = places[chosen].unique(dim=0)
        rows = ("true answer", [data.require_vocab().outputs[int(i)] for i in points[:, -1]])
        return Table.of(title, points[:, :3], rows, ("", mix.corners), data.method)

    return table("α of real inputs", kept), table("α of those answered wrongly", kept & wrong)
