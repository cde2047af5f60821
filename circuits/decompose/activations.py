"""Split logits, queries, keys and scores into the components that wrote them.

Normalisation is held at the scale that it has on each input, which makes the split exact.
Every split is compared with the real activation, and refused if its parts do not add up.
"""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import one_hot

from circuits.data import Inputs, as_data
from circuits.decompose.split import Split
from circuits.engine.edits import visible
from circuits.errors import CircuitsError
from circuits.runs import Interventions, run
from circuits.sites import Site, heads, parse_head
from circuits.weights import Norm, agree, attention_scale, matrix, projection

_MAX_VALUES = 500_000_000


def logits(
    model: Any, data: Inputs, *interventions: Interventions, of: Sequence[str | int] | None = None
) -> Split:
    """Direct logit attribution at the answer position: [n, part, logit].

    The parts are `embed`, each head, each MLP and `biases`. `of` picks logits by name or id.
    """
    stream = _Stream(model, data, interventions, None)
    return stream.to_logits("Direct logit attribution", stream.parts(answer_only=True), of)


def sources(
    model: Any,
    data: Inputs,
    head: str,
    *interventions: Interventions,
    of: Sequence[str | int] | None = None,
) -> Split:
    """Like `logits`, with one head's part split further by the token that it attended to.

    The parts are that head's source tokens, and `rest` for everything else in the model.
    """
    place = parse_head(head)
    extra = [Site(*place, "pattern"), Site(*place, "v")]
    stream = _Stream(model, data, interventions, None, extra)
    tokens, vocab = stream.out.data.tokens, stream.out.data.vocab
    pattern, values = (stream.read(site) for site in extra)
    present, index = tokens.unique(return_inverse=True)
    weights = one_hot(index) * stream.at_answer(pattern)[..., None]
    written = weights.mT @ values @ matrix(model, "W_O", *place)
    names = [vocab.tokens[i] if vocab else str(i) for i in present.tolist()]
    others = stream.parts(answer_only=True)
    del others[str(Site(*place))]
    parts = dict(zip(names, written.unbind(1), strict=True)) | {"rest": sum(others.values())}
    return stream.to_logits(f"{head}'s logits by source token", parts, of, constant="rest")


def inputs(
    model: Any, data: Inputs, site: str, *interventions: Interventions, position: int = -1
) -> Split:
    """A head's query, key or value (`L1H3.q`) at one position, by writer: [n, part, d_head]."""
    target = Site.parse(site)
    if target.part not in ("q", "k", "v"):
        raise CircuitsError(f"Expected a head's .q, .k or .v, not {target}.")
    stream = _Stream(model, data, interventions, target.layer, [target])
    names, values = stream.to_head(target)
    last = stream.out.data.last
    index = last + 1 + position if position < 0 else torch.full_like(last, position)
    if (index < 0).any() or (index > last).any():
        raise CircuitsError(f"Not every input has a position {position}.")
    axis = ("dimension", [str(i) for i in range(values.shape[-1])])
    chosen = values[torch.arange(len(last)), :, index]
    return Split(f"{target} at position {position}", names, chosen, axis, stream.out.method)


def scores(
    model: Any, data: Inputs, head: str, *interventions: Interventions, by: str = "query"
) -> Split:
    """Scaled scores from the answer position, by the query's or key's writer: [n, part, key]."""
    if by not in ("query", "key"):
        raise CircuitsError(f"Scores are split by 'query' or by 'key', not {by!r}.")
    layer, index = parse_head(head)
    q, k, pattern = (Site(layer, index, part) for part in ("q", "k", "pattern"))
    stream = _Stream(model, data, interventions, layer, [q, k, pattern])
    names, parts = stream.to_head(q if by == "query" else k)
    if by == "query":
        values = stream.at_answer(parts.transpose(1, 2)) @ stream.read(k).mT
    else:
        values = (parts @ stream.at_answer(stream.read(q))[:, None, :, None])[..., 0]
    values = values / attention_scale(model, layer)
    seen = stream.at_answer(visible(model.cfg, stream.out.data))
    rebuilt = values.sum(1).masked_fill(~seen, -torch.inf).softmax(-1)
    if not agree(rebuilt, stream.at_answer(stream.read(pattern)), values.abs().max().clamp(min=1)):
        raise CircuitsError(
            f"q·k does not give {head}'s attention (rotary positions, or an edited pattern?), "
            "so its scores cannot be split."
        )
    axis = ("key position", [str(i) for i in range(values.shape[-1])])
    return Split(f"{head}'s scores by {by} writer", names, values, axis, stream.out.method)


