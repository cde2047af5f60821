"""How much of a model's behaviour an edit keeps: in all, and answer by answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Bool, Shaped
from torch import Tensor

from circuits.data import Data
from circuits.engine.result import Result
from circuits.shares import KeptAnswers
from circuits.table import percent

KEPT = 0.9
"""The share of the answers, and of each answer, that an edit must keep."""
_NAMED = 3


@dataclass(frozen=True, eq=False)
class Retention:
    """For each scored answer of `data`: what it was `before`, and whether it is the `same`."""

    data: Data
    before: Shaped[Tensor, "answers ..."]
    same: Bool[Tensor, " answers"]

    @classmethod
    def of(cls, edited: Result, clean: Result) -> "Retention":
        scored = clean.data.scored.cpu()
        return cls(clean.data, clean.predicted[scored], ~edited.changed(clean)[scored])

    @property
    def share(self) -> float:
        return float(self.same.double().mean())

    @property
    def inputs(self) -> Bool[Tensor, " inputs"]:
        """For each input that has answers, whether all of them are the same."""
        rows = self.data.scored.cpu().nonzero()[:, 0]
        return ~torch.isin(rows.unique(), rows[~self.same])

    @property
    def n_answers(self) -> int:
        """How many different answers there were."""
        return len(self._counted[0])

    @property
    def commonest(self) -> float:
        """The share that always giving the commonest answer would keep."""
        return self._counted[1].commonest

    @property
    def by_answer(self) -> dict[str, dict[str, float | int]]:
        """For each answer, how often it was given, `n`, and the share of that which is `kept`."""
        counted = self._counted[1]
        rows = zip(counted.codes.tolist(), counted.counts.tolist(), counted.shares, strict=True)
        return {self._name(code): {"n": n, "kept": float(share)} for code, n, share in rows}

    @property
    def lost(self) -> dict[str, float]:
        """The answers of which clearly too little is kept, with that share, the lowest first."""
        if self.data.real_valued:
            return {}
        return {self._name(code): share for code, share in self._counted[1].lost(KEPT).items()}

    @cached_property
    def _counted(self) -> tuple[Tensor, KeptAnswers]:
        sets = self.before.ndim > 1
        answers, codes = self.before.unique(dim=0 if sets else None, return_inverse=True)
        return answers, KeptAnswers.of(codes, self.same)

    def _name(self, code: int) -> str:
        answer, vocab = self._counted[0][code], self.data.vocab
        ids = answer.nonzero()[:, 0].tolist() if answer.ndim else [int(answer)]
        names = [vocab.outputs[i] if vocab else str(i) for i in ids]
        return "{" + ", ".join(names) + "}" if answer.ndim else names[0]


def name_lost(lost: Mapping[str, float]) -> str:
    """Such as `the answer “yes” (38% kept)`."""
    named = [f"“{name}” ({percent(share, 0)} kept)" for name, share in [*lost.items()][:_NAMED]]
    rest = f" and {len(lost) - _NAMED:,} more" if len(lost) > _NAMED else ""
    return f"the answer{'s' * (len(lost) > 1)} {', '.join(named)}{rest}"
