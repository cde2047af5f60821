"""The gradients of a stack of small one-layer mixers, by hand.

On matrices of ten rows, torch's batched operations spend most of their time between the rows.
Tests hold the gradients equal to the real model's.
"""

import math
from collections.abc import Mapping

import torch
from einops import rearrange
from jaxtyping import Float, Int, Shaped
from torch import Tensor
from torch.nn.functional import pad

from circuits.data import NO_ANSWER
from circuits.model import Model
from models.architectures import Mixer

Weights = Mapping[str, Float[Tensor, "member ..."]]
Ids = Int[Tensor, "member batch pos"]

_LANES = 8  # as in `simd`, which is slow to import
_MAX_LAYER = 2048  # d × (d + p), beyond which torch's products are quicker
_MLP = tuple(f"blocks.0.mlp.{name}" for name in ("W_in", "b_in", "W_out", "b_out"))
_A, _Q, _K = (f"blocks.0.attn.{name}" for name in ("A", "W_Q", "W_K"))


def applies(model: Model, tokens: Tensor, answers: Tensor) -> bool:
    """The loop checks no index, so inputs that do not fit are left for the model to refuse."""
    spec, cfg = getattr(model, "architecture", None), model.cfg
    return (
        type(spec) is Mixer
        and spec.n_layers == spec.n_heads == 1
        and spec.d_model * (spec.d_model + spec.d_mlp) <= _MAX_LAYER
        and model.W_E.is_cpu
        and model.W_E.dtype == torch.float32
        and tokens.dtype == answers.dtype == torch.long
        and tokens.shape == answers.shape
        and tokens.shape[2] == cfg.n_ctx
        and _within(tokens, cfg.d_vocab)
        and _within(answers * (answers != NO_ANSWER), cfg.d_vocab_out)
    )


def cross_entropy(spec: Mixer, weights: Weights, tokens: Ids, answers: Ids) -> dict[str, Tensor]:
    """By weight, the gradient of each member's mean loss over the positions with an answer."""
    learned, scale = spec.mixer.startswith("lin"), spec.d_model**-0.5
    mixing = weights[_A] if learned else weights[_Q] @ weights[_K].mT * scale
    matrices = [weights["W_E"], mixing, *(weights[name] for name in _MLP)]
    dW_E, dmixing, *dmlp = _mean_gradients(spec, matrices, tokens, answers)
    grads = {"W_E": dW_E, **dict(zip(_MLP, dmlp, strict=True))}
    if learned:
        return grads | {_A: dmixing}
    return grads | {_Q: dmixing @ weights[_K] * scale, _K: dmixing.mT @ weights[_Q] * scale}


def _mean_gradients(spec: Mixer, weights: list[Tensor], tokens: Ids, answers: Ids) -> list[Tensor]:
    from models.training.mixer_kernel import add_gradients

    (members, _, length), outputs = tokens.shape, weights[-1].shape[-1]
    shapes = [(math.prod(w.shape[1:-1]), w.shape[-1]) for w in weights]
    widths = [spec.d_model] * 5 + [length] * 3 + [spec.d_mlp] * 2 + [outputs]
    places, end = [], 0
    for rows, columns in (*shapes, *shapes, *((length, width) for width in widths)):
        places.append((end * _LANES, rows, columns, columns * _LANES, _LANES))
        end += rows * columns
    zero = end * _LANES, 1, 1, 0, 0  # With no steps, it is a matrix of any shape.
    n, flat = len(weights), torch.cat([w.flatten(1) for w in weights], 1)
    layout = tuple(places[:n]), tuple(places[n : 2 * n]), (*places[2 * n :], zero)
    kind = spec.mixer.startswith("lin"), spec.mixer.endswith("+sftm")

    size = flat.shape[1]
    memory = pad(_in_lanes(flat), (0, 0, 0, end + 1 - size))
    for own, inputs, truth in zip(memory, _in_lanes(tokens), _in_lanes(answers), strict=True):
        add_gradients(own.numpy().reshape(-1), *layout, *kind, inputs.numpy(), truth.numpy())
    sums = rearrange(memory[:, size : 2 * size], "group n lane -> (group lane) n")[:members]
    means = sums / (answers != NO_ANSWER).sum((1, 2))[:, None]
    parts = means.split([math.prod(shape) for shape in shapes], 1)
    return [part.reshape(w.shape) for part, w in zip(parts, weights, strict=True)]


def _in_lanes(x: Shaped[Tensor, "member *shape"]) -> Shaped[Tensor, "group *shape lane"]:
    whole = torch.cat([x, x.new_zeros(-len(x) % _LANES, *x.shape[1:])])
    return rearrange(whole, "(group lane) ... -> group ... lane", lane=_LANES).contiguous()


def _within(ids: Tensor, size: int) -> bool:
    low, high = torch.aminmax(ids)
    return bool(low >= 0 and high < size)
