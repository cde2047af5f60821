"""Whether a model uses a variable: set it on held-out inputs, and see what the answers do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.data import Data
from circuits.engine.result import Result
from circuits.engine.runs import measure
from circuits.model import Model
from circuits.probe.code import Code
from circuits.probe.expected import Expected
from circuits.probe.splits import HeldOut
from circuits.probe.values import NO_CLASS, Values

FEWEST_TRIALS, MOST_TRIALS = 20, 400


def any_changed(out: Result, clean: Result) -> Bool[Tensor, " n"]:
    return out.changed(clean).reshape(len(out.data), -1).any(1)


def _wrong(out: Result, clean: Result) -> Bool[Tensor, " n *pos"]:
    return ~out.data.target.right(out.logits, out.data.truth) & out.data.answered


def _all_right(out: Result, clean: Result) -> Bool[Tensor, " n"]:
    return ~_wrong(out, clean).reshape(len(out.data), -1).any(1)


@dataclass(frozen=True, eq=False)
class Usage:
    """The test of one variable. `to` has the values to set; without it they are drawn."""

    model: Model
    data: Data
    values: Values
    held: HeldOut
    to: Values | None
    expected: Expected | None
    ahead: bool
    seed: int
    batch_size: int | None

    def of(self, here: Values, codes: Sequence[Code]) -> tuple[list[float], list[float], int]:
        """For codes of the values `here`: each one's share, its control's, and on how many inputs.

        Only the share of answers that change has a control. With too few inputs, a share is NaN.
        """
        new = self._new(here)
        data, rows = self._trials(new)
        unknown = [math.nan] * len(codes)
        if len(rows) < FEWEST_TRIALS:
            return unknown, unknown, len(rows)
        if self.expected is None:
            turned = (c.vectors @ _rotation(c.vectors.shape[1], self.seed) for c in codes)
            codes = [*codes, *(replace(c, vectors=v) for c, v in zip(codes, turned, strict=True))]
        new = replace(new, grid=new.grid[rows])
        cells = new.known
        variants = {index: code.set(new, at=cells) for index, code in enumerate(codes)}
        metric = any_changed if self.expected is None else _all_right
        outcomes = measure(self.model, data[rows], variants, metric, batch_size=self.batch_size)
        shares = [float(outcome.double().mean()) for outcome in outcomes.values()]
        return shares[: len(unknown)], shares[len(unknown) :] or unknown, len(rows)

    def _new(self, here: Values) -> Values:
        """Values unlike the inputs' own: any other class alike, or another cell's numbers."""
        cells, generator = here.known, torch.Generator().manual_seed(self.seed)
        if self.to is not None:
            grid = self.to.grid
            if here.classes is not None and self.to.classes is not None:
                places = {value: index for index, value in enumerate(here.classes)}
                indices = [places.get(value, NO_CLASS) for value in self.to.classes]
                grid = torch.tensor([*indices, NO_CLASS])[grid]
        else:
            shape = len(cells), 1 if here.per_input else cells.shape[1]
            if here.classes is None:
                own = here.grid[cells]
                grid = own[torch.randint(len(own), shape, generator=generator)]
            else:
                grid = here.grid + torch.randint(1, here.size, shape, generator=generator)
                grid = grid % here.size
        differs = cells & (grid != here.grid).view(*cells.shape, -1).any(2)
        if here.classes is None:
            return replace(here, grid=grid.where(differs[..., None], math.nan))
        return replace(here, grid=grid.where(differs, NO_CLASS))

    def _trials(self, new: Values) -> tuple[Data, Int[Tensor, " trial"]]:
        """The inputs with the answers to judge by, and the rows on which setting should show."""
        data = self.data if self.expected is None else self.expected.after(self._changed(new))
        cells = new.known
        reached = cells.any(1, keepdim=True).expand_as(cells) if self.ahead else cells.cumsum(1) > 0
        if data.per_position:
            answers = data.truth.clone()
            answers[~reached] = data.target.blank
            data = replace(data, answers=answers)
        else:
            reached = reached[torch.arange(len(data)), data.answer_column]
        telling = reached & (data.scored if self.expected is None else self.expected.differs(data))
        telling = telling.reshape(len(data), -1)
        rows = self.held.once(telling.any(1) & self.held.rows, self.seed)[: 2 * MOST_TRIALS]
        if self.expected is not None and len(rows):  # Not where the model answers so anyway.
            wrong = measure(self.model, data[rows], {0: []}, _wrong, batch_size=self.batch_size)[0]
            rows = rows[(wrong.reshape(len(rows), -1) & telling[rows]).any(1)]
        return data, rows[:MOST_TRIALS]

    def _changed(self, new: Values) -> Values:
        """All the variable's values, with the new ones in. One for an input changes everywhere."""
        values = self.values
        new = new if values.classes is None else new.among(values.classes)
        new = new.spread() if values.per_input else new
        cells = new.known & values.known
        grid = new.grid.where(cells if values.classes else cells[..., None], values.grid)
        return replace(values, grid=grid)


@lru_cache(maxsize=4)
def _rotation(width: int, seed: int) -> Float[Tensor, "d d"]:
    generator = torch.Generator().manual_seed(seed)
    axes, triangle = torch.linalg.qr(torch.randn(width, width, generator=generator).double())
    return axes * triangle.diagonal().sign()
