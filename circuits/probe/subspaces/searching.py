"""Train subspaces, choose a rank, and score them beside their controls."""

from collections.abc import Hashable, Iterable, Mapping

import torch
from jaxtyping import Int
from torch import Tensor

from circuits import patch
from circuits.data import Data, Inputs
from circuits.data.convert import as_integer
from circuits.data.splitting import distinct, split
from circuits.engine.runs import Interventions, run
from circuits.errors import CircuitsError
from circuits.language.edge import EMBED
from circuits.language.program import Program
from circuits.language.variables import Variable
from circuits.model import Adapter, Model
from circuits.model.sites import Site, Sites, parse_sites
from circuits.probe.cells import as_site
from circuits.probe.subspaces.counterfactuals import CausalModel, Counterfactuals
from circuits.probe.subspaces.learning import Learner, random_basis
from circuits.probe.subspaces.result import RankScores, Subspace
from circuits.probe.subspaces.scoring import Outcomes
from circuits.probe.subspaces.swap import Basis, swap
from circuits.probe.twin import untrained_twin
from circuits.where import At, as_where

_RANKS = (1, 2, 4, 8)
_PAIRS = (2048, 512, 512)  # of each kind: to train, to choose the rank, and to report
_SLACK = 0.03  # by which a lower rank may fall short of the best


@torch.inference_mode(False)
def subspace(
    model: Model,
    data: Inputs,
    program: Program,
    variable: str | Variable,
    site: Sites | None = None,
    at: At = None,
    *,
    ranks: int | Iterable[int] | None = None,
    steps: int = 150,
    seed: int = 0,
    batch_size: int | None = None,
) -> Subspace:
    """Learn a subspace of a site whose swap between inputs acts as swapping a program's variable.

    `site` and `at` are by default the variable's own; several heads of a layer stand for its
    `attn`. `ranks` are by default 1, 2, 4 and 8, as far as the site is that wide. Half of the
    inputs train, a quarter choose the rank, and the rest are scored. Labels play no part.

    >>> from circuits.program import TOKEN, Program, count, key, name, variable
    >>> model, task = models.planted({"L1H0": "b", "L1H1": "acd"}, models.UniqueCount(4, 5))
    >>> new = count(key(TOKEN).eq(TOKEN)).eq(1)
    >>> b = variable("b", count(key(new & TOKEN.eq("b"))), at="L1H0")
    >>> counter = Program(name(b + count(key(new & TOKEN.among(*"acd"))), "#"))
    >>> probe.subspace(model, task.sample(500), counter, "b", at="ANS", ranks=[1, 2], steps=40).rank
    1
    """
    adapter, variable = Adapter(model), _variable(program, variable)
    site = _site(adapter, variable, site)
    steps = _positive(steps, "steps")
    if adapter.real_inputs or (data := adapter.named(data).to("cpu")).real_valued:
        raise CircuitsError(
            "A program is about tokens and named answers, and this model works on real numbers."
        )
    width = run(model, data[:1], read=site, batch_size=batch_size).activations[str(site)].shape[-1]
    ranks = _ranks(ranks, site, width)
    hypothesis = CausalModel(
        program, variable, data, as_where(variable.where if at is None else at)
    )
    generator = torch.Generator().manual_seed(seed)
    parts = _split(data, seed, adapter.causal)
    training, choosing, scoring = (
        hypothesis.draw(rows, size, generator) for rows, size in zip(parts, _PAIRS, strict=True)
    )
    random = {rank: random_basis(width, rank, generator) for rank in ranks}

    def learn(model: Model) -> dict[int, Basis]:
        learner = Learner(Adapter(model), site, training, hypothesis.target, batch_size)
        return dict(zip(ranks, learner.learn([*random.values()], steps, seed), strict=True))

    def swaps(
        kind: str, bases: Mapping[int, Basis], pairs: Counterfactuals = scoring
    ) -> dict[Hashable, Interventions]:
        return {(kind, rank): swap(site, bases[rank], pairs.sources, pairs.cells) for rank in ranks}

    bases = learn(model)
    trial = Outcomes(model, choosing, swaps("learned", bases, choosing), batch_size)
    merits = {rank: trial.score(("learned", rank)).lesser for rank in ranks}
    best = min(rank for rank in ranks if merits[rank] >= max(merits.values()) - _SLACK)

    whole = patch.activation(site, scoring.sources, scoring.cells)
    rest = [whole, swap(site, bases[best], scoring.inputs, scoring.cells)]
    variants = swaps("learned", bases) | swaps("random", random)
    variants |= {"whole": whole, "rest": rest}
    ours = Outcomes(model, scoring, variants, batch_size)
    twin = untrained_twin(model, seed)
    theirs = Outcomes(twin, scoring, swaps("learned", learn(twin)), batch_size)
    scores = {
        rank: RankScores(
            ours.score(("learned", rank)),
            ours.score(("random", rank)),
            theirs.score(("learned", rank)),
        )
        for rank in ranks
    }
    method = data.method | {
        "inputs to train, choose the rank and score": [len(rows) for rows in parts],
        "pairs scored": f"{len(scoring):,}, each of one length",
        "the program's variable is swapped": "at its own positions"
        if hypothesis.elsewhere
        else "at the same positions",
        "steps": steps,
        "search seed": seed,
    }
    return Subspace(
        variable.name,
        str(site),
        hypothesis.at,
        bases,
        best,
        method,
        scores,
        ours.score("whole"),
        ours.followed(),
        theirs.followed(),
        ours.moved("whole"),
        ours.moved("whole", baseline="rest"),
    )


