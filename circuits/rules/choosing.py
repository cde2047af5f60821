"""Choose which of a head's descriptions to state, for one kind of query."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from operator import or_

import torch
from jaxtyping import Float
from torch import Tensor

from circuits import ablate, force, where
from circuits.data import Data
from circuits.engine.runs import run
from circuits.language import patterns
from circuits.model import Adapter
from circuits.model.checks import working
from circuits.model.sites import Site, parse_head
from circuits.rules.describing import Describer
from circuits.rules.finding import FITS, LEAST_COVERAGE, SAME_OUTPUT, SOME_ATTENTION, Finding
from circuits.rules.fitting import Candidate, Fit, Some
from circuits.rules.queries import Kind
from circuits.where import Where

_MAX_CLAUSES, _MAX_SYMBOLS = 3, 32
_TIE = 0.02
_ON_TOP, _ROUGHLY = 0.8, 0.7  # for a soft rule that points, and for one that spreads
_EVEN = Candidate(force.uniform(), spreads=True)


class Recording:
    """One head on a sample: its attention, and what each key would write."""

    def __init__(self, adapter: Adapter, data: Data, name: str) -> None:
        self.model, self.name, self.data, (layer, index) = (
            adapter.model,
            name,
            data,
            parse_head(name),
        )
        sites = [Site(layer, index, part) for part in ("pattern", "v")]
        self.pattern, values = map(working, run(self.model, data, read=sites).activations.values())
        # Distances between outputs are the same after R as after W_O, and R is narrower.
        _, R = torch.linalg.qr(adapter.weights.outputs(layer).weight[index].T)
        self.written = adapter.clipped(values) @ R.T

    def without(self, source: str) -> Float[Tensor, "n pos pos"]:
        """Its attention when an earlier head's output comes from other inputs."""
        scrambled = ablate.resample(source, self.data)
        out = run(self.model, self.data, scrambled, read=f"{self.name}.pattern")
        return working(out.activations[f"{self.name}.pattern"])


