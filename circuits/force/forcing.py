"""Interventions on attention patterns."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from circuits.data import Data
from circuits.engine.intervention import Context, Intervention, Plan, Reader
from circuits.errors import CircuitsError
from circuits.force.rule import Rule, as_rule
from circuits.language.inputs import BY_TOKEN
from circuits.language.interpreter import AttentionBatch
from circuits.model import Adapter
from circuits.model.checks import tolerance
from circuits.model.scoring import Scorer
from circuits.model.sites import Site, Sites, parse_head, parse_sites
from circuits.where import At, Where, as_where

Weigher = Callable[[AttentionBatch, Context], Tensor]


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
    return _Force(_patterns(heads), as_where(at), _optional(fallback), as_rule(rule))


def block(heads: Sites, keys: At, at: At = None, fallback: Rule | At = None) -> Intervention:
    """From the queries `at`, the heads cannot attend to `keys`; the rest is renormalised.

    >>> force.block("L1H3", keys="a", at="ANS")
    L1H3.pattern at ANS: blocked from a
    """
    return _Block(_patterns(heads), as_where(at), _optional(fallback), as_where(keys))


def _patterns(heads: Sites) -> tuple[Site, ...]:
    return tuple(Site(*parse_head(head), "pattern") for head in parse_sites(heads))


def _optional(rule: Rule | At) -> Rule | None:
    return None if rule is None else as_rule(rule)


@dataclass(frozen=True, eq=False, repr=False)
class _OnAttention(Intervention):
    any_rows = True

    fallback: Rule | None

    @abstractmethod
    def weigher(self, site: Site, data: Data, adapter: Adapter) -> Weigher:
        """What gives one head's weights on a batch, with rows of zeros where it finds no key."""

    def needs(self, site: Site, adapter: Adapter) -> tuple[Site, ...]:
        return ()

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        _check_size(self.fallback, data)
        return [self._plan(site, data, reader.adapter) for site in self.sites]

    def _plan(self, site: Site, data: Data, adapter: Adapter) -> Plan:
        weigh, longest = self.weigher(site, data, adapter), data.longest
        adapter.attention(site.layer, longest)  # Measured now, and not in the middle of a pass.

        def replace(natural: Tensor, context: Context) -> Tensor:
            visible = adapter.visible(site.layer, context.data, longest)
            batch = AttentionBatch(context.data, context.rows, natural, visible)
            weights = weigh(batch, context)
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

        return Plan(site, replace, needs=self.needs(site, adapter))

    def _with_fallback(self, text: str) -> str:
        return f"{text}; fallback: {self.fallback}" if self.fallback else text


@dataclass(frozen=True, eq=False, repr=False)
class _Force(_OnAttention):
    rule: Rule

    @property
    def choices(self) -> tuple[tuple[str, Where | None], ...]:
        return self.rule.choices + (self.fallback.choices if self.fallback else ())

    @property
    def on_lattice(self) -> bool:
        return all(keys and keys.reads <= BY_TOKEN for _, keys in self.choices)

    @property
    def tied_to_rows(self) -> bool:
        return any(rule and rule.n_inputs for rule in (self.rule, self.fallback))

    @property
    def pointwise(self) -> bool:
        return True

    def weigher(self, site: Site, data: Data, adapter: Adapter) -> Weigher:
        _check_size(self.rule, data)
        return lambda batch, context: self.rule.pattern(batch)

    def describe(self) -> str:
        return self._with_fallback(f"forced to {self.rule}")


@dataclass(frozen=True, eq=False, repr=False)
class _Block(_OnAttention):
    keys: Where

    overwrites = False

    def needs(self, site: Site, adapter: Adapter) -> tuple[Site, ...]:
        sites = (Site(site.layer, site.head, part) for part in "qk")
        return tuple(each for each in sites if each.hook in adapter.hook_dict)

    def weigher(self, site: Site, data: Data, adapter: Adapter) -> Weigher:
        if not adapter.softmax:
            raise CircuitsError(
                "This model's attention does not sum to one, so cannot be renormalised."
            )
        if not self.keys.mask(data).any():
            raise CircuitsError(f"[{self}] never fired: no input has {self.keys}.")
        sinks = adapter.attention(site.layer, data.longest).sinks
        scorer: Scorer | CircuitsError
        try:
            scorer = adapter.scorer(site.layer, data.longest)
        except CircuitsError as error:  # It matters only if some row turns out to be saturated.
            scorer = error

        def weigh(batch: AttentionBatch, context: Context) -> Tensor:
            allowed = batch.visible & ~self.keys.mask(batch.data)[:, None, :]
            kept, numbers = batch.natural * allowed, torch.finfo(batch.natural.dtype)
            total = kept.sum(-1, keepdim=True)
            floor = numbers.tiny / numbers.eps
            if sinks:  # The sink's share is known only as what the keys leave.
                total = total + (1 - batch.natural.sum(-1, keepdim=True)).clamp(min=0)
                floor = 0.1
            faint = (total[..., 0] < floor) & allowed.any(-1) & context.chosen
            weights = torch.where(total > 0, kept / total, 0)
            if not faint.any():
                return weights
            if isinstance(scorer, CircuitsError):
                raise CircuitsError(f"[{self}] needs the scores of a saturated softmax. {scorer}")

            # The softmax has rounded the other keys away. Their scores still rank them,
            # provided that those scores are what made this pattern.
            q, k = (context.current[each] for each in self.needs(site, adapter))
            head, natural = site.head or 0, batch.natural.cpu()
            scores = scorer.scores(head, q, k, batch.data.positions.cpu())
            off = (scorer.softmax(head, scores, batch.visible.cpu()) - natural).abs().amax(-1)
            trusted = faint & (off < 10 * tolerance(adapter.dtype)).to(faint.device)
            recovered = scorer.softmax(head, scores, allowed.cpu()).to(weights)
            return torch.where(trusted[..., None], recovered, weights)

        return weigh

    def describe(self) -> str:
        return self._with_fallback(f"blocked from {self.keys}")


def _check_size(rule: Rule | None, data: Data) -> None:
    if rule and rule.n_inputs not in (None, len(data)):
        raise CircuitsError(f"There are {len(data):,} inputs, but patterns for {rule.n_inputs:,}.")
