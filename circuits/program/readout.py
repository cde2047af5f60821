"""Reading a line's variable from its sites by a linear map, as a probe does."""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.language.expr import Expr
from circuits.language.inputs import POSITION
from circuits.language.values import NUMBER
from circuits.language.variables import Variable
from circuits.probe.additive import Column, Moments, Summand
from circuits.probe.decoder import Decoder, some
from circuits.program.clock import tick
from circuits.program.coding import EMBEDDING, Classes, Coding, Source, activations
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import Line
from circuits.program.sample import Mask, Sample

_MOST_VALUES = 1000  # of a number, for each to have a vector

Way = Callable[[Sample, Mask], Float[Tensor, " cell"]]
"""The values that it reads at some cells."""


class Readout:
    """Ways to read a variable, fitted at these cells of the hypothesis's reference.

    If it is `helped`, the last of the `ways` is also told the token and the position.
    """

    def __init__(
        self,
        hypothesis: Hypothesis,
        line: Line,
        cells: Mask,
        variable: Variable,
        source: Source = activations,
    ) -> None:
        tick()
        self.reference, self.cells, self.variable = hypothesis.reference, cells, variable
        self.source, self.classes = source, Classes([variable], self.reference.values, cells)
        self.ways: list[Way] = []
        if variable.type == NUMBER and not self.reference.values(variable)[cells].isnan().all():
            self.ways.append(self._along_a_line())
        self.helped = self.classes.size <= _MOST_VALUES or variable.type != NUMBER
        if self.helped:
            self.ways += [self._by_class([]), self._by_class(_known(hypothesis, line, cells))]

    def _by_class(self, known: Sequence[Expr]) -> Way:
        """The nearest value's vector, once the effects of the `known` expressions are taken out.

        A number that is NaN is read as infinity.
        """
        sites, own = self.variable.sites, [self.variable]
        coding = None
        if any(expr != self.variable for expr in known):
            coding = Coding(self.reference, sites, self.cells, own, known, False, self.source)

        def rest(sample: Sample, cells: Mask) -> Float[Tensor, "cell d"]:
            x = self.source(sample, sites, cells)
            if coding is None:
                return x
            return x - coding.additive.predict([None, *coding.columns(sample.values, cells)[1:]])

        taught = self.classes(self.reference.values, self.cells)
        decoder = _decoder(rest(self.reference, self.cells), taught, self.classes.size)
        return lambda sample, cells: self.classes.levels[decoder(rest(sample, cells))]

    def _along_a_line(self) -> Way:
        """Times the length so far too, since even attention holds a sum as a mean."""
        mean_length = self.reference.values(POSITION)[self.cells].mean() + 1

        def scaled(sample: Sample, cells: Mask) -> Float[Tensor, "cell d"]:
            x = self.source(sample, self.variable.sites, cells)
            return torch.cat(
                [x, x * (sample.values(POSITION)[cells][:, None] + 1) / mean_length], 1
            )

        truth = self.reference.values(self.variable)[self.cells]
        has_one = ~truth.isnan()
        decoder = _decoder(scaled(self.reference, self.cells)[has_one], truth[has_one, None], 1)
        return lambda sample, cells: decoder(scaled(sample, cells))[:, 0]


def _known(hypothesis: Hypothesis, line: Line, cells: Mask) -> Sequence[Expr]:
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
    return [variable for variable in hypothesis.variables_beside(line) if not fixed(variable)]


def _decoder(x: Float[Tensor, "cell d"], column: Column, size: int) -> Decoder:
    moments = Moments([Summand(size)], x.shape[1]).add(x, [column])
    decoder, kept = Decoder.of(moments, not column.is_floating_point(), len(x)), some(len(x))
    return decoder.refined(x[kept], column[kept]) if decoder.of_classes else decoder
