"""Check all orderings of each multiset at once.

An input is a path through the lattice of prefix counts. Without positions, a position's key and
value depend only on its edge, and the answer position's query only on the final multiset.
"""

import math
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch

from circuits import qkov
from circuits.errors import CircuitsError
from circuits.intervention import Intervention
from circuits.progress import progress
from circuits.result import Result
from circuits.verify.space import Space
from circuits.verify.tables import Tables, tabulate
from circuits.verify.tally import Tally
from circuits.verify.verification import SHOWN

_MAX_TABLE_BYTES, _MAX_EDGE_VISITS, _MAX_INPUTS = 2**30, 10**9, 10**13
_CHUNK, _WAVE = 8, 64  # multisets for a thread at a time, and chunks between totals


def obstacle(model: Any, space: Space, interventions: Sequence[Intervention]) -> str | None:
    """Why this method does not apply, or None if it does."""
    if reason := qkov.obstacle(model):
        return reason
    if not getattr(space.task, "order_free", False):
        return "the task does not declare order_free"
    size, length, end = len(space.symbols), space.length, len(space.frame) - 1
    if len(space.lengths) > 1:
        return "its inputs differ in length"
    one_class = space.task.sample(1).truth.ndim == 1
    if space.places.tolist() != list(range(end - length, end)) or not one_class:
        return "its inputs are not symbols followed by one answer token"
    for each in interventions:
        last = all(site.layer == model.cfg.n_layers - 1 for site in each.sites)
        if not (last and "anything" not in each.at.reads and each.on_lattice):
            return f"[{each}] is not a zero, a mean or a rule over tokens on a last-layer head"
    rows = size * math.comb(size + length - 1, size) + 2 * math.comb(size + length - 1, length)
    if (
        rows * 16 * model.cfg.n_heads * model.cfg.d_head > _MAX_TABLE_BYTES
        or size * math.comb(2 * size + length - 2, length - 1) > _MAX_EDGE_VISITS
        or size**length > _MAX_INPUTS
    ):
        return "the lattice of prefix counts is too large"
    return None


def count(
    model: Any,
    space: Space,
    interventions: Sequence[Intervention],
    sample: Result,
    tally: Tally,
    threads: int | None,
) -> int:
    """Returns how many inputs there are. The tables are first checked against the run `sample`."""
    from circuits.verify.paths import check_multisets

    with torch.no_grad():
        tables = tabulate(model, space, interventions)
    tally.rounding = max(tally.rounding, 4 * _error(tables, space, sample))
    # Lopsided multisets come first: they are quick, and their low margins prune the rest.
    chosen = space.includes(torch.from_numpy(tables.words)).numpy() & (tables.answers >= 0)
    order = np.flatnonzero(chosen)[np.argsort(tables.orderings[chosen], kind="stable")]

    threads = threads or cores()
    wave = _CHUNK * max(_WAVE, 4 * threads)
    with (
        ThreadPoolExecutor(threads) as pool,
        progress("verify", len(order), initial=tally.done, unit=" multisets") as bar,
    ):
        for start in range(tally.done, len(order), wave):
            rows, hardest = order[start : start + wave], tally.hardest
            interesting = hardest[SHOWN - 1][0] if len(hardest) >= SHOWN else math.inf
            check = partial(
                check_multisets, tables, interesting=interesting, rounding=tally.rounding
            )
            parts = pool.map(check, np.split(rows, range(_CHUNK, len(rows), _CHUNK)))
            counts, margins, words = map(np.concatenate, zip(*parts, strict=True))
            wrong: Counter[int] = Counter()
            for answer, n in zip(tables.answers[rows].tolist(), counts[:, 0].tolist(), strict=True):
                wrong[answer] += n
            known = np.isfinite(margins)
            found = zip(margins[known].tolist(), words[known].tolist(), strict=True)
            _, borderline, listed = counts.sum(0).tolist()
            tally.add(len(rows), wrong, borderline, listed, found)
            bar.update(len(rows))
    return int(tables.orderings[order].sum())


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _error(tables: Tables, space: Space, sample: Result) -> float:
    """How far the model's own arithmetic strays from the tables'."""
    from circuits.verify.paths import evaluate

    words = (sample.data.tokens[:, space.places, None] == space.symbols).int().argmax(-1)
    logits, multisets = evaluate(tables, words.numpy())
    if (tables.answers[multisets] != sample.data.truth.numpy()).any():
        raise CircuitsError("The task declares order_free, but reordering changes its answers.")
    error = float(np.abs(logits - sample.logits.numpy()).max())
    if not error <= 0.02 * np.abs(logits).max():
        raise CircuitsError(
            f"The model's logits differ from exact ones by up to {error:.3g}, so an exact count "
            "would not describe it. Convert it to float64."
        )
    return error
