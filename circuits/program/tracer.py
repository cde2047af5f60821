"""Follow inputs through a model, by reading a program's variables from its activations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from circuits.data import Data, Inputs
from circuits.engine.runs import run
from circuits.errors import CircuitsError
from circuits.language.edge import EMBED
from circuits.language.expr import Expr
from circuits.language.program import Program
from circuits.language.prose import is_named
from circuits.language.values import NAME, NUMBER, classes, sortable
from circuits.language.variables import Variable
from circuits.model import Adapter, Model
from circuits.model.sites import weight_shapes
from circuits.program.checking import require_fit
from circuits.program.decompiler import FEWEST_INPUTS
from circuits.program.demand import demand
from circuits.program.dependence import links
from circuits.program.gauge import Gauge, Score
from circuits.program.held import held
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import ANSWER, Line, inputs, turn
from circuits.program.outcome import MATCH
from circuits.program.sample import Mask, Sample
from circuits.program.trace import MISREAD, MISUSED, RELIABLE, UNHELD, Course, Parting, Trace

_SCORED_SHARE, _FITTED_TOKENS, _SCORED_TOKENS = 0.3, 30_000, 10_000
_EXAMPLES_TRIED, _EXAMPLE_TOKENS, _EXAMPLE_LINKS = 20, 12, 7
_FEW = 200  # inputs
_CONTROLS = 5  # random steps, beside the one that sets a variable
_FEWEST_TO_BLAME, _TOLD = 10, 0.3  # answers that part; the R² with which a value tells that

Scores = dict[Gauge, tuple[Score, Score | None]]
"""Of the readings from the traced model, and of those where the model is sound."""


class Tracer:
    """Learns from some inputs how a model holds a program's variables, to trace any other.

    >>> from circuits.program import TOKEN, Program, key, name, seen, variable
    >>> model, task = models.planted({"L1H0": "a", "L1H1": "b"}, models.UniqueCount(2, 6), 2)
    >>> a = variable("a", seen(key(TOKEN).eq("a")), at="L1H0")
    >>> b = variable("b", seen(key(TOKEN).eq("b")), at="L1H1")
    >>> tracer = Tracer(Program(name(a + b, "#")), model, task.sample(2000))
    >>> broken, _ = models.planted({"L1H0": "a"}, task, 2)
    >>> tracer.trace(task.parse("aabbaa"), model=broken).parting.sites
    ('L1H1',)
    """

    def __init__(self, program: Program, model: Model, inputs: Inputs, seed: int = 0) -> None:
        sample = Sample.of(model, inputs)
        require_fit(program, sample)
        if len(sample) < FEWEST_INPUTS:
            raise CircuitsError(
                f"Too few distinct inputs: {len(sample)}. The variables' codes are fitted on "
                f"these, which takes at least {FEWEST_INPUTS}; a few hundred are better."
            )
        fitted, scored = sample.split(_SCORED_SHARE, seed)
        fitted, scored = fitted.first(_FITTED_TOKENS), scored.first(_SCORED_TOKENS)
        # Among few inputs, a value may occur on one alone, so none can be spared.
        if whole := sample.complete and len(sample) < _FEW:
            fitted = scored = sample
        self.program, self.model = program, model
        self.hypothesis = hypothesis = Hypothesis(program, scored, fitted, seed)
        wrong = {one: one.differs(program.evaluate(one.values)) for one in (fitted, scored)}
        follows = {one: ~cells.any(1, keepdim=True) for one, cells in wrong.items()}
        self._parted = wrong[scored].any(1)
        lines = sorted(hypothesis.lines, key=lambda line: min(map(turn, line.variable.sites)))
        self.gauges = [
            Gauge(hypothesis, line, follows)
            for line in lines
            if all(hypothesis.cells([line], one).any() for one in (fitted, scored))
        ]
        # A variable that is only roughly held cannot be why a model that mostly follows does not.
        self._failing = self.match < MATCH
        self._unheld = [
            gauge
            for gauge in self.gauges
            if gauge.best.holds_nothing or (self._failing and _is_rough(gauge))
        ]
        self._suspect = _telling(hypothesis, wrong[fitted])
        split = f"{len(fitted):,} inputs, and scored on {len(scored):,} others"
        used = f"and scored on all {len(sample):,} inputs" if whole else f"on {split}"
        self.method = {"kind": f"linear readers fitted {used}", "seed": seed}

    @property
    def match(self) -> float:
        """The share of the scored inputs on which every answer of the program is the model's."""
        return float((~self._parted).double().mean())

    def trace(
        self, input: Inputs | Sequence[str], at: int | None = None, model: Model | None = None
    ) -> Trace:
        """One input: a row of `Data`, its ids, or the names of all its tokens.

        It follows the answer `at` a position; by default the first on which model and program
        differ, or else the model's first mistake, or else the last. Another `model` of the same
        shape, such as an edited copy, is read by this one's codes.
        """
        model, reference = self.model if model is None else model, self.hypothesis.reference
        data = self._one(input, model)
        sample = reference.on(Sample.of(model, data).data, model)
        self.program.answers(sample.names(0))  # It refuses a token that it never saw.
        return self._follow(sample, _missed(model, data, sample), at)

    def example(self) -> Trace:
        """A short input that is answered by way of as many variables as any, for a picture."""
        sample = self.hypothesis.sample
        awkward = (sample.data.lengths - _EXAMPLE_TOKENS).abs() + self._parted * sample.data.longest

        def merit(cell: tuple[int, int]) -> tuple[int, ...]:
            found = links(self.program.answer, sample.values, *cell)
            kinds = {(link.sender, link.receiver) for link in found}
            return len(kinds), -abs(len(found) - _EXAMPLE_LINKS), min(cell[1], _EXAMPLE_TOKENS)

        rows = awkward.argsort(stable=True)[:_EXAMPLES_TRIED].tolist()
        cells = [
            (row, at) for row in rows for at in _positions(sample.scored[[row]])[:_EXAMPLE_TOKENS]
        ]
        row, at = max(cells, key=merit)
        return self._follow(sample.take(torch.tensor([row])), {}, at)

    def disagreements(self, most: int = 3) -> list[Trace]:
        """The shortest of the scored inputs on which model and program answer differently."""
        sample, rows = self.hypothesis.sample, self._parted.nonzero()[:, 0]
        rows = rows[sample.data.lengths[rows].argsort(stable=True)][:most]
        return [self._follow(sample.take(row[None]), {}, None) for row in rows]

    def _follow(self, sample: Sample, truth: dict[int, Any], at: int | None) -> Trace:
        ours = self.program.evaluate(sample.values)
        scored, parted = _positions(sample.scored), _positions(sample.differs(ours))
        if at is not None and at not in scored:
            raise CircuitsError(f"This input is answered at the positions {scored}, not at {at}.")
        at = [*parted, *truth, scored[-1]][0] if at is None else at

        needed, read = demand(self.program.answer, sample), dict[Expr, tuple[Tensor, Mask]]()
        for gauge in self.gauges:
            if (cells := gauge.legible(sample, needed[gauge.variable])).any():
                read[gauge.variable] = gauge.read(sample, cells), cells
        scores = self._scores(sample.model)
        shares = {
            gauge.variable: (own.right, None if sound is None else sound.right)
            for gauge, (own, sound) in scores.items()
        }
        variables = {
            v.name: Course(
                v.name,
                v.sites,
                _decoded(sample, sample.values(v), needed[v], v.type),
                _decoded(sample, *read[v], v.type) if v in read else {},
                *shares.get(v, ()),
            )
            for v in filter(is_named, self.program.variables)
        }
        expected, given = (
            _decoded(sample, codes, sample.scored) for codes in (ours, sample.answers)
        )
        return Trace(
            tuple(sample.names(0)),
            at,
            variables,
            Course(ANSWER, self.program.mlps or (), expected, given),
            truth,
            self._parting(sample, at, read, scores) if at in parted else None,
            tuple(links(self.program.answer, sample.values, 0, at)),
            self.method | ({} if sample.model is self.model else {"codes": "of another model"}),
            not self._is_familiar(sample, at),
        )

    def _scores(self, model: Model) -> Scores:
        if model is self.model:
            return {gauge: (gauge.score, gauge.when_sound) for gauge in self.gauges}
        twin = self.hypothesis.sample.on(self.hypothesis.sample.data, model)
        return {gauge: (gauge.score_on(twin), gauge.score) for gauge in self.gauges}

    def _one(self, input: Inputs | Sequence[str], model: Model) -> Data:
        vocab = self.hypothesis.reference.vocab
        if model is not self.model and weight_shapes(model) != weight_shapes(self.model):
            raise CircuitsError("That model has another shape, so these codes cannot read it.")
        if isinstance(input, str):
            raise CircuitsError("Give a list of tokens' names, or a row such as task.parse(text).")
        if isinstance(input, list | tuple) and not input:
            raise CircuitsError("An input without tokens has nothing to trace.")
        if isinstance(input, list | tuple) and any(isinstance(name, str) for name in input):
            if others := [name for name in input if not isinstance(name, str)]:
                raise CircuitsError(f"Among names, {others[0]!r} is none. Put it in quotes.")
            if strays := [name for name in input if name not in vocab.token_ids]:
                raise CircuitsError(f"The model has no token {strays[0]!r}.")
            input = torch.tensor([[vocab.token_ids[name] for name in input]])
        data = Adapter(model).prepare(input)
        if len(data) != 1:
            raise CircuitsError(f"A trace is of one input, not {len(data):,}. Use data[i].")
        if data.vocab is not None and data.vocab.tokens != vocab.tokens:
            raise CircuitsError("This input names its tokens otherwise than those of the codes.")
        return replace(data, vocab=vocab)

    def _parting(
        self, sample: Sample, at: int, read: dict[Expr, tuple[Tensor, Mask]], scores: Scores
    ) -> Parting | None:
        """The first variable that is misread in a way that matters, or is lost; or else one that
        was never held, or is misused.
        """
        followed = sample.only(torch.arange(sample.data.longest)[None] == at)
        needed = demand(self.program.answer, followed)
        gauges = [gauge for gauge in self.gauges if needed[gauge.variable].any()]
        for gauge in gauges:
            if gauge.variable in read:
                values = read[gauge.variable][0]
                cells = sortable(values) != sortable(sample.values(gauge.variable))
                cells &= needed[gauge.variable]
                if cells.any() and (parting := self._misread(gauge, sample, at, values, cells)):
                    return parting
            # All that reads a lost variable is misread too, so it must not wait for their turn.
            if sample.model is self.model:
                lost = self._failing and gauge in self._unheld
            else:
                lost = scores[gauge][0].right < RELIABLE <= gauge.score.right
            if lost:
                return _parting(gauge.line, UNHELD)
        if unheld := [gauge for gauge in gauges if gauge in self._unheld]:
            return _parting(unheld[0].line, UNHELD)
        if self._suspect is not None and sample.model is self.model:
            return _parting(self._suspect, MISUSED)
        return None

    def _misread(
        self, gauge: Gauge, sample: Sample, at: int, read: Tensor, cells: Mask
    ) -> Parting | None:
        """It matters if it changes the program's answer, or if setting it mends the model's."""

        def answer(taken: Mask) -> float:
            values = read.where(taken, sample.values(gauge.variable))
            return float(
                self.program.evaluate(sample.values.given({gauge.variable: values}))[0, at]
            )

        ours, as_read = answer(torch.zeros_like(cells)), answer(cells)

        def is_mended(seed: int | None) -> bool:
            return float(sample.answer(gauge.restoring(sample, read, cells, seed))[0, at]) == ours

        mends = is_mended(None)
        fragile = mends and any(map(is_mended, range(_CONTROLS)))
        changes = as_read != ours and (mends or gauge.best.right >= RELIABLE)
        if not (changes or (mends and not fragile)):
            return None
        places, columns = _positions(cells), torch.arange(cells.shape[1])[None]
        first = next((place for place in places if answer(columns == place) != ours), places[0])
        explains = as_read == sample.answers[0, at].item()
        return _parting(gauge.line, MISREAD, first, explains, mends, fragile)

    def _is_familiar(self, sample: Sample, at: int) -> bool:
        reference = self.hypothesis.reference
        rows, columns = reference.scored.nonzero(as_tuple=True)
        token = sample.data.tokens[0, at] in reference.data.tokens[rows, columns]
        starts = reference.data.tokens[:, 0].unique()
        if len(starts) == 1 and sample.data.tokens[0, 0] != starts[0]:
            return False
        return token and (at in columns or not reference.alphabet.fixed_layout)


