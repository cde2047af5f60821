"""Keeping only some edges, as an intervention: a path patch of all the others."""

import weakref
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor

from circuits import ablate, patch
from circuits.data import Data, Inputs
from circuits.engine.intervention import Context, Intervention, Plan, Reader
from circuits.errors import CircuitsError
from circuits.graph.edges import Graph, Mask
from circuits.model import Adapter
from circuits.model.checks import working
from circuits.model.junctions import Read
from circuits.model.scoring import head_norms
from circuits.model.sites import Site
from circuits.patch.paths import EMBED, Changes, Receiver, Writers, merged, path_sites
from circuits.where import At

AGAINST = ("pairs", "resampling", "means")


def replacement(
    graph: Graph, source: Inputs, against: str, at: At = None, seed: int = 0
) -> Intervention:
    """The intervention that would give every sender the output that a cut edge carries."""
    senders = path_sites(graph.nodes[:-1])
    if against == "pairs":
        return patch.activation(senders, source, at)
    if against == "resampling":
        return ablate.resample(senders, source, at, seed)
    if against == "means":
        return ablate.mean(senders, source, at)
    raise CircuitsError(f"A circuit is kept against {', '.join(AGAINST)}; not {against!r:.60}.")


def keep(graph: Graph, mask: Mask, cut: Intervention) -> Intervention:
    senders, kept = cut.sites, {}
    for stage in graph.stages:
        for site, row in zip(path_sites(stage.receivers), stage.of(mask).tolist(), strict=True):
            # The logits always have a plan, so that the whole graph is an intervention too.
            if not all(row) or stage is graph.stages[-1]:
                kept[site] = dict(zip(senders, row, strict=False))
    return _Keep(tuple(kept), cut.at, graph, kept, cut, int(mask.sum()))


@dataclass(frozen=True, eq=False, repr=False)
class _Keep(Intervention):
    any_rows = True

    graph: Graph
    kept: dict[Site, dict[Site, bool]]
    """For each receiver, whether it keeps its edge from each of its senders."""
    cut: Intervention
    size: int

    @property
    def tied_to_rows(self) -> bool:
        return self.cut.tied_to_rows

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        adapter, senders = reader.adapter, self.cut.sites
        self.graph.check_same(Graph.seen_by(adapter))
        for layer in sorted(self._uneven_layers()):
            _require_heads_apart(adapter, layer)
        cuts = {plan.site: plan for plan in self.cut.plans(data, reader)}
        writers = Writers(adapter, range(self.graph.layers))
        reading, like, plans = _Reading(writers, cuts), cuts[EMBED], []
        for site, row in self.kept.items():
            # An MLP's neurons are edited, which leaves its output for other interventions.
            edited = replace(site, part="neurons") if site.part == "mlp" else site
            receiver = Receiver(adapter, edited)
            plans.append(
                replace(
                    like,
                    site=receiver.site,
                    replace=partial(reading.received, receiver, row),
                    copies=senders if like.copies else (),
                    needs=(*receiver.needs, *row, *writers.needs([EMBED], receiver.stream)),
                )
            )
        return plans

    def _uneven_layers(self) -> set[int]:
        """Those whose heads do not all keep the same edges into their queries, or their keys."""
        return {
            site.layer
            for site, row in self.kept.items()
            if site.part in ("q", "k")
            and row != self.kept.get(replace(site, head=((site.head or 0) + 1) % self.graph.heads))
        }

    def describe(self) -> str:
        return f"{self.size:,} of {len(self.graph):,} edges kept; the rest {self.cut.describe()}"

    def __repr__(self) -> str:
        return f"a circuit at {self.at}: {self.describe()}"


def _require_heads_apart(adapter: Adapter, layer: int) -> None:
    """Through a norm across heads, cutting one head's edge would change the other heads too.

    That does no harm in a layer without queries, as in a compiled program.
    """
    queries = adapter.weights.projection(layer, "q")
    if queries.weight.any() or (queries.bias is not None and queries.bias.any()):
        head_norms(adapter, layer)


class _Reading:
    """What receivers read. Most keep few edges, so they share the change of cutting all."""

    def __init__(self, writers: Writers, cuts: dict[Site, Plan]) -> None:
        self.writers, self.cuts = writers, cuts
        self._pass: weakref.ref[Tensor] | None = None
        self._counted = 0
        self._total: Changes = {}

    def received(
        self, receiver: Receiver, row: dict[Site, bool], activation: Tensor, context: Context
    ) -> Tensor:
        def current(site: Site) -> Tensor:
            return working(context.current[site])

        def cut(site: Site) -> Tensor:
            output = self.cuts[site].replace(context.current[site], replace(context, site=site))
            return working(output).expand_as(context.current[site])

        kept, dropped = ([s for s in row if row[s] == wanted] for wanted in (True, False))
        if not dropped:
            return activation
        if len(dropped) <= len(kept):
            changes = self.writers.changes(dropped, current, cut)
        else:
            all_cut = self._all_cut(list(row), current, cut, context.current[EMBED])
            changes = merged([*all_cut.items(), *self.writers.changes(kept, cut, current).items()])
        change = self.writers.arriving(changes, receiver.stream, current)
        return receiver.shifted(activation, context, change)

    def _all_cut(self, senders: list[Site], current: Read, cut: Read, key: Tensor) -> Changes:
        """Within one pass, which `key` stands for, each sender is added once."""
        if self._pass is None or self._pass() is not key or len(senders) < self._counted:
            self._pass, self._counted, self._total = weakref.ref(key), 0, {}
        if new := senders[self._counted :]:
            changes = self.writers.changes(new, current, cut)
            self._total = merged([*self._total.items(), *changes.items()])
            self._counted = len(senders)
        return self._total
