"""The logits with sets of edges patched: by `run`, or by arithmetic on activations read once."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.data import Data
from circuits.engine.runs import run
from circuits.errors import CircuitsError
from circuits.language.edge import Edge
from circuits.model import Adapter
from circuits.model.checks import gap, tolerance, working
from circuits.model.sites import Site, heads
from circuits.patch.paths import Change, Writers, merged
from circuits.routes.twins import patches

Logits = Float[Tensor, "answer output"]
_MAX_ELEMENTS = 2**26  # of senders' outputs kept in memory


class Patcher:
    """Defines the result, for any model. `live` are the edges that can change anything."""

    def __init__(self, adapter: Adapter, data: Data, twins: Data, edges: Sequence[Edge]) -> None:
        self.adapter, self.data, self.twins, self.live = adapter, data, twins, list(edges)

    def logits(self, edges: Sequence[Edge]) -> Logits:
        out = run(self.adapter.model, self.data, patches(edges, self.twins))
        return working(out.logits)[out.data.scored]


class LastLayer(Patcher):
    """Nothing after the last attention mixes positions, so only the answers need computing."""

    def __init__(self, adapter: Adapter, data: Data, twins: Data, edges: Sequence[Edge]) -> None:
        super().__init__(adapter, data, twins, edges)
        self.layer, self.data = adapter.cfg.n_layers - 1, data.to("cpu")
        self.scorer, self.readout = adapter.scorer(self.layer, data.longest), adapter.readout()
        senders = list(dict.fromkeys(edge.source for edge in edges))
        before, after = (Site(self.layer, None, part) for part in ("resid_pre", "resid_post"))
        self.writers, self.before = Writers(adapter, range(self.layer)), before
        outputs, on_the_way = heads(adapter, -1), self.writers.needs(senders, before)
        clean = run(adapter.model, data, read=[*senders, before, after, *outputs, *on_the_way])
        ours = {Site.parse(name): working(x) for name, x in clean.activations.items()}
        theirs = run(adapter.model, twins, read=senders).activations
        self.on_the_way = {site: ours[site] for site in on_the_way}

        answers, self.positions = self.data.answer_positions, self.data.positions
        places = {True: answers, False: self.data.unpadded & ~answers}
        self.changes: dict[tuple[Site, bool], tuple[int, Change]] = {}
        for site in senders:
            changes = self.writers.changes(
                [site], ours.__getitem__, lambda s: working(theirs[str(s)])
            )
            ((passed, change),) = changes.items()
            for at_answer, place in places.items():
                if change[place].any():
                    self.changes[site, at_answer] = passed, change * place[..., None]
        self.live = [edge for edge in edges if (edge.source, edge.at_answer) in self.changes]

        # Each input's answered columns come first; `asked` says which of these slots are used.
        self.columns = (~answers).byte().argsort(dim=1, stable=True)[:, : int(answers.sum(1).max())]
        self.rows = torch.arange(len(data))[:, None]
        self.asked = answers[self.rows, self.columns]
        visible = adapter.visible(self.layer, self.data, data.longest)
        self.visible = visible[self.rows, self.columns]
        self.stream, self.final = ours[before], ours[after][answers]
        self.outputs = torch.stack([ours[Site.parse(head)][answers] for head in outputs], 1)
        self.receivers = sorted({Site.parse(edge.target).head or 0 for edge in edges})
        self._inputs: dict[tuple[int, str, tuple[Edge, ...]], Tensor] = {}
        self.error = gap(self.logits([]), working(clean.logits)[clean.data.scored])

    def logits(self, edges: Sequence[Edge]) -> Logits:
        outputs = self.outputs.clone()
        for head in self.receivers:
            q, k, v = (self._input(head, part, edges) for part in "qkv")
            scores = self.scorer.scaled(q @ k.mT)
            scores = scores + self.scorer.distance_penalty(head, k.shape[1])[self.columns]
            outputs[:, head] = (self.scorer.softmax(head, scores, self.visible) @ v)[self.asked]
        return self._finish(outputs)

    def _input(self, head: int, part: str, edges: Sequence[Edge]) -> Float[Tensor, "n _ d_head"]:
        """A query, key or value. Successive sets of edges share most, so the latest are kept."""
        receiver = f"L{self.layer}H{head}.{part}"
        key = head, part, tuple(edge for edge in edges if edge.receiver == receiver)
        if (vectors := self._inputs.pop(key, None)) is None:
            stream, sent = self.stream, [(edge.source, edge.at_answer) for edge in key[2]]
            if changes := merged(self.changes[start] for start in sent if start in self.changes):
                read = self.on_the_way.__getitem__
                stream = stream + self.writers.arriving(changes, self.before, read)
            vectors = self.adapter.weights.projection(self.layer, part)(
                head, stream, self.positions
            )
            if part == "v":
                vectors = self.adapter.clipped(vectors)
            else:
                vectors = self.scorer.ready(part, vectors, self.positions)
            if part == "q":
                vectors = vectors[self.rows, self.columns]
        self._inputs[key] = vectors
        if len(self._inputs) > 3 * len(self.receivers) + 32:
            del self._inputs[next(iter(self._inputs))]
        return vectors

    def _finish(self, outputs: Float[Tensor, "answer head d_head"]) -> Logits:
        if self.readout is not None and self.readout[0] == "resid_post":
            writer = self.adapter.weights.writer(self.layer)
            change = (outputs - self.outputs).flatten(1) @ writer.weight.flatten(0, 1)
            return self.readout[1](self.final + writer.multiplier * change)
        # The model itself does the rest, with each answer as an input of one position.
        answers = self.data.answer_positions
        stream = self.stream[answers][:, None]
        hooks = {
            Site(self.layer, None, "resid_pre").hook: stream.to,
            Site(self.layer, 0).hook: outputs[:, None].to,
        }
        tokens = self.data.tokens[answers][:, None].to(self.adapter.device)
        with self.adapter.evaluating():
            return working(self.adapter.call(tokens, hooks))[:, 0]


def patcher(adapter: Adapter, data: Data, twins: Data, edges: Sequence[Edge]) -> Patcher:
    """The quick one, if it applies and gives the model's own logits."""
    last = adapter.cfg.n_layers - 1
    size = 2 * len({edge.sender for edge in edges}) * data.tokens.numel() * adapter.cfg.d_model
    if size <= _MAX_ELEMENTS and all(Site.parse(edge.target).layer == last for edge in edges):
        with suppress(CircuitsError):  # If the cause also stops patching, `run` gives it.
            # After a norm, what one head adds depends on the others of its layer.
            if not any(adapter.weights.writer(layer).attn_norm.scales for layer in range(last)):
                quick = LastLayer(adapter, data, twins, edges)
                if quick.error <= 10 * tolerance(adapter.dtype):
                    return quick
    return Patcher(adapter, data, twins, edges)
