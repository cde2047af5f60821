"""A line's variable as a trace needs it: read exactly, with a known error rate, and set."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.engine.intervention import Intervention
from circuits.errors import CircuitsError
from circuits.language.values import NUMBER, place, sortable
from circuits.language.variables import is_head
from circuits.program.coding import Classes, Coding, activations, contributions, hook, written
from circuits.program.held import FEWEST_OF_A_CLASS
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import Line, turn
from circuits.program.outcome import HELD
from circuits.program.readout import Readout, Way
from circuits.program.sample import Mask, Sample

_EXACT = 0.98  # of readings, for no other fit to be tried
_FEWEST_CELLS = 20


class Score(NamedTuple):
    """The share of readings that are exact, and that of the commonest value."""

    right: float
    guess: float

    @property
    def holds_nothing(self) -> bool:
        """Whether reading mends under a tenth of the errors of always guessing the commonest."""
        return self.guess < 1 and 1 - self.right > 0.9 * (1 - self.guess)


class Gauge:
    """Fitted on the hypothesis's reference. Its `score` is on all of the hypothesis's sample.

    A part that fails on many inputs would teach the reader its fault. So where the readings are
    not exact, they are also fitted on only the inputs on which the model follows the program. If
    that reader is kept, `when_sound` is its score on such inputs.
    """

    def __init__(self, hypothesis: Hypothesis, line: Line, follows: dict[Sample, Mask]) -> None:
        self.hypothesis, self.line, self.variable = hypothesis, line, line.variable
        self.reference, sample = hypothesis.reference, hypothesis.sample
        fitted, scored = (hypothesis.cells([line], one) for one in (self.reference, sample))
        values = self.reference.values
        levels, counts = sortable(values(self.variable)[fitted]).unique(return_counts=True)
        self.levels, self.common = levels, levels[counts >= FEWEST_OF_A_CLASS]
        self.way, self.score = self._best(fitted, scored)
        self.when_sound: Score | None = None

        sound, tested = fitted & follows[self.reference], scored & follows[sample]
        if (
            self.score.right < _EXACT
            and int(tested.sum()) >= _FEWEST_CELLS
            and sound.any()
            and not sound.equal(fitted)
            and Classes([self.variable], values, sound).size > 1
        ):
            way, there = self._best(sound, tested)
            # A dead part is followed on just the inputs that have one value, which is easily read.
            if there.right > self.score.right and there.guess < 1 and not there.holds_nothing:
                self.way, self.when_sound, fitted = way, there, sound
                self.score = self._score(way, sample, scored)
        # A number's direction serves for a value that is never held.
        beside, detail = hypothesis.variables_beside(line), self.variable.type == NUMBER
        self.coding = Coding(self.reference, self.variable.sites, fitted, beside, detail=detail)

    @property
    def best(self) -> Score:
        """How far the reader itself can be trusted."""
        return self.when_sound or self.score

    def score_on(self, twin: Sample) -> Score:
        """On another model, at the same inputs as `score`."""
        cells = self.hypothesis.cells([self.line], self.hypothesis.sample)
        return self._score(self.way, twin, cells)

    def _best(self, fitted: Mask, scored: Bool[Tensor, "other width"]) -> tuple[Way, Score]:
        readout = Readout(self.hypothesis, self.line, fitted, self.variable, contributions)
        scores = [self._score(way, self.hypothesis.sample, scored) for way in readout.ways]
        # Knowing the position, a reader would cover up a fault at one position.
        if readout.helped and max(scores[:-1]).right >= HELD:
            scores.pop()
        return readout.ways[scores.index(max(scores))], max(scores)

    def _score(self, way: Way, sample: Sample, cells: Mask) -> Score:
        truth = sortable(sample.values(self.variable)[cells])
        right = float((self._exact(way(sample, cells)) == truth).double().mean())
        return Score(right, int(truth.unique(return_counts=True)[1].max()) / len(truth))

    def _exact(self, read: Float[Tensor, " cell"]) -> Float[Tensor, " cell"]:
        """A number that was read along a line becomes a whole one, or the nearest that occurs."""
        numbers = self.levels[self.levels.isfinite()]
        if self.variable.type != NUMBER or not len(numbers):
            return read
        if numbers.equal(numbers.round()):
            return read.round()
        nearest = numbers[torch.bucketize(read, (numbers[1:] + numbers[:-1]) / 2)]
        return nearest.where(read.isfinite(), read)

    def legible(self, sample: Sample, cells: Mask) -> Bool[Tensor, "n pos"]:
        """Those of the cells whose value in the program is common enough to be recognised."""
        if not len(self.common):
            return torch.zeros_like(cells)
        return cells & (place(self.common, sortable(sample.values(self.variable)), -1) >= 0)

    def read(self, sample: Sample, cells: Mask) -> Tensor:
        """The program's values, with those that are read from the model at these cells."""
        own = sample.values(self.variable)
        read = self._exact(self.way(sample, cells))
        return own.masked_scatter(cells, read.where(read.isfinite(), torch.nan).to(own.dtype))

    def restoring(
        self, sample: Sample, read: Tensor, cells: Mask, seed: int | None = None
    ) -> list[Intervention]:
        """Adds the vector of the program's value, and takes away that of the one that was read.

        With a `seed` it is a control: a step of the same length in a random direction.
        """
        values, sites = sample.values, self.variable.sites
        own = {expr: values(expr) for term in self.coding.terms for expr in term.exprs}
        misread = values.given(own | {self.variable: read})
        step = self.coding.predict(values, cells) - self.coding.predict(misread, cells)
        if seed is not None:
            generator = torch.Generator().manual_seed(seed)
            noise = torch.randn(step.shape, generator=generator, dtype=step.dtype)
            step = noise * (step.norm(dim=1) / noise.norm(dim=1))[:, None]
        widths = [activation.shape[-1] for activation in sample.read(*map(hook, sites))]
        steps = self._as_written(sample, dict(zip(sites, step.split(widths, 1), strict=True)))
        moved = activations(sample, list(steps), cells) + torch.cat(list(steps.values()), 1)
        return written(sample, list(steps), moved, cells)

    def _as_written(self, sample: Sample, steps: dict[str, Tensor]) -> dict[str, Tensor]:
        """Where a head's `W_O` is not the one that the code was fitted with, a step before it would
        go astray. The heads' steps are then added to what their layers write.
        """
        heads = [site for site in steps if is_head(site)]
        try:
            weights = {head: self.reference.output_weights(head) for head in heads}
            if all(sample.output_weights(head).equal(weights[head]) for head in heads):
                return steps
        except CircuitsError:  # The variable is then read before `W_O` too.
            return steps
        moved = {site: step for site, step in steps.items() if site not in heads}
        for head in heads:
            layer = f"L{turn(head)[0]}.attn"
            moved[layer] = moved.get(layer, 0) + steps[head] @ weights[head]
        return moved
