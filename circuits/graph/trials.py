"""Try masks on some pairs: by the masked pass where it applies, and otherwise through `run`."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.dense.checking import network_for_now
from circuits.engine.result import Result
from circuits.engine.retention import Retention
from circuits.engine.runs import measure, run
from circuits.errors import CircuitsError
from circuits.graph.answers import Answers, Figures
from circuits.graph.cost import PassCost
from circuits.graph.edges import Graph, Mask
from circuits.graph.keeping import keep, replacement
from circuits.graph.masked import Masked, widths
from circuits.model import Adapter, Model
from circuits.model.checks import all_finite
from circuits.pairs.pairs import Pairs, require_pairs
from circuits.runtime import threads
from circuits.runtime.progress import progress

# Numbers: in a batch's changes; held at once for a batch; and kept between passes.
_IN_BATCH, _HELD, _KEPT = 2**24, 2**26, 2**28
_MOST_CELLS = 4096

Item = TypeVar("Item")
Out = TypeVar("Out")
Rows = Int[Tensor, " batch"]


class Trials:
    """Lives for one call, so it is never older than the weights. `obstacle` says why there is no
    masked pass, if there is none. A *cell* is a position that an edge can change.
    """

    def __init__(self, model: Model, pairs: Pairs, against: str = "pairs", seed: int = 0) -> None:
        self.model, self.pairs, self.adapter = model, require_pairs(pairs), Adapter(model)
        self.graph = Graph.seen_by(self.adapter)
        self.cut = replacement(self.graph, pairs.corrupt, against, seed=seed)
        for data in (pairs.clean, pairs.corrupt):
            self.adapter.prepare(data)
        pairs.clean.target.check(pairs.clean.truth, self.adapter.n_outputs)

        # Reading the network takes a pass at full length, so the least cost is checked first.
        self.cost = PassCost(self.adapter, self.graph, pairs.clean, widths(pairs, True))
        longest = pairs.clean.longest
        found = network_for_now(self.adapter, longest) if against == "pairs" else against
        self.network = None if isinstance(found, str) else found
        self.obstacle = found if isinstance(found, str) else None
        if self.network is None or not self.network.causal:
            self.cost = PassCost(self.adapter, self.graph, pairs.clean, widths(pairs, False))
        self._kept: dict[tuple[int, ...], Masked] = {}
        self._room = _KEPT - max(0, int(self.cost.held.max()) - _HELD)

    @property
    def method(self) -> dict[str, Any]:
        return self.pairs.method | {"cut edges": self.cut.describe()}

    @cached_property
    def work(self) -> Float[Tensor, " n"]:
        """About how many multiplications a pass takes for each pair."""
        return self.cost.work()

    def batches(self, most: int | None = None) -> list[Rows]:
        """Pairs of like width together, as many as there is room for, or at `most`."""
        per_cell = len(self.graph.nodes) * self.model.cfg.d_model
        room, found = min(_MOST_CELLS, _IN_BATCH // per_cell), list[list[int]]()
        # A long common start, or many logits, also take room.
        sizes = self.cost.widths.maximum(self.cost.kept // per_cell)
        # A file may be in order of template, and a batch for learning should be mixed.
        mixed = torch.randperm(len(sizes), generator=torch.Generator().manual_seed(0))
        order = mixed[sizes[mixed].argsort(stable=True)]
        held = self.cost.held[order].cummax(0).values
        fitting = (room // sizes[order]).minimum(_HELD // held).clamp(max=most or len(order))
        for count, row in zip(fitting.tolist(), order.tolist(), strict=True):
            if not found or len(found[-1]) >= count:
                found.append([])
            found[-1].append(row)
        return [torch.tensor(rows) for rows in found]

    def each(self, function: Callable[[Item], Out], batches: Iterable[Item]) -> list[Out]:
        """On several threads, unless one pair alone needs more than a batch's memory."""
        if self.cost.held.max() > _HELD:
            return [function(batch) for batch in batches]
        return threads.each(function, batches)

    def masked(self, rows: Rows) -> Masked:
        if self.network is None:
            raise CircuitsError(
                f"Gradients need the dense evaluator, which does not take this model: "
                f"{self.obstacle}. Exact patching works on it: use the method exact."
            )
        if (found := self._kept.get(key := tuple(rows.tolist()))) is None:
            records = bool(self.cost.recorded[rows].max() * len(rows) <= _HELD)
            found = Masked(self.network, self.graph, self.pairs[rows], records)
            if found.size <= self._room:
                self._kept[key], self._room = found, self._room - found.size
        return found

    def figures(self, masks: Sequence[Mask], doing: str | None = None) -> Figures:
        """Each is [mask, n]. With `doing`, long work shows its progress."""
        if self.network is None:
            found = self._through_run(masks)
        else:
            found = self._by_masked_pass(masks, doing)
        if not all_finite(found):
            raise CircuitsError("The model's logits are NaN or infinite on these inputs.")
        return Figures(*found.unbind(2))

    def kl(self, masks: Sequence[Mask]) -> list[float]:
        return self.figures(masks).kl.mean(1).tolist()

    def retention(self, mask: Mask) -> Retention:
        """What these edges keep of the whole model's answers."""
        data, target = self.pairs.clean, self.pairs.clean.target
        if self.network is None:
            cut = keep(self.graph, mask, self.cut)
            return Retention.of(run(self.model, data, cut), run(self.model, data))

        def compared(rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
            batch = self.masked(rows)
            logits, whole = next(batch.each([mask])), batch.whole
            real = batch.answers.weights > 0
            owners = rows[:, None].expand_as(real)[real]
            return owners, target.predict(whole[real]), target.same(logits[real], whole[real])

        parts = self.each(compared, self._whole_batches)
        owners, before, same = map(torch.cat, zip(*parts, strict=True))
        order = owners.argsort(stable=True)
        return Retention(data, before[order], same[order])

    @cached_property
    def _whole_batches(self) -> list[Rows]:
        """An even number of them, for threads to share."""
        count = len(found := self.batches())
        if count == 1 or count % 2 == 0:
            return found
        return self.batches(math.ceil(len(self.pairs) / (count + 1)))

    def _by_masked_pass(
        self, masks: Sequence[Mask], doing: str | None
    ) -> Float[Tensor, "mask n 3"]:
        found = torch.empty(len(masks), len(self.pairs), 3, dtype=torch.float64)

        def fill(rows: Rows) -> None:
            batch = self.masked(rows)
            for index, logits in enumerate(batch.each(masks)):
                found[index, rows] = batch.answers.figures(logits, batch.whole)
                bar.update(len(rows))

        passes = len(masks) * len(self.pairs)
        with progress(doing or "", passes, bool(doing), unit=" passes") as bar:
            self.each(fill, self._whole_batches)
        return found

    def _through_run(self, masks: Sequence[Mask]) -> Float[Tensor, "mask n 3"]:
        def figures(out: Result, whole: Result) -> Tensor:
            answers = Answers(self.pairs[out.data.place[0]])
            return answers.figures(answers.take(out.logits), answers.take(whole.logits))

        variants = {index: keep(self.graph, mask, self.cut) for index, mask in enumerate(masks)}
        return torch.stack([*measure(self.model, self.pairs.clean, variants, figures).values()])

    def within(self, work: float, least: int, most: int, seed: int) -> "Trials":
        """These trials; or those of a random sample that takes that `work`, and can be kept."""
        affordable = min(work / self.work.mean(), _KEPT / self.cost.kept.double().mean())
        count = min(most, max(least, int(affordable)))
        if count >= len(self.pairs):
            return self
        ranks = torch.randperm(len(self.pairs), generator=torch.Generator().manual_seed(seed))
        how = f"a random {count:,} of {len(self.pairs):,}"
        return Trials(self.model, self.pairs.where(ranks < count, how))
