"""What a search for a subspace found, and what may be concluded from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from circuits.data import Inputs
from circuits.engine.intervention import Intervention
from circuits.errors import CircuitsError
from circuits.language.conditions import Where
from circuits.model.sites import Site
from circuits.probe.subspaces.counterfactuals import FEWEST
from circuits.probe.subspaces.scoring import Proportion, SwapScore
from circuits.probe.subspaces.swap import Basis, swap
from circuits.runtime import notebook
from circuits.runtime.terminal import printable
from circuits.table import Table, percent
from circuits.where import At

_FOLLOWS, _WORKS, _IDLE = 0.9, 0.8, 0.1


class RankScores(NamedTuple):
    learned: SwapScore
    random: SwapScore
    untrained: SwapScore


@dataclass(frozen=True, eq=False, repr=False)
class Subspace:
    """What `subspace` found. `bases` has an orthonormal basis, [d, rank], for each rank tried.

    `best_rank` was chosen on other inputs than any that are scored here. It is a finding only if
    the variable is `found`, and is then also the `rank`.
    """

    variable: str
    site: str
    at: Where
    bases: Mapping[int, Basis]
    best_rank: int
    method: Mapping[str, Any]
    _ranks: Mapping[int, RankScores]
    _whole: SwapScore
    _followed: Proportion
    _followed_untrained: Proportion
    _moved: Proportion
    """By the whole site's patch."""
    _needed: Proportion
    """The answers under that patch that change again once the subspace is put back."""

    @property
    def verdict(self) -> str:
        """`found`; or `unfollowed`, `idle`, `weak`, `entangled`, `dormant` or `trivial`."""
        return self._judged()[0]

    @property
    def found(self) -> bool:
        """Whether a subspace of the site holds the variable, and the model uses it there."""
        return self.verdict == "found"

    @property
    def sentence(self) -> str:
        """The verdict in words, with the numbers that decided it."""
        return self._judged()[1]

    @property
    def rank(self) -> int | None:
        """The smallest of the ranks tried that does as well as any; None if nothing is found."""
        return self.best_rank if self.found else None

    @property
    def score(self) -> float:
        """Of the answers that should change, the share that the best rank's swap gets right."""
        return self._ranks[self.best_rank].learned.changed.value

    @property
    def untrained(self) -> float:
        """The score of the same search, at that rank, on an untrained twin."""
        return self._ranks[self.best_rank].untrained.changed.value

    @property
    def by_rank(self) -> Table:
        """The scores and their controls, with a column for each rank. `plot.lines` draws it."""
        rows = ["learned", "others kept", "random", "untrained twin", "whole site"]
        columns = [
            (learned.changed, learned.kept, random.changed, untrained.changed, self._whole.changed)
            for learned, random, untrained in self._ranks.values()
        ]
        values = [[share.value for share in row] for row in zip(*columns, strict=True)]
        ranks = ("rank", [*map(str, self._ranks)])
        return Table.of(self._title, values, ("swap", rows), ranks, self.method)

    @property
    def table(self) -> Table:
        """For every swap, its score and the share of pairs whose other answers were kept."""
        swaps = {
            f"{kind}, rank {rank}": score
            for rank, scores in self._ranks.items()
            for kind, score in zip(("learned", "random", "untrained twin"), scores, strict=True)
        } | {"whole site": self._whole}
        values = [
            [number for share in score for number in (share.value, *share.interval, share.inputs)]
            for score in swaps.values()
        ]
        columns = ["score", "95% low", "95% high", "n", "kept", "kept low", "kept high", "kept n"]
        return Table.of(self._title, values, ("swap", [*swaps]), ("", columns), self.method)

    def swap(self, source: Inputs, at: At = None, rank: int | None = None) -> Intervention:
        """Row i of the run gets the subspace from row i of `source`, and keeps the rest.

        It acts at the search's positions, unless `at` gives others. Where nothing was found, or for
        another of the `bases`, name the `rank`.
        """
        if rank is None and (rank := self.rank) is None:
            raise CircuitsError(f"{self.sentence} To swap a subspace all the same, give its rank=.")
        if rank not in self.bases:
            raise CircuitsError(f"The ranks that were learned are {[*self.bases]}, not {rank!r}.")
        return swap(Site.parse(self.site), self.bases[rank], source, self.at if at is None else at)

    @property
    def _title(self) -> str:
        return f"Swapping {self.variable} in {self.site} at {self.at}"

    def _judged(self) -> tuple[str, str]:
        learned, random, untrained = self._ranks[self.best_rank]
        place, subspace = f"{self.site} at {self.at}", f"subspace of rank {self.best_rank}"
        missed = f"{self.variable} is not found in {place}"
        changing = "of the answers that should change"
        gives = f"gives the program's answer on {learned.changed} {changing}"
        if self._followed.value < _FOLLOWS:
            is_untrained = self._followed.value <= self._followed_untrained.interval[1]
            return "unfollowed", (
                f"{missed}: the model does not follow the program. Before any swap it agrees on "
                f"{self._followed} {changing}"
                + (", which is no better than an untrained model." if is_untrained else ".")
            )
        if self._moved.value < _IDLE:
            illusion = (
                f" A {subspace} {gives}, but by a dormant path, which the model does not use."
            )
            return "idle", (
                f"{missed}: the site is idle. Patching all of it there moves {self._moved} "
                f"{changing}.{illusion if learned.changed.value > 2 * _IDLE else ''}"
            )
        if not _works(learned.changed):
            return "weak", (
                f"{missed}. Swapping the best {subspace} {gives}, and the interval must start at "
                f"{percent(_WORKS, 0)}. Higher ranks, more steps or more inputs may do better."
            )
        if learned.kept.inputs and not _works(learned.kept):
            return "entangled", (
                f"{missed}. Swapping a {subspace} {gives}, but those that should stay do so in "
                f"only {learned.kept} of pairs."
            )
        if self._needed.value < _IDLE:
            return "dormant", (
                f"{missed}. Swapping a {subspace} {gives}, but by a dormant path: leaving it out "
                f"of the whole site's patch alters only {self._needed} of them."
            )
        if untrained.changed.value >= _WORKS:
            return "trivial", (
                f"{missed}. Swapping a {subspace} {gives}, but the same search scores "
                f"{percent(untrained.changed.value)} on an untrained twin, so that shows nothing."
            )
        kept = f"Those that should stay do so in {learned.kept} of pairs."
        controls = (random.changed, untrained.changed, self._whole.changed)
        return "found", (
            f"{self.variable} is in a {subspace} of {place}: swapping it {gives}. "
            f"{kept if learned.kept.inputs else 'No pair had an answer that should stay.'} "
        ) + "A random subspace scores {}, an untrained twin {} and the whole site {}.".format(
            *(percent(control.value) for control in controls)
        )

    def __repr__(self) -> str:
        return f"{printable(self.sentence)}\n{self.by_rank!r}"

    def _repr_html_(self) -> str:
        return notebook.output(notebook.paragraphs([self.sentence]), self.by_rank._repr_html_())


def _works(share: Proportion) -> bool:
    """By the interval's lower end, unless the inputs are so few that it could never pass."""
    return (share.interval[0] if share.inputs >= FEWEST else share.value) >= _WORKS