class _Stream:
    """The residual stream that `layer` reads, or with None the unembedding, and its writers."""

    def __init__(
        self,
        model: Any,
        data: Inputs,
        interventions: Sequence[Interventions],
        layer: int | None,
        extra: Sequence[Site] = (),
    ) -> None:
        for site in extra:
            site.check(model)
        cfg, given = model.cfg, as_data(data)
        if given.per_position:
            raise CircuitsError("A split needs one answer per input, not one per position.")
        self.model, self.norm = model, Norm(model, layer)
        self.layers = range(cfg.n_layers if layer is None else layer)
        self.writers = [Site.parse(name) for i in self.layers for name in heads(model, i)]
        self.writers += [] if cfg.attn_only else [Site(i, None, "mlp") for i in self.layers]
        if (size := given.tokens.numel() * cfg.d_model * (len(self.writers) + 2)) > _MAX_VALUES:
            raise CircuitsError(
                f"This split needs {size:,} numbers; the limit is {_MAX_VALUES:,}. "
                "Use fewer inputs."
            )
        self.whole = Site(layer or 0, None, "resid_pre")
        if layer is None:
            self.whole = Site(cfg.n_layers - 1, None, "resid_post")
        read = [Site(0, None, "resid_pre"), self.whole, *self.writers, *extra]
        self.out = run(model, given, *interventions, read=read)

    def read(self, site: Site) -> Tensor:
        return self.out.activations[str(site)]

    def at_answer(self, x: Tensor) -> Tensor:
        return x[torch.arange(len(x)), self.out.data.last]

    def parts(self, answer_only: bool = False) -> dict[str, Tensor]:
        def read(site: Site) -> Tensor:
            return self.at_answer(self.read(site)) if answer_only else self.read(site)

        parts = {"embed": read(Site(0, None, "resid_pre"))}
        for site in self.writers:
            x = read(site)
            parts[str(site)] = (
                x if site.head is None else x @ matrix(self.model, "W_O", site.layer, site.head)
            )
        bias = self.model.b_O.detach().cpu()[: len(self.layers)].sum(0)
        return parts | {"biases": bias.expand_as(parts["embed"])}

    def to_head(self, site: Site) -> tuple[list[str], Float[Tensor, "n part pos d_head"]]:
        parts = self.parts()
        weight, bias = projection(self.model, site.layer, site.head or 0, site.part)
        values = self._project(parts, self.read(self.whole), weight, bias, "biases")
        return list(parts), _checked(values, self.read(site), str(site))

    def to_logits(
        self,
        title: str,
        parts: dict[str, Any],
        of: Sequence[str | int] | None,
        constant: str = "biases",
    ) -> Split:
        data, count = self.out.data, self.out.logits.shape[-1]
        ids = [data.names.output_id(x) if isinstance(x, str) else x for x in of or range(count)]
        if not all(0 <= i < count for i in ids):
            raise CircuitsError(f"The model's logits have the ids 0 to {count - 1}.")
        if len(data) * len(parts) * len(ids) > _MAX_VALUES:
            raise CircuitsError("That is too many logits to split at once. Pick some with `of`.")
        weight, bias = self.model.W_U.detach().cpu()[:, ids], self.model.b_U.detach().cpu()[ids]
        values = self._project(parts, self.at_answer(self.read(self.whole)), weight, bias, constant)
        names = [data.vocab.outputs[i] if data.vocab else str(i) for i in ids]
        numbers = [data.vocab.values[i] for i in ids] if data.vocab and data.vocab.values else []
        values = _checked(values, self.out.logits[:, ids], "the logits")
        return Split(title, list(parts), values, ("logit", names), self.out.method, numbers)

    def _project(
        self, parts: dict[str, Tensor], whole: Tensor, weight: Tensor, bias: Tensor, constant: str
    ) -> Tensor:
        values = {name: self.norm.linear(part, whole) @ weight for name, part in parts.items()}
        values[constant] = values[constant] + self.norm.bias.to(weight) @ weight + bias
        return torch.stack(list(values.values()), 1)


def _checked(values: Tensor, real: Tensor, what: str) -> Tensor:
    if not agree(values.sum(1), real, values):
        gap = float((values.sum(1) - real).abs().max())
        raise CircuitsError(
            f"The parts do not add up to {what} (off by {gap:.3g}). Something else writes to the "
            "stream: a hook, an edit of the stream, or an architecture that is not a plain sum."
        )
    return values
