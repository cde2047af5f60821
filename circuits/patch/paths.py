"""The arithmetic of a direct path: what a receiver reads when some senders' outputs change.

It reads the stream as the model would make it from those outputs: their sum, through any norms that
the stream itself passes on the way.
"""

from collections.abc import Iterable, Iterator, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.engine.intervention import Context
from circuits.errors import CircuitsError
from circuits.model import Adapter
from circuits.model.checks import gap, tolerance, working
from circuits.model.junctions import Junction, Read
from circuits.model.sites import LOGITS, Site, Sites, parse_sites

EMBED = Site(0, None, "resid_pre")
# When each part of a layer is computed. The embedding comes before them all.
_WRITES = {"z": 1, "attn": 1, "mlp": 3}
_READS = {"q": 0, "k": 0, "v": 0, "resid_pre": 0, "resid_mid": 2, "mlp": 2, "resid_post": 4}

Change = Float[Tensor, "batch pos d_model"]
Changes = dict[int, Change]
"""What the stream gains, by the number of junctions that it has passed by then."""


def path_sites(names: Sites) -> tuple[Site, ...]:
    """Sites, which may also be `embed` and `logits`."""
    listed = [names] if isinstance(names, str | Site) else names
    ends = {"embed": EMBED, "logits": LOGITS}
    return parse_sites(ends.get(str(name).strip().lower(), name) for name in listed)


def check_path(senders: Sequence[Site], receivers: Sequence[Site]) -> None:
    if not senders:
        raise CircuitsError("A path needs at least one sender, such as L0H0.")
    writers = [sender for sender in senders if sender != EMBED]
    if strays := [sender for sender in writers if sender.part not in ("z", "mlp")]:
        raise CircuitsError(f"Expected a head such as L1H0, an MLP or embed, not {strays[0]}.")
    for receiver in (site for site in receivers if site != LOGITS):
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
    return _turn(sender) < (receiver.layer, _READS[receiver.part])


def _turn(writer: Site) -> tuple[int, int]:
    return writer.layer, _WRITES[writer.part]


def merged(changes: Iterable[tuple[int, Change]]) -> Changes:
    sums: Changes = {}
    for passed, change in changes:
        sums[passed] = sums[passed] + change if passed in sums else change
    return sums


class Writers:
    """How the senders of these layers add to the stream, and the junctions that it passes."""

    def __init__(self, adapter: Adapter, layers: range) -> None:
        self.by_layer = {layer: adapter.weights.writer(layer) for layer in layers}
        self.junctions = [j for layer in layers for j in adapter.weights.junctions(layer)]
        self.n_heads = adapter.cfg.n_heads

    def together(self, senders: Sequence[Site]) -> dict[int, list[Site]]:
        """After a norm, what one head adds depends on the others of its layer."""
        layers = {s.layer for s in senders if s.part == "z"}
        return {
            layer: [Site(layer, head) for head in range(self.n_heads)]
            for layer in sorted(layers)
            if self.by_layer[layer].attn_norm.scales
        }

    def passed(self, sender: Site) -> int:
        """How many junctions the stream has passed when this sender adds to it."""
        if sender == EMBED:
            return 0
        return sum(_turn(junction.output) < _turn(sender) for junction in self.junctions)

    def changes(self, senders: Sequence[Site], before: Read, after: Read) -> Changes:
        """What the stream gains when these senders alone go from one output to another."""
        gains = self._gains(senders, before, after)
        return merged((self.passed(sender), gain) for sender, gain in gains)

    def arriving(self, changes: Changes, receiver: Site, current: Read) -> Change:
        """What the receiver's stream gains, with each norm on the way computed anew."""
        first, change = min(changes), changes[min(changes)]
        for passed, junction in enumerate(self._before(receiver)[first:], first + 1):
            total = junction.total(current)
            change = junction.norm(total + change) - junction.norm(total) + changes.get(passed, 0)
        return change

    def needs(self, senders: Iterable[Site], receiver: Site) -> list[Site]:
        """The sites that `arriving` reads."""
        on_the_way = self._before(receiver)[min(map(self.passed, senders)) :]
        return [site for junction in on_the_way for site in (junction.stream, junction.output)]

    def _before(self, receiver: Site) -> list[Junction]:
        return [junction for junction in self.junctions if precedes(junction.output, receiver)]

    def _gains(
        self, senders: Sequence[Site], before: Read, after: Read
    ) -> Iterator[tuple[Site, Change]]:
        together = self.together(senders)
        for site in senders:
            if site == EMBED:
                yield site, after(site) - before(site)
            elif site.part == "mlp":
                write = self.by_layer[site.layer].from_mlp
                yield site, write(after(site)) - write(before(site))
            elif site.layer not in together:
                writer, moved = self.by_layer[site.layer], after(site) - before(site)
                yield site, writer.multiplier * moved @ writer.weight[site.head]
        for layer, heads in together.items():
            writer = self.by_layer[layer]
            outputs = [(after if site in senders else before)(site) for site in heads]
            new = writer.total(torch.stack(outputs, -2))
            old = writer.total(torch.stack([*map(before, heads)], -2))
            yield heads[0], writer.from_attention(new) - writer.from_attention(old)


class Receiver:
    """A `site` that is a function of the `stream`, or is a stream itself."""

    def __init__(self, adapter: Adapter, site: Site) -> None:
        self.site = Site(adapter.cfg.n_layers - 1, None, "resid_post") if site == LOGITS else site
        self.dtype, self.projection, self.mlp = adapter.dtype, None, None
        self.stream = self.site
        if site.head is not None:
            self.projection = adapter.weights.projection(site.layer, site.part)
            self.stream = Site(site.layer, None, "resid_pre")
        elif site.part in ("mlp", "neurons"):
            self.mlp = adapter.weights.mlp(site.layer)
            self.stream = Site(site.layer, None, self.mlp.reads)

    @property
    def needs(self) -> list[Site]:
        """The sites that `shifted` reads."""
        return [] if self.stream == self.site else [self.stream]

    def reads(self, sender: Site) -> bool:
        """False for a head that runs beside this MLP."""
        beside = sender.part == "z" and sender.layer == self.site.layer
        return not (beside and self.mlp is not None and self.mlp.reads == "resid_pre")

    def shifted(
        self, activation: Float[Tensor, "batch pos d"], context: Context, change: Change
    ) -> Float[Tensor, "batch pos d"]:
        """Its activation, had `change` been added to the stream."""
        if self.stream == self.site:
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
        on_the_way = self.writers.needs(senders, self.receiver.stream)
        self.needs = (*self.receiver.needs, *senders, *neighbours, *on_the_way)

    def patched(
        self, activation: Float[Tensor, "batch pos d"], context: Context
    ) -> Float[Tensor, "batch pos d"]:
        def current(site: Site) -> Tensor:
            # A path from the embedding into the first stream reads its own receiver.
            return working(activation if site == self.site else context.current[site])

        changes = self.writers.changes(self.senders, current, lambda s: working(context.source[s]))
        change = self.writers.arriving(changes, self.receiver.stream, current)
        return self.receiver.shifted(activation, context, change)
