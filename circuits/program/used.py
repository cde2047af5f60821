"""The test `used`: setting a variable changes the model's answers as it changes the program's.

It is the interchange test of Geiger et al., arXiv 2106.02997, on one variable's code.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import TypeVar

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.engine.intervention import Intervention
from circuits.language.edge import EMBED
from circuits.language.expr import Expr
from circuits.language.gathers import seen_symbol
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.program import Program
from circuits.language.values import NONE, classes
from circuits.language.variables import Variable
from circuits.program.coding import Coding, activations, written
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import Line
from circuits.program.outcome import USED, Outcome
from circuits.program.sample import Mask, Sample
from circuits.routes.twins import patches
from circuits.shares import wilson
from circuits.table import percent

FEWEST = 20  # changes of an answer, for a score
_ENOUGH, _MOST_CELLS = 200, 40_000  # changes, or tokens run, after which a score is final
_MOST_ROUNDS = 50  # A tiny sample would otherwise be run thousands of times.
_SPANNED = 0.01  # of the code's largest direction, for another to count as part of it
_NOTHING = 0.01  # of the effect on the logits, for an edge or a site to be idle

Way = TypeVar("Way")


@dataclass(frozen=True)
class Swap:
    """The same change, as the program and as the model get it."""

    values: Mapping[Expr, Tensor]
    edits: Sequence[Intervention]


@dataclass(frozen=True)
class Interchange:
    """Of the `swaps` that change either answer, `agreed` change program and model alike.

    `source` says what the new values' places had in common with those that they were put in.
    """

    swaps: int = 0
    agreed: int = 0
    source: str = ""

    @property
    def score(self) -> float | None:
        return self.agreed / self.swaps if self.swaps >= FEWEST else None

    def outcome(self, line: str, test: str, change: str) -> Outcome:
        if self.score is None:
            return Outcome(
                line, test, n=self.swaps, failure=f"{change} changes too few answers to tell"
            )
        failure = f"{change} moves program and model alike in {percent(self.score)} of changes"
        lower = wilson(self.score, self.swaps)[0]
        return Outcome.judged(line, test, self.score, lower, self.swaps, USED, failure)


def setting(hypothesis: Hypothesis, line: Line) -> Interchange:
    source, endless = settings(hypothesis, line)
    return replace(compare(hypothesis.program, hypothesis.sample, endless), source=source)


def settings(hypothesis: Hypothesis, line: Line) -> tuple[str, Iterator[Swap]]:
    """What the new values' places have in common with the old ones', and endless swaps.

    The more they share, the nearer the model stays to what it was trained on. So they share as much
    as still lets the variable change the program's answer. The model has no say in that.
    """
    sample, variable = hypothesis.sample, line.variable
    cells, theirs = (hypothesis.cells([line], one) for one in (sample, hypothesis.reference))
    if not cells.any() or not theirs.any():
        return "nowhere", iter(())
    generator = torch.Generator().manual_seed(hypothesis.seed)

    def drawn(shared: Sequence[Expr]) -> Tensor:
        places = donors(sample, cells, shared, generator)
        if EMBED in variable.sites:  # Everything reads the embedding, so one cell of a row is set.
            one = (torch.rand(cells.shape, generator=generator) * cells).argmax(1, keepdim=True)
            places = places.where(torch.arange(cells.shape[1]) == one, _own(cells))
        return sample.values(variable).flatten()[places]

    sooner, later = (TOKEN, POSITION) if line.carrying == line.gathers else (POSITION, TOKEN)
    tiers: list[tuple[Expr, ...]] = [(TOKEN, POSITION), (sooner,), (later,), ()]
    for shared in [*((*tier, line.has_value) for tier in tiers), *tiers]:
        tried = [{variable: drawn(shared)} for _ in range(max(1, _ENOUGH // len(sample)))]
        if sum(int(_decisive(hypothesis.program, sample, new)[1].sum()) for new in tried) >= FEWEST:
            break
    first = drawn(shared)  # It chooses how to set, and is not among those that are scored.
    setters = [_Setter(hypothesis, line, detail) for detail in (False, True)]
    trials = [compare(hypothesis.program, sample, [setter.swap(first)]) for setter in setters]
    shares = [trial.agreed / max(1, trial.swaps) for trial in trials]
    endless = (setters[shares[1] > shares[0]].swap(drawn(shared)) for _ in count())
    words = " and ".join(
        w for w, expr in (("token", TOKEN), ("position", POSITION)) if expr in shared
    )
    return f"same {words}" if words else "anywhere", endless


class _Setter:
    """Adds the new value's effect to a variable's sites, and takes the old one's away.

    With `detail`, the effect depends on the token and the position, and within its span all that
    the code does not predict is taken out. That suits a site that holds one value in several ways,
    as `seen` holds every count above zero. It harms one that holds more than the program states.
    """

    def __init__(self, hypothesis: Hypothesis, line: Line, detail: bool) -> None:
        self.detail = detail
        cells, theirs = (
            hypothesis.cells([line], one) for one in (hypothesis.sample, hypothesis.reference)
        )
        self.sample, self.variable, self.cells = hypothesis.sample, line.variable, cells
        sites = self.variable.sites
        beside = [o.variable for o in hypothesis.lines if _overlaps(hypothesis, o, line)]
        self.coding = Coding(hypothesis.reference, sites, theirs, beside, detail=detail)
        self.old = activations(self.sample, sites, cells).double()
        self.predicted = self.coding.predict(self.sample.values, cells)

    def swap(self, new: Tensor) -> Swap:
        sample, values = self.sample, self.sample.values
        # Only this variable changes at the site, even if another there is computed from it.
        own = {expr: values(expr) for term in self.coding.terms for expr in term.exprs}
        step = (
            self.coding.predict(values.given(own | {self.variable: new}), self.cells)
            - self.predicted
        )
        x = self.old + step
        if self.detail:
            sizes, directions = torch.linalg.eigh(step.T @ step)
            span = directions[:, sizes > _SPANNED**2 * sizes.max()]
            x -= (self.old - self.predicted) @ span @ span.T
        moved = self.cells.masked_scatter(self.cells, step.any(1))
        edits = written(sample, self.variable.sites, x[step.any(1)], moved)
        return Swap({self.variable: new}, edits)


def _overlaps(hypothesis: Hypothesis, one: Line, other: Line) -> bool:
    shared = {*one.heads, *one.variable.sites} & {*other.heads, *other.variable.sites}
    here, there = (hypothesis.cells([line], hypothesis.sample) for line in (one, other))
    return bool(shared) and bool((here & there).any())


def by_route(hypothesis: Hypothesis, variable: Variable) -> tuple[Interchange, list[str]]:
    """The route is patched from twins that lack its symbol. Also gives its idle edges."""
    if (pair := twins(hypothesis.sample, str(seen_symbol(variable.expr)), hypothesis.seed)) is None:
        return Interchange(), []
    base, twin = pair
    swap = Swap({variable: twin.values(variable)}, patches(variable.route, twin.data))
    idle = _idle(base, variable.route, lambda edges: patches(edges, twin.data))
    scored = compare(hypothesis.program, base, [swap])
    return replace(scored, source="a twin without the symbol"), [*map(str, idle)]


def idle_sites(hypothesis: Hypothesis, line: Line) -> list[str]:
    """Those of several sites at which setting the variable does nothing."""
    sites = line.variable.sites
    if len(sites) < 2 or (swap := next(settings(hypothesis, line)[1], None)) is None:
        return []
    edits = dict(zip(sites, swap.edits, strict=True))
    return _idle(hypothesis.sample, sites, lambda some: [edits[site] for site in some])


def _idle(
    sample: Sample, ways: Sequence[Way], edits: Callable[[list[Way]], Sequence[Intervention]]
) -> list[Way]:
    """The ways that move the logits neither alone nor by their absence from the others."""
    clean, every, idle = sample.logits([]), sample.logits(edits(list(ways))), []
    least = _NOTHING * (every - clean).norm()
    for way in ways:
        if (sample.logits(edits([way])) - clean).norm() < least:
            rest = [other for other in ways if other != way]
            idle += [way] if (every - sample.logits(edits(rest))).norm() < least else []
    return idle


def twins(sample: Sample, symbol: str, seed: int) -> tuple[Sample, Sample] | None:
    """The inputs that hold the symbol and another; and each with that other in its place."""
    data = sample.data
    if symbol not in sample.vocab.symbols:
        return None
    here = data.holds([symbol])
    others = data.holds(sample.vocab.symbols) & ~here
    if not len(rows := (here.any(1) & others.any(1)).nonzero()[:, 0]):
        return None
    drawn = others[rows].float().multinomial(1, generator=torch.Generator().manual_seed(seed))
    base = sample.take(rows)
    tokens = base.data.tokens.where(~base.data.holds([symbol]), data.tokens[rows].gather(1, drawn))
    return base, base.on(replace(base.data, tokens=tokens))


def compare(program: Program, sample: Sample, swaps: Iterable[Swap]) -> Interchange:
    """An answer counts if the program changes it, or if only the model does.

    Where the model keeps an answer that happens to be the program's new one, nothing is shown.
    """
    counted = agreed = 0
    rounds = max(1, _MOST_CELLS // int(sample.data.lengths.sum()))
    for swap in islice(swaps, min(rounds, _MOST_ROUNDS)):
        ours, decisive = _decisive(program, sample, swap.values)
        theirs = sample.answer(swap.edits)
        unforeseen = (
            sample.differs(theirs) & (ours == sample.values(program.answer)) & (ours != NONE)
        )
        telling = (decisive | unforeseen) & (sample.differs(theirs) | (ours != theirs))
        counted += int(telling.sum())
        agreed += int((telling & (ours == theirs)).sum())
        if counted >= _ENOUGH:
            break
    return Interchange(counted, agreed)


def _decisive(
    program: Program, sample: Sample, values: Mapping[Expr, Tensor] | Mapping[Variable, Tensor]
) -> tuple[Float[Tensor, "n pos"], Bool[Tensor, "n pos"]]:
    """The program's answers with these values, and where they change. None is no prediction."""
    before, ours = sample.values(program.answer), sample.values.given(values)(program.answer)
    return ours, (ours != before) & (ours != NONE) & sample.scored


def donors(
    sample: Sample, cells: Mask, shared: Sequence[Expr], generator: torch.Generator
) -> Int[Tensor, "n pos"]:
    """For each cell, the flat index of a random other that shares these values, or else its own."""
    places = _own(cells).flatten()
    order = places[cells.flatten()][torch.randperm(int(cells.sum()), generator=generator)]
    columns = [sample.scored, *map(sample.values, shared)]
    kinds, rank = classes(*(column.flatten()[order] for column in columns)).sort(stable=True)
    order, sizes = order[rank], kinds.bincount()
    following = torch.arange(1, len(order) + 1)
    following[sizes.cumsum(0) - 1] -= sizes  # The last of each kind takes from the first.
    places[order] = order[following]
    return places.view(cells.shape)


def _own(cells: Mask) -> Int[Tensor, "n pos"]:
    return torch.arange(cells.numel()).view(cells.shape)
