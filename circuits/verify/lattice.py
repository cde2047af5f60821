"""Check all orderings of each multiset at once.

An input is a path through the lattice of prefix counts. Without positions, a position's key and
value depend only on its edge, and the answer position's query only on the final multiset.
"""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from circuits import qkov
from circuits.engine.intervention import Intervention
from circuits.engine.result import Result
from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.runtime.progress import notice, progress
from circuits.verify.space import Space
from circuits.verify.tables import EdgeTables, tabulate
from circuits.verify.tally import Tally
from circuits.verify.verification import SHOWN

_MAX_TABLE_BYTES, _MAX_EDGE_VISITS, _MAX_INPUTS = 2**30, 10**9, 10**13
_CHUNK, _WAVE = 8, 64  # multisets for a thread at a time, and chunks between totals
_WAVE_ORDERINGS = 2 * 10**9  # Totals are saved between waves, so none should last long.
# With more orderings than this, in one multiset or in all, listing them may take very long.
_MANY_IN_ONE, _MANY_IN_ALL = 10**7, 2 * 10**10


def obstacle(model: Model, space: Space, interventions: Sequence[Intervention]) -> str | None:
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
    model: Model,
    space: Space,
    interventions: Sequence[Intervention],
    sample: Result,
    tally: Tally,
    threads: int | None,
    watch: Callable[[], object],
) -> int:
    """Returns how many inputs there are. The tables are first checked against the run `sample`."""
    from circuits.verify.listing import Checker

    with torch.no_grad():
        tables = tabulate(model, space, interventions)
    logits, sampled = _evaluate(tables, space, sample)
    tally.rounding = max(tally.rounding, 4 * _error(logits, sample))
    # Lopsided multisets come first: they are quick, and their low margins prune the rest.
    chosen = space.includes(torch.from_numpy(tables.words)).numpy() & (tables.answers >= 0)
    order = np.flatnonzero(chosen)[np.argsort(tables.orderings[chosen], kind="stable")]
    sizes = tables.orderings[order]
    long = bool(sizes.max(initial=0) > _MANY_IN_ONE or sizes.sum() > _MANY_IN_ALL)
    ceiling = _hard_margin(tables, logits, sampled) + tally.rounding if long else math.inf

    threads = threads or cores()
    with Checker.open(tables, tally.rounding, threads) as checker:
        if long and tally.done < len(order):
            _announce(*checker.forecast(order[tally.done :], min(ceiling, _interesting(tally))))
        # A long check spends its time listing inputs, and a short one bounding multisets.
        work, unit = (sizes, " inputs") if long else (np.ones_like(sizes), " multisets")
        total, done = int(work.sum()), int(work[: tally.done].sum())
        with progress("verify", total, initial=done, unit=unit, unit_scale=long, miniters=0) as bar:

            def show(settled: int) -> None:
                watch()
                bar.update(done + settled - bar.n if long else 0)

            for rows, chunks in _waves(order[tally.done :], tables.orderings, threads):
                watch()
                interesting = min(ceiling, _interesting(tally))
                _record(tally, tables.answers[rows], *checker.check(chunks, interesting, show))
                done = int(work[: tally.done].sum())
                bar.update(done - bar.n)
    return int(sizes.sum())


def _waves(
    order: np.ndarray, orderings: np.ndarray, threads: int
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """The multisets between one total and the next, whole and in chunks for the threads."""
    longest = _CHUNK * max(_WAVE, 4 * threads)
    while len(order):
        fitting = int((orderings[order[:longest]].cumsum() <= _WAVE_ORDERINGS).sum())
        rows, order = np.split(order, [max(threads, fitting)])
        chunk = _CHUNK if len(rows) == longest else 1
        yield rows, np.split(rows, range(chunk, len(rows), chunk))


def _interesting(tally: Tally) -> float:
    """The margin below which an input would be among those shown."""
    return tally.hardest[SHOWN - 1][0] if len(tally.hardest) >= SHOWN else math.inf


def _record(
    tally: Tally, answers: np.ndarray, counts: np.ndarray, margins: np.ndarray, words: np.ndarray
) -> None:
    wrong: Counter[int] = Counter()
    for answer, n in zip(answers.tolist(), counts[:, 0].tolist(), strict=True):
        wrong[answer] += n
    known = np.isfinite(margins)
    found = zip(margins[known].tolist(), words[known].tolist(), strict=True)
    _, borderline, listed = counts.sum(0).tolist()
    tally.add(len(answers), wrong, borderline, listed, found)


def _announce(listed: int, seconds: float) -> None:
    if seconds > 60:
        time = f"{seconds / 3600:,.0f} hours" if seconds > 7200 else f"{seconds / 60:.0f} minutes"
        notice(
            f"Bounds leave about {listed:.1e} inputs to list, which may take {time}. A search is "
            "quick, but proves nothing: circuits.verify.search, or --search."
        )


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _evaluate(tables: EdgeTables, space: Space, sample: Result) -> tuple[np.ndarray, np.ndarray]:
    """The sample's exact logits, and the multiset of each of its inputs."""
    from circuits.verify.paths import evaluate

    words = (sample.data.tokens[:, space.places, None] == space.symbols).int().argmax(-1)
    logits, multisets = evaluate(tables, words.numpy())
    if (tables.answers[multisets] != sample.data.truth.numpy()).any():
        raise CircuitsError("The task declares order_free, but reordering changes its answers.")
    return logits, multisets


def _hard_margin(tables: EdgeTables, logits: np.ndarray, multisets: np.ndarray) -> float:
    """A margin that as many multisets as are shown are known to reach, from the sample."""
    least: dict[int, float] = {}
    for row, multiset in zip(logits, multisets.tolist(), strict=True):
        if (answer := tables.answers[multiset]) >= 0:
            margin = float(row[answer] - np.delete(row, answer).max(initial=-np.inf))
            least[multiset] = min(margin, least.get(multiset, math.inf))
    return sorted(least.values())[SHOWN - 1] if len(least) >= SHOWN else math.inf


def _error(logits: np.ndarray, sample: Result) -> float:
    """How far the model's own arithmetic strays from the tables'."""
    error = float(np.abs(logits - sample.logits.numpy()).max())
    if not error <= 0.02 * np.abs(logits).max():
        raise CircuitsError(
            f"The model's logits differ from exact ones by up to {error:.3g}, so an exact count "
            "would not describe it. Convert it to float64."
        )
    return error
