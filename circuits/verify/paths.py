"""Compiled loops over the orderings of one multiset, which are the paths of a small graph.

Against one rival answer, each head adds a ratio of two path sums to the margin. The sum of the
heads' least ratios bounds the margin from below; only where that is not enough are paths listed.
"""

from typing import Any

import numpy as np

from circuits.runtime.compiled import Array, compiled, read_shared
from circuits.verify.tables import ALL, FIRST, NATURAL, EdgeTables

_NEGLIGIBLE = 45.0  # A score this far below some score of every path is lost in float64 rounding.
_WIDEST = 1200.0  # exp spans about this much of float64; wider heads carry a running maximum.
_SLACK = 1e-9  # Of the logits' size, given up by each bound so that rounding cannot break it.
_REORDER = {"reassoc", "contract"}  # Lets sums vectorise, and keeps infinities meaningful.

# A `watch` is an int64 array shared with the calling thread: its order to the loops, and then
# how many paths of the present multiset they have listed.
ORDER, LISTED = range(2)
GO, BOUNDS_ONLY, STOP = range(3)
_LOOK_EVERY = 2**14  # paths


@compiled()
def _graph(tables: EdgeTables, multiset: int) -> tuple[Array, Array, Array, Array, Array]:
    """Node i's edges are first[i]:first[i + 1]; each has an end, a table row and a slot.

    `held[i, slot]` says how many of each slot lie before node i.
    """
    size, before = tables.step.shape[1], tables.before
    copies = np.bincount(tables.words[multiset], minlength=size)
    used = np.flatnonzero(copies)
    strides = np.cumprod(copies[used] + 1) // (copies[used] + 1)
    inner = strides[-1] * (copies[used[-1]] + 1)
    nodes, most = before + inner + 1, before + inner * len(used) + 1
    first, node = np.zeros(nodes + 1, np.int64), np.zeros(nodes, np.int64)
    end, row, slot = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, np.int64)
    held, e = np.zeros((nodes, size + before + 1), np.int16), 0
    for i in range(nodes - 1):
        if i < before or i == nodes - 2:
            end[e], slot[e] = i + 1, size + min(i, before)
            row[e] = tables.step.size + (i if i < before else before + multiset)
            e += 1
        else:
            for j, symbol in enumerate(used):
                if held[i, symbol] < copies[symbol]:
                    end[e], row[e], slot[e] = i + strides[j], node[i] * size + symbol, symbol
                    node[end[e]] = tables.step[node[i], symbol]
                    e += 1
        first[i + 1] = e
        for k in range(first[i], e):
            if k == first[i] or held[end[k], slot[k]] == 0:
                for s in range(held.shape[1]):
                    held[end[k], s] = held[i, s] + (s == slot[k])
    first[nodes] = e
    return first, end[:e], row[:e], slot[:e], held


@compiled(fastmath=_REORDER)
def _scores(
    tables: EdgeTables, multiset: int, end: Array, row: Array, slot: Array, held: Array
) -> Array:
    heads, d_head = tables.keys.shape[1:]
    scores = np.zeros((heads, len(row)))
    for e in range(len(row)):
        for h in range(heads):
            total = 0.0
            for d in range(d_head):
                total += tables.queries[multiset, h, d] * tables.keys[row[e], h, d]
            scores[h, e] = total
    for h in range(heads):
        pick, wanted = tables.picks[multiset, h], tables.wanted[multiset, h]
        if pick != NATURAL:
            nth = np.zeros(len(held), np.int64)
            for s in np.flatnonzero(wanted):
                nth += held[:, s]
            for e in range(len(row)):
                right = pick == ALL or nth[end[e]] == (1 if pick == FIRST else nth[-1])
                scores[h, e] = 0.0 if wanted[slot[e]] and right else -np.inf
    return scores


@compiled()
def _weights(first: Array, end: Array, scores: Array, weights: Array) -> bool:
    """Fill in exp(score) on a common scale, or else 1 where it matters and return False."""
    bottleneck = np.full(len(first) - 1, -np.inf)
    for i in range(len(first) - 3, -1, -1):
        least = np.inf
        for e in range(first[i], first[i + 1]):
            least = min(least, max(scores[e], bottleneck[end[e]]))
        bottleneck[i] = least
    low, high = bottleneck[0] - _NEGLIGIBLE, scores.max()
    fits = high - low < _WIDEST
    for e in range(len(scores)):
        weights[e] = 0 if scores[e] < low else np.exp(scores[e] - (low + high) / 2) if fits else 1
    return fits


