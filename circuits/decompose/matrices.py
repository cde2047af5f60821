"""What a head's weights say, before any input is run (Elhage et al., 2021)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.model.sites import Site, heads, parse_head
from circuits.patch.paths import Writers
from circuits.table import Table, Tabular

Axis = tuple[str, Sequence[str]]
_MAX_CELLS = 10_000_000


@dataclass(frozen=True, repr=False)
class TokenCircuit(Tabular):
    """A low-rank matrix between tokens. `factored` is TransformerLens's FactoredMatrix."""

    title: str
    factored: Any
    rows: Axis
    columns: Axis
    method: Mapping[str, Any]

    @property
    def table(self) -> Table:
        if (cells := len(self.rows[1]) * len(self.columns[1])) > _MAX_CELLS:
            raise CircuitsError(
                f"This table would have {cells:,} cells; the limit is {_MAX_CELLS:,}. "
                "Use .factored or .svd()."
            )
        return Table.of(self.title, self.factored.AB, self.rows, self.columns, self.method)

    def svd(self) -> tuple[Table, Table, Table]:
        """U, S and V, each with a column for each component: the matrix is U · diag(S) · Vᵀ."""
        U, S, V = self.factored.svd()
        rank = ("component", [str(i + 1) for i in range(len(S))])
        return (
            Table.of(f"{self.title}: U", U, self.rows, rank, self.method),
            Table.of(f"{self.title}: singular values", S, ("", ["S"]), rank, self.method),
            Table.of(f"{self.title}: V", V, self.columns, rank, self.method),
        )

    def _tables(self) -> list[Table]:
        return [self.table]


def qk(
    model: Model, head: str, vocab: Vocab | None = None, approximate: bool = False
) -> TokenCircuit:
    """The attention score, [query token, key token], that the embeddings alone produce.

    In layer 0 of a model without positions this is the real score. In a later layer it is the
    term that bypasses earlier heads; `scores` has the others.

    >>> decompose.qk(model, "L0H0", task.vocab).table.frame.shape
    (22, 22)
    """
    reader = _Embeddings(model, head, vocab)
    queries, keys = reader.through("q"), reader.through("k")
    scorer = reader.adapter.scorer(reader.layer)
    ignored = reader.ignored("q")
    if scorer.rotation is not None or scorer.slopes is not None:
        ignored.insert(0, "positions")
    if scorer.cap is not None:
        ignored.append("the cap on its scores")
    # Nothing is rotated at position 0, but YaRN's factor on the rotation applies there too.
    start = torch.zeros(1, len(queries), dtype=torch.long)
    queries = scorer.ready("q", queries[None], start)[0]
    keys = scorer.ready("k", keys[None], start)[0]
    return TokenCircuit(
        title=f"{head} QK",
        factored=_factored(queries / scorer.divisor, keys.T),
        rows=("query", reader.names),
        columns=("key", reader.names),
        method=reader.method(approximate, ignored),
    )


def ov(
    model: Model, head: str, vocab: Vocab | None = None, approximate: bool = False
) -> TokenCircuit:
    """What attending wholly to a token's embedding adds to each logit, by the direct path.

    >>> decompose.ov(model, "L1H3", task.vocab).table.title
    'L1H3 OV'
    """
    reader = _Embeddings(model, head, vocab)
    values, weights = reader.through("v"), reader.adapter.weights
    later = Writers(reader.adapter, range(reader.layer, model.cfg.n_layers))
    writer, final, ignored = later.by_layer[reader.layer], weights.unembedding, reader.ignored("v")
    on_the_stream = [(junction.norm, "each later") for junction in later.junctions]
    written = writer.multiplier * writer.weight[reader.head]
    for norm, name in ((writer.attn_norm, "its own"), *on_the_stream, (final.norm, "the final")):
        written = norm.unscaled(written)
        if norm.scales:
            ignored.append(f"{name} normalisation's scale")
    if final.cap is not None:
        ignored.append("the cap on the logits")
    method = reader.method(approximate, ignored)
    factored = _factored(reader.adapter.clipped(values), written @ final.out.weight)
    outputs = vocab.outputs if vocab else [str(i) for i in range(factored.shape[-1])]
    return TokenCircuit(f"{head} OV", factored, ("token", reader.names), ("logit", outputs), method)


