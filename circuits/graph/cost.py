"""How much memory and work a masked pass takes, known from the shapes before any of it is taken."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.data import Data
from circuits.errors import CircuitsError
from circuits.graph.edges import Graph
from circuits.model import Adapter

MAX_HELD = 2**28
"""Numbers that a pass over one pair may hold at once."""
_PER_NUMBER = 20  # What a receiver's own copy and norm cost, in multiplications for each number.

EachPair = Int[Tensor, " n"]


class PassCost:
    """Numbers for each pair, whose last `widths` positions an edge can change. Refuses too many.

    `kept` stay between passes. `held` exist at once while a stage and its gradient are computed,
    and `recorded` if autograd keeps all the stages.
    """

    def __init__(self, adapter: Adapter, graph: Graph, data: Data, widths: EachPair) -> None:
        self.adapter, self.graph, self.widths = adapter, graph, widths
        cfg, lengths = adapter.cfg, data.lengths
        self._logits = adapter.n_outputs * data.answer_positions.sum(1)
        # In a post-norm model, a receiver has a stream of its own after each earlier sublayer.
        post_norm = any(map(adapter.weights.junctions, range(graph.layers)))
        streams = [
            len(stage.receivers) * (max(1, earlier) if post_norm else 1)
            for earlier, stage in enumerate(graph.stages)
        ]
        self._streams, stream = sum(streams), cfg.d_model * widths
        keys = cfg.n_heads * cfg.d_head * lengths
        neurons = (getattr(cfg, "d_mlp", None) or 0) * lengths * graph.mlps
        layer = 8 * keys + 4 * cfg.n_heads * lengths**2 + 3 * neurons

        self.kept = graph.layers * (2 * keys + 4 * stream) + self._logits
        self.held = (2 * len(graph.nodes) + 6 * max(streams)) * stream + layer + 6 * self._logits
        self.recorded = 3 * self._streams * stream + graph.layers * layer
        if (most := int(self.held.max())) > MAX_HELD:
            raise CircuitsError(
                f"On a pair of {int(lengths[self.held.argmax()]):,} positions, the graph of "
                f"{graph} needs at least {most:,} numbers at once; the limit is {MAX_HELD:,}. "
                "Use shorter inputs, or pairs that differ later."
            )

    def work(self) -> Float[Tensor, " n"]:
        """About how many multiplications a pass takes for each pair."""
        named, d_model = self.adapter.model.named_parameters(), self.adapter.cfg.d_model
        weights = sum(weight.numel() for name, weight in named if "embed" not in name)
        cell = weights + d_model * (len(self.graph) + _PER_NUMBER * self._streams)
        return (cell * self.widths + d_model * self._logits).double()


def check_lengths(adapter: Adapter, graph: Graph, data: Data) -> None:
    """Refuse inputs that are too long whatever their twins are."""
    PassCost(adapter, graph, data, torch.ones_like(data.lengths))
