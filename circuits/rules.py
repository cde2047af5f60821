"""Find the simplest rule that fits each head's attention, and test it by forcing it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Bool
from torch import Tensor

from circuits import force, where
from circuits.data import Data, Inputs, Task
from circuits.errors import CircuitsError
from circuits.force.rule import AttentionBatch, Rule
from circuits.model import Adapter, Model
from circuits.model.checks import working
from circuits.runs import run
from circuits.sites import Site, heads, parse_head
from circuits.table import number
from circuits.vocab import Vocab
from circuits.where import Where

__all__ = ["Finding", "discover"]

FITS = 0.85  # of the attention must go where the rule says
SAME_OUTPUT = 0.98  # or this much of the output's variance must be explained,
SOME_ATTENTION = 0.25  # with at least this much of the attention
HARMLESS = 0.02  # the accuracy that forcing a rule may cost
_MIN_ROWS, _MAX_CLAUSES, _MAX_CELLS = 20, 3, 2_000_000


@dataclass(frozen=True, repr=False)
class Finding:
    """What one head attends to from some queries. `rule` is None if no rule fits.

    `fit` is the share of attention that goes where the rule says, on the queries for which it
    finds a key. `output_fit` is the share of the head's output variance that it explains there.
    `accuracy` is with the rule forced on fresh inputs, leaving the other queries unchanged.
    """

    head: str
    queries: Where
    rule: Rule | None
    fit: float = math.nan
    output_fit: float = math.nan
    accuracy: float = math.nan
    baseline: float = math.nan
    fallback_rate: float = math.nan
    even: bool = False
    method: Mapping[str, Any] | None = None

    @property
    def survives(self) -> bool:
        return self.accuracy >= self.baseline - HARMLESS

    def __repr__(self) -> str:
        if self.rule is None:
            return f"from {self.queries}: no rule fits" + "; attention is nearly even" * self.even
        seen = " if seen" if self.fallback_rate > 0.01 else ""
        output = f", output fit {self.output_fit:.3f}" if self.fit < FITS else ""
        return (
            f"from {self.queries}: attends to {self.rule}{seen}; fit {self.fit:.3f}{output}; "
            f"forced, accuracy {number(self.accuracy)}"
            + (
                ""
                if self.survives
                else f" (from {number(self.baseline)}), so the rest of its attention matters"
            )
        )

    def to_json(self) -> dict[str, Any]:
        names = ("fit", "output_fit", "accuracy", "baseline", "fallback_rate")
        numbers = {n: None if math.isnan(v := getattr(self, n)) else v for n in names}
        rule = self.rule and str(self.rule)
        trees = {"queries": self.queries.to_json(), "rule": self.rule and self.rule.to_json()}
        texts = {"queries": str(self.queries), "rule": rule}
        return {**texts, **numbers, "method": self.method, "trees": trees}


def discover(
    model: Model, task: Task | Inputs, n: int = 2000, seed: int = 0, of: Sequence[str] | None = None
) -> dict[str, list[Finding]]:
    """For each head, findings from the symbol queries and from the answer position.

    The last layer is searched at the answer position only: its other queries reach no answer.
    Given inputs in place of a task, it fits on half of them and tests on the others; without
    answers, the model's own stand in.

    >>> built, _ = models.load("unique-count-built")
    >>> rules.discover(built, data, of=["L1H0"])["L1H0"][0].rule
    <b, else BOS>
    """
    data, fresh = _two_samples(model, task, n, seed)
    baseline, found = run(model, fresh).accuracy, {}
    for name in heads(model) if of is None else of:
        head = _Head(model, data, name)
        findings = list(head.from_symbols()) if head.layer < model.cfg.n_layers - 1 else []
        findings.append(head.from_answer())
        found[name] = [_tested(model, fresh, baseline, each, data) for each in findings]
    return found


def _two_samples(model: Model, source: Task | Inputs, n: int, seed: int) -> tuple[Data, Data]:
    if isinstance(source, Task):
        n = max(1, min(n, _MAX_CELLS // source.sample(1).tokens.shape[1] ** 2))
        return source.sample(n, seed=seed), source.sample(n, seed=seed + 1)
    adapter = Adapter(model)
    data = adapter.prepare(source)
    if len(data) < 2:
        raise CircuitsError(
            "Rules are fitted and tested on different inputs, so need at least two."
        )
    if data.vocab is None:
        data = replace(data, vocab=Vocab.numbered(adapter.cfg.d_vocab, adapter.n_outputs))
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(seed))
    n = max(1, min(n, len(data) // 2, _MAX_CELLS // data.tokens.shape[1] ** 2))
    data = data[order[: 2 * n]]
    if data.answers is None:
        data = replace(data, answers=run(model, data).predicted)
    return data[:n], data[n:]


def _tested(model: Model, fresh: Data, baseline: float, finding: Finding, fitted: Data) -> Finding:
    method = {"fitted on": fitted.describe(), "forced on": fresh.describe()}
    if finding.rule is None:
        return replace(finding, method=method)
    forced = force.attention(finding.head, finding.rule, finding.queries, force.UNCHANGED)
    out = run(model, fresh, forced)
    (rate,) = out.fallback_rates.values()
    return replace(
        finding, accuracy=out.accuracy, baseline=baseline, fallback_rate=rate, method=method
    )


@dataclass(frozen=True)
class _Score:
    """A candidate rule, query by query: each tensor is [n, pos]."""

    rule: Rule
    applies: Tensor
    overlap: Tensor
    error: Tensor
    must_always_apply: bool

    def fit(self, rows: Bool[Tensor, "n pos"]) -> float:
        used = rows & self.applies
        if used.sum() < _MIN_ROWS or (self.must_always_apply and not self.applies[rows].all()):
            return 0.0
        return float(self.overlap[used].mean())


class _Head:
    """One head's attention on a sample, and the search over it."""

    def __init__(self, model: Model, data: Data, name: str) -> None:
        self.name, self.data, (self.layer, index) = name, data, parse_head(name)
        sites = [Site(self.layer, index, part) for part in ("pattern", "v")]
        self.pattern, values = map(working, run(model, data, read=sites).activations.values())
        adapter = Adapter(model)
        self.written = adapter.clipped(values) @ adapter.weights.outputs(self.layer).weight[index]
        self.output = self.pattern @ self.written
        self.batch = AttentionBatch(
            data, slice(None), self.pattern, adapter.visible(self.layer, data, data.longest)
        )
        self.names = [
            data.require_vocab().tokens[i] for i in data.tokens[data.unpadded].unique().tolist()
        ]
        keys = torch.stack([data.holds(name) for name in self.names], -1).to(self.pattern)
        self.mass, self.seen = self.pattern @ keys, self.batch.visible.to(keys) @ keys > 0

    def from_answer(self) -> Finding:
        rows = where.ANSWER.mask(self.data)
        final = self.data.tokens[rows].unique().tolist()
        queries = where.token(self.data.require_vocab().tokens[final[0]])
        if not queries.mask(self.data).equal(rows):
            queries = where.ANSWER
        return self._best(queries, self._candidates(rows, [rows]))

    def from_symbols(self) -> Iterator[Finding]:
        """Up to three rules, each for the symbols that it fits, most symbols first."""
        inner = ~where.ANSWER.mask(self.data)
        symbols = [s for s in self.data.require_vocab().symbols if s in self.names]
        rows = {symbol: self.data.holds(symbol) & inner for symbol in symbols}
        if not symbols or not (everywhere := self.data.holds(symbols) & inner).any():
            return
        rows = {symbol: its for symbol, its in rows.items() if its.any()}
        symbols = list(rows)
        candidates = self._candidates(everywhere, list(rows.values()))
        left = list(symbols)
        for _ in range(0 if self._even(everywhere) else _MAX_CLAUSES):
            fitted = [[s for s in left if c.fit(rows[s]) >= FITS] for c in candidates]
            if not (group := max(fitted, key=len)):
                break
            rivals = [c for c, its in zip(candidates, fitted, strict=True) if its == group]
            yield self._best(self._queries(group), rivals)
            left = [symbol for symbol in left if symbol not in group]
        if left:
            yield self._best(self._queries(left), [])

    def _queries(self, group: Sequence[str]) -> Where:
        others = [s for s in self.data.require_vocab().symbols if s not in group]
        queries = where.symbol(but=others) if len(others) < len(group) else where.token(*group)
        return (
            queries & ~where.ANSWER if (queries & where.ANSWER).mask(self.data).any() else queries
        )

    def _even(self, rows: Bool[Tensor, "n pos"]) -> bool:
        return self._score(force.uniform()).fit(rows) >= FITS

    def _best(self, queries: Where, candidates: Sequence[_Score]) -> Finding:
        """The rule that explains the most attention; among near ties, the simplest."""
        rows = queries.mask(self.data)
        if self._even(rows):
            return Finding(self.name, queries, None, even=True)
        variance = float(self.output[rows].var(0).sum())
        ranked = []
        for each in candidates:
            fit, coverage = each.fit(rows), float(each.applies[rows].double().mean())
            error = float(each.error[rows & each.applies].mean())
            output_fit = 1 - error / variance if variance > 1e-12 else math.nan
            # Attention may spread over keys that all hold the same value.
            equivalent = output_fit >= SAME_OUTPUT and fit >= SOME_ATTENTION and coverage > 0.9
            if fit >= FITS or equivalent:
                ranked.append(
                    (fit * coverage, Finding(self.name, queries, each.rule, fit, output_fit))
                )
        top = max((explained for explained, _ in ranked), default=0.0)
        close = (finding for explained, finding in ranked if explained >= top - 0.02)
        return next(close, Finding(self.name, queries, None))

    def _candidates(self, rows: Tensor, subsets: Sequence[Tensor]) -> list[_Score]:
        """Simplest first. The tokens worth trying are read off the attention itself."""
        lists = dict.fromkeys(
            found for part in (rows, *subsets) for found in self._priorities(part)
        )
        named = [self._score(force.priority(*each), len(each)) for each in sorted(lists, key=len)]
        rules = [force.SELF, force.PREVIOUS, force.SAME_TOKEN, force.AFTER_SAME_TOKEN]
        attracts = dict(zip(self.names, self._mass_when_seen(rows).tolist(), strict=True))
        symbols = self.data.require_vocab().symbols
        shunned = [s for s in symbols if attracts.get(s, 0) < 0.01]
        sets = [where.symbol()]
        if 0 < len(shunned) < len(symbols):
            liked = [s for s in symbols if s not in shunned]
            sets.append(
                where.symbol(but=shunned) if len(shunned) < len(liked) else where.token(*liked)
            )
        rules += [form(keys) for keys in sets for form in (force.last, force.first, force.uniform)]
        return named + [self._score(rule) for rule in rules]

    def _priorities(self, rows: Tensor) -> list[tuple[str, ...]]:
        """The favourite token, and a list of up to three if it leaves no query without a key."""
        chain: list[str] = []
        while rows.any() and len(chain) < 3:
            share, best = self._mass_when_seen(rows).max(0)
            if share < FITS:
                break
            chain.append(self.names[best])
            rows = rows & ~self.seen[..., best]
        return [tuple(chain[:1])] * bool(chain) + [tuple(chain)] * (
            len(chain) > 1 and not rows.any()
        )

    def _mass_when_seen(self, rows: Tensor) -> Tensor:
        return self.mass[rows].sum(0) / self.seen[rows].sum(0).clamp(min=1)

    def _score(self, rule: Rule, tokens_named: int = 0) -> _Score:
        wanted = rule.pattern(self.batch)
        # A rule that names tokens does not say which copy, so any copy agrees with it.
        overlap = (
            self.pattern * (wanted > 0) if tokens_named else torch.minimum(self.pattern, wanted)
        )
        error = (wanted @ self.written - self.output).square().sum(-1)
        return _Score(rule, wanted.any(-1), overlap.sum(-1), error, tokens_named > 1)
