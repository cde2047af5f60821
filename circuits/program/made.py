"""The test `made`: given only what its line reads, the real part still gives a variable."""

from collections.abc import Iterator, Sequence

import torch
from jaxtyping import Bool
from torch import Tensor

from circuits.language.expr import Expr, key
from circuits.language.gathers import Gather, pick
from circuits.language.inputs import POSITION
from circuits.language.variables import Variable
from circuits.program import forcing, used
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import ANSWER, Line, inputs, sides
from circuits.program.outcome import KEPT, Outcome, keeps
from circuits.program.sample import overwrite
from circuits.table import percent

_ALWAYS, _NEAR = 0.98, 8  # of the cells; positions and offsets


def made(hypothesis: Hypothesis, line: Line) -> Outcome:
    """The first check that fails, or else the weakest."""
    return _weakest(_of_heads(hypothesis, line), _of_others(hypothesis, line))


def answered(hypothesis: Hypothesis) -> Outcome:
    """The same for the MLPs that hold no variable, and so serve the answer."""
    edits = [edit for mlp in hypothesis.helpers for edit in forcing.helper_inputs(hypothesis, mlp)]
    change = f"with {', '.join(hypothesis.helpers)} given only the program's variables"
    return _keeps(hypothesis, ANSWER, edits, change)


def _weakest(*groups: Iterator[Outcome]) -> Outcome:
    passed = []
    for outcome in (outcome for group in groups for outcome in group):
        if not outcome.passed:
            return outcome
        passed.append(outcome)
    return min(passed, key=lambda outcome: outcome.score or 0)


def _keeps(hypothesis: Hypothesis, name: str, edits: forcing.Edits, change: str) -> Outcome:
    sample = hypothesis.sample
    return keeps(name, "made", sample, sample.differs(sample.answer(edits)), change)


def _of_others(hypothesis: Hypothesis, line: Line) -> Iterator[Outcome]:
    for site in line.variable.sites:
        if site.endswith((".mlp", ".neurons")):
            edits = forcing.mlp_inputs(hypothesis, f"{site.partition('.')[0]}.mlp")
        elif site in line.heads or site.endswith((".attn", ".pattern")):
            continue
        else:
            edits = forcing.other_site(hypothesis, line, site)
        yield _keeps(hypothesis, line.name, edits, f"with {site} given only what the line reads")


def _of_heads(hypothesis: Hypothesis, line: Line) -> Iterator[Outcome]:
    if not line.heads:
        return
    heads = ", ".join(line.heads)
    if doubt := _other_keys(hypothesis, line) or _never_decides(hypothesis, line):
        yield Outcome(line.name, "made", failure=doubt)
    if forced := [edit for head in line.heads for edit in forcing.attention(hypothesis, head)]:
        yield _keeps(hypothesis, line.name, forced, f"with {heads} attending as the line says")
    given = [edit for head in line.heads for edit in forcing.head_inputs(hypothesis, head)]
    yield _keeps(hypothesis, line.name, given, f"with {heads} given only what the line reads")
    if doubt := _needless_choice(hypothesis, line):
        yield Outcome(line.name, "made", failure=doubt)
    if does_arithmetic(line):
        scored = used.compare(hypothesis.program, hypothesis.sample, other_values(hypothesis, line))
        outcome = scored.outcome(line.name, "made", f"giving the keys of {heads} other values")
        if not outcome.passed:  # It passes at a lower score, which would read as a failure.
            yield outcome


def _other_keys(hypothesis: Hypothesis, line: Line) -> str:
    """The attention that is stated for a line must go to the keys that the line is printed with."""
    if not (line.variable.attention and line.carrying):
        return ""
    sample = hypothesis.sample
    patterns = (forcing.pattern(hypothesis, head, sample) for head in line.heads)
    stated = [pattern > 0 for pattern in patterns if pattern is not None]
    keys = forcing.keys_of(hypothesis, line, sample)
    attended = torch.stack(stated).any(0) if stated else keys
    queries = keys.any(2) & attended.any(2)
    missed = (keys & ~attended).sum(2)[queries] / keys.sum(2)[queries]
    if len(missed) and (share := float(missed.mean())) > 1 - KEPT:
        return f"the stated attention leaves out {percent(share, 0)} of the line's own keys"
    return ""