class Choice:
    """For one head, from the queries of one kind, which are the describer's."""

    def __init__(
        self, head: Recording, describer: Describer, kind: Kind, earlier: Sequence[Finding]
    ) -> None:
        self.head, self.kind, self.cells = head, kind, describer.cells
        self.symbols = head.data.require_vocab().symbols
        self.by_symbol = {}
        if kind.bounds and len(self.symbols) <= _MAX_SYMBOLS:
            held = {symbol: head.data.holds(symbol)[self.cells] for symbol in self.symbols}
            self.by_symbol = {symbol: some for symbol, some in held.items() if some.any()}
        subsets, matches = list(self.by_symbol.values()), list(_matches(earlier))
        self.description = describer.describe(head.pattern, subsets, matches)
        self.observed = self.description.head
        self.even = self.observed.fit(_EVEN)
        self.several_keys = self.observed.visible.sum(1) > 1  # One key is even, whatever the head.

    def findings(self) -> list[Finding]:
        """One finding; or up to three rules, each for the symbols that it fits, and the rest."""
        queries = self.kind.queries
        if self.even.share(self.several_keys) >= FITS:
            return [self._best(queries, [])[0]]
        fits = [*self.description.named, self.even]
        simple = [fit for fit in fits if not fit.candidate.last_resort]
        whole, by_whole = self._best(queries, simple)
        clauses, left, by_clauses = [], list(self.by_symbol), 0.0
        for _ in range(_MAX_CLAUSES):
            groups = [[s for s in left if fit.share(self.by_symbol[s]) >= FITS] for fit in simple]
            if not (group := max(groups, key=len)):
                break
            rivals = [fit for fit, other in zip(simple, groups, strict=True) if other == group]
            clause, explained = self._best(self.kind.holding(group, self.symbols), rivals)
            if clause.rule is None:
                break
            clauses.append(clause)
            by_clauses += explained
            left = [symbol for symbol in left if symbol not in group]
        if not clauses and whole.rule is None:
            return [self._best(queries, [*fits, *self._composed])[0]]
        if not clauses and whole.soft:
            return [self._best(queries, [*simple, *self._composed])[0]]
        if not clauses or by_clauses < by_whole - _TIE * len(self.cells.rows):
            return [whole]
        if left:
            clauses.append(
                self._best(self.kind.holding(left, self.symbols), [*simple, *self._composed])[0]
            )
        return clauses

    @cached_property
    def _composed(self) -> list[Fit]:
        """Keys that are at the same positions for every query are named by those."""
        fits, first = [], self.head.data.first[self.cells.rows]
        for fit in self.description.keys:
            chosen = self.observed.weights(fit.rule) > 0
            if chosen.any() and (chosen == chosen[0]).all() and (first == first[0]).all():
                places = where.position(*(chosen[0].nonzero()[:, 0] - first[0]).tolist())
                fit = self.observed.fit(replace(fit.candidate, rule=force.to(places)))
            fits.append(fit)
        return fits

    def _best(self, queries: Where, fits: Sequence[Fit]) -> tuple[Finding, float]:
        """The rule that explains the most attention, or among near ties the simplest; and that
        attention, summed over the queries.
        """
        some, name = queries.mask(self.head.data)[self.cells], self.head.name
        if (share := self.even.share(some & self.several_keys)) >= FITS:
            return Finding(name, queries, self.even.rule, share, even=True), share * int(some.sum())

        ranked = []
        for fit in fits:
            share = fit.share(some & self.several_keys if fit is self.even else some)
            coverage = fit.coverage(some)
            if share < SOME_ATTENTION or coverage < LEAST_COVERAGE:
                continue
            # Attention may spread over keys that all hold the same value.
            output_fit = self._output_fit(fit, some)
            firm = share >= FITS or (output_fit >= SAME_OUTPUT and coverage > 0.9)
            if fit.candidate.spreads:
                soft = share >= _ROUGHLY
            else:
                soft = fit.top_share(some) >= _ON_TOP and coverage > 0.5
            # If the output fit is negative, the head's mean output is truer than the rule's.
            soft = soft and not fit.candidate.must_be_firm and not output_fit < 0
            holds = (firm or soft) and self.observed.supports(fit, some)
            if holds and self._follows_its_source(fit, some):
                finding = Finding(name, queries, fit.rule, share, output_fit, soft=not firm)
                ranked.append((finding, share * coverage * int(some.sum())))
        near_top = max((explained for _, explained in ranked), default=0) - _TIE * int(some.sum())
        close = (choice for choice in ranked if choice[1] >= near_top)
        return next(close, (Finding(name, queries, None), 0.0))

    def _output_fit(self, fit: Fit, some: Some) -> float:
        """The share of the variance of the head's output that the rule's attention would give."""
        head = self.head
        forced = torch.zeros_like(head.pattern)
        forced[self.cells] = self.observed.weights(fit.rule)
        real, ours = (
            (pattern @ head.written)[self.cells][some] for pattern in (head.pattern, forced)
        )
        variance = float(real.var(0).sum()) if len(real) > 1 else 0.0
        error = float((ours - real).square().sum(-1)[fit.applies[some]].mean())
        return 1 - error / variance if variance > 1e-12 else math.nan

    def _follows_its_source(self, fit: Fit, some: Some) -> bool:
        """A match on what a head fetched must break down when that head fetches something else."""
        if (source := patterns.source(fit.rule.expr)) is None:
            return True
        scrambled = replace(
            self.observed, pattern=self.head.without(source[0].sites[0])[self.cells]
        )
        return scrambled.fit(fit.candidate).share(some) < fit.share(some) / 2


def _matches(earlier: Sequence[Finding]) -> Iterator[force.Rule]:
    """Compare one position's token with the token that an earlier head fetched to the other."""
    queries: dict[tuple[str, force.Rule], list[Where]] = {}
    for finding in earlier:
        vague = finding.rule == _EVEN.rule or finding.confines
        if finding.rule and not vague and finding.rule not in (force.SELF, force.SAME_TOKEN):
            queries.setdefault((finding.head, finding.rule), []).append(finding.queries)
    for (name, rule), places in queries.items():
        for side in ("key", "query"):
            yield force.match(name, rule, side, reduce(or_, places))
