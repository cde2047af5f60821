"""Pairs of inputs, with a program's answers once a variable is swapped between them."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Int, Shaped
from torch import Tensor

from circuits import targets
from circuits.data import Data
from circuits.errors import CircuitsError
from circuits.language.conditions import Where
from circuits.language.interpreter import Interpreter
from circuits.language.program import Program
from circuits.language.values import Codes, classes
from circuits.language.variables import Variable
from circuits.probe.expected import answers_are_sets, as_outputs

FEWEST = 20
"""Inputs whose answer the swap changes, in each set."""
_CANDIDATES, _CHUNK = 16_384, 2048  # pairs

Answers = Shaped[Tensor, "pair answer *output"]
"""Outputs' ids, or sets' masks. A pair has one answer, or one for each position."""


@dataclass(frozen=True, eq=False)
class Counterfactuals:
    """Each of the `inputs` takes the variable from its row of `sources`, at the `cells`.

    The program answers `before` without the swap, and `after` with it. An answer that is not
    scored, or that the program does not give, is to neither `change` nor `stay`.
    """

    inputs: Data
    sources: Data
    rows: Int[Tensor, " pair"]
    """Which of the data's rows each input is. A row may be in several pairs."""
    cells: Bool[Tensor, "pair pos"]
    before: Answers
    after: Answers
    change: Bool[Tensor, "pair answer"]
    stay: Bool[Tensor, "pair answer"]

    def __len__(self) -> int:
        return len(self.rows)


class CausalModel:
    """That a site holds a program's variable at some positions. `data` is on the CPU, and named.

    The program's variable is swapped at those positions too. If it has a value at none of them,
    the question is whether they feed it, so it is swapped at its own.
    """

    def __init__(self, program: Program, variable: Variable, data: Data, at: Where) -> None:
        self.program, self.variable, self.data, self.at = program, variable, data, at
        self.sets = answers_are_sets(program, data)
        self.target = data.target if self.sets else targets.CLASS
        self.codes = Codes(data.require_vocab().token_ids)
        self.chosen = at.mask(data)
        if not self.chosen.any():
            raise CircuitsError(f"No input has {at}. Choose other positions with at=.")
        parts = data.split(_CHUNK)
        exists = torch.cat([self._values(part)(variable.where) for part in parts]) & data.unpadded
        self.elsewhere = not (exists & self.chosen).any()
        self.swapped = exists if self.elsewhere else exists & self.chosen

    def draw(
        self, rows: Int[Tensor, " row"], size: int, generator: torch.Generator
    ) -> Counterfactuals:
        """Among these rows, up to `size` pairs in which an answer changes, and as many in which
        none does. Only the second kind shows whether a site's other variables are left alone.
        """
        changing, still = list[Tensor](), list[Tensor]()
        for pairs in self._candidates(rows, generator).split(_CHUNK):
            if not len(pairs) or min(sum(map(len, kind)) for kind in (changing, still)) >= size:
                break
            batch = self._of(pairs)
            changing.append(pairs[batch.change.any(1)])
            still.append(pairs[~batch.change.any(1) & batch.stay.any(1)])
        changed = len(torch.cat(changing)[:size, 0].unique()) if changing else 0
        if changed < FEWEST:
            raise CircuitsError(
                f"Swapping {self.variable.name} at {self.at} changes the program's answer for "
                f"{changed} of a set of {len(rows):,} inputs, and each of three sets needs "
                f"{FEWEST}. Give more inputs of each length, or positions at which the variable "
                "varies and the program reads it. To try other positions, first confine the "
                "variable to those by its where=."
            )
        return self._of(torch.cat([torch.cat(changing)[:size], torch.cat(still)[:size]]))

    def _candidates(
        self, rows: Int[Tensor, " row"], generator: torch.Generator
    ) -> Int[Tensor, "pair 2"]:
        """Distinct pairs in random order. The two fill the same columns, so these line up."""
        spans, order = classes(self.data.first[rows], self.data.last[rows]).sort(stable=True)
        rows, sizes = rows[order], spans.bincount()
        inputs, draws = torch.randint(2**31, (2, _CANDIDATES), generator=generator)
        inputs = inputs % len(rows)
        sources = (sizes.cumsum(0) - sizes)[spans[inputs]] + draws % sizes[spans[inputs]]
        pairs = torch.stack([rows[inputs], rows[sources]], 1).unique(dim=0)
        pairs = pairs[(pairs[:, 0] != pairs[:, 1]) & self.chosen[pairs].all(1).any(1)]
        return pairs[torch.randperm(len(pairs), generator=generator)]

    def _of(self, pairs: Int[Tensor, "pair 2"]) -> Counterfactuals:
        inputs, sources = self.data[pairs[:, 0]], self.data[pairs[:, 1]]
        ours, theirs, variable = self._values(inputs), self._values(sources), self.variable
        swapped = theirs(variable).where(self.swapped[pairs].all(1), ours(variable))
        codes = [
            self.program.evaluate(values) for values in (ours, ours.given({variable: swapped}))
        ]
        if not inputs.per_position:
            codes = [answers.gather(1, inputs.answer_column[:, None]) for answers in codes]
        (before, given_before), (after, given_after) = (
            as_outputs(answers, self.codes, inputs.require_vocab(), self.sets) for answers in codes
        )
        scored = inputs.scored.view(len(pairs), -1) & given_before
        if not scored.any():
            raise CircuitsError(
                "Where these inputs are answered, the program names none of the model's outputs."
            )
        scored, same = scored & given_after, codes[0] == codes[1]
        cells = self.chosen[pairs].all(1)
        return Counterfactuals(
            inputs, sources, pairs[:, 0], cells, before, after, scored & ~same, scored & same
        )

    def _values(self, data: Data) -> Interpreter:
        return Interpreter(data, self.program.ahead, self.codes)
