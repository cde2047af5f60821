"""The residual stream of one run, as the parts that wrote it."""

from collections.abc import Callable, Iterator, Sequence

import torch
from jaxtyping import Bool, Float, Shaped
from torch import Tensor

from circuits.data import Inputs
from circuits.engine.runs import Interventions, run
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.model.checks import gap, tolerance, working
from circuits.model.sites import Site
from circuits.patch.paths import EMBED, Writers

MAX_VALUES = 500_000_000
BIASES = "biases"

Picker = Callable[[Tensor], Tensor]
"""Takes some positions out of a [n, pos, …] activation."""


class WrittenStream:
    """The stream that `layer` reads, or with None the one that the unembedding reads."""

    def __init__(
        self,
        model: Model,
        inputs: Inputs,
        interventions: Sequence[Interventions],
        layer: int | None,
        extra: Sequence[Site] = (),
    ) -> None:
        self.adapter = adapter = Adapter(model)
        if not adapter.cfg.n_layers:
            raise CircuitsError("This model has no layers, so there is nothing to split.")
        for site in extra:
            site.check(adapter)
        adapter.check_weights()
        cfg, given = adapter.cfg, adapter.prepare(inputs)
        layers = range(cfg.n_layers if layer is None else layer)
        self.writers = Writers(adapter, layers)
        self.heads = [[Site(i, head) for head in range(cfg.n_heads)] for i in layers]
        self.mlps = [Site(i, None, "mlp") for i in layers] if adapter.has_mlps else []
        self.whole = (
            Site(layers[-1], None, "resid_post")
            if layer is None
            else Site(layer, None, "resid_pre")
        )
        self.n_parts = len(layers) * cfg.n_heads + len(self.mlps) + 2
        read = [EMBED, self.whole, *self.mlps, *self.writers.needs([EMBED], self.whole)]
        streams = 2 * len(layers) + len({*read} - {*self.mlps})
        require_small(given.tokens.numel() * cfg.d_model * streams)
        read += [site for sites in self.heads for site in sites]
        self.out = run(model, given, *interventions, read=[*read, *extra])
        self.data = self.out.data
        if not self.data.answer_positions.any():
            raise CircuitsError("None of these inputs has an answer.")

    def read(self, site: Site) -> Float[Tensor, "n pos width"]:
        return working(self.out.activations[str(site)])

    def at_answers(self, x: Shaped[Tensor, "n pos ..."]) -> Shaped[Tensor, "answers ..."]:
        return x[self.data.answer_positions]

    @property
    def scored(self) -> Bool[Tensor, " n"] | None:
        """An input with room for one answer keeps its row even if it has none."""
        return None if self.data.per_position else self.data.scored

    def total(self, layer: int, pick: Picker) -> Float[Tensor, "... d_model"]:
        outputs = [pick(self.read(site)) for site in self.heads[layer]]
        return self.writers.by_layer[layer].total(torch.stack(outputs, -2))

    def onward(self, sender: Site, pick: Picker) -> Callable[[Tensor], Tensor]:
        """From what a sender adds, to what the later norms on the stream leave of it."""
        later = self.writers.junctions[self.writers.passed(sender) :]
        totals = [junction.total(lambda site: pick(self.read(site))) for junction in later]

        def carried(part: Tensor) -> Tensor:
            for junction, total in zip(later, totals, strict=True):
                part = junction.norm.linear(part, total)
            return part

        return carried

    def parts(self, pick: Picker) -> Iterator[tuple[str, Float[Tensor, "... d_model"]]]:
        """One at a time, since together they are as large as the stream times their number."""
        embed = pick(self.read(EMBED))
        yield "embed", self.onward(EMBED, pick)(embed)
        constant = torch.zeros_like(embed)
        for layer, writer in self.writers.by_layer.items():
            total, onward = self.total(layer, pick), self.onward(self.heads[layer][0], pick)
            constant = constant + writer.constant(total)
            for junction in self.adapter.weights.junctions(layer):
                joined = junction.total(lambda site: pick(self.read(site)))
                constant = junction.norm.linear(constant, joined) + junction.norm.offset
            for head, site in enumerate(self.heads[layer]):
                written = pick(self.read(site)) @ writer.weight[head]
                yield str(site), onward(writer.share(written, total))
        for site in self.mlps:
            written = self.writers.by_layer[site.layer].from_mlp(pick(self.read(site)))
            yield str(site), self.onward(site, pick)(written)
        yield BIASES, constant

    def into_head(self, site: Site, pick: Picker) -> dict[str, Float[Tensor, "... d_head"]]:
        """A head's query, key or value, by writer."""
        projection, head = self.adapter.weights.projection(site.layer, site.part), site.head or 0
        whole, real = pick(self.read(self.whole)), pick(self.read(site))
        require_small(real.numel() * self.n_parts)
        parts = {
            name: projection.norm.linear(part, whole) @ projection.of_head(head).weight
            for name, part in self.parts(pick)
        }
        positions = pick(self.data.positions.expand(len(self.data), -1))
        parts[BIASES] = parts[BIASES] + projection.constant(head, positions)
        unpadded = pick(self.data.unpadded)
        self.check(torch.stack([*parts.values()], -2)[unpadded], real[unpadded], str(site))
        return parts

    def check(self, values: Float[Tensor, "rows part width"], real: Tensor, what: str) -> None:
        size = torch.maximum(values.abs().amax(1), real.abs())
        if gap(values.sum(1), real, size) > 3 * tolerance(self.adapter.dtype):
            off, dtype = float((values.sum(1) - real).abs().max()), self.adapter.dtype
            rounding = f", or the precision of {dtype} is too low" if dtype.itemsize < 4 else ""
            raise CircuitsError(
                f"The parts do not add up to {what} (off by {off:.3g}). Something else writes to "
                f"the stream, such as a hook or an edit of the stream{rounding}."
            )


def require_small(size: int, remedy: str = "Use fewer inputs") -> None:
    if size > MAX_VALUES:
        raise CircuitsError(
            f"This split needs {size:,} numbers; the limit is {MAX_VALUES:,}. {remedy}."
        )
