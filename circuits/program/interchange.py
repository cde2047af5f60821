"""Give a variable its value from another input, and patch its site from there.

The test is that of Geiger et al., arXiv 2106.02997.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.engine.intervention import Intervention
from circuits.language.edge import EMBED
from circuits.language.expr import Const, Expr
from circuits.language.gathers import Gather
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.program import Program
from circuits.language.values import NONE
from circuits.language.variables import Variable
from circuits.program.sample import Sample, overwrite
from circuits.routes.twins import patches

FEWEST = 20  # swaps that change an answer, for a score
_ENOUGH, _MOST_CELLS = 100, 20_000  # swaps, or tokens run, after which a score is final
_MOST_ROUNDS = 200  # A tiny sample would otherwise be run thousands of times.
_STREAM = "L0.resid_pre"


@dataclass(frozen=True)
class Swap:
    """The same change, as the program and as the model get it.

    Of the variables that are `torn`, only some sites are patched, so either value may hold.
    """

    values: Mapping[Expr, Tensor]
    edits: Sequence[Intervention]
    torn: Sequence[Expr] = ()


@dataclass(frozen=True)
class Interchange:
    """Of the `swaps` that change either answer, `agreed` change program and model alike.

    The variables `along` have no site but among this one's, so they were swapped with it.
    """

    swaps: int = 0
    agreed: int = 0
    source: str = ""
    along: tuple[str, ...] = ()

    @property
    def score(self) -> float | None:
        return self.agreed / self.swaps if self.swaps >= FEWEST else None


def scores(program: Program, sample: Sample, seed: int) -> dict[str, Interchange]:
    """For each variable. A program without any has its token tested, at the embedding."""
    if not program.variables and TOKEN in program.answer.below():
        return {"token": _score(program, sample, TOKEN, (EMBED,), [TOKEN], seed)}
    return {each.name: score(program, sample, each, seed) for each in program.variables}


def score(program: Program, sample: Sample, variable: Variable, seed: int) -> Interchange:
    if variable.route and (symbol := seen_symbol(variable.expr)) is not None:
        return _by_route(program, sample, variable, symbol, seed)
    if not variable.sites:
        return Interchange()
    sites = set(variable.sites)
    group = [each for each in program.variables if sites & set(each.sites)]
    along = tuple(each.name for each in group if each != variable and sites >= set(each.sites))
    return replace(_score(program, sample, variable, variable.sites, group, seed), along=along)


def sharing(program: Program, variable: Variable) -> tuple[list[str], list[Variable]]:
    """The sites and variables that are joined to this variable by a site that they share."""
    sites, group = set(variable.sites), [variable]
    while joining := [v for v in program.variables if v not in group and sites & set(v.sites)]:
        sites, group = sites.union(*(v.sites for v in joining)), group + joining
    return sorted(sites), group


def swaps(
    program: Program,
    sample: Sample,
    own: Expr,
    sites: Sequence[str],
    group: Sequence[Expr],
    seed: int,
) -> tuple[str, Iterator[Swap]]:
    """What the sources have in common with the places that they patch, and endless swaps.

    The more they share, the nearer the patched model stays to what it was trained on. So they share
    as much as still lets the variable change the program's answer. The model has no say in that.
    """
    generator = torch.Generator().manual_seed(seed)
    picks = not any(isinstance(e, Gather) and e.how != "pick" for e in own.below())
    sooner, later = (TOKEN, POSITION) if picks else (POSITION, TOKEN)
    tiers: list[tuple[Expr, ...]] = [(TOKEN, POSITION), (sooner,), (later,), ()]
    if EMBED in sites:  # What the variable does not read must stay as it is.
        tiers = [tuple(each for each in (TOKEN, POSITION) if each not in own.below()), ()]
    rounds = max(1, _ENOUGH // len(sample))

    def endless(shared: Sequence[Expr]) -> Iterator[Swap]:
        while True:
            yield swap(sample, sites, group, shared, generator)

    for shared in tiers:
        tried = islice(endless(shared), rounds)
        if sum(int(_decisive(program, sample, own, each)[1].sum()) for each in tried) >= FEWEST:
            break
    words = " and ".join("token" if each == TOKEN else "position" for each in shared)
    return f"same {words}" if words else "anywhere", endless(shared)


def seen_symbol(expr: Expr) -> str | None:
    """If the expression says whether one token was seen, that token."""
    token = expr.sought if isinstance(expr, Gather) else None
    return str(token.value) if isinstance(token, Const) else None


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


def _score(
    program: Program,
    sample: Sample,
    own: Expr,
    sites: Sequence[str],
    group: Sequence[Expr],
    seed: int,
) -> Interchange:
    source, endless = swaps(program, sample, own, sites, group, seed)
    counted = agreed = 0
    rounds = max(1, _MOST_CELLS // int(sample.data.lengths.sum()))
    for each in islice(endless, min(rounds, _MOST_ROUNDS)):
        more, alike = _compare(program, sample, own, each)
        counted, agreed = counted + more, agreed + alike
        if counted >= _ENOUGH:
            break
    return Interchange(counted, agreed, source)


def _by_route(
    program: Program, sample: Sample, variable: Variable, symbol: str, seed: int
) -> Interchange:
    if (pair := twins(sample, symbol, seed)) is None:
        return Interchange()
    base, twin = pair
    edits = patches(variable.route, twin.data)
    change = Swap({variable: twin.values(variable)}, edits)
    return Interchange(*_compare(program, base, variable, change), "a twin without the symbol")


def _compare(program: Program, sample: Sample, own: Expr, swap: Swap) -> tuple[int, int]:
    ours, decisive = _decisive(program, sample, own, swap)
    theirs = sample.answer(swap.edits)
    unforeseen = sample.differs(theirs) & (ours == sample.values(program.answer)) & (ours != NONE)
    counted = decisive | unforeseen
    return int(counted.sum()), int((counted & (ours == theirs)).sum())


def _decisive(
    program: Program, sample: Sample, own: Expr, swap: Swap
) -> tuple[Float[Tensor, "n pos"], Bool[Tensor, "n pos"]]:
    """The program's answers, and where this variable changed one. None predicts nothing."""

    def answers(*but: Expr) -> Float[Tensor, "n pos"]:
        values = {each: its for each, its in swap.values.items() if each not in but}
        return sample.values.given(values)(program.answer)

    before, ours, without = sample.values(program.answer), answers(), answers(own)
    for each in swap.torn:
        ours = ours.where(ours == answers(each), NONE)
    return ours, (ours != before) & (ours != without) & (ours != NONE) & sample.scored


