"""What a head's weights say, before any input is run (Elhage et al., 2021)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.sites import Site, heads, parse_head
from circuits.table import Table
from circuits.vocab import Vocab
from circuits.weights import Norm, attention_scale, matrix, projection

Axis = tuple[str, Sequence[str]]
_MAX_CELLS = 10_000_000


@dataclass(frozen=True, repr=False)
class TokenCircuit:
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

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


def qk(
    model: Any, head: str, vocab: Vocab | None = None, approximate: bool = False
) -> TokenCircuit:
    """The attention score, [query token, key token], that the embeddings alone produce.

    In layer 0 of a model without positions this is the real score. In a later layer it is the
    term that bypasses earlier heads; `scores` has the others.
    """
    reader = _Embeddings(model, head, vocab)
    method = reader.method(approximate)
    queries = reader.through("q") / attention_scale(model, reader.layer)
    factored = _factored(queries, reader.through("k").T)
    return TokenCircuit(
        f"{head} QK", factored, ("query", reader.names), ("key", reader.names), method
    )


def ov(
    model: Any, head: str, vocab: Vocab | None = None, approximate: bool = False
) -> TokenCircuit:
    """What attending wholly to a token's embedding adds to each logit, by the direct path."""
    reader, final = _Embeddings(model, head, vocab), Norm(model, None)
    method = reader.method(approximate, ["the final normalisation's scale"] * bool(final.kind))
    written = final.centre(matrix(model, "W_O", reader.layer, reader.head)) * final.gain
    factored = _factored(reader.through("v"), written @ model.W_U.detach().cpu())
    outputs = vocab.outputs if vocab else [str(i) for i in range(factored.shape[-1])]
    return TokenCircuit(f"{head} OV", factored, ("token", reader.names), ("logit", outputs), method)


def composition(model: Any, through: str) -> Table:
    """Q-, K- or V-composition, ‖AB‖ / (‖A‖·‖B‖) in Frobenius norms, between heads of two layers.

    It measures how well weights line up, not whether the model uses the path: `wiring` tests that.
    """
    through = through.upper()
    if through not in ("Q", "K", "V"):
        raise CircuitsError(f"Composition is through Q, K or V, not {through!r}.")
    if model.cfg.n_layers < 2:
        raise CircuitsError("Composition needs at least two layers.")

    def product(name: str, first: str, second: str) -> Any:
        left, right = (matrix(model, f"W_{m}", *parse_head(name)) for m in (first, second))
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

    def __init__(self, model: Any, head: str, vocab: Vocab | None) -> None:
        Site.parse(head).check(model)
        self.model, (self.layer, self.head) = model, parse_head(head)
        embed = model.W_E.detach().cpu()
        if vocab and len(vocab.tokens) != len(embed):
            raise CircuitsError(f"The model has {len(embed)} tokens, not {len(vocab.tokens)}.")
        self.names = list(vocab.tokens) if vocab else [str(i) for i in range(len(embed))]
        self.embed = Norm(model, self.layer)(embed)

    def through(self, part: str) -> Tensor:
        weight, bias = projection(self.model, self.layer, self.head, part)
        return self.embed @ weight + bias

    def method(self, approximate: bool, ignored: Sequence[str] = ()) -> dict[str, Any]:
        cfg, ignored = self.model.cfg, list(ignored)
        if cfg.positional_embedding_type != "standard" or self.model.W_pos.any():
            ignored.append("positions")
        if cfg.normalization_type and self.layer > 0:
            ignored.append("what earlier layers do to the normalisation")
        if getattr(cfg, "use_qk_norm", False) or getattr(cfg, "attn_scores_soft_cap", -1) > 0:
            ignored.append("the limits on its scores")
        if ignored and not approximate:
            raise CircuitsError(
                f"A token table of this model would ignore {' and '.join(ignored)}. "
                "Pass approximate=True to accept that."
            )
        path = "embeddings only, bypassing earlier layers" if self.layer else None
        return {"kind": "from the weights", "path": path, "ignores": ignored}