def _never_decides(hypothesis: Hypothesis, line: Line) -> str:
    """A tally or an order of size shows nothing where a plain pick always gives the same."""
    values, cells = hypothesis.sample.values, hypothesis.cells([line], hypothesis.sample)
    for gather in line.gathers:
        tallies = gather.how in ("commonest", "rarest")
        if gather.value is None or not (tallies or gather.keys.by is not None):
            continue
        places = [*range(_NEAR), *(POSITION - back for back in range(_NEAR))] if tallies else []
        for keys in (gather.keys.where, *(key(POSITION).eq(place) for place in places)):
            plain = pick(gather.value, keys)
            if (values(plain) == values(gather))[cells].double().mean() >= _ALWAYS:
                choice = gather.how if tallies else gather.keys.order
                return f"on these inputs the {choice} is simply {plain}"
    return ""


def _needless_choice(hypothesis: Hypothesis, line: Line) -> str:
    """A head that does as well when it attends by position does not choose keys by content."""
    sample = hypothesis.sample
    chosen_by = inputs(*(read for g in line.carrying for side in sides(g.keys) for read in side))
    if set(chosen_by) <= {POSITION}:
        return ""
    if _are_fixed(forcing.keys_of(hypothesis, line, sample)):  # Then both accounts are one.
        return ""
    sharing = [other for other in hypothesis.lines if set(other.heads) & set(line.heads)]
    if _are_fixed(torch.stack([forcing.keys_of(hypothesis, o, sample) for o in sharing]).any(0)):
        return "it chooses keys by what they hold, but its heads take the same keys on every input"
    blind: dict[str, list[Expr]] = {"q": [POSITION], "k": [POSITION]}
    edits = [edit for head in line.heads for edit in forcing.ports(hypothesis, head, blind, [])]
    if (kept := sample.agreement(sample.answer(edits))) < KEPT:
        return ""
    return (
        f"it chooses keys by what they hold, but attending by position alone keeps the answers on "
        f"{percent(kept)} of inputs"
    )


def _are_fixed(keys: Bool[Tensor, "n pos pos"]) -> bool:
    """Whether the query's position nearly always says which they are."""
    usual = keys.sum(0) / keys.any(2).sum(0).clamp(min=1)[:, None]
    return bool((keys * usual).sum() >= KEPT * keys.sum())


def does_arithmetic(line: Line) -> bool:
    return len(line.carrying) > 1 or any(gather.how != "pick" for gather in line.carrying)


def other_values(hypothesis: Hypothesis, line: Line) -> Iterator[used.Swap]:
    """The heads attend as before, to keys whose values come from other inputs. On real inputs many
    formulas agree; only the heads' own still holds on these.
    """
    sample, generator = hypothesis.sample, torch.Generator().manual_seed(hypothesis.seed)
    sharing = [other for other in hypothesis.lines if set(other.heads) & set(line.heads)]
    gathers: Sequence[Gather] = [gather for other in sharing for gather in other.carrying]
    sites, real = [f"{head}.v" for head in line.heads], sample.data.unpadded
    while True:
        places = used.donors(sample, real, [POSITION, hypothesis.kind_of_token], generator)
        gathered: dict[Expr, Tensor] = {}
        for gather in gathers:
            moved = Variable("moved", gather.parts[-1])
            values = sample.values.given({moved: sample.values(moved).flatten()[places]})
            gathered[gather] = values(Gather(gather.how, gather.keys, moved))
        activations = zip(sites, sample.read(*sites), strict=True)
        yield used.Swap(
            gathered, [overwrite(s, v.flatten(0, 1)[places], real) for s, v in activations]
        )
