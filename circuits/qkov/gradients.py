"""Cross-entropy and its gradients on token tables, by hand: autograd would take half of a step.

The forward pass is that of `TokenTables`. Tests hold the gradients equal to the real model's.
"""

import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import torch

from circuits.qkov import steps
from circuits.runtime import threads
from circuits.runtime.compiled import Array

_LEAST_SHARE = 1536  # positions; on fewer, a thread mostly waits for the GIL


def cross_entropy(
    weights: Mapping[str, Array], scale: float, tokens: Array, answers: Array
) -> tuple[float, dict[str, Array]] | None:
    """`weights` are a two-layer model's, by name. None if the compiled steps do not apply.

    Each of torch's threads takes a part of the batch, and the parts are added in order. So the
    rounding depends on how many threads there are, but not on their timing.
    """
    grads: dict[str, Array] = {}

    def project(x: Array, layer: int) -> tuple[list[Array], Callable[..., Array]]:
        names = [f"blocks.{layer}.attn.W_{part}" for part in "QKV"]
        stacked = np.stack([weights[name] for name in names])
        stacked[0] /= scale

        def backward(*parts: Array) -> Array:
            dparts = np.stack(parts)
            dstacked = x.T @ dparts
            dstacked[0] /= scale
            grads.update(zip(names, dstacked, strict=True))
            return (dparts @ stacked.swapaxes(2, 3)).sum((0, 1))

        return list(x @ stacked), backward

    n, W_U = len(tokens), weights["unembed.W_U"]
    embed, by_head = weights["embed.W_E"][: tokens.max() + 1], weights["blocks.0.attn.W_O"].shape
    O_0, O_1 = (weights[f"blocks.{layer}.attn.W_O"].reshape(-1, by_head[2]) for layer in (0, 1))
    (queries, keys, values), back_0 = project(embed, 0)
    if (table := steps.PairTable.of(queries @ keys.swapaxes(1, 2), values)) is None:
        return None
    features, width = np.concatenate([O_0, embed]), len(O_0)
    (to_query, to_key, to_value), back_1 = project(features, 1)
    to_queries = to_query.swapaxes(0, 1).reshape(len(features), -1)
    one_hot = np.eye(len(embed), dtype=np.float32)

    def share(part: slice) -> tuple[Any, ...]:
        """What some of the inputs add to the loss, and to the gradients of the tables."""
        inputs, truth = tokens[part], answers[part]
        m, rows = len(inputs), np.arange(len(inputs))
        z, back_average = table.average(inputs)
        final = np.concatenate([z[:, -1], one_hot[inputs[:, -1]]], 1)
        query = (final @ to_queries).reshape(m, *by_head[:2])
        outputs, back_attend = steps.attend(inputs, z, query, to_key, to_value)
        stream = final @ features + outputs.reshape(m, -1) @ O_1
        logits = W_U.T @ stream.T  # [output, batch], so that reductions run along long rows
        logits -= logits.max(0)
        dlogits = np.exp(np.maximum(logits, -40))
        mass = dlogits.sum(0)
        loss = float((np.log(mass) - logits[truth, rows]).mean()) * (m / n)

        dlogits /= mass * n
        dlogits[truth, rows] -= 1 / n
        dstream = dlogits.T @ W_U.T
        dz, dquery, dkey, dvalue = back_attend((dstream @ O_1.T).reshape(query.shape))
        dquery = dquery.reshape(m, -1)
        dz[:, -1] += dstream @ O_0.T + dquery @ to_queries[:width].T
        dO_1, dW_U = outputs.reshape(m, -1).T @ dstream, stream.T @ dlogits.T
        (dtable,) = back_average(dz)
        return loss, dtable, final.T @ dquery, dkey, dvalue, final.T @ dstream, dO_1, dW_U

    n_parts = max(1, min(torch.get_num_threads(), tokens.size // _LEAST_SHARE))
    shares = threads.each(share, threads.spans(n, math.ceil(n / n_parts)))
    loss, dtable, dto_query, dkey, dvalue, dfeatures, dO_1, dW_U = (
        reduce(operator.add, terms) for terms in zip(*shares, strict=True)
    )
    dto_query = dto_query.reshape(-1, *by_head[:2]).swapaxes(0, 1)
    dfeatures = dfeatures + back_1(dto_query, dkey, dvalue)
    dscores, dvalues = table.backward(dtable)
    dembed = np.zeros_like(weights["embed.W_E"])
    dembed[: len(embed)] = back_0(dscores @ keys, dscores.swapaxes(1, 2) @ queries, dvalues)
    dembed[: len(embed)] += dfeatures[width:]
    return loss, grads | {
        "embed.W_E": dembed,
        "blocks.0.attn.W_O": dfeatures[:width].reshape(by_head),
        "blocks.1.attn.W_O": dO_1.reshape(by_head),
        "unembed.W_U": dW_U,
    }
