"""Which inputs are fitted, and which are held out for the score."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuits.data import Data
from circuits.errors import CircuitsError
from circuits.probe.values import Values

FEWEST_INPUTS, FEWEST_OF_A_CLASS = 20, 5
HELD_ONE_IN = 4


@dataclass(frozen=True, eq=False)
class HeldOut:
    """`rows` marks the inputs that are held out. Copies of an input have one number in `inputs`,
    and are on one side.
    """

    rows: Bool[Tensor, " n"]
    inputs: Int[Tensor, " n"]

    @classmethod
    def of(
        cls, data: Data, variables: Sequence[Values] = (), seed: int = 0, one_in: int = HELD_ONE_IN
    ) -> "HeldOut":
        """One in `one_in` of the distinct inputs, and as nearly as can be of each class."""
        inputs = distinct_inputs(data)
        n = int(inputs.max()) + 1
        # An input stands for the rarest class that it has: that one most needs it.
        rarest = torch.full((n,), torch.inf, dtype=torch.float64)
        for values in variables:
            if values.classes is not None:
                owners, classes = _occurrences(values, inputs)
                rarity = classes.bincount()[classes] + classes.double() / values.size
                rarest.scatter_reduce_(0, owners, rarity, "amin")
        order = torch.randperm(n, generator=torch.Generator().manual_seed(seed))
        order = order[rarest[order].argsort(stable=True)]
        return cls((order.argsort() % one_in == one_in - 1)[inputs], inputs)

    def count(self, rows: Bool[Tensor, " n"]) -> int:
        """How many distinct inputs these rows have."""
        return len(self.inputs[rows].unique())

    def once(self, rows: Bool[Tensor, " n"], seed: int) -> Int[Tensor, " distinct"]:
        """One of these rows for each distinct input, in random order."""
        chosen = rows.nonzero()[:, 0]
        last = torch.full_like(self.inputs, -1).scatter_reduce(
            0, self.inputs[chosen], chosen, "amax"
        )
        last = last[last >= 0]
        return last[torch.randperm(len(last), generator=torch.Generator().manual_seed(seed))]

    def by_class(self, values: Values, rows: Bool[Tensor, " n"]) -> Int[Tensor, " size"]:
        """How many distinct inputs among the rows have each class."""
        _, classes = _occurrences(values, self.inputs.where(rows, -1))
        return classes.bincount(minlength=values.size)

    def check(self, values: Values) -> None:
        """Refuse a variable that could not be fitted and scored on these inputs."""
        cells, having = values.grid[values.known], values.known.any(1)
        if not len(cells):
            raise CircuitsError(f"There is no value of {values.name} at these positions.")
        if (cells == cells[0]).all():
            value = values.classes[0] if values.classes else cells[0].squeeze().tolist()
            raise CircuitsError(
                f"At these positions {values.name} is constant: always {value!r}. Use inputs on "
                "which it varies."
            )
        if values.classes is not None:
            counts = self.by_class(values, having)
            if (rare := int(counts.min())) < FEWEST_OF_A_CLASS:
                raise CircuitsError(
                    f"Too few examples: {values.name} is {values.classes[int(counts.argmin())]!r} "
                    f"on {rare} of the distinct inputs, and a class needs {FEWEST_OF_A_CLASS}. "
                    "Use more inputs, write None for that value, or fit with kind='number'."
                )
            if not (fitted := self.by_class(values, ~self.rows)).all():
                raise CircuitsError(
                    f"Too few examples: all the inputs on which {values.name} is "
                    f"{values.classes[int(fitted.argmin())]!r} are held out. Use more inputs."
                )
        if (n := self.count(having)) < FEWEST_INPUTS:
            raise CircuitsError(
                f"Too few examples: {values.name} has a value on {n} distinct inputs, and a fit "
                f"with a held-out score needs {FEWEST_INPUTS}."
            )
        for side in (self.rows, ~self.rows):
            cells = values.grid[values.known & side[:, None]]
            if not len(cells) or (cells == cells[0]).all():
                raise CircuitsError(
                    f"Too few examples: {values.name} varies on so few inputs that it is constant "
                    "on the fitted or on the held-out ones. Use more inputs on which it varies."
                )


def distinct_inputs(data: Data) -> Int[Tensor, " n"]:
    """Numbers from 0, the same for inputs with the same tokens, however they are padded."""
    tokens, lengths = data.tokens.cpu().double(), data.lengths.cpu()[:, None]
    columns = torch.arange(tokens.shape[1])
    from_first = tokens.gather(1, (columns + data.first.cpu()[:, None]) % tokens.shape[1])
    rows = torch.cat([lengths, from_first.where(columns < lengths, 0)], 1)
    return rows.unique(dim=0, return_inverse=True)[1]


def _occurrences(values: Values, inputs: Int[Tensor, " n"]) -> tuple[Tensor, Tensor]:
    """Each pair of an input and a class that it has, once. Inputs numbered −1 are left out."""
    pairs = (inputs[:, None] * values.size + values.grid)[values.known & (inputs >= 0)[:, None]]
    pairs = pairs.unique()
    return pairs // max(values.size, 1), pairs % max(values.size, 1)