def composition(model: Model, through: str) -> Table:
    """Q-, K- or V-composition, ‖AB‖ / (‖A‖·‖B‖) in Frobenius norms, between heads of two layers.

    It measures how well weights line up, not whether the model uses the path: `wiring` tests that.
    The gains of normalisations are left out, as in TransformerLens: fold them in first if they
    should count.

    >>> decompose.composition(model, "Q").frame.shape
    (4, 4)
    """
    through = through.upper()
    if through not in ("Q", "K", "V"):
        raise CircuitsError(f"Composition is through Q, K or V, not {through!r}.")
    weights = Adapter(model).weights
    if model.cfg.n_layers < 2:
        raise CircuitsError("Composition needs at least two layers.")

    def matrix(part: str, layer: int, head: int) -> Tensor:
        if part == "O":
            return weights.outputs(layer).weight[head]
        return weights.projection(layer, part.lower()).of_head(head).weight

    def product(name: str, first: str, second: str) -> Any:
        left, right = (matrix(m, *parse_head(name)) for m in (first, second))
        return _factored(left, right if second == "O" else right.T)

    names, per_layer = heads(model), model.cfg.n_heads
    writes = {name: product(name, "V", "O") for name in names[:-per_layer]}
    pair = {"Q": "QK", "K": "KQ", "V": "VO"}[through]
    reads = {name: product(name, pair[0], pair[1]) for name in names[per_layer:]}
    values = [
        [
            float((a @ b).norm() / (a.norm() * b.norm()))
            if parse_head(sender)[0] < parse_head(receiver)[0]
            else torch.nan
            for receiver, b in reads.items()
        ]
        for sender, a in writes.items()
    ]
    axes = ("sender", list(writes)), ("receiver", list(reads))
    return Table.of(f"{through}-composition", values, *axes, {"kind": "from the attention weights"})


def _factored(left: Tensor, right: Tensor) -> Any:
    from transformer_lens import FactoredMatrix

    return FactoredMatrix(left.double(), right.double())


class _Embeddings:
    """The token embeddings as one head reads them."""

    def __init__(self, model: Model, head: str, vocab: Vocab | None) -> None:
        self.adapter, (self.layer, self.head) = Adapter(model), parse_head(head)
        Site.parse(head).check(self.adapter)
        self.adapter.check_weights()
        self.embedding = self.adapter.weights.embedding
        self.junctions = Writers(self.adapter, range(self.layer)).junctions
        size = len(self.embedding.table)
        if vocab and len(vocab.tokens) != size:
            raise CircuitsError(f"The model has {size} tokens, not {len(vocab.tokens)}.")
        self.names = list(vocab.tokens) if vocab else [str(i) for i in range(size)]

    def through(self, part: str) -> Tensor:
        stream = self.embedding.table
        for junction in self.junctions:
            stream = junction.norm(stream)
        return self.adapter.weights.projection(self.layer, part)(self.head, stream)

    def ignored(self, part: str) -> list[str]:
        """What the real query or value depends on besides the token's embedding."""
        projection, causes = self.adapter.weights.projection(self.layer, part), []
        if self.embedding.positional or projection.position_codes is not None:
            causes.append("positions")
        if self.junctions or (projection.norm.scales and self.layer > 0):
            causes.append("what earlier layers do to the normalisation")
        return causes

    def method(self, approximate: bool, ignored: Sequence[str]) -> dict[str, Any]:
        ignored = list(dict.fromkeys(ignored))
        if ignored and not approximate:
            raise CircuitsError(
                f"A token table of this model would ignore {' and '.join(ignored)}. "
                "Pass approximate=True to accept that."
            )
        path = "embeddings only, bypassing earlier layers" if self.layer else None
        return {"kind": "from the weights", "path": path, "ignores": ignored}
