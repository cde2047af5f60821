"""A dense pass over some pairs in which each edge has a weight from 0 to 1.

A receiver reads the corrupt input's stream, plus each sender's change from its corrupt output
times the edge's weight. Where the stream itself is normalised, that mix is made anew between each
two norms. Before a pair first differs no sender has changed, so those columns are computed once.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from circuits.dense.forward import Heads, Keys, Pass
from circuits.dense.window import Frame, Window
from circuits.graph.answers import Answers, EachInput, Logits
from circuits.graph.edges import LOGITS, Graph, Stage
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


class _Corrupt(Pass):
    """The unedited pass, with whole keys and values, and the rest of it in `kept`."""

    def __init__(self, network: Network, frame: Frame, kept: Window) -> None:
        super().__init__(network, frame)
        self.kept, self.seen = kept, dict[tuple[int, str], Tensor]()
        self.keys_and_values: list[tuple[Keys, Keys]] = []

    def visit(self, layer: int, part: str, x: Tensor) -> Tensor:
        last = part == "resid_post" and layer == len(self.network.blocks) - 1
        joins = part == "attn" and self.network.post_norm
        if last or part in ("resid_pre", "resid_mid", "z", "mlp") or joins:
            self.seen[layer, part] = self.kept.take(x).clone()
        return x

    def complete(self, layer: int, k: Heads, v: Heads) -> tuple[Keys, Keys]:
        self.keys_and_values.append((k, v))
        return k, v


class _Stretch(NamedTuple):
    """A part of the stream's way to a receiver, along which `senders` only add to it."""

    senders: slice
    corrupt: Tensor
    """What they add on the corrupt input."""
    then: Callable[[Tensor], Tensor]
    """The norm that ends it, if any."""


class _Step(NamedTuple):
    stage: Stage
    added: list[Tensor]
    output: Tensor


class Masked(Pass):
    """`whole` is the logits with every edge kept. Logits are on the CPU, at the answers."""

    def __init__(self, network: Network, graph: Graph, pairs: Pairs) -> None:
        self.graph, self.answers, device = graph, Answers(pairs), network.tokens.device
        clean = pairs.clean.to(device)
        columns = slice(int(clean.first.min()), int(clean.last.max()) + 1)
        frame, width = Frame.of(clean, columns, network.causal), widths(pairs, network.causal).max()
        first = (clean.last - columns.start + 1 - int(width)).clamp(min=0)[:, None]
        window = Window.of(first + torch.arange(int(width), device=device))
        super().__init__(network, frame, window=window)
        self.at_answers = Window(self.answers.columns.to(device) - columns.start - first)

        self.corrupt = _Corrupt(network, frame, window)
        with torch.no_grad():
            ours = network.embed(clean.tokens[:, columns], frame.positions)
            theirs = network.embed(pairs.corrupt.tokens[:, columns].to(device), frame.positions)
            self.embedded = window.take(ours - theirs)
            self.corrupt.layers(theirs)
        self.ways = {stage.edges.start: self._way(stage) for stage in graph.stages}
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
        changes, steps, weights = self._changes(), list[_Step](), weights.to(self.embedded)
        for stage in self.graph.stages:
            added = [x.requires_grad_() for x in self._added(stage, weights, changes)]
            with torch.enable_grad():
                output = self._output(stage, added)
                if stage.kind == LOGITS:
                    output = losses = loss(output)
                else:
                    changes[stage.nodes] = output.detach()
            steps.append(_Step(stage, added, output))

        on_weights, on_changes = torch.empty_like(weights), torch.zeros_like(changes)
        for stage, added, output in reversed(steps):
            on_output = torch.ones_like(losses) if output is losses else on_changes[stage.nodes]
            gradients = map(_by_pair, torch.autograd.grad(output, added, on_output))
            for (senders, *_), on_added in zip(
                self.ways[stage.edges.start], gradients, strict=True
            ):
                stage.of(on_weights)[..., senders] = on_added @ _by_pair(changes[senders]).mT
                for pair, on_sent in enumerate(_by_pair(on_changes[senders])):
                    on_sent.addmm_(stage.of(weights[pair])[:, senders].T, on_added[pair])
        return losses.detach(), on_weights.cpu()

    def _changes(self) -> Changes:
        changes = self.embedded.new_empty(len(self.graph.nodes) - 1, *self.embedded.shape)
        changes[0] = self.embedded
        return changes

    def _way(self, stage: Stage) -> list[_Stretch]:
        """The stream up to a stage: one stretch, or in a post-norm model one for each sublayer."""
        seen, blocks = self.corrupt.seen, self.network.blocks
        earlier = [other for other in self.graph.stages if other.nodes.stop <= stage.n_senders]
        if not earlier or not self.network.post_norm:
            reads = {"heads": "resid_pre", LOGITS: "resid_post"}.get(stage.kind, "resid_mid")
            if reads == "resid_mid" and self.graph.parallel:
                reads = "resid_pre"
            return [_Stretch(slice(0, stage.n_senders), seen[stage.layer, reads], lambda x: x)]
        way = []
        for sublayer in earlier:
            part = "mlp" if sublayer.kind == "mlp" else "attn"
            senders, corrupt = sublayer.nodes, seen[sublayer.layer, part]
            if not way:
                senders, corrupt = slice(0, senders.stop), seen[0, "resid_pre"] + corrupt
            way.append(_Stretch(senders, corrupt, partial(blocks[sublayer.layer].joined, part)))
        return way

    def _added(self, stage: Stage, weights: Weights, changes: Changes) -> list[Received]:
        """What each stretch of the way adds, for each of the stage's receivers."""
        sums = []
        for senders, corrupt, _ in self.ways[stage.edges.start]:
            sums.append(added := corrupt.repeat(len(stage.receivers), 1, 1, 1))
            sent, its_weights = changes[senders], stage.of(weights)[..., senders]
            if weights.ndim == 1:
                added.flatten(1).addmm_(its_weights, sent.flatten(1))
            else:
                for pair, into in enumerate(_by_pair(added)):
                    into.addmm_(its_weights[pair], sent[:, pair].flatten(1))
        return sums

    def _output(self, stage: Stage, added: list[Received]) -> Tensor:
        """How the stage's nodes change the stream; or the logits."""
        block, seen = self.network.blocks[stage.layer], self.corrupt.seen
        first, *others = self.ways[stage.edges.start]
        received = first.then(added[0])
        for stretch, more in zip(others, added[1:], strict=True):
            received = stretch.then(received + more)
        if stage.kind == LOGITS:
            return self.network.unembed(self.at_answers.take(received[0])).cpu()
        if stage.kind == "mlp":
            assert block.mlp is not None
            return block.mlp.out(block.mlp.neurons(received)) - seen[stage.layer, "mlp"]
        q, k, v = (
            block.inputs[part].separately(x.permute(1, 2, 0, 3))
            for part, x in zip("qkv", block.norm(received).chunk(3), strict=True)
        )
        keys, values = (x.clone() for x in self.corrupt.keys_and_values[stage.layer])
        k, v = self.window.put(self._rotated(block, k), keys), self.window.put(v, values)
        z = self._mix(stage.layer, *(x.transpose(1, 2) for x in (self._rotated(block, q), k, v)))
        moved = rearrange(z.transpose(1, 2) - seen[stage.layer, "z"], "n w head d -> head (n w) d")
        written = moved @ block.out.weight.unflatten(0, (self.graph.heads, -1))
        return written.unflatten(1, received.shape[1:3])


def _by_pair(x: Changes) -> Float[Tensor, "n node numbers"]:
    return x.flatten(2).transpose(0, 1)
