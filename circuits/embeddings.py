"""The symbols' embeddings: their main directions, and their waves where the symbols are ordered."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from circuits import geometry
from circuits.data import Data
from circuits.data.vocab import Names, Vocab
from circuits.engine.intervention import Intervention, edit
from circuits.engine.runs import run
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.patch.paths import EMBED
from circuits.table import Table

__all__ = ["Waves", "directions", "spectrum", "waves", "without_frequencies"]

_FEWEST_ORDERED = 8
_ABOVE_EVEN, _NEARLY_ALL = 1.5, 0.9
_KEPT, _DESTROYED = 0.95, 0.6


def directions(model: Model, vocab: Vocab, symbols: Names | None = None, n: int = 2) -> Table:
    """Each symbol's place along the `n` principal components of the symbols' embeddings.

    >>> embeddings.directions(model, task.vocab).frame.shape
    (10, 2)
    """
    names = list(vocab.symbols) if symbols is None else vocab.split(symbols)
    vectors = _centred(model, vocab, names)
    if not 1 <= n <= (most := min(len(names) - 1, vectors.shape[1])):
        raise CircuitsError(f"These symbols' embeddings have {most} directions at most, not {n}.")
    title, rows = "Main directions of the embeddings", ("symbol", names)
    return geometry.directions(title, vectors, n, rows, {"kind": "weights"})


def ordered(vocab: Vocab) -> list[str]:
    """The symbols that stand for numbers, in order; none unless 8 or more are evenly spaced."""
    values = {n: v for n, v in zip(vocab.outputs, vocab.values, strict=False) if v is not None}
    values |= {name: int(name) for name in vocab.symbols if re.fullmatch(r"-?\d{1,9}", name)}
    names = sorted(values.keys() & set(vocab.symbols), key=values.__getitem__)
    steps = torch.tensor([values[name] for name in names], dtype=torch.float64).diff()
    even = len(names) >= _FEWEST_ORDERED and steps[0] > 0 and steps.allclose(steps[0])
    return names if even else []


def spectrum(model: Model, vocab: Vocab) -> Table:
    """The share of the embeddings' variance at each frequency, in cycles over the ordered symbols.

    >>> small = models.Transformer(12, 4).create()
    >>> list(embeddings.spectrum(small, Vocab.of(range(10))).frame.index)
    ['1', '2', '3', '4', '5']
    """
    names = _require_order(vocab)
    method = {"kind": "weights", "symbols": f"{names[0]} to {names[-1]}"}
    vectors = _centred(model, vocab, names)
    return geometry.spectrum("Fourier spectrum of the embeddings", vectors, method)


def without_frequencies(model: Model, vocab: Vocab, frequencies: Sequence[int]) -> Intervention:
    """Take these frequencies out of the ordered symbols' embeddings. The unembedding is untouched.

    >>> embeddings.without_frequencies(models.Transformer(12, 4).create(), Vocab.of(range(10)), [2])
    L0.resid_pre at every position: embeddings without the frequencies [2]
    """
    names = _require_order(vocab)
    vectors, highest = _centred(model, vocab, names), len(names) // 2
    if strays := [k for k in frequencies if k not in range(1, highest + 1)]:
        raise CircuitsError(f"The frequencies are 1 to {highest}, not {strays[0]}.")
    table = torch.zeros(model.cfg.d_vocab, vectors.shape[1], dtype=vectors.dtype)
    table[vocab.ids(names)] = geometry.waves(vectors, frequencies)
    name = f"embeddings without the frequencies {list(frequencies)}"
    return edit(EMBED, lambda x, ctx: x - table[ctx.data.tokens.cpu()].to(x), name=name)


@dataclass(frozen=True)
class Waves:
    """Frequencies that a model relies on, and their `share` of the embeddings' variance.

    `alone` is the share of answers that stay with only these, and `without` with only the others.
    """

    frequencies: tuple[int, ...]
    share: float
    alone: float
    without: float


def waves(model: Model, data: Data) -> Waves | None:
    """The fewest frequencies that stand out of the spectrum and pass both causal tests, if any.

    Each has three times the median power of the others. Alone they keep 95% of the answers, and
    without them at most 60% stay. A smooth code for size, with its low frequencies, is no such set.

    >>> small, vocab = models.Transformer(12, 4).create(), Vocab.of(range(10))
    >>> embeddings.waves(small, Data([[1, 2], [3, 4]], vocab=vocab)) is None
    True
    """
    vocab = data.require_vocab()
    vectors = _centred(model, vocab, _require_order(vocab))
    shares, order = geometry.power(vectors).sort(descending=True)
    ranked = (order + 1).tolist()
    if not geometry.comes_round(vectors):
        return None

    def staying(removed: list[int]) -> float:
        out = run(model, data, without_frequencies(model, vocab, sorted(removed)))
        return 1 - float(out.changed(run(model, data))[out.data.scored].double().mean())

    for count in range(1, len(ranked) // 2 + 1):
        chosen, share = ranked[:count], float(shares[:count].sum())
        least = _NEARLY_ALL if max(chosen) == count else _ABOVE_EVEN * count / len(ranked)
        if not geometry.stand_out(shares, count) or share < least:
            continue
        alone = staying(ranked[count:])
        if alone >= _KEPT and (without := staying(chosen)) <= _DESTROYED:
            return Waves(tuple(sorted(chosen)), share, alone, without)
    return None


def _require_order(vocab: Vocab) -> list[str]:
    if not (names := ordered(vocab)):
        raise CircuitsError(
            f"A spectrum needs at least {_FEWEST_ORDERED} symbols that stand for evenly spaced "
            "numbers. Name them by integers."
        )
    return names


def _centred(model: Model, vocab: Vocab, names: list[str]) -> Float[Tensor, "symbol d_model"]:
    adapter = Adapter(model)
    adapter.check_weights()
    table, ids = adapter.weights.embedding.table, vocab.ids(names)
    if not ids or max(ids) >= len(table):
        raise CircuitsError(f"Name symbols among the model's {len(table):,} tokens.")
    vectors = table[ids].double()
    if (vectors == vectors[0]).all():
        raise CircuitsError("These symbols all have the same embedding.")
    return vectors - vectors.mean(0)
