"""Make a model work as a program says, and take away everything that the program leaves out."""

from collections.abc import Mapping, Sequence

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.engine.intervention import Intervention
from circuits.language.attention import OfHead
from circuits.language.expr import Expr
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.program import Program
from circuits.language.values import classes
from circuits.language.variables import Attends, Variable, is_head
from circuits.model.sites import Site, heads, mlps
from circuits.program.sample import Sample, overwrite

_ROUNDS = 4
_CELLS_FOR_A_MEAN = 20
_RESISTS = 0.05  # of the inputs


def parts(sample: Sample) -> list[str]:
    """The model's heads and MLPs, in the order that they run."""
    model, found = sample.model, []
    for layer in range(model.cfg.n_layers):
        found += [*heads(model, layer), *mlps(model)[layer : layer + 1]]
    return found


def unused(program: Program, sample: Sample) -> list[str]:
    """The heads and MLPs to which the program gives no work."""
    used = {*(mlps(sample.model) if program.mlps is None else program.mlps)}
    for each in program.variables:
        used |= {*each.sites, *(sender for sender, _, _ in each.route)}
    return [part for part in parts(sample) if part not in used]


def held(program: Program, part: str) -> list[Variable]:
    """The variables that a head gives."""
    return [each for each in program.variables if part in each.sites and is_head(part)]


def stated(program: Program, head: str) -> list[Attends]:
    """How the head attends, if the program says so for every variable that it gives."""
    rules = [[r for r in each.attention if r.head == head] for each in held(program, head)]
    return list(dict.fromkeys(rule for its in rules for rule in its)) if all(rules) else []


def edits(
    program: Program, sample: Sample, reference: Sample, only: Sequence[str] | None = None
) -> dict[str, list[Intervention]]:
    """What the test of forcing does to each part. Means come from the `reference`."""
    found: dict[str, list[Intervention]] = {}
    idle = unused(program, sample)
    reference.read(*heads(sample.model))  # In one pass.
    for part in (each for each in parts(sample) if only is None or each in only):
        if rules := stated(program, part):
            found[part] = attending(rules, sample, reference)
        elif (here := held(program, part)) or part in idle:
            found[part] = [reduced(part, here, sample, reference)]
    return found


def kept(program: Program, sample: Sample, made: Mapping[str, Sequence[Intervention]]) -> float:
    """The share of inputs that keep their answers as the `edits` are made, layer by layer.

    Forcing a head hides what its own attention depends on. So the first run only takes the unused
    parts away, and each layer is forced while the later ones still attend by themselves.
    """
    idle = unused(program, sample)
    stage = {part: -1 if part in idle else Site.parse(part).layer for part in made}
    lost = torch.zeros(len(sample), dtype=torch.bool)
    for last in sorted(set(stage.values())):
        so_far = [each for part, its in made.items() if stage[part] <= last for each in its]
        lost |= sample.differs(sample.answer(so_far)).any(1)
    return 1 - float(lost.double().mean())


def resisting(
    program: Program, sample: Sample, made: Mapping[str, Sequence[Intervention]]
) -> list[str]:
    """The parts whose own edit loses inputs; if none does, those whose sparing wins most back."""
    alone = {part: sample.agreement(sample.answer(its)) for part, its in made.items()}
    if found := [part for part in made if alone[part] <= 1 - _RESISTS]:
        return found
    spared = {
        part: kept(program, sample, {other: its for other, its in made.items() if other != part})
        for part in made
    }
    return [part for part in made if spared[part] > max(spared.values()) - _RESISTS / 2]


def attending(rules: Sequence[Attends], sample: Sample, reference: Sample) -> list[Intervention]:
    """One head follows its rules, and is ablated where none gives the query a key."""
    head = rules[0].head
    forced, covered = pattern(rules, sample)
    found = [overwrite(f"{head}.pattern", forced, covered)]
    if (rest := sample.live(head) & ~covered).any():
        theirs = reference.live(head) & ~pattern(rules, reference)[1]
        values = _means(
            head, [], sample, reference, theirs if theirs.any() else reference.live(head)
        )
        found.append(overwrite(head, values, rest))
    return found


def pattern(
    claims: Sequence[Attends], sample: Sample
) -> tuple[Float[Tensor, "n pos pos"], Bool[Tensor, "n pos"]]:
    """A head's attention under its rules, and the queries for which they find a key.

    Rules for the same query share its attention equally, so that none goes untested.
    """
    values, (n, width) = sample.values, sample.scored.shape
    forced = torch.zeros(n, width, width)
    if any(isinstance(node, OfHead) for claim in claims for node in claim.walk()):
        values = sample.with_head(claims[0].head)
    for claim in claims:
        for cells in values.chunks(sample.live(claim.head) & values(claim.queries)):
            forced[cells] += claim.rule.weights(values, cells, values.visible(cells))
    total = forced.sum(2, keepdim=True)
    return forced.div_(total.clamp(min=1)), total[..., 0] > 0


def reduced(part: str, holds: Sequence[Expr], sample: Sample, reference: Sample) -> Intervention:
    """The part keeps only what the token, the position and the values that it `holds` predict."""
    values = _means(part, holds, sample, reference, reference.live(part))
    return overwrite(part, values, sample.live(part))


def _means(
    site: str,
    holds: Sequence[Expr],
    sample: Sample,
    reference: Sample,
    cells: Bool[Tensor, "rows width"],
) -> Float[Tensor, "n pos d"]:
    """The site's mean over the reference's `cells`, plus a mean effect of each input's value."""
    left = reference.read(site)[0][cells]
    total, known = left.mean(0), len(left)
    left = left - total

    inputs = [
        torch.cat([reference.values(each)[cells], sample.values(each).flatten()])
        for each in (*holds, TOKEN, POSITION)
    ]
    groups = [classes(each) for each in inputs]
    for other in inputs[-2:] if holds else ():  # Its effect may differ from value to value.
        joint = classes(*inputs[:-2], other)
        if len(joint[:known].unique()) * _CELLS_FOR_A_MEAN <= known:
            groups.append(joint)
    effects = [left.new_zeros(int(each.max()) + 1, left.shape[1]) for each in groups]
    for _ in range(_ROUNDS):  # The inputs are correlated, so each is refitted to what is left.
        for group, effect in zip(groups, effects, strict=True):
            sizes = group[:known].bincount(minlength=len(effect)).clamp(min=1)
            step = torch.zeros_like(effect).index_add_(0, group[:known], left) / sizes[:, None]
            effect += step
            left -= step[group[:known]]
    for group, effect in zip(groups, effects, strict=True):
        total = total + effect[group[known:].view(sample.scored.shape)]
    return total
