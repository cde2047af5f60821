"""Read the model in the order that it runs. What a layer holds gives the next one's candidates."""

from collections.abc import Iterator

import torch

from circuits.language.expr import TRUE, Const, Expr
from circuits.language.inputs import TOKEN
from circuits.language.loops import equal_to
from circuits.language.variables import Variable, is_head
from circuits.model.sites import heads
from circuits.program.lines import turn
from circuits.program.sample import Sample
from circuits.program.search import mlps
from circuits.program.search.heads import Gathered, Layer, is_pair, is_place, some_cells
from circuits.program.search.pool import Offer, Pool, bare, length, reads_variable
from circuits.program.search.pruning import Pruning
from circuits.program.search.ranking import Ranking
from circuits.program.search.settings import SearchSettings
from circuits.rules.alphabet import FEW, Alphabet

_CELLS = 3000


class Reading:
    """Fills the `pool`, a layer at a time."""

    def __init__(
        self, sample: Sample, alphabet: Alphabet, pruning: Pruning, settings: SearchSettings
    ) -> None:
        self.sample, self.alphabet = sample, alphabet
        self.pruning, self.settings = pruning, settings
        self.pool: Pool = {}
        self.barred: set[Expr] = set()
        """Gathers that are not to be offered."""
        self._passed_on: list[Variable] = []
        self._earlier: dict[int, list[Variable]] = {}
        self._layers: dict[tuple[object, ...], tuple[Layer, list[Gathered]]] = {}

    def read(self) -> None:
        self.pool, self._passed_on = {}, []
        for index in range(self.sample.model.cfg.n_layers):
            self._earlier[index] = self._passed_on[-self.settings.variables_read :]
            kept = self.heads(index)
            if index + 1 < self.sample.model.cfg.n_layers:
                steps = list(self._steps(index, kept))
                self._passed_on += [*reversed(kept), *reversed(steps)]

    def heads(self, index: int, within: Expr = TRUE) -> list[Variable]:
        """Adds what a layer's heads hold `within` a condition. Gives those for later layers."""
        sample, settings, needed = self.sample, self.settings, self.pruning.needed
        own = list(heads(sample.model, index))
        inside, earlier = sample.values(within), self._earlier[index]
        cells = {head: self.pruning.cells(head, sample) & inside for head in own if head in needed}
        if not (cells := {head: mask for head, mask in cells.items() if mask.any()}):
            return []
        anywhere = torch.stack(list(cells.values())).any(0)
        # A pruned head may repeat a needed one, and then holds its variable too.
        cells = {head: cells.get(head, anywhere) for head in own}
        if (known := (index, within, *earlier)) not in self._layers:
            layer = Layer(sample.only(inside), self.alphabet, cells, [TOKEN, *earlier], settings)
            self._layers[known] = layer, layer.gathered()
        layer, found = self._layers[known]
        if not (found := [g for g in found if bare(g.gather) not in self.barred]):
            return []
        ranking = Ranking(layer, found, needed)
        core, telling = ranking.core, ranking.telling
        families = {i: name for i, g in enumerate(found) if (name := self._family(g))}
        made = {}
        for i in dict.fromkeys([*core, *telling, *ranking.wide, *families]):
            name, where = f"v{len(self.pool)}", found[i].where & within
            made[i] = Variable(name, found[i].gather, ranking.sites(i), where=where)
            shares = dict(zip(own, ranking.explained[i].tolist(), strict=True))
            self.pool[made[i]] = Offer(ranking.price(i), i in core, families.get(i), shares)
        # The next layer reads only so many, and the first of these last longest.
        return [made[i] for i in dict.fromkeys([*core[:4], *telling[:2], *core[4:]])]

    def _steps(self, index: int, own: list[Variable]) -> Iterator[Variable]:
        """What the layer works out from the variables at one position."""
        sample, needed, variables = self.sample, self.pruning.needed, [*self._earlier[index], *own]
        parts = [part for part in needed if turn(part)[0] == index]
        parts = [part for part in parts if not is_head(part)] or parts
        if not parts or not variables:
            return
        cells = torch.stack([self.pruning.cells(part, sample) for part in parts]).any(0)
        mask = some_cells(cells, _CELLS)
        written = {part: (sample.read(part)[0], cells) for part in parts}
        prices = {TOKEN: 0.25} | {v: self.pool[v].price for v in variables}
        for expr, share in mlps.held(written, sample, mask, prices, self.settings):
            step = Variable(f"v{len(self.pool)}", expr)
            read = sum(self.pool[v].price for v in expr.below() if isinstance(v, Variable))
            self.pool[step] = Offer(read + length(expr) / 2, True, None, {parts[0]: share})
            yield step

    def _family(self, gathered: Gathered) -> str | None:
        gather = gathered.gather
        if reads_variable(gather) or gathered.where != TRUE:
            return None
        if gather.how == "total":
            return "pairs" if is_pair(gather.keys) else None
        if gather.value == TOKEN:
            notable = is_place(gather.keys) and gathered.support.any()
            return "picks" if notable or gather.keys.where == TRUE else None
        token = equal_to(gather.keys.where, TOKEN) if gather.value is None else None
        return "counts" if isinstance(token, Const) and len(self.alphabet.symbols) <= FEW else None
