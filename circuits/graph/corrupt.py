"""The corrupt inputs' own pass, to which a masked pass adds the edges' changes."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

from torch import Tensor

from circuits.dense.forward import Heads, Keys, Pass
from circuits.dense.window import Frame, Window
from circuits.graph.edges import Graph, GraphStage
from circuits.language.edge import LOGITS
from circuits.model.network import Network


class Stretch(NamedTuple):
    """A part of the stream's way to a receiver, along which `senders` only add to it."""

    senders: slice
    corrupt: Tensor
    """What they add on the corrupt input."""
    then: Callable[[Tensor], Tensor] = lambda stream: stream
    """The norm that ends it, if any."""


class Corrupt(Pass):
    """The unedited pass, with whole keys and values, and the rest of it in `kept`."""

    def __init__(self, network: Network, graph: Graph, frame: Frame, kept: Window) -> None:
        super().__init__(network, frame)
        self.graph, self.kept, self.seen = graph, kept, dict[tuple[int, str], Tensor]()
        self.keys_and_values: list[tuple[Keys, Keys]] = []

    def visit(self, layer: int, part: str, x: Tensor) -> Tensor:
        if self.network.post_norm:
            in_a_stretch = part == "attn" or (layer, part) == (0, "resid_pre")
        else:
            last = (layer, part) == (self.graph.layers - 1, "resid_post")
            in_a_stretch = last or part in ("resid_pre", "resid_mid")
        if in_a_stretch or part in ("z", "mlp"):
            self.seen[layer, part] = self.kept.take(x).clone()
        return x

    def complete(self, layer: int, k: Heads, v: Heads) -> tuple[Keys, Keys]:
        self.keys_and_values.append((k, v))
        return k, v

    def way(self, stage: GraphStage) -> list[Stretch]:
        """The stream up to a stage: one stretch, or in a post-norm model one for each sublayer."""
        if self.network.post_norm and stage.n_senders > 1:
            return [part for part in self._sublayers if part.senders.stop <= stage.n_senders]
        reads = {"heads": "resid_pre", LOGITS: "resid_post"}.get(stage.kind, "resid_mid")
        if reads == "resid_mid" and self.graph.parallel:
            reads = "resid_pre"
        return [Stretch(slice(0, stage.n_senders), self.seen[stage.layer, reads])]

    @cached_property
    def _sublayers(self) -> list[Stretch]:
        stretches: list[Stretch] = []
        for stage in self.graph.stages[:-1]:
            part = "mlp" if stage.kind == "mlp" else "attn"
            senders, added = stage.nodes, self.seen[stage.layer, part]
            if not stretches:  # The embedding is the first sender.
                senders, added = slice(0, senders.stop), self.seen[0, "resid_pre"] + added
            norm = partial(self.network.blocks[stage.layer].joined, part)
            stretches.append(Stretch(senders, added, norm))
        return stretches