def _is_rough(gauge: Gauge) -> bool:
    """A number may be held well and yet seldom be read exactly."""
    inexact = gauge.variable.type != NUMBER and gauge.best.right < RELIABLE
    return inexact or held(gauge.hypothesis, gauge.line).refuted


def _parting(line: Line, cause: str, *details: Any) -> Parting:
    senders = {edge.sender for step in line.routed for edge in step.route}
    read = (step for step in inputs(line.variable.expr) if isinstance(step, Variable))
    senders = senders.union(*(variable.sites for variable in read)) - {EMBED, *line.variable.sites}
    parting = Parting(line.name, line.variable.sites, cause, *details)
    return replace(parting, senders=tuple(sorted(senders, key=lambda site: (turn(site), site))))


def _telling(hypothesis: Hypothesis, wrong: Mask) -> Line | None:
    """The line whose value at an answer's position tells, far better than any other's, whether
    the answers part there.
    """
    sample = hypothesis.reference
    parted = wrong[sample.scored].double()
    if min(parted.sum(), (1 - parted).sum()) < _FEWEST_TO_BLAME or not hypothesis.lines:
        return None
    told = {}
    for line in hypothesis.lines:
        kinds = classes(sample.values(line.variable)[sample.scored])
        rest = parted - (kinds.bincount(parted) / kinds.bincount())[kinds]
        freedom = max(1, len(parted) - int(kinds.max()) - 1)
        told[line] = 1 - float(rest.square().sum() / freedom / parted.var())
    best, *others = sorted(told, key=lambda line: -told[line])
    return best if told[best] >= max([_TOLD, *(2 * told[line] for line in others)]) else None


def _missed(model: Model, data: Data, sample: Sample) -> dict[int, Any]:
    """The true answers that the model misses, by position."""
    if data.answers is None:
        return {}
    cases = zip(
        _positions(sample.scored), data.truth[data.answered], run(model, data).correct, strict=True
    )
    outputs = sample.vocab.outputs
    return {at: data.target.name(true, outputs) for at, true, right in cases if not right}


def _decoded(sample: Sample, values: Tensor, cells: Mask, type_: str = NAME) -> dict[int, Any]:
    said = {at: sample.codes.decode(float(values[0, at]), type_) for at in _positions(cells)}
    return {at: list(value) if isinstance(value, tuple) else value for at, value in said.items()}


def _positions(cells: Mask) -> list[int]:
    return cells[0].nonzero()[:, 0].tolist()