def _split(data: Data, seed: int, causal: bool) -> list[Int[Tensor, " _"]]:
    """The rows that train, choose the rank and are scored. No input is there twice."""
    parts, rest = [], distinct(data, causal)
    for _ in range(2):
        fitted, held = split(data[rest], 0.5, seed, causal)
        parts.append(rest[fitted])
        rest = rest[held]
    return [*parts, rest]


def _variable(program: object, given: object) -> Variable:
    if not isinstance(program, Program):
        raise CircuitsError(f"Expected a circuits.program.Program, not {type(program).__name__}.")
    for variable in program.variables:
        if given in (variable, variable.name):
            return variable
    names = ", ".join(variable.name for variable in program.variables) or "none"
    raise CircuitsError(
        f"The program's answer depends on no variable {getattr(given, 'name', given)!r}; it has "
        f"{names}. Name an expression with variable(...)."
    )


def _site(adapter: Adapter, variable: Variable, given: Sites | None) -> Site:
    names = variable.sites if given is None else given
    sites = parse_sites("L0.resid_pre" if names in (EMBED, (EMBED,)) else names)
    if len(sites) > 1 and {site.hook for site in sites} == {Site(sites[0].layer, 0).hook}:
        sites = (Site(sites[0].layer, None, "attn"),)
    if len(sites) != 1:
        listed = ", ".join(map(str, sites)) or "none"
        raise CircuitsError(
            f"A subspace lies in one site, and {variable.name} is at {listed}. "
            "Give a site, such as L0.attn, or a stream such as L1.resid_post."
        )
    site = as_site(sites[0], adapter)
    # A hook on these does not reach what `run` edits.
    shared = site.part in ("k", "v") and adapter.shares_keys
    aside = site.part == "resid_mid" and not adapter.mid_reaches_stream(site.layer)
    if shared or aside:
        raise CircuitsError(
            f"No subspace can be learned in this model's {site}. Use a head's output, "
            f"L{site.layer}.attn or L{site.layer}.resid_post."
        )
    return site


def _ranks(given: object, site: Site, width: int) -> list[int]:
    if given is None:
        return [rank for rank in _RANKS if rank <= width]
    listed = given if isinstance(given, Iterable) and as_integer(given) is None else [given]
    ranks = sorted({_positive(rank, "A rank") for rank in listed})
    if not ranks or ranks[-1] > width:
        raise CircuitsError(f"{site} has {width} dimensions. Give ranks from 1 to {width}.")
    return ranks


def _positive(given: object, what: str) -> int:
    if (number := as_integer(given)) is None or number < 1:
        raise CircuitsError(f"{what} must be a positive whole number, not {given!r}.")
    return number
