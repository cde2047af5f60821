"""Where heads attend on some pairs, in the pairs' own terms. This is seen, and not tested."""

from collections.abc import Sequence

import torch
from jaxtyping import Bool
from torch import Tensor

from circuits import force
from circuits.attention import record
from circuits.force import Rule
from circuits.force.rule import as_rule
from circuits.language import patterns
from circuits.language.expr import key
from circuits.language.inputs import POSITION, TOKEN_ID, Marked, Supplied
from circuits.language.tree import Constant
from circuits.model import Adapter, Model
from circuits.model.checks import working
from circuits.model.sites import parse_head
from circuits.pairs import Pairs
from circuits.rules.alphabet import Alphabet
from circuits.rules.describing import Describer
from circuits.rules.finding import FITS
from circuits.table import percent

_MOST_NUMBERS, _MOST_PAIRS = 2**25, 64
_WORTH_SAYING, _FEW = 0.15, 1 / 3
_ELSEWHERE = key(POSITION).ne(POSITION)


def habits(model: Model, pairs: Pairs, heads: Sequence[str]) -> dict[str, list[str]]:
    """For each head, a line for each kind of query, with the two kinds of key that it favours.

    A kind counts if it gets at least 15% of the clean run's attention, and half as much again as
    even attention would give it. Kinds can overlap. Where no usual kind gets as much as a rule
    must, the keys that describe the head best are tried too.
    """
    if not heads:
        return {}
    width = pairs.clean.tokens.shape[1]
    pairs = pairs[: max(1, min(_MOST_PAIRS, _MOST_NUMBERS // (len(heads) * width**2)))]
    adapter, out = Adapter(model), record(model, pairs.clean, of=heads)
    alphabet, usual = Alphabet(adapter.named(pairs.clean).to("cpu")), _usual_keys(pairs)
    lines: dict[str, list[str]] = {head: [] for head in heads}
    for place, queries in _queries(pairs).items():
        layers = {parse_head(head)[0] for head in heads}
        describers = {n: Describer.of_layer(adapter, n, alphabet, queries.cpu()) for n in layers}
        for head in heads:
            pattern = working(out.activations[f"{head}.pattern"])
            description = describers[parse_head(head)[0]].describe(pattern)
            fits = description.favoured(list(usual), _WORTH_SAYING)
            if not any(fit.mass.mean() >= FITS for fit in fits):
                best = description.keys[0]
                if best.overlap.mean() >= FITS and description.head.supports(best):
                    fits += description.favoured([best.rule], FITS)
            shares = [
                (float(fit.mass.mean()), usual.get(fit.rule) or str(fit.rule)) for fit in fits
            ]
            said = [f"{percent(round(s, 4), 0)} to {name}" for s, name in sorted(shares)[:-3:-1]]
            lines[head] += [f"from {place}: {', '.join(said)}"] if said else []
    return lines


def _differ_in_few(pairs: Pairs) -> bool:
    return bool(pairs.differing.sum() <= _FEW * pairs.clean.lengths.sum())


def _queries(pairs: Pairs) -> dict[str, Bool[Tensor, "n pos"]]:
    data, differing = pairs.clean, pairs.differing
    if _differ_in_few(pairs):
        others = {"where the pair differs": differing & ~data.answer_positions}
    else:
        others = {"other positions": data.unpadded & ~data.answer_positions & (data.positions > 0)}
    return {"the answer": data.answer_positions} | {k: v for k, v in others.items() if v.any()}


def _usual_keys(pairs: Pairs) -> dict[Rule, str]:
    data = pairs.clean
    keys = {
        force.to(0): "the first token",
        force.SELF: "itself",
        force.PREVIOUS: "the previous token",
        as_rule(patterns.SAME_TOKEN.where & _ELSEWHERE): "other copies of its token",
        force.AFTER_SAME_TOKEN: "what follows other copies of its token",
    }
    if _differ_in_few(pairs):
        keys[as_rule(key(Marked(Constant(pairs.differing))) & _ELSEWHERE)] = (
            "where the pair differs"
        )
    # An answer can be looked for among the keys only if outputs and tokens are the same things.
    if data.vocab and data.vocab.outputs == data.vocab.tokens and not data.truth.ndim > 2:
        for name, ids in (("right", data.truth), ("wrong", pairs.wrong)):
            if ids is not None and ids.dtype == torch.long:
                wanted = Supplied(Constant(ids.reshape(len(data), -1)))
                keys[as_rule(key(TOKEN_ID).eq(wanted))] = f"the {name} answer's token"
    return keys
