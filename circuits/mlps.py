"""What an MLP writes, which of its neurons do the work, and where they fire.

What it reads is its column of `wiring.edges(..., whole=True)`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits import decompose, where
from circuits.data import Data, Inputs
from circuits.engine.intervention import edit
from circuits.engine.runs import run
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.model.checks import working
from circuits.model.sites import Site, Sites, parse_sites
from circuits.table import Table, Tabular

__all__ = ["Neurons", "lead", "neurons", "top_inputs"]

ENOUGH = 0.95
_CONTEXT = 12


def lead(model: Model, data: Inputs) -> Table:
    """What each part adds directly to an output's logit where the model gives that answer.

    The lead is measured from the logit's mean over all the answers, so a constant adds nothing.
    The last column, `share`, pools the outputs and sums to 1. Columns are the answers that occur.

    >>> round(float(mlps.lead(model, data[:200]).frame["share"].sum()), 3)
    1.0
    """
    out = run(model, data)
    given = out.data.target.as_answers(out.logits)[out.data.scored]
    if given.is_floating_point():
        raise CircuitsError("Real-valued answers have no lead.")
    ids = given.unique() if given.ndim == 1 else given.any(0).nonzero()[:, 0]
    chosen = given[:, None] == ids if given.ndim == 1 else given[:, ids]
    varies = ~chosen.all(0)
    if not varies.any():
        raise CircuitsError("The model always gives the same answer, so no part decides it.")
    ids, chosen = ids[varies], chosen[:, varies]
    split = decompose.logits(model, data, of=ids)
    values = split.values if split.scored is None else split.values[split.scored]
    totals = ((values - values.mean(0)) * chosen[:, None]).sum(0)
    columns = torch.cat([totals / chosen.sum(0), totals.sum(1, keepdim=True) / totals.sum()], 1)
    names = [f"output {name}" if name == "share" else name for name in split.axis[1]]
    axes = ("part", split.parts), ("answer", [*names, "share"])
    return Table.of("Direct part of the answer's lead", columns, *axes, split.method)


@dataclass(frozen=True, repr=False)
class Neurons(Tabular):
    """`sizes` ranks an MLP's neurons, and `kept` has the answers kept by the largest alone.

    `enough` is the smallest number tried that keeps 95% of them. Another choice might need fewer.
    """

    sizes: Table
    kept: Table
    enough: int

    def _tables(self) -> list[Table]:
        return [self.kept]


def neurons(model: Model, mlp: str, data: Inputs, other: Inputs) -> Neurons:
    """Rank an MLP's neurons on `data`, and test on `other` how many of the largest suffice.

    A neuron's size is its standard deviation times the length of what it writes. The largest
    stay as they are, and the rest are held at their means.

    >>> small = models.Transformer(22, 12, n_layers=1, d_mlp=8).create()
    >>> len(mlps.neurons(small, "L0.mlp", data[:50], data[50:100]).sizes.frame)
    8
    """
    adapter, site = Adapter(model), Site.parse(mlp)
    if site.part != "mlp":
        raise CircuitsError(f"Expected an MLP such as L0.mlp, not {site}.")
    site.check(adapter)
    every, weights = Site(site.layer, None, "neurons"), adapter.weights.mlp(site.layer)
    fitted = run(model, data, read=every)
    active = working(fitted.activations[str(every)])[_heard(adapter, site, fitted.data)]
    mean, width = active.mean(0), active.shape[1]
    sizes = active.std(0, correction=0) * weights.out.weight.norm(dim=1)
    order = sizes.argsort(descending=True, stable=True)
    places, clean = order.argsort(), run(model, other)

    def staying(count: int) -> float:
        stays = places < count
        held = edit(every, lambda x, _: x.where(stays.to(x.device), mean.to(x)))
        changed = run(model, other, held).changed(clean)
        return 1 - float(changed[clean.data.scored].double().mean())

    kept = _search(staying, width)
    names = [f"L{site.layer}N{index}" for index in order.tolist()]
    method = clean.data.method | {"ranked and averaged on": fitted.data.describe()}
    ranking = ("neuron", names), ("", ["size"])
    trials = ("neurons", [str(count) for count in kept]), ("", ["answers kept"])
    return Neurons(
        Table.of(f"{site}'s neurons", sizes[order], *ranking, fitted.data.method),
        Table.of(f"Answers kept by {site}'s largest neurons", [*kept.values()], *trials, method),
        min(count for count, share in kept.items() if share >= ENOUGH),
    )


def _search(staying: Callable[[int], float], width: int) -> dict[int, float]:
    """Halve the number of neurons while they suffice, then bisect the last step twice."""
    kept, high = {width: 1.0}, width
    while high:
        low = high // 2
        kept[low] = staying(low)
        if kept[low] < ENOUGH:
            break
        high = low
    for _ in range(2):
        if high - low > 1:
            middle = (low + high) // 2
            kept[middle] = staying(middle)
            low, high = (low, middle) if kept[middle] >= ENOUGH else (middle, high)
    return dict(sorted(kept.items()))


def top_inputs(model: Model, of: Sites, data: Inputs, n: int = 3) -> dict[str, Table]:
    """For each neuron, the `n` different texts on which it is most active, with the place in [ ].

    A last-layer neuron is read at the answers only, since it reaches none from elsewhere.

    >>> small = models.Transformer(22, 12, n_layers=1, d_mlp=8).create()
    >>> mlps.top_inputs(small, "L0N3", data[:50])["L0N3"].frame.index[0].endswith("[ANS]")
    True
    """
    adapter, sites = Adapter(model), parse_sites(of)
    if strays := [site for site in sites if site.neuron is None]:
        raise CircuitsError(f"Expected a neuron such as L0N17, not {strays[0]}.")
    out, tables = run(model, data, read=sites), {}
    ahead = any(
        adapter.attention(site.layer, out.data.longest).mask.triu(1).any() for site in sites
    )
    for site in sites:
        heard = _heard(adapter, site, out.data)
        values: Float[Tensor, " places"] = out.activations[str(site)][..., 0][heard]
        order = values.argsort(descending=True, stable=True)
        found: dict[str, float] = {}
        for (row, column), value in zip(
            heard.nonzero()[order].tolist(), values[order].tolist(), strict=True
        ):
            if len(found) >= n:
                break
            found.setdefault(_text(out.data[row], column, ahead), value)
        axes = ("input", list(found)), ("", ["activation"])
        title = f"Where {site} is most active"
        tables[str(site)] = Table.of(title, [*found.values()], *axes, out.data.method)
    return tables


def _heard(adapter: Adapter, site: Site, data: Data) -> Bool[Tensor, "n pos"]:
    """The positions from which this layer can reach an answer."""
    return where.ANSWER.mask(data) if site.layer == adapter.cfg.n_layers - 1 else data.unpadded


def _text(row: Data, column: int, ahead: bool) -> str:
    first, last = int(row.first), int(row.last) if ahead else column
    start, end = max(first, column - _CONTEXT), min(last, column + _CONTEXT)
    ids = row.tokens[0, start : end + 1].tolist()
    names = [row.vocab.tokens[i] if row.vocab else str(i) for i in ids]
    names[column - start] = f"[{names[column - start]}]"
    joiner = row.vocab.joiner if row.vocab and row.vocab.joiner is not None else " "
    return ("… " if start > first else "") + joiner.join(names) + (" …" if end < last else "")
