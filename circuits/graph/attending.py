"""Where heads attend on some pairs, in the pairs' own terms. This is seen, and not tested."""

from collections.abc import Sequence

import torch
from jaxtyping import Bool
from torch import Tensor

from circuits import force
from circuits.attention import record
from circuits.force.nodes import AttentionBatch
from circuits.model import Adapter, Model
from circuits.model.checks import working
from circuits.pairs import Pairs
from circuits.table import percent

_MOST_NUMBERS, _MOST_PAIRS = 2**25, 64
_WORTH_SAYING, _ABOVE_EVEN, _FEW = 0.15, 1.5, 1 / 3

Keys = Bool[Tensor, "n #query key"]


def habits(model: Model, pairs: Pairs, heads: Sequence[str]) -> dict[str, list[str]]:
    """For each head, a line for each kind of query, with the two kinds of key that it favours.

    A kind counts if it gets at least 15% of the clean run's attention, and half as much again as
    even attention would give it. Kinds can overlap.
    """
    if not heads:
        return {}
    width = pairs.clean.tokens.shape[1]
    pairs = pairs[: max(1, min(_MOST_PAIRS, _MOST_NUMBERS // (len(heads) * width**2)))]
    out, adapter = record(model, pairs.clean, of=heads), Adapter(model)
    data, found, queries = pairs.clean, dict[str, list[str]](), _queries(pairs)
    for head in heads:
        pattern = working(out.activations[f"{head}.pattern"])
        visible = adapter.visible(int(head[1:].partition("H")[0]), data, data.longest)
        batch = AttentionBatch(data, slice(None), pattern, visible)
        keys, even, found[head] = _keys(pairs, batch), batch.evenly(visible), []
        for place, rows in queries.items():
            shares = {
                name: [float((each * marks).sum(-1)[rows].mean()) for each in (pattern, even)]
                for name, marks in keys.items()
            }
            favoured = [
                (share, name)
                for name, (share, chance) in shares.items()
                if share >= max(_WORTH_SAYING, _ABOVE_EVEN * chance)
            ]
            parts = [
                f"{percent(round(share, 4), 0)} to {name}"
                for share, name in sorted(favoured)[:-3:-1]
            ]
            found[head] += [f"from {place}: {', '.join(parts)}"] if parts else []
    return found


def _differ_in_few(pairs: Pairs) -> bool:
    return bool(pairs.differing.sum() <= _FEW * pairs.clean.lengths.sum())


def _queries(pairs: Pairs) -> dict[str, Bool[Tensor, "n pos"]]:
    data, differing = pairs.clean, pairs.differing
    if _differ_in_few(pairs):
        others = {"where the pair differs": differing & ~data.answer_positions}
    else:
        others = {"other positions": data.unpadded & ~data.answer_positions & (data.positions > 0)}
    return {"the answer": data.answer_positions} | {k: v for k, v in others.items() if v.any()}


def _keys(pairs: Pairs, batch: AttentionBatch) -> dict[str, Keys]:
    data = pairs.clean
    keys = {
        "the first token": (data.positions == 0)[:, None],
        "itself": batch.identity[None],
        "the previous token": force.PREVIOUS.pattern(batch) > 0,
        "other copies of its token": batch.same_token & ~batch.identity,
        "what follows other copies of its token": force.AFTER_SAME_TOKEN.pattern(batch) > 0,
    }
    if _differ_in_few(pairs):
        keys["where the pair differs"] = pairs.differing[:, None] & ~batch.identity
    # An answer can be looked for among the keys only if outputs and tokens are the same things.
    if data.vocab and data.vocab.outputs == data.vocab.tokens and not data.truth.ndim > 2:
        for name, ids in (("right", data.truth), ("wrong", pairs.wrong)):
            if ids is not None and ids.dtype == torch.long:
                wanted = ids.reshape(len(data), -1, 1)
                keys[f"the {name} answer's token"] = data.tokens[:, None] == wanted
    return keys
