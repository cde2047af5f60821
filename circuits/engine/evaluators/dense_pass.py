"""Dense passes that apply a run's edits. An edit always sees its site at the batch's full width."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from circuits.dense.first_layer import FirstLayer
from circuits.dense.forward import Heads, Keys, Pass, Residual
from circuits.dense.window import Frame, Window
from circuits.engine.evaluators.edits import Batch, Edit
from circuits.model.network import Network
from circuits.model.sites import Site


class Edited(Pass):
    """One variant, from the embedding on. `seen[0]` gets the sites that are read or needed."""

    def __init__(
        self,
        network: Network,
        batch: Batch,
        frame: Frame,
        edits: Sequence[Edit],
        read: Sequence[Site],
        ends: Window | None = None,
        narrow_at: str = "q",
    ) -> None:
        super().__init__(network, frame, ends, narrow_at)
        assert batch.columns is not None
        self.batch, self.columns = batch, batch.columns
        self.unedited: dict[Site, Tensor] = {}
        self._prepare([edits], read)

    def _prepare(self, variants: Sequence[Sequence[Edit]], read: Sequence[Site]) -> None:
        self.seen = [dict(self.unedited) for _ in variants]
        self.edits: dict[tuple[int, str], list[tuple[int, Edit]]] = defaultdict(list)
        self.reads: dict[tuple[int, str], list[tuple[int, Site]]] = defaultdict(list)
        for index, edits in enumerate(variants):
            for edit in edits:
                self.edits[edit.site.layer, edit.site.part].append((index, edit))
            for site in dict.fromkeys([*read, *(s for edit in edits for s in edit.plan.needs)]):
                self.reads[site.layer, site.part].append((index, site))

    def embedded(self, first: FirstLayer | None) -> Residual:
        tokens = self.batch.data.tokens[:, self.columns]
        if first and (0, "resid_pre") not in self.edits:
            self.looked_up = first.look_up(tokens, self.frame.positions)
        return self.network.embed(tokens, self.frame.positions)

    def watches(self, layer: int, part: str) -> bool:
        return (layer, part) in self.edits or (layer, part) in self.reads

    def visit(self, layer: int, part: str, x: Tensor) -> Tensor:
        if not self.watches(layer, part):
            return x
        n, window = len(self.batch.data), self.window
        if isinstance(window.columns, Tensor):
            window = Window(window.columns[:n])
        copies = x.split(n)
        for index, edit in self.edits.get((layer, part), ()):
            cells = edit.site.share(copies[index])
            whole = edit.apply(
                self._widened(cells, edit.site, window), self.batch, self.seen[index]
            )
            cells.copy_(window.take(whole[:, self.columns, self._keys(edit.site)]))
        for index, site in self.reads.get((layer, part), ()):
            self.seen[index][site] = self._widened(site.share(copies[index]), site, window)
        return x

    def _keys(self, site: Site) -> slice:
        return self.columns if site.part == "pattern" else slice(None)

    def _widened(
        self, cells: Float[Tensor, "n width d"], site: Site, window: Window
    ) -> Float[Tensor, "n pos wide"]:
        """A copy, with the unedited activation outside the window, or zeros if none was made."""
        n, width = self.batch.data.tokens.shape
        if site.part == "pattern":
            cells = pad(cells, (self.columns.start, width - self.columns.stop))
        if isinstance(window.columns, slice) and cells.shape[1] == width:
            return cells.clone(memory_format=torch.contiguous_format)
        around = self.unedited.get(site)
        whole = cells.new_zeros(n, width, cells.shape[2]) if around is None else around.clone()
        window.put(cells, whole[:, self.columns])
        return whole


class Unedited(Edited):
    """Keeps what variants resume from: all keys and values, and the stream at `starts`."""

    def __init__(
        self,
        network: Network,
        batch: Batch,
        frame: Frame,
        read: Sequence[Site],
        starts: Collection[tuple[int, bool]],
        ends: Window | None,
        narrow_at: str,
    ) -> None:
        super().__init__(network, batch, frame, [], read, ends, narrow_at)
        self.starts = starts
        self.states: dict[tuple[int, bool], list[Tensor]] = {}
        self.keys_and_values: dict[int, tuple[Tensor, Tensor]] = {}

    def complete(self, layer: int, k: Heads, v: Heads) -> tuple[Keys, Keys]:
        self.keys_and_values[layer] = k, v
        return k, v

    def folds(self, layer: int) -> bool:
        return False

    def keep(self, layer: int, stream: Residual, z: Heads | None) -> None:
        if (start := (layer, z is not None)) in self.starts:
            self.states[start] = [
                self.window.put(x, x.new_zeros(len(x), self.frame.positions.shape[1], *x.shape[2:]))
                for x in ([stream] if z is None else [stream, z])
            ]


class Resumed(Edited):
    """Several variants as one batch, in a window outside which nothing changes."""

    def __init__(
        self,
        base: Unedited,
        variants: Sequence[Sequence[Edit]],
        read: Sequence[Site],
        window: Window,
        ends: Window | None,
    ) -> None:
        self.base, self.copies, self.own_window = base, len(variants), window
        frame, ends = base.frame.times(self.copies), ends and ends.times(self.copies)
        super().__init__(base.network, base.batch, frame, [], [], ends, base.narrow_at)
        self.window, self.unedited = window.times(self.copies), base.seen[0]
        self.partial = window.indices(frame.positions.device).shape[1] < frame.positions.shape[1]
        self._prepare(variants, read)

    def resume(self, layer: int, after_attention: bool) -> Float[Tensor, "n cells d_model"]:
        state = self.base.states[layer, after_attention]
        stream, *z = (self._stacked(self.own_window.take(x)) for x in state)
        return self.layers(stream, layer, z[0] if z else None)

    def folds(self, layer: int) -> bool:
        return not self.partial and super().folds(layer)

    def complete(self, layer: int, k: Heads, v: Heads) -> tuple[Keys, Keys]:
        if not self.partial:
            return k, v
        keys, values = map(self._stacked, self.base.keys_and_values[layer])
        return self.window.put(k, keys), self.window.put(v, values)

    def _stacked(self, x: Tensor) -> Tensor:
        return torch.cat([x] * self.copies)
