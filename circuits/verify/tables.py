"""A model's last layer as float64 tables over the edges of the lattice of prefix counts."""

import copy
import math
from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from circuits.data import Data
from circuits.engine.intervention import Intervention
from circuits.engine.runs import run
from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.qkov import TokenTables
from circuits.verify.space import Space

NATURAL, ALL, FIRST, LAST = range(4)
_BLOCK = 16_384


class EdgeTables(NamedTuple):
    """A row of `keys` and `values` is an edge: first each (node, symbol), then the tokens before
    the word, then the answer position of each multiset.
    """

    step: np.ndarray  # [node, symbol] -> node; the multisets follow the last of these nodes
    words: np.ndarray  # [multiset, length], sorted
    orderings: np.ndarray  # [multiset]
    answers: np.ndarray  # [multiset]
    before: int
    keys: np.ndarray  # [row, head, d_head]
    values: np.ndarray  # [row, head, d_head]
    queries: np.ndarray  # [multiset, head, d_head]
    direct: np.ndarray  # [multiset, output]
    to_logits: np.ndarray  # [head, d_head, output]
    picks: np.ndarray  # [multiset, head]: which of its wanted keys a forced head attends to
    wanted: np.ndarray  # [multiset, head, slot]; the slots are symbols, tokens before, answer


def tabulate(model: Model, space: Space, interventions: Sequence[Intervention]) -> EdgeTables:
    """The tables of a model that `lattice.obstacle` accepts, with the interventions applied."""
    size, length, before = len(space.symbols), space.length, int(space.places[0])
    levels, step = _lattice(size, length)
    words = torch.from_numpy(levels[-1])
    n_tokens = int(max(space.frame.max(), space.symbols.max())) + 1
    exact: Any = copy.deepcopy(model)
    form = TokenTables(torch.nn.Module.to(exact, "cpu", torch.float64), n_tokens)

    opening = one_hot(space.frame[:before], n_tokens).double()
    nodes = torch.cat([one_hot(space.symbols[level], n_tokens).sum(1) for level in levels])
    nodes = (nodes + opening.sum(0)).float()
    parents = torch.arange(len(step)).repeat_interleave(size)
    seen = torch.cat([nodes, (opening.cumsum(0) - opening).float()])
    rows = torch.cat(
        [parents, len(nodes) + torch.arange(before), torch.arange(len(step), len(nodes))]
    )
    tokens = torch.cat(
        [space.symbols.repeat(len(step)), space.frame[:before], space.frame[-1].expand(len(words))]
    )

    def project(which: slice, *weights: Tensor) -> list[np.ndarray]:
        found = [torch.empty(len(rows[which]), *w.shape[1:], dtype=w.dtype) for w in weights]
        for part in torch.arange(len(found[0])).split(_BLOCK):
            token = tokens[which][part]
            counts = seen[rows[which][part]].double() + one_hot(token, n_tokens)
            z = form.from_counts(token, counts) if form.width else counts[:, :0]
            for out, weight in zip(found, weights, strict=True):
                out[part] = torch.tensordot(form.features(token, z), weight, 1)
        return [out.numpy() for out in found]

    to_key, to_value, to_query = (
        w.transpose(0, 1) for w in (form.to_key, form.to_value, form.to_query)
    )
    queries, direct = project(slice(-len(words), None), to_query, form.to_stream @ form.W_U)
    factorials = np.array([math.factorial(i) for i in range(length + 1)], dtype=object)
    copies = one_hot(words, size).sum(1).numpy()
    shape = len(words), model.cfg.n_heads
    keys, values = project(slice(None), to_key, to_value)
    tables = EdgeTables(
        step=step,
        words=words.numpy(),
        orderings=(factorials[length] // factorials[copies].prod(1)).astype(np.int64),
        answers=space.data(words).truth.numpy(),
        before=before,
        keys=keys,
        values=values,
        queries=queries,
        direct=direct,
        to_logits=(form.from_heads @ form.W_U).unflatten(0, (model.cfg.n_heads, -1)).numpy(),
        picks=np.zeros(shape, np.int8),
        wanted=np.zeros((*shape, size + before + 1), bool),
    )
    present = np.pad(copies > 0, ((0, 0), (0, before + 1)), constant_values=True)
    # Patterns first, since an ablation of the same head then hides them.
    for each in sorted(interventions, key=lambda each: each.sites[0].part == "z"):
        _intervene(tables, model, space, each, present)
    return tables


def _lattice(size: int, length: int) -> tuple[list[np.ndarray], np.ndarray]:
    """The sorted words of each length, and the node that each symbol leads to from each."""
    binomial = np.array([[math.comb(s + i, i + 1) for s in range(size)] for i in range(length)])

    def rank(words: np.ndarray) -> np.ndarray:
        return binomial[np.arange(words.shape[1]), words].sum(1)

    levels, steps = [np.zeros((1, 0), np.int64)], []
    for n in range(1, length + 1):
        symbol = np.tile(np.arange(size), len(levels[-1]))
        longer = np.sort(np.column_stack([levels[-1].repeat(size, 0), symbol]), 1)
        steps.append(rank(longer) + sum(map(len, levels)))
        words = np.array([*combinations_with_replacement(range(size), n)])
        levels.append(words[rank(words).argsort()])
    return levels, np.concatenate(steps).reshape(-1, size)


def _intervene(
    tables: EdgeTables, model: Model, space: Space, each: Intervention, present: np.ndarray
) -> None:
    example = space.data(space.needed.nonzero()[:1].expand(1, space.length))
    if not each.at.mask(example)[0, -1]:
        raise CircuitsError(f"[{each}] does not touch the answer position, so changes no answer.")
    if each.sites[0].part == "z":
        outputs = run(model, example, each, read=each.sites).activations.values()
        for site, z in zip(each.sites, outputs, strict=True):
            tables.direct[:] += z[0, -1].double().numpy() @ tables.to_logits[site.head]
            tables.to_logits[site.head] = 0
        return
    slots = torch.cat([space.symbols, space.frame[: tables.before], space.frame[-1:]])
    heads = [site.head or 0 for site in each.sites]
    open_ = space.includes(torch.from_numpy(tables.words)).numpy()
    for pick, keys in each.choices:  # type: ignore[attr-defined]
        wanted = keys.mask(Data(slots[None], vocab=space.task.vocab))[0].numpy()
        found = open_ & (present & wanted).any(1)
        tables.picks[np.ix_(found, heads)] = ("natural", "all", "first", "last").index(pick)
        tables.wanted[np.ix_(found, heads)], open_ = wanted, open_ & ~found
    if open_.any():
        text = space.data(torch.from_numpy(tables.words[open_][:1])).texts()[0]
        raise CircuitsError(f"[{each}] finds no key in {text!r}. Give a fallback.")
