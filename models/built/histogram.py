"""The explicit histogram counters of Behrens, Biggio and Zdeborová (arXiv 2407.11542).

Each makes the hidden layer's sum a monotone function of the count, up to bounded noise.
The output layer puts a threshold midway between the ranges of neighbouring counts.
"""

import math
from dataclasses import dataclass, field
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize, pad

from circuits import run
from circuits.errors import CircuitsError
from circuits.model import Model
from models.architectures import Mixer
from models.built.coherence import coherence, fewest_dimensions, overlaps, search, welch
from models.settings import require_range
from models.tasks import Histogram

__all__ = ["Construction", "low_coherence", "orthogonal", "softmax_coded"]

Counting = Literal["relation", "inventory"]
_MAX_LETTERS = 256


@dataclass(frozen=True)
class Construction:
    """`coherence` is the largest overlap of two letters' vectors, and `welch` its lower bound."""

    model: Model = field(repr=False)
    task: Histogram
    counting: Counting
    coherence: float
    welch: float


def orthogonal(
    mixer: str, d_model: int | None = None, n_symbols: int = 32, length: int = 10
) -> Construction:
    """Any of the six mixers, with a dimension for each letter.

    >>> built = orthogonal("dot", n_symbols=4, length=4)
    >>> run(built.model, built.task.parse("abab")).accuracy, built.counting
    (1.0, 'relation')
    """
    T, L, k = n_symbols, length, _counts(n_symbols, length)
    d = T if d_model is None else d_model
    if d < T:
        raise CircuitsError(
            f"Orthogonal embeddings of {T} letters need d_model ≥ {T}, not {d}. "
            "For fewer dimensions, use low_coherence or softmax_coded."
        )
    relation = mixer in ("dot", "bos", "bos+sftm")
    spec = Mixer(mixer, d, 1 if relation else T, T, L)
    u, e = torch.eye(T, d, dtype=torch.float64), math.e
    c = u.sum(0, keepdim=True)
    embeddings, read, bias, level = {
        "lin": (u, u, -1, k / L),
        "lin+sftm": (u, u, -1, k / L),
        "dot+sftm": (u, u, -1, e * k / (e * k + L - k)),
        "dot": (u + c, c / (T + 1), -1 - L * (T + 2), k),
        "bos": (torch.cat([u, c]), c, -T - 1, k),
        "bos+sftm": (torch.cat([u, c]), c, -2, (T - 1) * e / (e * (k + 1) + L - k)),
    }[mixer]
    return _assemble(spec, u, embeddings, 1.0, read, bias, level, level)


def low_coherence(
    mixer: str,
    d_model: int,
    counting: Counting = "inventory",
    n_symbols: int = 32,
    length: int = 10,
    seed: int = 0,
) -> Construction:
    """Fewer dimensions than letters, with embeddings found by search.

    Inventory counting has a neuron for each letter. Relation counting (dot and bos) has one
    neuron, which reads a coordinate that all letters share.

    >>> built = low_coherence("dot", d_model=7, n_symbols=8, length=3)
    >>> run(built.model, built.task.sample(100)).accuracy
    1.0
    """
    T, L, k = n_symbols, length, _counts(n_symbols, length)
    relation, linear = counting == "relation", mixer.startswith("lin")
    spec = Mixer(mixer, d_model, 1 if relation else T, T, L)
    if counting not in ("relation", "inventory") or not (
        mixer in ("dot", "bos") or (linear and not relation)
    ):
        raise CircuitsError(
            f"There is no low-coherence {counting} construction for {mixer}: there is inventory "
            "for lin, lin+sftm, dot and bos, and relation for dot and bos."
        )
    limit = _coherence_limit(L, squared=not (linear or relation))
    needs = f"{mixer} with {counting} counting of {T} letters needs a coherence below {limit:.4f}"
    if d_model < (fewest := fewest_dimensions(T, limit) + relation):
        raise CircuitsError(
            f"{needs}. By the Welch bound that takes d_model ≥ {fewest}, not {d_model}."
        )
    v = search(T, d_model - relation, seed)
    if (M := coherence(v)) >= limit:
        raise CircuitsError(
            f"{needs}, but the search at d_model {d_model} reached only {M:.4f} "
            f"(Welch bound {welch(*v.shape):.4f}). Raise d_model."
        )
    noise, bos = (L - k) * M, (0, 0, 0, spec.task.bos)  # A BOS of zero turns bos into dot.
    if linear:
        return _assemble(spec, v, v, 1.0, v, -1, (k - noise) / L, (k + noise) / L)
    if not relation:
        return _assemble(spec, v, pad(v, bos), 1 / L, v, -1, k / L, (k + noise * M) / L)
    a = 0.1
    embeddings, read = pad(pad(v, (0, 1), value=a), bos), torch.eye(d_model)[-1:] / a
    return _assemble(spec, v, embeddings, 1.0, read, -1 - L * a * a, k - noise, k + noise)


