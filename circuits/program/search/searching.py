"""Propose programs, test each on inputs of the search's own, and learn from what fails."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, product

import torch

from circuits.program import evidence, interchange
from circuits.program.interpreter import NONE
from circuits.program.program import Program
from circuits.program.rewriting import branches
from circuits.program.sample import Sample
from circuits.program.search import defaults, naming, pruning
from circuits.program.search.alphabet import Alphabet
from circuits.program.search.clock import Clock
from circuits.program.search.grounding import Grounding
from circuits.program.search.offers import offers
from circuits.program.search.pool import Offer, Pool, cost, read
from circuits.program.search.readout import Readout
from circuits.program.syntax import NAME, TOKEN, Const, Expr
from circuits.program.variables import Variable

LONGEST = 3700  # characters of a printed program, which leaves room for a heading in 4,000
ATTEMPTS = 4
_TRIAL_TOKENS = 5000
_SHORTER = 0.75  # of the inputs, by length, on which a readout is first fitted
_GOOD, _SLACK = 0.995, 0.02  # a match; and how much of it a more faithful program may lose
_PER_SIZE = 0.001  # of the match, that one more operation must gain


@dataclass(frozen=True)
class Attempt:
    program: Program
    match: float
    found: evidence.Evidence | None = None

    @property
    def merit(self) -> tuple[float, ...]:
        if self.found is None:
            return 0, self.match
        scores = [each.score or 0 for each in self.found.interchange.values()]
        return 1, -len(self.found.failures), min(scores, default=0) + self.found.forcing


class Search:
    """It sees only `sample`. Experiments on the model use the first rows of that."""

    def __init__(self, sample: Sample, clock: Clock, seed: int) -> None:
        self.sample, self.clock, self.seed = sample, clock, seed
        self.trial, self.alphabet = sample.first(_TRIAL_TOKENS), Alphabet(sample)
        self.needed = pruning.needed(self.trial, sample, clock)
        self.grounding = Grounding(self.trial, sample, self.needed, self.alphabet, clock, seed)

    def attempts(self) -> Iterator[Attempt]:
        """After a failed swap the readout is refitted; if that fails, a variable is barred."""
        pool = defaults.positions(self.alphabet)
        pool |= offers(self.trial, self.needed, self.alphabet, self.clock)
        unseen = defaults.unseen(self.alphabet)
        best, refitted = 0.0, None
        tried: set[Expr] = set()
        for _ in range(ATTEMPTS):
            answer = self._answer(pool, unseen) if refitted is None else refitted
            if answer in tried or (match := self._match(answer)) < best - _SLACK:
                return
            tried.add(answer)
            best = max(best, match)
            whole = unseen | pool
            program = _shortened(self.grounding.program(answer, whole, self._otherwise(answer)))
            match = self.sample.agreement(program.evaluate(self.sample.values))
            if match < evidence.MATCH or not self.clock.has_time():
                yield Attempt(program, match)
                return
            found = evidence.measure(program, self.trial, self.sample, self.seed, blame=False)
            yield Attempt(program, match, found)
            suspects = [each for each in program.variables if naming.bare(each) in whole]
            if not found.failures or not suspects or not self.clock.has_time():
                return
            weakest = min(suspects, key=lambda each: found.interchange[each.name].score or 0)
            score, refitted = found.interchange[weakest.name].score, None
            if score is not None and score < evidence.INTERCHANGE:
                refitted = self._refitted(program, weakest, whole)
                if refitted not in tried and self._match(refitted) >= best - _SLACK:
                    continue
            refitted = None
            for each in (pool, unseen):
                each.pop(naming.bare(weakest), None)

    def _match(self, answer: Expr) -> float:
        return self.sample.agreement(self.sample.values(answer))

    def _answer(self, pool: Pool, unseen: Pool) -> Expr:
        """From the heads' offers and the shorter inputs, unless more of either is better."""
        sample, lengths = self.sample, self.sample.data.lengths
        shorter = lengths <= lengths.double().quantile(_SHORTER)
        every, whole, found = torch.ones_like(shorter), unseen | pool, {}
        for offered, rows in product((pool, whole), [every] if shorter.all() else [shorter, every]):
            answer = Readout(offered, sample, rows, self.alphabet).fit(self.clock)
            wrong = float(sample.differs(sample.values(answer)).sum() / sample.scored.sum())
            found[answer] = self._match(answer) - wrong - _PER_SIZE * cost(answer, whole)
            if self._match(answer) >= _GOOD or not self.clock.has_time():
                break
        return max(found, key=found.__getitem__)

    def _refitted(self, program: Program, variable: Variable, pool: Pool) -> Expr:
        """A readout of the same variables that also fits the model's answers under swaps.

        On real inputs a variable may stand in for the token. Only a swap shows which is read.
        """
        trial, used = self.trial, read(naming.bare(program.answer), pool)
        named = {naming.bare(each): each for each in program.variables}
        sites, group = interchange.sharing(program, variable)
        _, endless = interchange.swaps(program, trial, variable, sites, group, self.seed)
        changes = [interchange.Swap({}, [])] * 2 + list(islice(endless, 1))
        both = trial.take(torch.arange(len(trial)).repeat(len(changes)))
        both.answers = torch.cat([trial.answer(each.edits) for each in changes])
        runs = [trial.values.given(each.values) for each in changes]
        values = {each: torch.cat([run(named.get(each, each)) for run in runs]) for each in used}
        both.values = both.values.given(values)
        offered = {TOKEN: Offer(0.0)} | {each: pool[each] for each in used}
        every = torch.ones(len(both), dtype=torch.bool)
        return Readout(offered, both, every, self.alphabet).fit(self.clock)

    def _otherwise(self, answer: Expr) -> str | None:
        """The commonest answer where the expression gives none, so that every position has one."""
        sample = self.sample
        missing = sample.values(answer) == NONE
        if answer.type != NAME or all(isinstance(e, Const) for _, e in branches(answer)):
            return None
        cells = sample.scored & missing if (sample.scored & missing).any() else sample.scored
        return str(sample.codes.decode(float(sample.answers[cells].mode().values)))


def _shortened(program: Program) -> Program:
    """Give up the lines that were added last, and then the default, until it is short enough."""
    while len(program.source()) > LONGEST and program.answer.parts:
        lines = list(branches(program.answer))
        rest = program.answer.parts[2] if len(lines) > 1 else Const(program.otherwise or ())
        program = replace(program, answer=rest)
    return program
