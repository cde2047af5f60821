"""The test `held`: a variable can be read from its sites, without help from the others there."""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.language.expr import Expr
from circuits.language.values import NUMBER, place
from circuits.language.variables import Variable
from circuits.program.coding import Classes
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import Line
from circuits.program.outcome import HELD, Outcome
from circuits.program.readout import Readout
from circuits.shares import wilson
from circuits.table import percent

FEWEST_OF_A_CLASS = 3  # in the reference, for its vector to be known
_SOME = 0.01  # of the cells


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

    readout, truth = Readout(hypothesis, line, theirs, variable), sample.values(variable)[ours]
    read, classes = [way(sample, ours) for way in readout.ways], readout.classes
    if number := variable.type == NUMBER:
        readings = [_r_squared(values, truth) for values in read]
    else:
        asked = classes(sample.values, ours)
        common = classes(reference.values, theirs).bincount() >= FEWEST_OF_A_CLASS
        if (asked >= 0).logical_and(common[asked]).double().mean() < 0.5:
            failure = "most of its values are too rare to learn; give more inputs"
            return Outcome(line.name, "held", failure=failure)
        asked = asked.where(common[asked], -1)
        readings = [_balanced(place(classes.levels, values, -1), asked) for values in read]
    score, lower = max(readings)
    measure = "an R²" if number else "a balanced accuracy"
    failure = (
        f"it is read from {', '.join(variable.sites)} with {measure} of {percent(max(0, score))}"
    )
    return Outcome.judged(line.name, "held", score, lower, int(ours.sum()), HELD, failure)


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
    return float(((asked < 0) | (times[asked] < FEWEST_OF_A_CLASS)).double().mean()) > _SOME
