"""The test `held`: a variable can be read from its sites, without help from the others there."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.language.expr import Expr
from circuits.language.inputs import POSITION
from circuits.language.values import NUMBER
from circuits.language.variables import Variable
from circuits.probe.additive import Column, Moments, Summand
from circuits.probe.decoder import Decoder, some
from circuits.program.coding import EMBEDDING, Classes, Coding, activations
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import Line
from circuits.program.outcome import HELD, Outcome
from circuits.program.sample import Mask
from circuits.shares import wilson
from circuits.table import percent

_FEWEST_OF_A_CLASS = 3  # in the reference, for its vector to be known
_SOME = 0.01  # of the cells
_MOST_VALUES = 1000  # of a number, for each to have a vector


def held(hypothesis: Hypothesis, line: Line, step: Expr | None = None) -> Outcome:
    """By balanced accuracy; or for a number by R², read by its values' vectors or along a line.

    It is read as a probe reads it. The better reading counts: of the site alone, or less the
    token's and position's effects. With a `step` of the line, that is read in the variable's place.
    """
    sample, reference, variable = hypothesis.sample, hypothesis.reference, line.variable
    variable = variable if step is None else Variable("step", step, variable.sites)
    ours, theirs = (hypothesis.cells([line], one) for one in (sample, reference))
    if sample is reference:  # Every input is tested, so it is read on half of them.
        half = torch.rand(len(sample), 1, generator=torch.Generator().manual_seed(hypothesis.seed))
        ours, theirs = ours & (half < 0.5), theirs & (half >= 0.5)
    if not theirs.any() or not ours.any() or Classes([variable], sample.values, ours).size < 2:
        return Outcome(line.name, "held", failure="it has fewer than two values on these inputs")

    pairs, number = ((reference, theirs), (sample, ours)), variable.type == NUMBER
    alone = [activations(one, variable.sites, cells) for one, cells in pairs]
    truths = [one.values(variable)[cells] for one, cells in pairs]
    classes, readings = Classes([variable], reference.values, theirs), []
    if classes.size <= _MOST_VALUES or not number:
        known = _background(hypothesis, line, theirs)
        coding = Coding(reference, variable.sites, theirs, [variable], known, detail=False)
        columns = [coding.columns(one.values, cells) for one, cells in pairs]
        rest = [
            x - coding.additive.predict([None, *own[1:]])
            for x, own in zip(alone, columns, strict=True)
        ]
        taught, asked = (own[0] for own in columns)
        common = taught.bincount() >= _FEWEST_OF_A_CLASS
        if not number and (asked >= 0).logical_and(common[asked]).double().mean() < 0.5:
            return Outcome(
                line.name,
                "held",
                failure="most of its values are too rare to learn; give more inputs",
            )
        for fitted, tested in (alone, rest):
            read = _decoder(fitted, taught, classes.size)(tested)
            if number:
                readings.append(_r_squared(classes.levels[read], truths[1]))
            else:
                readings.append(_balanced(read, asked.where(common[asked], -1)))
    if number and (has_one := ~truths[0].isnan()).any():
        # Times the length so far too, since even attention holds a sum as a mean.
        lengths = [one.values(POSITION)[cells][:, None] + 1 for one, cells in pairs]
        scaled = [
            torch.cat([x, x * n / lengths[0].mean()], 1)
            for x, n in zip(alone, lengths, strict=True)
        ]
        read = _decoder(scaled[0][has_one], truths[0][has_one, None], 1)(scaled[1])
        readings.append(_r_squared(read[:, 0], truths[1]))
    score, lower = max(readings)
    measure = "an R²" if number else "a balanced accuracy"
    failure = (
        f"it is read from {', '.join(variable.sites)} with {measure} of {percent(max(0, score))}"
    )
    return Outcome.judged(line.name, "held", score, lower, int(ours.sum()), HELD, failure)


def _background(hypothesis: Hypothesis, line: Line, cells: Mask) -> Sequence[Expr]:
    """The token and the position are known to whatever reads the site. But where they fix the
    variable, they would give it away; the site's other variables are then taken out in their place.
    """

    def fixed(variable: Expr) -> bool:
        values = hypothesis.reference.values
        sizes = [
            Classes(exprs, values, cells).size for exprs in (EMBEDDING, [*EMBEDDING, variable])
        ]
        return sizes[0] == sizes[1]

    if not fixed(line.variable):
        return EMBEDDING
    sites = set(line.variable.sites)
    beside = [other.variable for other in hypothesis.lines if sites & set(other.variable.sites)]
    return [variable for variable in beside if not fixed(variable)]


def _decoder(x: Float[Tensor, "cell d"], column: Column, size: int) -> Decoder:
    moments = Moments([Summand(size)], x.shape[1]).add(x, [column])
    decoder, kept = Decoder.of(moments, not column.is_floating_point(), len(x)), some(len(x))
    return decoder.refined(x[kept], column[kept]) if decoder.of_classes else decoder


def _r_squared(read: Float[Tensor, " cell"], truth: Float[Tensor, " cell"]) -> tuple[float, float]:
    """Where there is a number; and the lower end of its 95% interval."""
    read, truth = read[~truth.isnan()].nan_to_num(posinf=0), truth[~truth.isnan()]
    if len(truth.unique()) < 2:
        return 0.0, 0.0
    errors = (read - truth).square() / truth.var()
    score = round(1 - float(errors.mean()), 4)
    return score, score - 1.96 * float(errors.std()) / math.sqrt(len(errors))


def _balanced(read: Int[Tensor, " cell"], truth: Int[Tensor, " cell"]) -> tuple[float, float]:
    """Over the classes that are known. With the lower end of its 95% interval."""
    known = truth >= 0
    sizes = truth[known].bincount()
    right = truth[known].bincount((read == truth)[known].double())
    sizes, right = sizes[sizes > 0], right[sizes > 0]
    score = float((right / sizes).mean())
    return score, wilson(score, max(1, round(len(sizes) ** 2 / float((1 / sizes).sum()))))[0]


def is_scarce(hypothesis: Hypothesis, line: Line) -> bool:
    """Whether some tested values were too rare in the reference for their codes to be known."""
    sample, reference = hypothesis.sample, hypothesis.reference
    ours, theirs = (hypothesis.cells([line], one) for one in (sample, reference))
    if not theirs.any() or not ours.any():
        return True
    classes = Classes([line.variable], reference.values, theirs)
    asked, times = classes(sample.values, ours), classes(reference.values, theirs).bincount()
    return float(((asked < 0) | (times[asked] < _FEWEST_OF_A_CLASS)).double().mean()) > _SOME
