"""Turn a formula into claims about the model, and revise those that fail their tests."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from circuits.language.expr import Expr
from circuits.language.functions import choose
from circuits.language.program import Program
from circuits.language.tree import Node, rewrite, substitute
from circuits.language.variables import Variable, is_head
from circuits.model.sites import heads
from circuits.program import checking
from circuits.program.evidence import Evidence
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import inputs, turn
from circuits.program.outcome import Outcome
from circuits.program.search import exceptions, narrowing, rewording, routing, siting, sums
from circuits.program.search.attending import Attending
from circuits.program.search.judging import shortfall
from circuits.program.search.reading import Reading
from circuits.program.search.writing import PAID, Writer

_GAIN = 0.01  # of the shortfall, for a revision to be kept
_MENDED = 0.25  # of the shortfall is left, at most
_DEARER = (64, 16, 2)  # times an operation's price, so that the shortest formula is tried first
_PER_COST = 20  # of shortfall
FAR = 1.5  # a shortfall from which no failure is nearer to passing than another


@dataclass(frozen=True)
class Attempt:
    """A proposed program. One that has not been placed and tested yet has no evidence."""

    program: Program
    match: float
    measured: Evidence | None = None

    @property
    def shortfall(self) -> float:
        return shortfall(self.measured.outcomes) if self.measured else float("inf")

    def failing(self, *tests: str) -> list[str]:
        """The lines that fall short in one of these tests."""
        outcomes = self.measured.outcomes if self.measured else ()
        short = {o.line for o in outcomes if o.test in tests and shortfall([o])}
        return [v.name for v in self.program.variables if v.name in short and v.sites]


class Placing:
    """Experiments run on the pruning's `trial`, with codes fitted on the writer's whole sample."""

    def __init__(self, writer: Writer, reading: Reading, seed: int) -> None:
        self.writer, self.reading, self.pruning, self.seed = writer, reading, reading.pruning, seed
        self.trial, self.sample, self.settings = self.pruning.trial, writer.sample, writer.settings
        self._tested: dict[Program, Attempt] = {}

    def attempts(self, draft: Program, revise: bool) -> Iterator[Attempt]:
        """Each is better than the one before."""
        yield (best := self._test(self._placed(draft)))
        revisions: list[Callable[[Attempt], Iterator[Program]]]
        revisions = [partial(self._split, draft), self._reworded, self._widened, self._merged]
        revisions += [self._fused, self._refitted]
        for revision in revisions if revise and draft.variables else ():
            for program in revision(best) if best.shortfall else ():
                if self._keeps_match(program, best):
                    attempt = self._test(program)
                    if self.distance(attempt) < self.distance(best, _GAIN):
                        yield (best := attempt)
                    if not best.shortfall:
                        break
        # An MLP's line adds a claim, so is kept if the program is then no worse.
        for options in (siting.inner_steps, siting.results):
            before, least = best, best.shortfall + _GAIN
            for program in filter(self._is_possible, options(before.program)):
                if not self._adds_lines(program, before):
                    continue
                if (attempt := self._test(program)).shortfall <= least:
                    yield (best := attempt)
                    if (least := attempt.shortfall - _GAIN) < 0 or before.shortfall > FAR:
                        break

    def outcomes(self, program: Program) -> Sequence[Outcome]:
        measured = self._test(program).measured
        return measured.outcomes if measured else ()

    def distance(self, attempt: Attempt, less: float = 0.0) -> tuple[bool, bool, float]:
        """How far it is from passing. Of programs that fail, a short one teaches more."""
        cost = self.writer.cost(attempt.program.answer, {})
        short = 0 if attempt.measured is None else min(FAR, attempt.shortfall)
        return attempt.measured is None, short > 0, short + _PER_COST * cost - less

    def _keeps_match(self, program: Program, before: Attempt) -> bool:
        return self.writer.match(program) >= before.match - self.settings.match_slack

    def _adds_lines(self, program: Program, before: Attempt) -> bool:
        """A quick look at the new lines alone, which spares testing the rest."""
        old = {v.name for v in before.program.variables if v.sites}
        hypothesis = self._hypothesis(program)
        new = [line for line in hypothesis.lines if line.name not in old]
        outcomes = (o for line in new for o in checking.of_line(hypothesis, line, {}))
        allowed = min(before.shortfall, 0.25)
        return all(shortfall([outcome]) <= allowed for outcome in outcomes)

    def _is_possible(self, program: Program) -> bool:
        hypothesis = self._hypothesis(program)
        return not any(next(hypothesis.obstacles(line), "") for line in hypothesis.lines)

    def _hypothesis(self, program: Program) -> Hypothesis:
        return Hypothesis(program, self.trial, self.sample, self.seed)

    def _test(self, program: Program) -> Attempt:
        if program not in self._tested:
            measured = checking.measure(program, self.trial, self.sample, self.seed, blame=False)
            self._tested[program] = Attempt(program, self.writer.match(program), measured)
        return self._tested[program]

    def _placed(self, draft: Program) -> Program:
        """With its variables' positions, heads and attention."""
        trial, sample = self.trial, self.sample
        needed, settings = self.pruning.needed, self.settings
        draft = replace(draft, mlps=tuple(part for part in needed if not is_head(part)))
        if not draft.variables:
            return siting.at_embedding(draft)
        if (grouped := sums.by_head(draft, trial, sample, needed, self.seed, settings)) != draft:
            return routing.completed(grouped, self._hypothesis, needed, settings)
        draft = siting.in_their_layers(draft, self._hypothesis, needed)
        program = narrowing.narrowed(draft, trial, self.writer.alphabet, self.pruning)
        program = narrowing.pinned(program, trial)
        if self.writer.match(program) < self.writer.match(draft) - settings.site_slack:
            program = draft
        for layer in range(sample.model.cfg.n_layers):
            program = Attending(program, layer, trial, sample, settings).best(needed)
        return program

    def _split(self, draft: Program, attempt: Attempt) -> Iterator[Program]:
        """Where the test `whole` fails, the last layer that the answer reads is read again."""
        read = [v for v in inputs(draft.answer) if isinstance(v, Variable)]
        if not read or not attempt.measured or attempt.measured.forcing >= self.settings.good_site:
            return
        layer = max(turn(variable.sites[0])[0] for variable in read)
        earlier: list[Expr] = [
            v for v in draft.variables if v.sites and turn(v.sites[0])[0] < layer
        ]
        hypothesis, known = self._hypothesis(attempt.program), set(self.reading.pool)
        if (there := exceptions.condition(hypothesis, self.writer.alphabet, earlier)) is None:
            return
        self.reading.heads(layer, there)
        prices: dict[Expr, float] = {
            v: o.price for v, o in self.reading.pool.items() if v not in known
        }
        other = self.writer.answer(prices, self.sample.only(self.sample.values(there)))
        last = {v: replace(v, where=v.where & ~there) for v in read if turn(v.sites[0])[0] == layer}
        split = self.writer.program(choose(there, other, substitute(draft.answer, last)))
        if self._keeps_match(split, attempt):
            yield self._placed(split)

    def _merged(self, attempt: Attempt) -> Iterator[Program]:
        program = _unplaced(attempt.program)
        if (merged := rewording.merged(program, attempt.failing("held", "used"))) != program:
            yield self._placed(merged)

    def _reworded(self, attempt: Attempt) -> Iterator[Program]:
        if failing := attempt.failing("used"):
            yield from rewording.other_orders(attempt.program, failing)
            yield from rewording.with_default(attempt.program)

    def _widened(self, attempt: Attempt) -> Iterator[Program]:
        """A variable that is not held or used may be shared with its layer's other heads."""
        program, model = attempt.program, self.sample.model
        for name in attempt.failing("held", "used"):
            variable = next(v for v in program.variables if v.name == name)
            layer = turn(variable.sites[0])[0]
            if variable.sites != (every := tuple(heads(model, layer))):
                program = substitute(program, {variable: replace(variable, sites=every)})
                attending = Attending(program, layer, self.trial, self.sample, self.settings)
                program = attending.best(self.pruning.needed)
        yield program

    def _fused(self, attempt: Attempt) -> Iterator[Program]:
        bare, writer = _unplaced(attempt.program), self.writer
        for fused in rewording.fusions(
            bare, attempt.failing("held", "used"), self.sample, writer.alphabet
        ):
            read = [new for v in inputs(bare.answer) for new in fused.get(v, [v])]
            draft = writer.program(writer.answer(_paid(read)))
            if self._keeps_match(draft, attempt):
                yield self._placed(draft)

    def _refitted(self, attempt: Attempt) -> Iterator[Program]:
        program = attempt.program
        failing, unmade = attempt.failing("used"), attempt.failing("made")
        if (swapped := rewording.swapped(self._hypothesis(program), failing, unmade)) is not None:
            prices = _paid(inputs(program.answer))
            for dearer in _DEARER:
                answer = self.writer.answer(prices, swapped, dearer)
                refitted = self.writer.program(answer, program.mlps)
                # What only makes a failure smaller is a patch.
                if self._keeps_match(refitted, attempt) and (
                    self._test(refitted).shortfall <= _MENDED * attempt.shortfall
                ):
                    yield refitted
                    return


def _paid(read: Iterable[Expr]) -> dict[Expr, float]:
    return {variable: PAID for variable in read if isinstance(variable, Variable)}


def _unplaced(program: Program) -> Program:
    def bare(_: Node, new: Node) -> Node:
        return replace(new, attention=()) if isinstance(new, Variable) else new

    return rewrite(program, bare)
