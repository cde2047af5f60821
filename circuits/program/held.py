"""The test `held`: a variable can be read from its sites, without help from the others there."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.language.expr import Expr
from circuits.language.inputs import POSITION
from circuits.language.values import NUMBER
from circuits.probe.additive import BACKGROUND, Moments, Term
from circuits.program.coding import EMBEDDING, Classes, Coding, Mask, activations
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import Line
from circuits.program.outcome import HELD, Outcome
from circuits.program.sample import Sample
from circuits.shares import wilson
from circuits.table import percent

_FEWEST_OF_A_CLASS = 3  # in the reference, for its vector to be known
_MOST_VALUES = 1000  # of a number, for each to have a vector


def held(hypothesis: Hypothesis, line: Line) -> Outcome:
    """By balanced accuracy; or for a number by R², read by its values' vectors or along a line.

    The best linear reading counts: of the site alone, or less the token's and position's effects.
    """
    sample, reference, variable = hypothesis.sample, hypothesis.reference, line.variable
    ours, theirs = (hypothesis.cells([line], one) for one in (sample, reference))
    if sample is reference:  # Every input is tested, so it is read on half of them.
        half = torch.rand(len(sample), 1, generator=torch.Generator().manual_seed(hypothesis.seed))
        ours, theirs = ours & (half < 0.5), theirs & (half >= 0.5)
    if not theirs.any() or not ours.any() or Classes([variable], sample.values, ours).size < 2:
        return Outcome(line.name, "held", failure="it has fewer than two values on these inputs")

    readings = []
    if (
        variable.type != NUMBER
        or Classes([variable], reference.values, theirs).size <= _MOST_VALUES
    ):
        for known in ((), _background(hypothesis, line, theirs)):
            coding = Coding(reference, variable.sites, theirs, [variable], known, detail=False)
            readings.append(_by_class(coding, variable, sample, ours, reference, theirs))
    if variable.type == NUMBER:
        readings.append(_along_a_line(line, sample, ours, reference, theirs))
    score, lower = max(readings)
    measure = "an R²" if variable.type == NUMBER else "a balanced accuracy"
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


def _by_class(
    coding: Coding, variable: Expr, sample: Sample, ours: Mask, reference: Sample, theirs: Mask
) -> tuple[float, float]:
    classes, (truth, *background) = coding.terms[0], coding.columns(sample.values, ours)
    assert isinstance(classes, Classes)
    rest = activations(sample, coding.sites, ours) - coding.additive.predict([None, *background])
    read = coding.additive.nearest(0, rest)
    if variable.type == NUMBER:
        return _r_squared(classes.levels[read], sample.values(variable)[ours])
    common = classes(reference.values, theirs).bincount() >= _FEWEST_OF_A_CLASS
    return _balanced(read, truth.where(common[truth], -1))


def _along_a_line(
    line: Line, sample: Sample, ours: Mask, reference: Sample, theirs: Mask
) -> tuple[float, float]:
    def features(one: Sample, cells: Mask) -> Float[Tensor, "cell d"]:
        """Times the length so far too, since even attention holds a sum as a mean."""
        x, length = activations(one, line.variable.sites, cells), one.values(POSITION)[cells] + 1
        return torch.cat([x, x * length[:, None], length[:, None]], 1)

    theirs = theirs & ~reference.values(line.variable).isnan()
    x, numbers = features(reference, theirs), reference.values(line.variable)[theirs]
    fitted = Moments([Term(x.shape[1], BACKGROUND)], 1).add(numbers[:, None], [x]).solve()
    read = fitted.predict([features(sample, ours)])[:, 0]
    return _r_squared(read, sample.values(line.variable)[ours])


def _r_squared(read: Float[Tensor, " cell"], truth: Float[Tensor, " cell"]) -> tuple[float, float]:
    """Where there is a number; and the lower end of its 95% interval."""
    read, truth = read[~truth.isnan()].nan_to_num(posinf=0), truth[~truth.isnan()]
    if len(truth.unique()) < 2:
        return 0.0, 0.0
    errors = (read - truth).square() / truth.var()
    score = round(1 - float(errors.mean()), 4)
    return score, score - 1.96 * float(errors.std()) / math.sqrt(len(errors))


def _balanced(read: Int[Tensor, " cell"], truth: Int[Tensor, " cell"]) -> tuple[float, float]:
    """Over the classes that are known, if most cells have one. With its interval's lower end."""
    if (known := truth >= 0).double().mean() < 0.5:
        return 0.0, 0.0
    sizes = truth[known].bincount()
    right = truth[known].bincount((read == truth)[known].double())
    sizes, right = sizes[sizes > 0], right[sizes > 0]
    score = float((right / sizes).mean())
    return score, wilson(score, max(1, round(len(sizes) ** 2 / float((1 / sizes).sum()))))[0]
