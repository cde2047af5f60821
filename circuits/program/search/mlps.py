"""Read what a layer works out at one position: the short expressions that explain its output."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuits.language.expr import Expr, all_of, conjuncts
from circuits.language.values import TRUTH
from circuits.language.variables import is_head
from circuits.program.lines import inputs
from circuits.program.sample import Mask, Sample
from circuits.program.search.features import Features
from circuits.program.search.outputs import Outputs
from circuits.program.search.pool import length, reads_variable
from circuits.program.search.settings import SearchSettings

_MOST_STEPS, _STARTS, _MOST_TESTS = 3, 4, 1000
_WHOLLY = 0.9  # of an MLP's output


def held(
    written: Mapping[str, tuple[Float[Tensor, "n pos _d"], Mask]],
    sample: Sample,
    mask: Mask,
    prices: Mapping[Expr, float],
    settings: SearchSettings,
) -> Iterator[tuple[Expr, float]]:
    """Conditions and sums, each with the share of the output that it adds.

    Each must explain what its inputs do not, taken one by one.
    """
    values = sample.values
    features = Features(prices, values, mask, sample.alphabet, most_terms=2)
    column, outputs = values.at(mask), Outputs.at(sample, mask, written, sample.alphabet)
    plain = Outputs(
        {part: (x[mask], cells[mask]) for part, (x, cells) in written.items()}, [], None
    )
    outputs.know([*map(column, prices)])
    conditions = () if any(map(is_head, written)) else _conditions(features, plain)
    if whole := [e for e in conditions if reads_variable(e)]:
        shares = plain.explained([*map(column, whole)]).mean(1)
        best = int((shares - settings.variance_per_operation * _lengths(whole, prices)).argmax())
        if shares[best] >= _WHOLLY:  # Then its inputs' own effects are no other account of it.
            yield whole[best], float(shares[best])
            return
    for _ in range(_MOST_STEPS):
        options = [*_conditions(features, outputs), *features.sums()]
        options = [e for e in options if reads_variable(e)]
        if not options:
            return
        shares = outputs.explained([column(expr) for expr in options]).mean(1)
        costs = settings.variance_per_operation * _lengths(options, prices)
        near = (shares - costs).argsort(descending=True, stable=True)[:_STARTS].tolist()
        near += [i for i, option in enumerate(options) if len(_tests(option)) > 1]
        added = {i: outputs.added(column(options[i])) / len(written) for i in near}
        best = max(near, key=lambda i: added[i] - float(costs[i]))
        if added[best] - costs[best] < settings.least_variance:
            return
        # Beside its two tests, a conjunction adds as much as one of their opposites does.
        ways = [all_of(*way) for way in product(*((t, ~t) for t in _tests(options[best])))]
        ways = ways if len(ways) == 4 else [options[best]]
        step = ways[int(plain.explained([*map(column, ways)]).sum(1).argmax())]
        outputs.know([column(step)])
        yield step, added[best]


def _lengths(exprs: Sequence[Expr], prices: Mapping[Expr, float]) -> Float[Tensor, " expr"]:
    read = [sum(prices.get(variable, 0) for variable in inputs(expr)) / 2 for expr in exprs]
    return torch.tensor([*map(length, exprs)]) + torch.tensor(read)


def _tests(expr: Expr) -> Sequence[Expr]:
    return conjuncts(expr) if expr.type == TRUTH else ()


def _conditions(features: Features, outputs: Outputs) -> Iterator[Expr]:
    """The tests, alone or in pairs, whose two sides differ most in what is left of the output."""
    if not len(features.tests):
        return
    present, rest = outputs.present.amax(1), outputs.rest.flatten(1)
    cheapest = np.arange(min(_MOST_TESTS, len(features.tests)))  # They are in order of price.
    holds = torch.from_numpy(features.unpacked(cheapest)).float()

    def spread(within: Float[Tensor, " cell"]) -> Float[Tensor, " test"]:
        inside = holds @ within
        between = (holds @ (rest * within[:, None])).square().sum(1)
        return between / (inside * (1 - inside / present.sum())).clamp(min=1)

    # Each input's own effects are gone, so a pair may be best where neither test is good alone.
    best = spread(present).argsort(descending=True, stable=True)[:_STARTS].tolist()
    for first in dict.fromkeys([*best, *cheapest[: 2 * _STARTS].tolist()]):
        yield features.test(first)
        yield features.test(first) & features.test(int(spread(present * holds[first]).argmax()))
