"""`Pairs`: making, choosing and scoring them."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits import metrics
from circuits.data import Data
from circuits.data.convert import Array
from circuits.engine.references import check_alike
from circuits.engine.result import Result
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.pairs import grouping
from circuits.pairs.checking import (
    BadPair,
    Given,
    as_corrupt,
    as_inputs,
    first_row,
    with_answers,
    with_right,
    wrong_answers,
)


@dataclass(frozen=True, eq=False, repr=False)
class Pairs:
    """Clean inputs, each with a corrupt twin of its length. Make them with `of` or `resampled`.

    `corrupt` carries the clean answers, so its accuracy says how often those survive. `wrong`
    holds the answer that each right one is set against, if there are any.

    >>> Pairs.of(model, task.parse("abababcccc"), task.parse("ababababab"), wrong=["#2"])
    Pairs(1 given inputs, each with a corrupt twin)
    """

    clean: Data
    corrupt: Data
    wrong: Tensor | None = None
    twins: str = "each with a corrupt twin"

    @classmethod
    def of(
        cls,
        model: Model,
        clean: Given,
        corrupt: Given,
        right: Given | None = None,
        wrong: Given | None = None,
    ) -> "Pairs":
        """From texts, `Data` or tokens. `right` and `wrong` have one token for each input.

        A right answer may be a set, of which any will do. Without `right`, the answers are those of
        `clean`, or else the model's own.
        """
        adapter = Adapter(model)
        ours, theirs = (as_inputs(adapter, each) for each in (clean, corrupt))
        if len(ours) != len(theirs):
            raise CircuitsError(f"There are {len(ours):,} clean inputs, but {len(theirs):,} twins.")
        check_alike(ours, theirs, lengths=False)
        if (row := first_row(ours.lengths != theirs.lengths)) is not None:
            raise BadPair(
                row,
                f"The clean input has {int(ours.lengths[row])} tokens and the corrupt one "
                f"{int(theirs.lengths[row])}. A pair must have one length.",
            )
        if right is not None:
            ours = with_right(adapter, right, ours, clean)
        ours = with_answers(adapter, ours)
        tokens = ours.tokens.masked_scatter(ours.unpadded, theirs.tokens[theirs.unpadded])
        if (row := first_row((tokens == ours.tokens).all(1))) is not None:
            raise BadPair(row, "The clean and the corrupt input are identical.")
        rivals = None if wrong is None else wrong_answers(adapter, wrong, ours, clean)
        return cls(ours, as_corrupt(ours, tokens), rivals)

    @classmethod
    def resampled(cls, model: Model, inputs: Given, seed: int = 0) -> "Pairs":
        """Each input with a random other one of its length. Those that have none are left out."""
        adapter = Adapter(model)
        data = with_answers(adapter, as_inputs(adapter, inputs))
        partners = grouping.partners(grouping.inputs_of(data), seed)
        others = torch.tensor([token for row in partners for token in row])
        tokens = data.tokens.masked_scatter(data.unpadded, others)
        if not (paired := (tokens != data.tokens).any(1)).any():
            raise CircuitsError("No two different inputs have one length, so none can be paired.")
        if not paired.all():
            how = f"less {int((~paired).sum()):,} with no other of their length"
            data, tokens = data.where(paired, how), tokens[paired]
        return cls(data, as_corrupt(data, tokens), None, "each against another of its length")

    def __len__(self) -> int:
        return len(self.clean)

    def __getitem__(self, rows: Array) -> "Pairs":
        clean, index = self.clean[rows], torch.arange(len(self))[rows].reshape(-1)
        wrong = None if self.wrong is None else self.wrong[index]
        return replace(self, clean=clean, corrupt=self.corrupt[rows], wrong=wrong)

    def split(self, share: float = 0.2, seed: int = 0) -> tuple["Pairs", "Pairs"]:
        """Pairs to search on, and about this share to judge on.

        No input is on both sides. If most pairs are linked by shared inputs, no clean one is.
        """
        if not 0 < share < 1:
            raise CircuitsError(f"The share to hold out lies between 0 and 1, not {share!r}.")
        groups = grouping.linked(*map(grouping.inputs_of, (self.clean, self.corrupt)))
        if groups.bincount().max() > len(self) / 2:
            groups = self.distinct
        if not groups.any():
            raise CircuitsError(
                "A circuit is judged on inputs that the search never saw, so it takes at least "
                "two different clean inputs."
            )
        held = grouping.some_groups(groups, share, seed)
        return self.where(~held, "for the search"), self.where(held, "held out")

    def where(self, test: Any, name: str = "selected") -> "Pairs":
        """The pairs whose clean text passes `test`, or whose entry in a boolean mask is true."""
        keep = [bool(test(text)) for text in self.clean.texts()] if callable(test) else test
        clean, corrupt = self.clean.where(keep, name), self.corrupt.where(keep, name)
        wrong = None if self.wrong is None else self.wrong[torch.as_tensor(keep)]
        return replace(self, clean=clean, corrupt=corrupt, wrong=wrong)

    @property
    def distinct(self) -> Int[Tensor, " n"]:
        """A number for each different clean input. Copies of one are no further evidence."""
        return grouping.numbered(grouping.inputs_of(self.clean))

    @property
    def differing(self) -> Bool[Tensor, "n pos"]:
        """Where the two inputs differ. It serves as `at=`."""
        return self.clean.tokens != self.corrupt.tokens

    def score(self, out: Result) -> Float[Tensor, " n *pos"]:
        """The right answer's logit less the wrong one's; or, with none, less the best other's."""
        if self.wrong is None:
            lead = metrics.margin(out, per_position=True)
            return lead.masked_fill(~out.data.answered, torch.nan)
        return metrics.logit_difference(out, self.clean.truth, self.wrong)

    @property
    def score_name(self) -> str:
        return "margin" if self.wrong is None else "logit difference"

    @property
    def method(self) -> dict[str, Any]:
        """How these pairs were obtained. Results carry it."""
        return self.clean.method | {"pairs": self.twins}

    def describe(self) -> str:
        return f"{self.clean.describe()}, {self.twins}"

    def __repr__(self) -> str:
        return f"Pairs({self.describe()})"


def require_pairs(pairs: object) -> Pairs:
    if not isinstance(pairs, Pairs):
        raise CircuitsError(
            f"Expected Pairs, not {type(pairs).__name__}. Use Pairs.of(model, clean, corrupt), or "
            "Pairs.resampled(model, data)."
        )
    return pairs
