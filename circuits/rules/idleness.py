"""Which findings are about queries at which the head's output does not matter.

An output is removed by swapping it for another input's. That keeps whatever depends on the
position alone, so it is also replaced by its one mean over those queries.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_

from circuits import ablate
from circuits.data import Data
from circuits.engine.intervention import Intervention
from circuits.engine.retention import Retention
from circuits.engine.runs import run
from circuits.model import Model
from circuits.model.sites import heads, parse_head
from circuits.rules.finding import IDLE, Finding
from circuits.where import Where

_MOST_INPUTS = 400


def idle(model: Model, data: Data, findings: Sequence[Finding]) -> list[int]:
    """The indices of the idle findings.

    Heads may back each other up, so a head must be dispensable alone, when the rest of its layer
    is removed at those queries, and together with the other idle ones. A finding without a rule
    is tried only where its whole layer is dispensable.
    """
    removal = _Removal(model, data[:_MOST_INPUTS])
    spare = {i: finding for i, finding in enumerate(findings) if removal.can_spare(finding)}
    if not removal.adds(removal.swapped(spare.values()), removal.nothing):
        return list(spare)

    def without(indices: Iterable[int]) -> Retention:
        return removal.swapped(spare[i] for i in indices)

    removed, so_far, backups = list[int](), removal.nothing, set[int]()
    for index in spare:
        if not removal.adds(more := without([*removed, index]), so_far):
            removed, so_far = [*removed, index], more
            continue
        # It is needed only now, so it stood in for some of those that went before it.
        for earlier in (i for i in removed if spare[i].rule and i not in backups):
            if removal.adds(more, without([*(i for i in removed if i != earlier), index])):
                backups.add(earlier)
    return [index for index in removed if index not in backups]


class _Removal:
    """What is left of the answers when heads are removed at some queries."""

    def __init__(self, model: Model, data: Data) -> None:
        self.model, self.data, self.clean = model, data, run(model, data)
        self.nothing = Retention.of(self.clean, self.clean)
        self._known: dict[tuple[tuple[str, ...], Where, bool], Retention] = {}

    def can_spare(self, finding: Finding) -> bool:
        queries, head = finding.queries, finding.head
        mask = queries.mask(self.data)
        if not mask.any() or (finding.rule and not finding.survives):
            return False
        layer = tuple(heads(self.model, parse_head(head)[0]))
        others = tuple(name for name in layer if name != head)
        positional = len(self.data.positions.expand_as(mask)[mask].unique()) > 1
        for averaged in (False, True) if positional else (False,):
            whole = self._without(layer, queries, averaged)
            layer_matters = self.adds(whole, self.nothing)
            if layer_matters and finding.rule is None:
                return False
            # Heads can also cancel each other, and then one matters where its layer does not.
            if self.adds(self._without((head,), queries, averaged), self.nothing):
                return False
            if layer_matters and self.adds(whole, self._without(others, queries, averaged)):
                return False
        return True

    @staticmethod
    def adds(more: Retention, less: Retention) -> bool:
        """Whether removing more changes enough further inputs, or loses a further answer."""
        further = int(less.inputs.sum()) - int(more.inputs.sum())
        return further >= IDLE * len(less.inputs) or bool(more.lost and not less.lost)

    def swapped(self, findings: Iterable[Finding]) -> Retention:
        queries: dict[str, list[Where]] = {}
        for finding in findings:
            queries.setdefault(finding.head, []).append(finding.queries)
        return self._left(
            [ablate.resample(head, self.data, reduce(or_, at)) for head, at in queries.items()]
        )

    def _without(self, names: tuple[str, ...], queries: Where, averaged: bool) -> Retention:
        if (key := (names, queries, averaged)) not in self._known:
            if averaged:
                cut = ablate.mean(names, self.data, queries, pooled=True)
            else:
                cut = ablate.resample(names, self.data, queries)
            self._known[key] = self._left([cut])
        return self._known[key]

    def _left(self, cuts: list[Intervention]) -> Retention:
        return Retention.of(run(self.model, self.data, cuts), self.clean) if cuts else self.nothing
