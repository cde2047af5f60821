"""For a model that counts its query's own token: the α of each count, against the boundaries."""

from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from circuits import attention
from circuits.data import Task
from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.model.sites import heads
from circuits.simplex.mixture import mixture
from circuits.table import Table

_MAX_QUERIES = 64


@dataclass(frozen=True, repr=False)
class Spacing:
    """`table` has a column for each count k. Its rows are the `α` that real queries give their
    own token, the `fitted α`, the `midpoint` to the next count's α, and the `boundary` above k.

    `ratio` is the fitted r. `unevenness` is the boundaries' largest distance from (k+½)/L.
    """

    table: Table
    ratio: float
    unevenness: float

    def row(self, name: str) -> list[float]:
        return self.table.frame.loc[name].dropna().tolist()

    def __repr__(self) -> str:
        return f"r = {self.ratio:.2f}, unevenness {self.unevenness:.3f}\n{self.table!r}"


def spacing(model: Model, task: Task, n: int = 5000, seed: int = 0) -> Spacing:
    """Boundaries lie on the edge from the next symbol to the query's, averaged over queries.

    A boundary that some query never crosses is NaN.

    >>> built = models.constructions.orthogonal("dot+sftm", n_symbols=4, length=4)
    >>> spacing(built.model, built.task, n=200).ratio > 1
    True
    """
    if len(names := heads(model)) > 1:
        raise CircuitsError(
            f"Spacing needs one layer with one head, but this model has {len(names)} heads. "
            "For one of them, use mixture(model, example, corners, head='L0H0').boundaries()."
        )
    head, data, symbols = names[0], task.sample(n, seed=seed), task.vocab.symbols
    if not data.per_position or not data.holds(symbols).all() or not task.vocab.values:
        raise CircuitsError(
            "Spacing needs a count at every position, and inputs of symbols alone. "
            "With BOS, use mixture(model, task, ['BOS', 'B'], query='A').sweep()."
        )
    pairs = list(zip(symbols, (*symbols[1:], symbols[0]), strict=True))[:_MAX_QUERIES]
    lines = [mixture(model, task, pair, pair[0]).boundaries().frame["at"] for pair in pairs]

    (pattern,) = attention.record(model, data, of=head).activations.values()
    own = data.tokens[:, :, None] == data.tokens[:, None, :]
    share, count, length = (pattern * own).sum(-1).double(), own.sum(-1), own.shape[-1]
    k = torch.arange(1, int(count.max()) + 1, dtype=torch.float64)
    if len(k) < 2:
        raise CircuitsError("Spacing needs inputs with at least two different counts.")
    alpha = torch.stack([share[count == each].mean() for each in k])
    value = dict(zip(task.vocab.outputs, task.vocab.values, strict=True))

    def above(line: Any, each: float) -> Any:
        ends = [(*map(value.get, change.split("→")), at) for change, at in line.items()]
        return next((at for low, high, at in ends if (low or 0) <= each < (high or 0)), torch.nan)

    found = torch.tensor([[above(line, each) for each in k[:-1].tolist()] for line in lines])
    boundary, ratio = found.double().mean(0), fit_ratio(k, alpha, length)
    between = torch.stack([(alpha[1:] + alpha[:-1]) / 2, boundary])
    rows = torch.cat(
        [
            torch.stack([alpha, _alpha(ratio, k, length)]),
            torch.nn.functional.pad(between, (0, 1), value=torch.nan),
        ]
    )
    table = Table.of(
        "Attention to the query's own token, and where the answer changes",
        rows,
        ("", ["α", "fitted α", "midpoint", "boundary"]),
        ("count", [f"{each:g}" for each in k.tolist()]),
        data.method | {"boundaries": f"by bisection, mean of {len(pairs)} query symbols"},
    )
    return Spacing(table, ratio, float((boundary - (k[:-1] + 0.5) / length).abs().max()))


def fit_ratio(counts: Float[Tensor, " k"], alpha: Float[Tensor, " k"], length: int) -> float:
    """The r from 0.001 to 1,000 for which rk/(rk+L−k) is nearest to `alpha`, by least squares.

    >>> counts = torch.tensor([1.0, 5.0])
    >>> round(fit_ratio(counts, 3 * counts / (3 * counts + 10 - counts), length=10), 1)
    3.0
    """
    ratios = torch.logspace(-3, 3, 60_001, dtype=torch.float64)
    errors = (_alpha(ratios[:, None], counts, length) - alpha).square().nansum(1)
    return float(ratios[errors.argmin()])


def _alpha(ratio: Tensor | float, k: Tensor, length: int) -> Tensor:
    return ratio * k / (ratio * k + length - k)
