"""Prune, read the parts, write the answers' formula, place its lines, and retry if they fail."""

from collections.abc import Iterator

from circuits.language.expr import Const, Expr
from circuits.language.gathers import Gather
from circuits.language.program import Program
from circuits.language.variables import Variable
from circuits.program.lines import inputs
from circuits.program.outcome import MATCH, PARTLY
from circuits.program.sample import Sample
from circuits.program.search.judging import shortfall
from circuits.program.search.placing import FAR, Attempt, Placing
from circuits.program.search.pool import FAMILIES, bare, length
from circuits.program.search.pruning import Pruning
from circuits.program.search.reading import Reading
from circuits.program.search.settings import SearchSettings
from circuits.program.search.writing import Writer
from circuits.rules.alphabet import Alphabet

_HARDLY = 0.25  # a score in the test `used`


class Search:
    """The search on `sample`, whose first rows serve for experiments on the model.

    It can be stopped at any time, and `best` is then the best program so far.
    """

    def __init__(self, sample: Sample, seed: int, settings: SearchSettings) -> None:
        self.sample, self.settings, alphabet = sample, settings, Alphabet(sample.data)
        self.pruning = Pruning(sample.first(settings.trial_tokens), sample, alphabet, settings)
        self.reading = Reading(sample, alphabet, self.pruning, settings)
        self.writer = Writer(sample, alphabet, settings)
        self.placing = Placing(self.writer, self.reading, seed)
        self.attempts = [self._draft(Const(self.writer.commonest))]

    @property
    def best(self) -> Program:
        """Of those that match about as well as any, the nearest to passing."""
        least = max(attempt.match for attempt in self.attempts) - self.settings.match_slack
        near = [attempt for attempt in self.attempts if attempt.match >= least]
        return min(near, key=self.placing.distance).program

    def steps(self) -> Iterator[None]:
        """Does the work, and yields after each step of it."""
        self.pruning.prune()
        tried: set[Expr] = set()
        for number in range(self.settings.attempts):
            yield
            # The second forgets what each variable explains, and is simply the shortest.
            if number != 1:
                self.reading.barred |= self._weakest(self.attempts[-1])
                self.reading.read()
            draft = self._next(tried, by_length=number == 1)
            most = max(attempt.match for attempt in self.attempts)
            if draft is not None and draft.match >= most - self.settings.match_slack:
                tried.add(bare(draft.program.answer))
                self._place(draft)
            elif number > 1:
                return
            nearest = min(attempt.shortfall for attempt in self.attempts)
            if not nearest:
                return self._divide()
            if number and (nearest > FAR or max(one.match for one in self.attempts) < MATCH):
                return

    def drop_patches(self) -> None:
        """Where no formula matches, a variable that the model hardly uses only pads the match."""
        names = {variable.name for variable in self.best.variables}
        own = {v: offer.price for v, offer in self.reading.pool.items() if v.name in names}
        if not own or max(attempt.match for attempt in self.attempts) >= MATCH:
            return
        outcomes = self.placing.outcomes(self.best)
        patches = {o.line for o in outcomes if o.test == "used" and (o.score or 0) < _HARDLY}
        # One that is used stays whatever it reads, and a step without a site goes with its inputs.
        kept: dict[Expr, float] = {
            variable: price
            for variable, price in own.items()
            if not any(isinstance(v, Variable) and v.name in patches for v in inputs(variable))
        }
        if len(kept) < len(own):
            draft = self._draft(self.writer.answer(kept))
            self.attempts.clear()
            self._place(draft)

    def _divide(self) -> None:
        """Heads that hold one count between them may each count their own symbols."""
        passed, needed = self.attempts[-1], set(self.pruning.needed)
        gathered = [(v, v.expr) for v in passed.program.variables]
        counts = [v for v, expr in gathered if isinstance(expr, Gather) and expr.how == "count"]
        if any(len(needed & set(variable.sites)) > 1 for variable in counts):
            offers = self.reading.pool.items()
            terms: dict[Expr, float] = {v: o.price for v, o in offers if o.family == "counts"}
            draft = self._draft(self.writer.answer(terms))
            if draft.match >= passed.match - self.settings.site_slack:
                divided = next(self.placing.attempts(draft.program, revise=False))
                if not divided.shortfall and any(v.route for v in divided.program.variables):
                    self.attempts[-1] = divided

    def _place(self, draft: Attempt) -> None:
        self.attempts.append(draft)
        if self.writer.merit(draft.program) >= PARTLY / 2:  # No site would bear out a worse one.
            for placed in self.placing.attempts(draft.program, revise=draft.match >= MATCH):
                self.attempts[-1] = placed

    def _draft(self, answer: Expr) -> Attempt:
        program = self.writer.program(answer)
        return Attempt(program, self.writer.match(program))

    def _next(self, tried: set[Expr], by_length: bool) -> Attempt | None:
        """The cheapest new formula. A greedy search may do better on a part of the pool."""
        pool = self.reading.pool
        prices: dict[Expr, float] = {
            variable: length(variable.expr) / 3 + offer.price / 10 if by_length else offer.price
            for variable, offer in pool.items()
        }
        families = [{v for v, offer in pool.items() if offer.core}, set(pool)]
        families += [{v for v in pool if pool[v].family == name} for name in FAMILIES]
        answers = []
        for family in [family for family in families if family] or [set()]:
            answer = self.writer.answer({v: prices[v] for v in pool if v in family})
            answers += [] if bare(answer) in tried else [answer]
            if answers and self.writer.cost(answer, prices) < -self.settings.good_formula:
                break
        best = min(answers, key=lambda answer: self.writer.cost(answer, prices), default=None)
        return None if best is None else self._draft(best)

    def _weakest(self, attempt: Attempt) -> set[Expr]:
        """What the variable that fails worst gathers; of equals, the dearest's."""
        outcomes = attempt.measured.outcomes if attempt.measured else ()
        names = {variable.name for variable in attempt.program.variables}
        pool = self.reading.pool
        own = [v for v in pool if v.name in names and v.sites]
        own.sort(key=lambda v: (shortfall(o for o in outcomes if o.line == v.name), pool[v].price))
        return {bare(variable) for variable in own[-1:]}
