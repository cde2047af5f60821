"""Choose which heads hold each variable, and the most that is true of their attention."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial

import torch

from circuits.language.attention import Attention, Keys, Within
from circuits.language.expr import key
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.program import Program
from circuits.language.tree import substitute
from circuits.language.variables import Attends, Variable
from circuits.model.sites import heads
from circuits.program import forcing
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import CARRYING, gathers
from circuits.program.sample import Sample
from circuits.program.search.settings import SearchSettings

_SELF = Keys(key(POSITION).eq(POSITION))
_PER_NAT = 0.05  # of the inputs; it tells apart two plans that both lose all of them


class Manner(IntEnum):
    """What is claimed of a head's attention, from the most to the least."""

    EXACT = 0  # its lines' keys, in equal shares
    EVEN = 1  # every key that it sees, in equal shares
    CONFINED = 2  # its lines' keys, in its own shares
    RESTING = 3  # also its own position and the special tokens
    BY_TOKENS = 4  # and those shares depend on the tokens


@dataclass(frozen=True)
class Role:
    """The names of a head's variables, and its manner."""

    holds: frozenset[str]
    manner: Manner


Plan = Mapping[str, Role]


class Attending:
    """A local search over plans for one layer, by how many inputs keep their answers under each."""

    def __init__(
        self,
        program: Program,
        layer: int,
        trial: Sample,
        reference: Sample,
        settings: SearchSettings,
    ) -> None:
        self.program, self.settings = program, settings
        self.trial, self.reference = trial, reference
        self.heads = list(heads(trial.model, layer))
        self.variables = [v for v in program.variables if set(v.sites) & set(self.heads)]
        self.every = frozenset(variable.name for variable in self.variables)
        self._clean = trial.logits([]).log_softmax(-1)
        self._losses: dict[Program, float] = {}

    def best(self, needed: Sequence[str]) -> Program:
        if not self.variables or any(v.route for v in self.program.variables):
            return self.program
        seen = {h: frozenset(v.name for v in self.variables if h in v.sites) for h in self.heads}
        starts = [seen, dict.fromkeys(self.heads, self.every)]
        starts.append({h: self.every if h in needed else seen[h] for h in self.heads})
        plans: list[Plan] = []
        for start in starts:
            for manner in Manner:
                plans.append({head: Role(start[head], manner) for head in self.heads})
                if self._loss(plans[-1]) <= self.settings.site_slack:
                    break
            if self._is_good(plan := min(plans, key=self._cost)):
                break
        for head in self.heads:
            if not self._is_good(plan):
                plan = min([plan, *self._changes(plan, head, seen[head])], key=self._cost)
        return self._stated(plan)

    def _changes(self, plan: Plan, head: str, seen: frozenset[str]) -> Iterator[Plan]:
        own = plan[head]
        roles = [replace(own, manner=manner) for manner in Manner if own.holds]
        roles += [replace(own, holds=holds) for holds in (frozenset(), seen, self.every)]
        for role in roles:
            changed = {**plan, head: role}
            if frozenset().union(*(other.holds for other in changed.values())) == self.every:
                yield changed

    def _is_good(self, plan: Plan) -> bool:
        return self._loss(plan) <= 1 - self.settings.good_site

    def _cost(self, plan: Plan) -> float:
        manners = [role.manner for role in plan.values() if role.holds]
        return self._loss(plan) + self.settings.site_slack * sum(manners) / len(manners)

    def _loss(self, plan: Plan) -> float:
        """As in the test `whole`, for this layer's heads alone."""
        if (program := self._stated(plan)) not in self._losses:
            trial, hypothesis = self.trial, Hypothesis(program, self.trial, self.reference)
            working = [head for head in self.heads if plan[head].holds]
            given = [
                edit
                for head in self.heads
                for edit in hypothesis.keeping(head, partial(hypothesis.idle_cells, head))
            ]
            given += [edit for head in working for edit in forcing.head_inputs(hypothesis, head)]
            forced = [edit for head in working for edit in forcing.attention(hypothesis, head)]
            runs = [trial.logits(edits) for edits in (given, given + forced)[: 1 + bool(forced)]]
            lost = torch.stack([trial.differs(trial.named(run)).any(1) for run in runs]).any(0)
            nats = (
                (self._clean.exp() * (self._clean - runs[-1].log_softmax(-1))).nan_to_num().sum(-1)
            )
            self._losses[program] = float(lost.double().mean() + _PER_NAT * nats.mean().tanh())
        return self._losses[program]

    def _stated(self, plan: Plan) -> Program:
        changed = {}
        for variable in self.variables:
            sites = tuple(head for head in self.heads if variable.name in plan[head].holds)
            claims = tuple(
                Attends(head, rule, variable.where)
                for head in sites
                for rule in self._rules(variable, plan[head])
            )
            changed[variable] = replace(variable, sites=sites, attention=claims)
        return substitute(self.program, changed)

    def _rules(self, variable: Variable, role: Role) -> list[Attention]:
        if role.manner == Manner.EXACT:
            return [gather.keys for gather in gathers(variable.expr)]
        if role.manner < Manner.RESTING:
            return [Keys()] if role.manner == Manner.EVEN else []
        beside = [g for v in self.variables if v.name in role.holds for g in gathers(v.expr)]
        special = self.reference.alphabet.special
        keys = [*(gather.keys for gather in beside), _SELF]
        keys += [Keys(key(TOKEN).among(*special))] if special else []
        if role.manner == Manner.RESTING:
            return [Within(keys[0], tuple(dict.fromkeys(keys[1:])))]
        if Keys() in keys or any(gather.how not in CARRYING for gather in beside):
            keys = [Keys()]  # A count needs the other keys too.
        return [Within(keys[0], tuple(dict.fromkeys(keys[1:])), (TOKEN, key(TOKEN)))]
