"""What some of a program's expressions predict of a site's activation."""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.engine.intervention import Intervention
from circuits.errors import CircuitsError
from circuits.language.edge import EMBED
from circuits.language.expr import Expr
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.interpreter import Interpreter
from circuits.language.values import NUMBER, place, sortable
from circuits.language.variables import is_head
from circuits.probe.additive import BACKGROUND, DETAIL, VARIABLE, Column, Moments, Summand
from circuits.program.clock import tick
from circuits.program.sample import Mask, Sample, overwrite

EMBEDDING = (TOKEN, POSITION)
_MOST_CLASSES, _CELLS_FOR_A_DETAIL = 1000, 5

Source = Callable[[Sample, Sequence[str], Mask], Float[Tensor, "cell d"]]
"""What is taken from some sites at some cells: `activations` or `contributions`."""


def activations(sample: Sample, sites: Sequence[str], cells: Mask) -> Float[Tensor, "cell d"]:
    """Several sites' activations, side by side."""
    return torch.cat([activation[cells] for activation in sample.read(*map(hook, sites))], 1)


def contributions(sample: Sample, sites: Sequence[str], cells: Mask) -> Float[Tensor, "cell d"]:
    """The same, but of heads the sum of what they write, which has the stream's geometry."""
    try:
        writers = {site: sample.output_weights(site) for site in sites if is_head(site)}
    except CircuitsError:  # Its heads' weights could not be checked.
        writers = {}
    written = [activations(sample, [head], cells).double() @ w for head, w in writers.items()]
    others = [activations(sample, [site], cells).double() for site in sites if site not in writers]
    return torch.cat([torch.stack(written).sum(0), *others] if written else others, 1)


def hook(site: str) -> str:
    return "L0.resid_pre" if site == EMBED else site


class Classes:
    """The combinations of some expressions' values that occur in the reference."""

    def __init__(self, exprs: Sequence[Expr], values: Interpreter, cells: Mask) -> None:
        self.exprs, self._steps = exprs, []
        joint = torch.zeros(int(cells.sum()), dtype=torch.long)
        for expr in exprs:
            self.levels, digit = sortable(values(expr)[cells]).unique(return_inverse=True)
            known, joint = (joint * len(self.levels) + digit).unique(return_inverse=True)
            self._steps.append((self.levels, known))
        self.size = len(known)

    def __call__(self, values: Interpreter, cells: Mask) -> Int[Tensor, " cell"]:
        """Each cell's combination, or −1 for a new one."""
        joint = torch.zeros(int(cells.sum()), dtype=torch.long)
        for expr, (levels, known) in zip(self.exprs, self._steps, strict=True):
            digit = place(levels, sortable(values(expr)[cells]), -1)
            combined = place(known, joint * len(levels) + digit, -1)
            joint = combined.where((digit >= 0) & (joint >= 0), -1)
        return joint


class Scaled:
    """A number, and the same over the length so far: what even attention makes of a sum."""

    size = 2

    def __init__(self, expr: Expr) -> None:
        self.exprs = [expr]

    def __call__(self, values: Interpreter, cells: Mask) -> Float[Tensor, "cell 2"]:
        number = values(self.exprs[0])[cells].nan_to_num()
        return torch.stack([number, number / (values(POSITION)[cells] + 1)], 1)


class Coding:
    """The sites as a sum of effects of the `exprs` and the `background`, fitted on a reference.

    With `detail`, a number also has a direction, and combinations that occur often enough have
    effects of their own. Only a coding of the `activations` themselves has `edits`.
    """

    def __init__(
        self,
        reference: Sample,
        sites: Sequence[str],
        cells: Mask,
        exprs: Sequence[Expr],
        background: Sequence[Expr] = EMBEDDING,
        detail: bool = True,
        source: Source = activations,
    ) -> None:
        tick()
        values, self.sites = reference.values, sites
        others = [expr for expr in background if expr not in exprs]
        terms: list[tuple[Classes | Scaled, float]] = []
        for expr in exprs:
            classes, scaled = Classes([expr], values, cells), detail and expr.type == NUMBER
            if classes.size <= _MOST_CLASSES or expr.type != NUMBER:
                # The direction comes first, so that it serves for a value that was not seen.
                terms.append((classes, 100 * VARIABLE if scaled else VARIABLE))
            terms += [(Scaled(expr), VARIABLE)] if scaled and expr != POSITION else []
        terms += [(Classes([expr], values, cells), BACKGROUND) for expr in others]
        combinations = [list(exprs)] * (len(exprs) > 1) + [[*exprs, other] for other in others]
        for combination in combinations if detail and exprs else ():
            classes = Classes(combination, values, cells)
            if classes.size <= min(_MOST_CLASSES, int(cells.sum()) / _CELLS_FOR_A_DETAIL):
                terms.append((classes, DETAIL))
        self.terms = [term for term, _ in terms]
        x = source(reference, sites, cells)
        moments = Moments([Summand(term.size, penalty) for term, penalty in terms], x.shape[1])
        self.additive = moments.add(x, self.columns(values, cells)).solve()

    def columns(self, values: Interpreter, cells: Mask) -> list[Column]:
        return [term(values, cells) for term in self.terms]

    def predict(self, values: Interpreter, cells: Mask) -> Float[Tensor, "cell d"]:
        return self.additive.predict(self.columns(values, cells)).expand(int(cells.sum()), -1)

    def edits(self, sample: Sample, cells: Mask) -> list[Intervention]:
        """At these cells, the sites keep only what is predicted."""
        return written(sample, self.sites, self.predict(sample.values, cells), cells)


def written(
    sample: Sample, sites: Sequence[str], x: Float[Tensor, "cell d"], cells: Mask
) -> list[Intervention]:
    """The edits that put activations, side by side, into the sites."""
    hooks = list(map(hook, sites))
    old = sample.read(*hooks)
    parts = x.split([activation.shape[-1] for activation in old], 1)
    return [
        overwrite(site, was.masked_scatter(cells[..., None], part.to(was)), cells)
        for site, was, part in zip(hooks, old, parts, strict=True)
    ]
