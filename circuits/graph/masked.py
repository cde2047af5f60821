"""A dense pass over some pairs in which each edge has a weight from 0 to 1.

A receiver reads the corrupt input's stream, plus each sender's change from its corrupt output
times the edge's weight. Where the stream itself is normalised, that mix is made anew between each
two norms. Before a pair first differs no sender has changed, so those columns are computed once.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from circuits.dense.forward import Pass
from circuits.dense.window import Frame, Window
from circuits.graph.answers import Answers, EachInput, Logits
from circuits.graph.corrupt import Corrupt
from circuits.graph.edges import Graph, GraphStage
from circuits.language.edge import LOGITS
from circuits.model.network import Network
from circuits.pairs import Pairs

Weights = Float[Tensor, "*n edge"]
"""For all the pairs, or for each."""
Received = Float[Tensor, "receiver n width d_model"]
Changes = Float[Tensor, "node n width d_model"]


def widths(pairs: Pairs, causal: bool) -> Int[Tensor, " n"]:
    """How many of each input's last columns an edge can change, or are answered."""
    data = pairs.clean
    if not causal:
        return data.lengths
    return data.last + 1 - (pairs.differing | data.answer_positions).byte().argmax(1)


class Masked(Pass):
    """`whole` is the logits with every edge kept. Logits are on the CPU, at the answers.

    Unless it `records` all the stages for their gradients, it computes each twice and holds one.
    """

    def __init__(self, network: Network, graph: Graph, pairs: Pairs, records: bool = True) -> None:
        self.records = records
        self.graph, self.answers, device = graph, Answers(pairs), network.tokens.device
        clean = pairs.clean.to(device)
        columns = slice(int(clean.first.min()), int(clean.last.max()) + 1)
        frame, width = Frame.of(clean, columns, network.causal), widths(pairs, network.causal).max()
        first = (clean.last - columns.start + 1 - int(width)).clamp(min=0)[:, None]
        window = Window.of(first + torch.arange(int(width), device=device))
        super().__init__(network, frame, window=window)
        self.at_answers = Window(self.answers.columns.to(device) - columns.start - first)

        self.corrupt = Corrupt(network, graph, frame, window)
        with torch.no_grad():
            ours = network.embed(clean.tokens[:, columns], frame.positions)
            theirs = network.embed(pairs.corrupt.tokens[:, columns].to(device), frame.positions)
            self.embedded = window.take(ours - theirs)
            self.corrupt.layers(theirs)
        self.whole = next(self.each([torch.ones(len(graph))]))

    @property
    def size(self) -> int:
        """About how many numbers it keeps."""
        keys = [each for pair in self.corrupt.keys_and_values for each in pair]
        return sum(x.numel() for x in (self.whole, *keys, *self.corrupt.seen.values()))

    def each(self, masks: Sequence[Tensor]) -> Iterator[Logits]:
        """The logits under each mask. Stages before its first difference from the last are kept."""
        changes, before = self._changes(), None
        for mask in (each.to(self.embedded) for each in masks):
            with torch.no_grad():
                for stage in self.graph.stages[:-1]:
                    if before is not None and stage.of(mask).equal(stage.of(before)):
                        continue
                    before = None
                    if stage.of(mask).any():
                        added = self._added(stage, mask, changes)
                        changes[stage.nodes] = self._output(stage, added)
                    else:
                        changes[stage.nodes] = 0
                last = self.graph.stages[-1]
                logits = self._output(last, self._added(last, mask, changes))
            before = mask
            yield logits

    def gradient(
        self, weights: Float[Tensor, "n edge"], loss: Callable[[Logits], EachInput]
    ) -> tuple[EachInput, Float[Tensor, "n edge"]]:
        """Each pair's loss under its own weights, and the gradient of that.

        The stages are joined by hand: autograd would copy all the earlier changes at each one.
        """
        changes, weights = self._changes(), weights.to(self.embedded)

        def recorded(stage: GraphStage) -> tuple[list[Received], Tensor]:
            added = [x.requires_grad_() for x in self._added(stage, weights, changes)]
            with torch.enable_grad():
                output = self._output(stage, added)
                return added, loss(output) if stage.kind == LOGITS else output

        steps = []
        for stage in self.graph.stages[:-1]:
            if self.records:
                steps.append(recorded(stage))
                changes[stage.nodes] = steps[-1][1].detach()
            else:
                with torch.no_grad():
                    changes[stage.nodes] = self._output(stage, self._added(stage, weights, changes))

        on_weights, on_changes = torch.empty_like(weights), torch.zeros_like(changes)
        for stage in reversed(self.graph.stages):
            added, output = steps.pop() if steps and stage.kind != LOGITS else recorded(stage)
            if stage.kind == LOGITS:
                losses, on_output = output.detach(), torch.ones_like(output)
            else:
                on_output = on_changes[stage.nodes]
            gradients = map(_by_pair, torch.autograd.grad(output, added, on_output))
            for (senders, *_), on_added in zip(self.corrupt.way(stage), gradients, strict=True):
                stage.of(on_weights)[..., senders] = on_added @ _by_pair(changes[senders]).mT
                for pair, on_sent in enumerate(_by_pair(on_changes[senders])):
                    on_sent.addmm_(stage.of(weights[pair])[:, senders].T, on_added[pair])
        return losses, on_weights.cpu()

    def _changes(self) -> Changes:
        changes = self.embedded.new_empty(len(self.graph.nodes) - 1, *self.embedded.shape)
        changes[0] = self.embedded
        return changes

    def _added(self, stage: GraphStage, weights: Weights, changes: Changes) -> list[Received]:
        """What each stretch of the way adds, for each of the stage's receivers."""
        sums = []
        for senders, corrupt, _ in self.corrupt.way(stage):
            sums.append(added := corrupt.repeat(len(stage.receivers), 1, 1, 1))
            sent, its_weights = changes[senders], stage.of(weights)[..., senders]
            if weights.ndim == 1:
                added.flatten(1).addmm_(its_weights, sent.flatten(1))
            else:
                for pair, into in enumerate(_by_pair(added)):
                    into.addmm_(its_weights[pair], sent[:, pair].flatten(1))
        return sums

    def _output(self, stage: GraphStage, added: list[Received]) -> Tensor:
        """How the stage's nodes change the stream; or the logits."""
        block, seen = self.network.blocks[stage.layer], self.corrupt.seen
        first, *others = self.corrupt.way(stage)
        received = first.then(added[0])
        for stretch, more in zip(others, added[1:], strict=True):
            received = stretch.then(received + more)
        if stage.kind == LOGITS:
            return self.network.unembed(self.at_answers.take(received[0])).cpu()
        if stage.kind == "mlp":
            assert block.mlp is not None
            return block.mlp(received) - seen[stage.layer, "mlp"]
        q, k, v = (
            block.inputs[part].separately(x.permute(1, 2, 0, 3))
            for part, x in zip("qkv", block.norm(received).chunk(3), strict=True)
        )
        keys, values = (x.clone() for x in self.corrupt.keys_and_values[stage.layer])
        k, v = self.window.put(self._rotated(block, k), keys), self.window.put(v, values)
        z = self._mix(stage.layer, *(x.transpose(1, 2) for x in (self._rotated(block, q), k, v)))
        moved = rearrange(z.transpose(1, 2) - seen[stage.layer, "z"], "n w head d -> head (n w) d")
        written = moved @ block.writer.weight
        return written.unflatten(1, received.shape[1:3])


def _by_pair(x: Changes) -> Float[Tensor, "n node numbers"]:
    return x.flatten(2).transpose(0, 1)