def softmax_coded(
    d_model: int, n_symbols: int = 32, length: int = 10, sharpness: float | None = None
) -> Construction:
    """bos+sftm with one neuron: a sharp softmax ignores other letters, so BOS gets 1/(k+1).

    Letters are binary codes if `d_model` has room for them, else points on a quarter circle.
    `sharpness` is the paper's κ. The default is large enough; one that you give is not checked.

    >>> built = softmax_coded(d_model=4, n_symbols=8, length=4)
    >>> run(built.model, built.task.sample(100)).accuracy
    1.0
    """
    T, k = n_symbols, _counts(n_symbols, length)
    spec, t, bits = Mixer("bos+sftm", d_model, 1, T, length), torch.arange(T), T.bit_length()
    if d_model < 4:
        raise CircuitsError(
            f"The softmax construction needs d_model ≥ 4, not {d_model}: "
            "two dimensions for the letters, and two for BOS."
        )
    if d_model >= bits + 2:
        v = normalize(((t[:, None] + 1) >> torch.arange(bits) & 1).double(), dim=1)
        a, kappa = 1e-3, 200.0
    else:
        v, a, kappa = torch.stack([t / T, 1 - t / T], 1).double().sqrt(), 1e-5, 30_000.0
    kappa = max(kappa, 14 / (1 - float(overlaps(v).max()))) if sharpness is None else sharpness
    embeddings = pad(v, (0, d_model - v.shape[1], 0, 1))
    embeddings[:T, -2], embeddings[T, -2], embeddings[T, -1] = a, 1 / a, 1
    read, level = torch.eye(d_model)[-1:], 1 / (k + 1 + (length - k) * math.exp(-kappa))
    return _assemble(spec, v, embeddings, kappa, read, 0, level, level, check=sharpness is None)


def least_sizes(mixer: str, n_symbols: int, length: int) -> list[tuple[int, int]]:
    """The least (d_model, d_mlp) that each of a mixer's constructions needs, by rising d_model."""
    plain, squared = (
        fewest_dimensions(n_symbols, _coherence_limit(length, s)) for s in (False, True)
    )
    if mixer in ("dot", "bos"):
        return [(squared, n_symbols), (min(plain + 1, n_symbols), 1)]
    return {"bos+sftm": [(4, 1)], "dot+sftm": [(n_symbols, n_symbols)]}.get(
        mixer, [(plain, n_symbols)]
    )


def _coherence_limit(length: int, squared: bool) -> float:
    """Neighbouring counts must not meet; in short words, other letters' neurons bind first."""
    return 1 / math.sqrt(max(length - 1, 4)) if squared else 1 / max(2 * length - 3, length + 1)


def _counts(n_symbols: int, length: int) -> Float[Tensor, " count"]:
    require_range(2, _MAX_LETTERS, n_symbols=n_symbols, length=length)
    return torch.arange(1, length + 1, dtype=torch.float64)


def _assemble(
    spec: Mixer,
    letters: Float[Tensor, "letter d"],
    embeddings: Float[Tensor, "token d_model"],
    sharpness: float,
    read: Float[Tensor, "d_mlp d_model"],
    bias: float | int,
    low: Float[Tensor, " count"],
    high: Float[Tensor, " count"],
    check: bool = True,
) -> Construction:
    """For count k, the hidden layer's sum lies between `low` and `high`."""
    model, d = spec.build(), spec.d_model
    attn, mlp = model.blocks[0].attn, model.blocks[0].mlp
    thresholds = (high[:-1] + low[1:]) / 2
    scale = (low[-1] - low[0]).sign() * 4 / (low[1:] - low[:-1]).abs().min()
    slopes, offsets = torch.arange(spec.length), -pad(thresholds.cumsum(0), (1, 0))
    with torch.no_grad():
        model.W_E.copy_(embeddings)
        if attn.learned:
            attn.A.fill_(1 / spec.length)
        else:
            attn.W_Q.copy_(sharpness * math.sqrt(d) * torch.eye(d))
            attn.W_K.copy_(torch.eye(d))
        mlp.W_in.copy_(read.T)
        mlp.b_in.fill_(bias)
        mlp.W_out[:, 1:], mlp.b_out[1:], mlp.b_out[0] = scale * slopes, scale * offsets, -10
    accuracy = run(model, spec.task.sample(300, distribution="uniform-label")).accuracy
    if check and accuracy < 1:
        raise CircuitsError(
            f"float32 cannot separate the counts of this construction (accuracy {accuracy:.3f}). "
            "Use fewer letters, shorter words or a larger d_model."
        )
    counting: Counting = "relation" if spec.d_mlp == 1 else "inventory"
    return Construction(model, spec.task, counting, coherence(letters), welch(*letters.shape))
