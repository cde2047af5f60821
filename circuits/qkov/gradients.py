"""Cross-entropy and its gradients in QK/OV form, by hand: autograd would take half of a step.

The forward pass is that of `TokenTables`. Tests hold the gradients equal to the real model's.
"""

from collections.abc import Callable, Mapping

import numpy as np

from circuits.compiled import Array
from circuits.qkov import steps


def cross_entropy(
    weights: Mapping[str, Array], scale: float, tokens: Array, answers: Array
) -> tuple[float, dict[str, Array]] | None:
    """`weights` are a two-layer model's, by name. None if the compiled steps do not apply."""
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

    n, rows, W_U = len(tokens), np.arange(len(tokens)), weights["unembed.W_U"]
    embed, by_head = weights["embed.W_E"][: tokens.max() + 1], weights["blocks.0.attn.W_O"].shape
    O_0, O_1 = (weights[f"blocks.{layer}.attn.W_O"].reshape(-1, by_head[2]) for layer in (0, 1))
    (queries, keys, values), back_0 = project(embed, 0)
    if (first := steps.average(tokens, queries @ keys.swapaxes(1, 2), values)) is None:
        return None
    (z, back_average), features = first, np.concatenate([O_0, embed])
    (to_query, to_key, to_value), back_1 = project(features, 1)
    final = np.concatenate([z[:, -1], np.eye(len(embed), dtype=z.dtype)[tokens[:, -1]]], 1)
    to_queries = to_query.swapaxes(0, 1).reshape(len(features), -1)
    query = (final @ to_queries).reshape(n, *by_head[:2])
    outputs, back_attend = steps.attend(tokens, z, query, to_key, to_value)
    stream = final @ features + outputs.reshape(n, -1) @ O_1
    logits = W_U.T @ stream.T  # [output, batch], so that reductions run along long rows
    logits -= logits.max(0)
    dlogits = np.exp(np.maximum(logits, -40))
    mass = dlogits.sum(0)
    loss = float((np.log(mass) - logits[answers, rows]).mean())

    dlogits /= mass * n
    dlogits[answers, rows] -= 1 / n
    dstream = dlogits.T @ W_U.T
    dz, dquery, dkey, dvalue = back_attend((dstream @ O_1.T).reshape(query.shape))
    dquery, width = dquery.reshape(n, -1), len(O_0)
    dz[:, -1] += dstream @ O_0.T + dquery @ to_queries[:width].T
    dto_query = (final.T @ dquery).reshape(-1, *by_head[:2]).swapaxes(0, 1)
    dfeatures = final.T @ dstream + back_1(dto_query, dkey, dvalue)
    dscores, dvalues = back_average(dz)
    dembed = np.zeros_like(weights["embed.W_E"])
    dembed[: len(embed)] = back_0(dscores @ keys, dscores.swapaxes(1, 2) @ queries, dvalues)
    dembed[: len(embed)] += dfeatures[width:]
    return loss, grads | {
        "embed.W_E": dembed,
        "blocks.0.attn.W_O": dfeatures[:width].reshape(by_head),
        "blocks.1.attn.W_O": (outputs.reshape(n, -1).T @ dstream).reshape(by_head),
        "unembed.W_U": stream.T @ dlogits.T,
    }
