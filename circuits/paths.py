"""The arithmetic of a direct path: what a receiver reads when some senders' outputs change."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from operator import add

from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.intervention import Context
from circuits.model import Adapter
from circuits.model.checks import gap, tolerance, working
from circuits.sites import LOGITS, Site, Sites, parse_sites

EMBED = Site(0, None, "resid_pre")
# When each part of a layer is computed. The embedding comes before them all.
_WRITES = {"z": 1, "mlp": 3}
_READS = {"q": 0, "k": 0, "v": 0, "resid_pre": 0, "resid_mid": 2, "mlp": 2, "resid_post": 4}

Outputs = Callable[[Site], Tensor]
Change = Float[Tensor, "batch pos d_model"]


def path_sites(names: Sites) -> tuple[Site, ...]:
    """Sites, which may also be `embed` and `logits`."""
    listed = [names] if isinstance(names, str | Site) else names
    ends = {"embed": EMBED, "logits": LOGITS}
    return parse_sites(ends.get(str(name).strip().lower(), name) for name in listed)


def check_path(senders: Sequence[Site], receivers: Sequence[Site]) -> None:
    if not senders:
        raise CircuitsError("A path needs at least one sender, such as L0H0.")
    writers = [sender for sender in senders if sender != EMBED]
    if strays := [sender for sender in writers if sender.part not in _WRITES]:
        raise CircuitsError(f"Expected a head such as L1H0, an MLP or embed, not {strays[0]}.")
    for receiver in (each for each in receivers if each != LOGITS):
        if receiver.part not in _READS:
            raise CircuitsError(
                "A path ends in a head's .q, .k or .v, an MLP or a stream, or in logits, "
                f"not in {receiver}."
            )
        for sender in writers:
            if not precedes(sender, receiver):
                raise CircuitsError(f"{sender} is not in an earlier layer than {receiver}.")


def precedes(sender: Site, receiver: Site) -> bool:
    if sender == EMBED or receiver == LOGITS:
        return True
    return (sender.layer, _WRITES[sender.part]) < (receiver.layer, _READS[receiver.part])


class Writers:
    """How the senders of these layers add to the stream, which each must pass on unchanged."""

    def __init__(self, adapter: Adapter, layers: Iterable[int]) -> None:
        self.by_layer = {layer: adapter.weights.writer(layer) for layer in layers}
        self.n_heads = adapter.cfg.n_heads

    def together(self, senders: Sequence[Site]) -> dict[int, list[Site]]:
        """After a norm, what one head adds depends on the others of its layer."""
        layers = {s.layer for s in senders if s.part == "z"}
        return {
            layer: [Site(layer, head) for head in range(self.n_heads)]
            for layer in sorted(layers)
            if self.by_layer[layer].attn_norm.scales
        }

    def change(self, senders: Sequence[Site], before: Outputs, after: Outputs) -> Change:
        """What the stream gains when these senders alone go from one output to another."""
        return reduce(add, self._each(senders, before, after))

    def _each(self, senders: Sequence[Site], before: Outputs, after: Outputs) -> Iterator[Change]:
        together = self.together(senders)
        for site in senders:
            if site == EMBED:
                yield after(site) - before(site)
            elif site.part == "mlp":
                write = self.by_layer[site.layer].from_mlp
                yield write(after(site)) - write(before(site))
            elif site.layer not in together:
                writer = self.by_layer[site.layer]
                yield writer.multiplier * (after(site) - before(site)) @ writer.weight[site.head]
        for layer, heads in together.items():
            writer = self.by_layer[layer]
            new = writer.total([(after if site in senders else before)(site) for site in heads])
            old = writer.total([*map(before, heads)])
            yield writer.from_attention(new) - writer.from_attention(old)


class Receiver:
    """A `site` that is a function of the `stream`, or is a stream itself."""

    def __init__(self, adapter: Adapter, site: Site) -> None:
        self.site = Site(adapter.cfg.n_layers - 1, None, "resid_post") if site == LOGITS else site
        self.dtype, self.projection, self.mlp = adapter.dtype, None, None
        self.stream = Site(self.site.layer, None, "resid_pre")
        if site.head is not None:
            self.projection = adapter.weights.projection(site.layer, site.part)
        elif site.part in ("mlp", "neurons"):
            self.mlp = adapter.weights.mlp(site.layer)
            self.stream = Site(site.layer, None, self.mlp.reads)

    def reads(self, sender: Site) -> bool:
        """False for a head that runs beside this MLP."""
        beside = sender.part == "z" and sender.layer == self.site.layer
        return not (beside and self.mlp is not None and self.mlp.reads == "resid_pre")

    def shifted(
        self, activation: Float[Tensor, "batch pos d"], context: Context, change: Change
    ) -> Float[Tensor, "batch pos d"]:
        """Its activation, had `change` been added to the stream."""
        if self.projection is None and self.mlp is None:
            return working(activation) + change
        stream = working(context.current[self.stream])
        ours = self._received(stream, context)
        # Another path may have edited the other positions.
        real = context.data.unpadded.cpu() & context.chosen.cpu()
        if real.any() and gap(ours[real], working(activation)[real]) > 10 * tolerance(self.dtype):
            made = "projection" if self.mlp is None else "function"
            raise CircuitsError(
                f"{self.site} is not the {made} of the stream that path patching assumes: "
                "another intervention or a hook edits it too."
            )
        return working(activation) + (self._received(stream + change, context) - ours)

    def _received(self, stream: Change, context: Context) -> Float[Tensor, "batch pos d"]:
        if self.mlp is not None:
            return self.mlp(stream) if self.site.part == "mlp" else self.mlp.neurons(stream)
        assert self.projection is not None
        return self.projection(self.site.head or 0, stream, context.data.positions.cpu())


class DirectPath:
    def __init__(self, adapter: Adapter, senders: Sequence[Site], receiver: Site) -> None:
        last = adapter.cfg.n_layers - 1
        end = last + 1 if receiver == LOGITS else receiver.layer + (_READS[receiver.part] > 0)
        self.writers = Writers(adapter, range(min(sender.layer for sender in senders), end))
        self.senders, self.receiver = senders, Receiver(adapter, receiver)
        self.site = self.receiver.site
        if beside := [sender for sender in senders if not self.receiver.reads(sender)]:
            raise CircuitsError(f"{receiver} runs beside {beside[0]}, so it does not read it.")
        neighbours = [site for sites in self.writers.together(senders).values() for site in sites]
        self.needs = (self.receiver.stream, *senders, *neighbours)

    def patched(
        self, activation: Float[Tensor, "batch pos d"], context: Context
    ) -> Float[Tensor, "batch pos d"]:
        def current(site: Site) -> Tensor:
            # A path from the embedding into the first stream reads its own receiver.
            return working(activation if site == self.site else context.current[site])

        change = self.writers.change(self.senders, current, lambda s: working(context.source[s]))
        return self.receiver.shifted(activation, context, change)