def _donors(
    sample: Sample, sites: Sequence[str], shared: Sequence[Expr], generator: torch.Generator
) -> Int[Tensor, "n pos"]:
    """For each cell, the flat index of a random other that shares these values, or else its own."""
    shape, own = sample.scored.shape, torch.arange(sample.scored.numel())
    live = torch.stack([sample.live(_hook(site)) for site in sites]).any(0).flatten()
    cells = own[live][torch.randperm(int(live.sum()), generator=generator)]
    kinds = sample.scored.long()
    for each in shared:
        kinds = kinds * (shape[1] + len(sample.vocab.tokens)) + sample.values(each).long()
    cells = cells[kinds.flatten()[cells].argsort(stable=True)]
    sizes = kinds.flatten()[cells].unique_consecutive(return_counts=True)[1]
    following = torch.arange(1, len(cells) + 1)
    following[sizes.cumsum(0) - 1] -= sizes  # The last of each kind takes from the first.
    donors = own.clone()
    donors[cells] = cells[following]
    if EMBED in sites:
        # Everything reads the embedding, so it is swapped at one answer in each row.
        one = sample.scored.float().multinomial(1, generator=generator)
        return donors.view(shape).where(torch.arange(shape[1]) == one, own.view(shape))
    return donors.view(shape)


def swap(
    sample: Sample,
    sites: Sequence[str],
    group: Sequence[Expr],
    shared: Sequence[Expr],
    generator: torch.Generator,
) -> Swap:
    """Each cell takes its values from another that agrees with it on what is `shared`."""
    donors = _donors(sample, sites, shared, generator)
    moved = donors != torch.arange(donors.numel()).view(donors.shape)
    hooks = [_hook(site) for site in sites]
    edits = [
        overwrite(hook, activation.flatten(0, 1)[donors], moved)
        for hook, activation in zip(hooks, sample.read(*hooks), strict=True)
    ]
    torn = [e for e in group if isinstance(e, Variable) and not set(e.sites) <= set(sites)]
    return Swap({each: sample.values(each).flatten()[donors] for each in group}, edits, torn)


def _hook(site: str) -> str:
    return _STREAM if site == EMBED else site
