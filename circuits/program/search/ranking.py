"""Rank a layer's candidates by what they explain: of its heads, of its MLP, and of the answers."""

from collections.abc import Sequence
from itertools import compress

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.program.search.heads import Gathered, Layer
from circuits.program.search.outputs import Column, Outputs

_UNSUPPORTED = 0.25  # of what a variable explains counts, if the attention does not bear it out
_SHORTLIST = 40  # candidates for each head, and for the answer
_NEARLY = 0.85  # of the best candidate's merit
_TELLING = 3


class Ranking:
    """Candidates are named by their index in `found`.

    The `core` accounts for the heads' outputs, and the `telling` ones for the answers. The `wide`
    ones are good singly.
    """

    def __init__(self, layer: Layer, found: Sequence[Gathered], needed: Sequence[str]) -> None:
        self.layer, self.found, self.settings = layer, found, layer.settings
        sample, settings = layer.sample, layer.settings
        written = zip(layer.heads, sample.read(*layer.heads), strict=True)
        outputs = layer.outputs({head: (x, layer.needed[head]) for head, x in written})
        answers = layer.outputs({"answer": (self._answers(), sample.scored)})
        shown, tells = self._as_held(outputs), self._as_held(answers)

        self.explained = outputs.explained(shown)
        self._support = torch.stack([gathered.support for gathered in found])
        self._weight = torch.tensor(
            [1.0 if head in needed else settings.pruned_weight for head in layer.heads]
        )
        self._credit = self._weight * (_UNSUPPORTED + (1 - _UNSUPPORTED) * self._support)
        self._prices = settings.variance_per_operation * torch.tensor([g.length for g in found])
        self._merits = self.explained * self._credit - self._prices[:, None] * self._weight
        told = answers.explained(tells)[:, 0] - self._prices

        shortlist = sorted({i for column in self._merits.T for i in _top(column, _SHORTLIST)})
        self.core = self._chosen(outputs, shown, shortlist, self._credit)
        if (mlp := f"{layer.heads[0].partition('H')[0]}.mlp") in needed:
            self.core = list(dict.fromkeys([*self._worked_on(mlp), *self.core]))
        whole = torch.ones(len(found), 1)
        self.telling = self._chosen(answers, tells, _top(told, _SHORTLIST), whole)[:_TELLING]
        self.wide = _top(self._merits.amax(1), settings.wide_pool) + _top(told, _TELLING + 1)

    def sites(self, index: int) -> tuple[str, ...]:
        """The heads that seem to hold it. A pruned one must do so clearly."""
        evidence = self.explained[index] * self._credit[index] / self._weight
        least = evidence.max() * torch.where(self._weight == 1, 0.1, 0.5)
        return tuple(compress(self.layer.heads, (evidence >= least).tolist()))

    def price(self, index: int) -> float:
        """By its length, what it explains beside a head's best, and how far attention agrees."""
        best = self.explained.amax(0).clamp(min=self.settings.least_variance)
        evidence = self.explained[index] / best + 2 * self._support[index]
        strength = float((evidence * self._weight.sqrt()).max()) / 3
        return self.found[index].length / 3 + 3 * (1 - strength) + 0.5 * (index not in self.core)

    def _chosen(
        self,
        outputs: Outputs,
        columns: Sequence[Column],
        among: list[int],
        credit: Float[Tensor, "candidate part"],
    ) -> list[int]:
        """Variables join one at a time, by what each adds. Then those that later ones spare go."""
        start, prices = outputs.rest, self._prices

        def merits(some: list[int], given: list[int]) -> Float[Tensor, " some"]:
            outputs.rest = start
            outputs.take_out([columns[i] for i in given])
            added = outputs.explained([columns[i] for i in some])
            return (added * credit[some]).sum(1) - prices[some]

        chosen: list[int] = []
        while among and len(chosen) < self.settings.core_variables:
            merit, best = merits(among, chosen).max(0)
            if merit < self.settings.least_variance:
                break
            chosen.append(among.pop(int(best)))
        for i in sorted(chosen, key=lambda i: -float(prices[i])):
            if merits([i], others := [other for other in chosen if other != i]) < 0:
                chosen = others
        return chosen

    def _worked_on(self, mlp: str) -> list[int]:
        """Of variables that the heads hold about equally well, the one that the MLP works on."""
        layer, merits = self.layer, self._merits
        worked = layer.outputs({mlp: (layer.sample.read(mlp)[0], layer.anywhere)})
        worked.places = None  # It is the one whose meaning does not depend on the position.
        near = (merits >= _NEARLY * merits.amax(0))[:, self._weight == 1].any(1).nonzero()[:, 0]
        gains = {
            i: worked.added(self.found[i].column) - float(self._prices[i])
            for i in near[:_SHORTLIST].tolist()
        }
        return [i for i in sorted(gains, key=lambda i: -gains[i])[:1] if gains[i] > 0]

    def _as_held(self, outputs: Outputs) -> list[Column]:
        """Each one's values, in the form that explains more."""
        found = self.found
        plain = [gathered.column for gathered in found]
        others = [g.column if g.otherwise is None else g.otherwise for g in found]
        means = [
            i for i, g in enumerate(found) if g.otherwise is not None and g.gather.how != "pick"
        ]
        for i, graded in zip(means, outputs.graded([others[i] for i in means]), strict=True):
            others[i] = graded
        better = outputs.explained(others).sum(1) > outputs.explained(plain).sum(1)
        return [pair[int(choice)] for *pair, choice in zip(plain, others, better, strict=True)]

    def _answers(self) -> Float[Tensor, "n pos d"]:
        """Each answer as a random direction, so that what explains them tells them apart."""
        codes = self.layer.sample.answers.long() + 1
        generator = torch.Generator().manual_seed(0)
        return torch.randn(int(codes.max()) + 1, 12, generator=generator)[codes]


def _top(merits: Float[Tensor, " candidate"], most: int) -> list[int]:
    order = merits.argsort(descending=True, stable=True)[:most]
    return order[merits[order] > 0].tolist()
