"""Propose programs, test each on inputs of the search's own, and learn from what fails."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, product

import torch

from circuits.language.expr import Const, Expr, branches
from circuits.language.inputs import TOKEN
from circuits.language.program import Program
from circuits.language.values import NAME, NONE
from circuits.language.variables import Variable
from circuits.program import checking, used
from circuits.program.evidence import Evidence
from circuits.program.hypothesis import Hypothesis
from circuits.program.outcome import MATCH, USED
from circuits.program.sample import Sample
from circuits.program.search import defaults, naming, pruning
from circuits.program.search.clock import Clock
from circuits.program.search.grounding import Grounding
from circuits.program.search.offers import offers
from circuits.program.search.pool import Offer, Pool, cost, read
from circuits.program.search.readout import Readout
from circuits.program.search.settings import SearchSettings
from circuits.program.search.tokens import alphabet_of


@dataclass(frozen=True)
class Attempt:
    """A proposed program. One that matches too little, or comes too late, has no evidence."""

    program: Program
    match: float
    measured: Evidence | None = None

    @property
    def merit(self) -> tuple[float, ...]:
        if self.measured is None:
            return 0, self.match
        scores = [swaps.score or 0 for swaps in self.measured.interchange.values()]
        return 1, -len(self.measured.failures), min(scores, default=0) + self.measured.forcing


class Search:
    """The search for a program on `sample`, whose first rows serve for experiments on the model."""

    def __init__(self, sample: Sample, clock: Clock, seed: int, settings: SearchSettings) -> None:
        self.sample, self.clock, self.seed, self.settings = sample, clock, seed, settings
        self.trial = sample.first(settings.trial_tokens)
        self.alphabet = alphabet_of(sample, settings.order_agreement)
        self.needed = pruning.needed(self.trial, sample, clock, settings)
        self.grounding = Grounding(
            self.trial, sample, self.needed, self.alphabet, clock, seed, settings
        )

    def attempts(self) -> Iterator[Attempt]:
        """Programs in turn. After a failed swap, the readout is refitted or a variable barred."""
        settings = self.settings
        pool = defaults.positions(self.alphabet, settings)
        pool |= offers(self.trial, self.needed, self.alphabet, self.clock, settings)
        unseen = defaults.unseen(self.alphabet, settings)
        best, refitted = 0.0, None
        tried: set[Expr] = set()
        for _ in range(settings.attempts):
            answer = self._answer(pool, unseen) if refitted is None else refitted
            if answer in tried or (match := self._match(answer)) < best - settings.match_slack:
                return
            tried.add(answer)
            best = max(best, match)
            whole = unseen | pool
            program = self.grounding.program(answer, whole, self._otherwise(answer))
            program = _shortened(program, settings.longest_program)
            match = self.sample.agreement(program.evaluate(self.sample.values))
            if match < MATCH or not self.clock.has_time():
                yield Attempt(program, match)
                return
            measured = checking.measure(program, self.trial, self.sample, self.seed, blame=False)
            yield Attempt(program, match, measured)
            suspects = [v for v in program.variables if naming.bare(v) in whole]
            if not measured.failures or not suspects or not self.clock.has_time():
                return
            weakest = min(
                suspects,
                key=lambda v: (
                    v.name not in measured.failed,
                    measured.interchange[v.name].score or 0,
                ),
            )
            score, refitted = measured.interchange[weakest.name].score, None
            if score is not None and score < USED and weakest.sites:
                refitted = self._refitted(program, weakest, whole)
                if refitted not in tried and self._match(refitted) >= best - settings.match_slack:
                    continue
            refitted = None
            for candidates in (pool, unseen):
                candidates.pop(naming.bare(weakest), None)

    def _match(self, answer: Expr) -> float:
        return self.sample.agreement(self.sample.values(answer))

    def _answer(self, pool: Pool, unseen: Pool) -> Expr:
        """The best readout: of the heads' offers and the shorter inputs, unless more is better."""
        sample, settings, lengths = self.sample, self.settings, self.sample.data.lengths
        shorter = lengths <= lengths.double().quantile(settings.shorter_share)
        every, whole, merits = torch.ones_like(shorter), unseen | pool, {}
        for offered, rows in product((pool, whole), [every] if shorter.all() else [shorter, every]):
            answer = Readout(offered, sample, rows, self.alphabet, settings).fit(self.clock)
            wrong = float(sample.differs(sample.values(answer)).sum() / sample.scored.sum())
            price = settings.match_per_operation * cost(answer, whole)
            merits[answer] = self._match(answer) - wrong - price
            if self._match(answer) >= settings.good_match or not self.clock.has_time():
                break
        return max(merits, key=merits.__getitem__)

    def _refitted(self, program: Program, variable: Variable, pool: Pool) -> Expr:
        """A readout of the same variables that also fits the model's answers under swaps.

        On real inputs a variable may stand in for the token. Only a swap shows which is read.
        """
        trial, reads = self.trial, read(naming.bare(program.answer), pool)
        named = {naming.bare(v): v for v in program.variables}
        hypothesis = Hypothesis(program, trial, self.sample, self.seed)
        _, endless = used.settings(hypothesis, hypothesis.line(variable.name))
        changes = [used.Swap({}, [])] * 2 + list(islice(endless, 1))
        both = trial.take(torch.arange(len(trial)).repeat(len(changes)))
        both.answers = torch.cat([trial.answer(swap.edits) for swap in changes])
        runs = [trial.values.given(swap.values) for swap in changes]
        values = {expr: torch.cat([run(named.get(expr, expr)) for run in runs]) for expr in reads}
        both.values = both.values.given(values)
        offered = {TOKEN: Offer(0.0)} | {expr: pool[expr] for expr in reads}
        every = torch.ones(len(both), dtype=torch.bool)
        return Readout(offered, both, every, self.alphabet, self.settings).fit(self.clock)

    def _otherwise(self, answer: Expr) -> str | None:
        """The commonest answer where the expression gives none, so that every position has one."""
        sample = self.sample
        missing = sample.values(answer) == NONE
        if answer.type != NAME or all(isinstance(e, Const) for _, e in branches(answer)):
            return None
        cells = sample.scored & missing if (sample.scored & missing).any() else sample.scored
        return str(sample.codes.decode(float(sample.answers[cells].mode().values)))


def _shortened(program: Program, longest: int) -> Program:
    """The program within so many characters: its latest lines go first, and then its default."""
    while len(program.source()) > longest and program.answer.parts:
        lines = list(branches(program.answer))
        rest = program.answer.parts[2] if len(lines) > 1 else Const(program.otherwise or ())
        program = replace(program, answer=rest)
    return program
