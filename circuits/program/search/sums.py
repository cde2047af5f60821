"""Where the answer is a sum, find which head adds which terms, and how each term reaches it."""

from collections.abc import Sequence

import torch

from circuits import routes
from circuits.language.expr import Const, Expr, Op, branches
from circuits.language.gathers import seen_symbol
from circuits.language.inputs import POSITION
from circuits.language.program import Program
from circuits.language.tree import substitute
from circuits.language.variables import Variable
from circuits.model.sites import heads
from circuits.program import used
from circuits.program.clock import tick
from circuits.program.outcome import USED
from circuits.program.sample import Sample, overwrite
from circuits.program.search.answers import numeric_answers
from circuits.program.search.settings import SearchSettings


def by_head(
    program: Program,
    trial: Sample,
    reference: Sample,
    needed: Sequence[str],
    seed: int,
    settings: SearchSettings,
) -> Program:
    """The sum regrouped, if one layer's heads share out its terms; else the program as it is."""
    default = list(branches(program.answer))[-1][1]
    sums = [node for node in default.below() if isinstance(node, Op) and node.op == "+"]
    added = [term for term in sums[-1].args if not isinstance(term, Const)] if sums else []
    terms = [term.expr for term in added if isinstance(term, Variable)]
    if len(terms) < max(2, len(added)) or not all(map(seen_symbol, terms)):
        return program
    for layer in reversed(range(trial.model.cfg.n_layers)):
        here = [head for head in heads(trial.model, layer) if head in needed]
        shares = {head: _shares(head, terms, reference, seed) for head in here}
        groups: dict[tuple[str, ...], list[Expr]] = {}
        for index, term in enumerate(terms):
            owners = _owners({head: shares[head][index] for head in here}, settings)
            groups.setdefault(owners, []).append(term)
        groups = {sites: sorted(group, key=str) for sites, group in groups.items()}
        if () in groups:
            continue
        made = []
        listed = [term for sites in sorted(groups) for term in groups[sites]]
        names = {term: f"seen_{number}" for number, term in enumerate(listed, 1)}
        for number, sites in enumerate(sorted(groups), 1):
            group = groups[sites]
            if len(terms) <= settings.routed_terms:
                group = [_routed(term, names[term], sites, trial, seed) for term in group]
            made.append(Variable(f"group_{number}", sum(group[1:], group[0]), sites))
        rest = [term for term in sums[-1].args if isinstance(term, Const)]
        return substitute(program, {sums[-1]: sum([*made[1:], *rest], made[0])})
    return program


def _shares(head: str, terms: Sequence[Expr], sample: Sample, seed: int) -> list[float]:
    """The share of each term's change that the answer follows when the head is patched."""
    generator = torch.Generator().manual_seed(seed)
    donors = used.donors(sample, sample.live(head), [POSITION], generator)
    patch = overwrite(head, sample.read(head)[0].flatten(0, 1)[donors], sample.live(head))
    both = torch.stack([sample.answer([patch]), sample.answers])[:, sample.scored]
    codes, index = both.unique(return_inverse=True)
    numbers = numeric_answers([str(sample.codes.decode(code)) for code in codes.tolist()])[1]
    after, before = both.new_tensor(numbers)[index]
    values = [sample.values(term).double() for term in terms]
    changes = [value.flatten()[donors] - value for value in values]
    columns = torch.stack(changes, -1)[sample.scored]
    usable = ~(after - before + columns.sum(1)).isnan()
    fitted = torch.linalg.pinv(columns[usable]) @ (after - before)[usable]
    return fitted.tolist()


def _owners(shares: dict[str, float], settings: SearchSettings) -> tuple[str, ...]:
    """The heads that carry a term between them, or none if most of it goes by other ways."""
    owners = tuple(head for head, share in shares.items() if share >= settings.head_carries)
    return owners if sum(shares[head] for head in owners) >= settings.heads_carry else ()


def _routed(term: Expr, name: str, into: Sequence[str], sample: Sample, seed: int) -> Expr:
    tick()
    symbol = seen_symbol(term)
    if symbol is None or not (pair := used.twins(sample, symbol, seed)):
        return term
    route = routes.find(sample.model, pair[0].data, pair[1].data, into, seed=seed)
    if not route.edges or route.score < USED:
        return term
    edges = [(e.sender, "answer" if e.at_answer else e.at, e.receiver) for e in route.edges]
    return Variable(name, term, route=tuple(edges))