@compiled()
def _least_ratio(first: Array, end: Array, w: Array, u: Array, low: float, high: float) -> float:
    """A lower bound, nearly tight, on Σwu/Σw over paths, by Dinkelbach's iteration.

    A guess is returned only once no path has Σw(u − guess) below zero.
    """
    excess, mass = np.zeros(len(first) - 1), np.zeros(len(first) - 1)
    guess, nudge = high, 1e-5 * (high - low)
    for _ in range(40):
        if guess <= low + nudge:
            break
        for i in range(len(first) - 3, -1, -1):
            best, along = np.inf, 0.0
            for e in range(np.uint64(first[i]), np.uint64(first[i + 1])):
                to = np.uint64(end[e])
                total, weight = excess[to] + w[e] * (u[e] - guess), mass[to] + w[e]
                along = weight if total < best else along
                best = min(best, total)
            excess[i], mass[i] = best, along
        if excess[0] >= 0:
            return guess
        guess += excess[0] / mass[0] - nudge
    return low


@compiled(fastmath=_REORDER)
def _leads(
    tables: EdgeTables, multiset: int, row: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """What each edge's value adds to the margin over each output, with its range for each head."""
    heads, d_head, outputs = tables.to_logits.shape
    leads = np.empty((heads, len(row), outputs))
    low, high = np.full((heads, outputs), np.inf), np.full((heads, outputs), -np.inf)
    for h in range(heads):
        read = tables.to_logits[h][:, tables.answers[multiset]][:, None] - tables.to_logits[h]
        for e in range(len(row)):
            for r in range(outputs):
                leads[h, e, r] = 0
            if weights[h, e] > 0:
                for d in range(d_head):
                    value = tables.values[row[e], h, d]
                    for r in range(outputs):
                        leads[h, e, r] += value * read[d, r]
                for r in range(outputs):
                    lead = leads[h, e, r]
                    low[h, r] = lead if lead < low[h, r] else low[h, r]
                    high[h, r] = lead if lead > high[h, r] else high[h, r]
    return leads, low, high


@compiled(fastmath=_REORDER)
def _list_paths(
    first: Array,
    end: Array,
    scores: Array,
    weights: Array,
    fits: Array,
    leads: Array,
    base: Array,
    rounding: float,
    worst_path: Array,
    watch: Array,
) -> tuple[int, int, float]:
    """Walk every path, sharing prefixes: the wrong, the borderline, and the least margin.

    Here `leads` is [edge, head, rival], and `scores` and `weights` are [edge, head].
    Any order but GO ends the walk, and its counts then mean nothing.
    """
    steps, (_, heads, rivals) = len(worst_path), leads.shape
    sums, mass = np.zeros((steps + 1, heads, rivals)), np.zeros((steps + 1, heads))
    top, inverse = np.full((steps + 1, heads), -1e300), np.empty(heads)
    edge, stop = np.zeros(steps, np.int64), np.zeros(steps, np.int64)
    wrong, borderline, worst, depth = 0, 0, np.inf, 0
    stop[0], listed = first[1], 0
    while depth >= 0:
        e = edge[depth]
        for h in range(heads):
            old, new = 1.0, weights[e, h]
            if not fits[h]:
                top[depth + 1, h] = peak = max(top[depth, h], scores[e, h])
                old, new = np.exp(top[depth, h] - peak), np.exp(scores[e, h] - peak)
            mass[depth + 1, h] = old * mass[depth, h] + new
            for r in range(rivals):
                sums[depth + 1, h, r] = old * sums[depth, h, r] + new * leads[e, h, r]
        if depth + 1 < steps:
            depth += 1
            edge[depth], stop[depth] = first[end[e]], first[end[e] + 1]
            continue
        if listed % _LOOK_EVERY == 0:
            watch[LISTED] = listed
            if read_shared(watch) != GO:
                break
        listed += 1
        margin = np.inf
        for h in range(heads):
            inverse[h] = 1 / mass[steps, h]
        for r in range(rivals):
            lead = base[r]
            for h in range(heads):
                lead += sums[steps, h, r] * inverse[h]
            margin = min(margin, lead)
        wrong, borderline = wrong + (margin <= 0), borderline + (abs(margin) < rounding)
        if margin < worst:
            worst, worst_path[:] = margin, edge
        while depth >= 0 and edge[depth] + 1 == stop[depth]:
            depth -= 1
        edge[depth] += 1
    return wrong, borderline, worst


@compiled()
def _tighten(graph: Any, bound: float, r: int, sign: float, enough: float) -> float:
    """Raise a floor on sign × the lead over `r`, a head at a time, until it exceeds `enough`."""
    first, end, weights, fits, leads, low, high = graph
    for h in np.argsort(low[:, r] - high[:, r]):
        if fits[h] and bound <= enough:
            a, b = (low[h, r], high[h, r]) if sign > 0 else (-high[h, r], -low[h, r])
            bound += _least_ratio(first, end, weights[h], sign * leads[h, :, r], a, b) - a
    return bound


@compiled()
def _check(
    tables: EdgeTables,
    multiset: int,
    interesting: float,
    rounding: float,
    counts: Array,
    word: Array,
    watch: Array,
) -> float:
    first, end, row, slot, held = _graph(tables, multiset)
    scores = _scores(tables, multiset, end, row, slot, held)
    heads, weights = len(scores), np.empty_like(scores)
    fits = np.array([_weights(first, end, scores[h], weights[h]) for h in range(heads)])
    leads, low, high = _leads(tables, multiset, row, weights)
    base = tables.direct[multiset, tables.answers[multiset]] - tables.direct[multiset]
    slack = _SLACK * (np.abs(low).sum(0) + np.abs(high).sum(0) + np.abs(base))
    floor, ceiling = base + low.sum(0) - slack, base + high.sum(0) + slack
    floor[tables.answers[multiset]] = ceiling[tables.answers[multiset]] = np.inf

    graph = first, end, weights, fits, leads, low, high

    # If one rival wins on every path, the count is known, and only a new worst case is of use.
    r = int(np.argmin(floor + ceiling))
    lost = floor[r] < -rounding and _tighten(graph, -ceiling[r], r, -1.0, rounding) > rounding
    enough = interesting if lost else max(interesting, rounding)
    for r in range(len(base)):
        floor[r] = (
            _tighten(graph, floor[r], r, 1.0, enough)
            if np.isfinite(floor[r] + enough)
            else floor[r]
        )
    rivals, worst = np.flatnonzero((floor <= enough) & np.isfinite(floor)), np.inf
    if len(rivals):
        path = np.zeros(tables.before + len(word) + 1, np.int64)
        by_edge = leads[:, :, rivals].transpose(1, 0, 2).copy()
        counts[0], counts[1], worst = _list_paths(
            first,
            end,
            scores.T.copy(),
            weights.T.copy(),
            fits,
            by_edge,
            base[rivals],
            rounding,
            path,
            watch,
        )
        counts[2], word[:] = tables.orderings[multiset], slot[path[tables.before : -1]]
    if lost:
        counts[0], counts[1] = tables.orderings[multiset], 0
    return worst if worst <= enough else np.inf


def check_multisets(
    t: EdgeTables,
    multisets: Array,
    interesting: float,
    rounding: float,
    watch: Array | None = None,
) -> tuple[Array, Array, Array]:
    """For each: its wrong, borderline and listed orderings; its least margin, or infinity if
    that is not needed to be known, being above `interesting`; and the word that has it.
    """
    watch = np.array([GO, 0], np.int64) if watch is None else watch
    return _check_each(t, multisets, float(interesting), float(rounding), watch)


@compiled()
def _check_each(
    tables: EdgeTables, multisets: Array, interesting: float, rounding: float, watch: Array
) -> tuple[Array, Array, Array]:
    counts, margins = np.zeros((len(multisets), 3), np.int64), np.empty(len(multisets))
    words = np.zeros((len(multisets), tables.words.shape[1]), np.int64)
    for i, multiset in enumerate(multisets):
        if read_shared(watch) == STOP:
            break
        margins[i] = _check(tables, multiset, interesting, rounding, counts[i], words[i], watch)
    return counts, margins, words


def evaluate(t: EdgeTables, words: Array) -> tuple[Array, Array]:
    """The logits of some words, from the tables, and each word's multiset."""
    logits, multisets = [], []
    for word in words:
        node = 0
        for symbol in word:
            node = t.step[node, symbol]
        multiset = node - len(t.step)
        first, end, row, slot, held = _graph(t, multiset)
        path = list(range(t.before))
        for wanted in (*word, slot[-1]):
            at = end[path[-1]] if path else 0
            path.append(first[at] + slot[first[at] : first[at + 1]].tolist().index(wanted))
        scores = _scores(t, multiset, end[path], row[path], slot[path], held)
        weights = np.exp(scores - scores.max(1, keepdims=True))
        z = np.einsum("hp,phd->hd", weights / weights.sum(1, keepdims=True), t.values[row[path]])
        logits.append(t.direct[multiset] + np.einsum("hd,hdo->o", z, t.to_logits))
        multisets.append(multiset)
    return np.array(logits), np.array(multisets)
