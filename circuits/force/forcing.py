"""Interventions on attention patterns."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from circuits.data import Data
from circuits.engine.intervention import Context, Intervention, Plan, Reader
from circuits.errors import CircuitsError
from circuits.force.confining import Softmax, SoftmaxBatch
from circuits.force.named import within
from circuits.force.rule import Rule, as_rule
from circuits.language.attention import Within
from circuits.language.inputs import BY_TOKEN
from circuits.language.interpreter import AttentionBatch
from circuits.model import Adapter
from circuits.model.sites import Site, Sites, parse_head, parse_sites
from circuits.where import At, Where, as_where


def attention(
    heads: Sites, rule: Rule | At, at: At = None, fallback: Rule | At = None
) -> Intervention:
    """From the queries `at`, the heads attend as `rule` says.

    Where the rule finds no visible key, `fallback` is used, and the run reports how often in
    `fallback_rates`. Without a fallback, that is an error.

    >>> forced = force.attention("L1H3", force.priority("a", "BOS"), at="ANS")
    >>> run(model, data, forced).fallback_rates
    {'L1H3 from ANS': 0.0}
    """
    return _Force(_patterns(heads), as_where(at), as_rule(rule), _optional(fallback))


def block(heads: Sites, keys: At, at: At = None, fallback: Rule | At = None) -> Intervention:
    """From the queries `at`, the heads cannot attend to `keys`; the rest is renormalised.

    >>> force.block("L1H3", keys="a", at="ANS")
    L1H3.pattern at ANS: blocked from a
    """
    blocked = as_where(keys)
    return _Block(_patterns(heads), as_where(at), within(~blocked), _optional(fallback), blocked)


def _patterns(heads: Sites) -> tuple[Site, ...]:
    return tuple(Site(*parse_head(head), "pattern") for head in parse_sites(heads))


def _optional(rule: Rule | At) -> Rule | None:
    return None if rule is None else as_rule(rule)


@dataclass(frozen=True, eq=False, repr=False)
class _Force(Intervention):
    rule: Rule
    fallback: Rule | None

    any_rows = True

    @property
    def _rules(self) -> list[Rule]:
        return [self.rule] if self.fallback is None else [self.rule, self.fallback]

    @cached_property
    def _confines(self) -> bool:
        return any(isinstance(node, Within) for rule in self._rules for node in rule.walk())

    @property
    def choices(self) -> tuple[tuple[str, Where | None], ...]:
        return tuple(choice for rule in self._rules for choice in rule.choices)

    @property
    def on_lattice(self) -> bool:
        return all(keys and keys.reads <= BY_TOKEN for _, keys in self.choices)

    @property
    def tied_to_rows(self) -> bool:
        return any(rule.n_inputs for rule in self._rules)

    @property
    def pointwise(self) -> bool:
        return not self._confines

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        if sizes := {rule.n_inputs or len(data) for rule in self._rules} - {len(data)}:
            raise CircuitsError(f"There are {len(data):,} inputs, but patterns for {min(sizes):,}.")
        return [self._plan(site, data, reader.adapter) for site in self.sites]

    def _plan(self, site: Site, data: Data, adapter: Adapter) -> Plan:
        longest = data.longest
        adapter.attention(site.layer, longest)  # Measured now, and not in the middle of a pass.
        softmax = Softmax(adapter, site, longest, repr(self)) if self._confines else None

        def replace(natural: Tensor, context: Context) -> Tensor:
            visible = adapter.visible(site.layer, context.data, longest)
            head = context.data, context.rows, natural, visible
            batch = SoftmaxBatch(*head, softmax, context) if softmax else AttentionBatch(*head)
            weights = self.rule.pattern(batch)
            empty = ~weights.ne(0).any(-1) & context.chosen
            context.fell_back(empty)
            if self.fallback and empty.any():
                weights = torch.where(empty[..., None], self.fallback.pattern(batch), weights)
                empty = ~weights.ne(0).any(-1) & context.chosen
            if empty.any():
                row, query = empty.nonzero()[0].tolist()
                name = int(torch.arange(len(data))[context.rows][row])
                text = repr(data[name].texts()[0]) if data.vocab else name
                raise CircuitsError(
                    f"[{self}] leaves position {query} of input {text} with no key to attend to; "
                    "a causal model cannot see the future, nor a local layer past its window. "
                    "Narrow `at`, or give a fallback that always applies, such as force.UNCHANGED."
                )
            return weights

        return Plan(site, replace, needs=softmax.needs if softmax else ())

    def describe(self) -> str:
        return f"{self._action}; fallback: {self.fallback}" if self.fallback else self._action

    @property
    def _action(self) -> str:
        return f"forced to {self.rule}"


@dataclass(frozen=True, eq=False, repr=False)
class _Block(_Force):
    keys: Where

    overwrites = False

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        plans = super().plans(data, reader)
        if not self.keys.mask(data).any():
            raise CircuitsError(f"[{self}] never fired: no input has {self.keys}.")
        return plans

    @property
    def _action(self) -> str:
        return f"blocked from {self.keys}"
