"""The arithmetic of a direct path: what a receiver reads when some senders' outputs change."""

from collections.abc import Sequence

from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.intervention import Context
from circuits.model import Adapter
from circuits.model.checks import gap, tolerance, working
from circuits.sites import Site

EMBED = Site(0, None, "resid_pre")
# When each part of a layer is computed. The embedding comes before them all.
_WRITES = {"z": 1, "mlp": 3}
_READS = {"q": 0, "k": 0, "v": 0, "resid_pre": 0, "resid_mid": 2, "mlp": 2, "resid_post": 4}


def check_path(senders: Sequence[Site], receivers: Sequence[Site]) -> None:
    if not senders:
        raise CircuitsError("A path needs at least one sender, such as L0H0.")
    writers = [sender for sender in senders if sender != EMBED]
    if strays := [sender for sender in writers if sender.part not in _WRITES]:
        raise CircuitsError(f"Expected a head such as L1H0, an MLP or embed, not {strays[0]}.")
    for receiver in receivers:
        if receiver.part not in _READS:
            raise CircuitsError(
                f"A path ends in a head's .q, .k or .v, an MLP or a stream, not in {receiver}."
            )
        for sender in writers:
            if (sender.layer, _WRITES[sender.part]) > (receiver.layer, _READS[receiver.part]):
                raise CircuitsError(f"{sender} is not in an earlier layer than {receiver}.")


class DirectPath:
    def __init__(self, adapter: Adapter, senders: Sequence[Site], receiver: Site) -> None:
        self.senders, self.receiver, self.dtype = senders, receiver, adapter.dtype
        # Every layer on the way must pass the stream on unchanged, so each is checked.
        end = receiver.layer + (_READS[receiver.part] > 0)
        layers = range(min(sender.layer for sender in senders), end)
        self.writers = {layer: adapter.weights.writer(layer) for layer in layers}
        self.projection, self.mlp = None, None
        self.stream = Site(receiver.layer, None, "resid_pre")
        if receiver.head is not None:
            self.projection = adapter.weights.projection(receiver.layer, receiver.part)
        elif receiver.part == "mlp":
            self.mlp = adapter.weights.mlp(receiver.layer)
            self.stream = Site(receiver.layer, None, self.mlp.reads)
            beside = [s for s in senders if s.part == "z" and s.layer == receiver.layer]
            if beside and self.mlp.reads == "resid_pre":
                raise CircuitsError(f"{receiver} runs beside {beside[0]}, so it does not read it.")

        # After a norm, what one head adds depends on the others of its layer.
        normalised = {
            s.layer for s in senders if s.part == "z" and self.writers[s.layer].attn_norm.scales
        }
        self.together = {
            layer: [Site(layer, head) for head in range(adapter.cfg.n_heads)]
            for layer in normalised
        }
        neighbours = [site for sites in self.together.values() for site in sites]
        self.needs = (self.stream, *senders, *neighbours)

    def patched(
        self, activation: Float[Tensor, "batch pos d"], context: Context
    ) -> Float[Tensor, "batch pos d"]:
        if self.projection is None and self.mlp is None:
            return working(activation) + self._change(context, activation)
        stream = working(context.current[self.stream])
        ours = self._received(stream, context)
        # Another path may have edited the other positions.
        real = context.data.unpadded.cpu() & context.chosen.cpu()
        if real.any() and gap(ours[real], working(activation)[real]) > 10 * tolerance(self.dtype):
            made = "projection" if self.mlp is None else "function"
            raise CircuitsError(
                f"{self.receiver} is not the {made} of the stream that path patching assumes: "
                "another intervention or a hook edits it too."
            )
        changed = self._received(stream + self._change(context, activation), context)
        return working(activation) + (changed - ours)

    def _received(
        self, stream: Float[Tensor, "batch pos d_model"], context: Context
    ) -> Float[Tensor, "batch pos d"]:
        if self.mlp is not None:
            return self.mlp(stream)
        assert self.projection is not None
        return self.projection(self.receiver.head or 0, stream, context.data.positions.cpu())

    def _change(self, context: Context, activation: Tensor) -> Float[Tensor, "batch pos d_model"]:
        """What the senders would add to the stream, beyond what they do add."""

        def current(site: Site) -> Tensor:
            # A path from the embedding into the first stream reads its own receiver.
            return working(activation if site == self.receiver else context.current[site])

        def patched(site: Site) -> Tensor:
            return working(context.source[site]) if site in self.senders else current(site)

        changes = []
        for site in self.senders:
            if site == EMBED:
                changes.append(patched(site) - current(site))
            elif site.part == "mlp":
                write = self.writers[site.layer].from_mlp
                changes.append(write(patched(site)) - write(current(site)))
            elif site.layer not in self.together:
                writer = self.writers[site.layer]
                change = (patched(site) - current(site)) @ writer.weight[site.head]
                changes.append(writer.multiplier * change)
        for layer, heads in self.together.items():
            writer = self.writers[layer]
            after, before = (writer.total([*map(read, heads)]) for read in (patched, current))
            changes.append(writer.from_attention(after) - writer.from_attention(before))
        return sum(changes[1:], changes[0])
