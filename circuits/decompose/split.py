"""Named parts that add up to a whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.table import Table, Tabular


@dataclass(frozen=True, eq=False, repr=False)
class Split(Tabular):
    """`values` is [n, part, …], and `split["L0H2"]` one part of it. `axis` labels the last axis.

    Where inputs have answers by position, the first axis runs over the answers, input by input,
    as in `logits[data.answered]`.
    """

    title: str
    parts: Sequence[str]
    values: Tensor
    axis: tuple[str, Sequence[str]]
    method: Mapping[str, Any]
    answer_values: Sequence[float | None] = ()
    scored: Tensor | None = None
    """Which rows have an answer, if some do not."""

    def __getitem__(self, part: str) -> Tensor:
        if part not in self.parts:
            raise CircuitsError(f"No part {part!r}; the parts are {', '.join(self.parts)}.")
        return self.values[:, self.parts.index(part)]

    @property
    def total(self) -> Tensor:
        return self.values.sum(1)

    @property
    def table(self) -> Table:
        """Each part's mean over the answers."""
        values = self.values if self.scored is None else self.values[self.scored]
        means = values.double().nanmean(0)
        return Table.of(self.title, means, ("part", self.parts), self.axis, self.method)

    def in_answer_units(self) -> "Split":
        """For logits of ordered answers: how far each part moves the answer, such as +1.0 counts.

        On each input a parabola is fitted to the logits against the answers' values. Its peak
        is linear in each part's slope, so the parts, plus the middle answer, sum to the peak.
        A part's level includes an arbitrary offset: compare it between inputs.
        """
        numeric = [i for i, value in enumerate(self.answer_values) if value is not None]
        if len(numeric) < 3:
            raise CircuitsError("Answer units need the logits of at least three ordered answers.")
        k = torch.tensor([self.answer_values[i] for i in numeric], dtype=torch.float64)
        fit = torch.linalg.pinv(torch.vander(k - k.mean(), 3))
        bend, slope, _ = (self.values[..., numeric].double() @ fit.T).unbind(-1)
        curvature = -2 * bend.sum(1, keepdim=True)
        if (curvature <= 0).any():
            raise CircuitsError(
                f"On {int((curvature <= 0).sum()):,} inputs the logits do not peak at one answer, "
                "so answer units are undefined. Use the logits."
            )
        units = torch.cat([slope / curvature, k.mean().expand_as(curvature)], 1)
        return replace(
            self,
            title=f"{self.title}, in answer units",
            parts=[*self.parts, "middle answer"],
            values=units[..., None],
            axis=("", ["answer units"]),
            answer_values=(),
        )

    def _tables(self) -> list[Table]:
        return [self.table]
