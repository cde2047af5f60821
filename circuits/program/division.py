"""How several heads divide one variable: which of its values each of them serves."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.language.values import sortable
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import Line, turn
from circuits.program.sample import Mask, Sample
from circuits.shares import wilson
from circuits.table import percent, ranges

_FEWEST = 5  # cases of a value, for it to be given to a head
_NEEDED = 0.25  # of a value's answers, at least, are lost without its head
_CLEAR = 0.25  # between the intervals of what a head loses on its values and on the others
_CASES, _MOST_ROUNDS, _LISTED = 3000, 8, 12


def division(hypothesis: Hypothesis, line: Line) -> str | None:
    """A sentence, if the line's heads clearly serve different values.

    Each head is removed in turn. Half of the inputs say which values are its own, and the others
    give the shares that it loses on and off them.
    """
    sample, cells = hypothesis.sample, hypothesis.cells([line], hypothesis.sample)
    if len(line.heads) < 2 or not cells.any():
        return None
    # In the last layer, a head's output at one position reaches only that position's answer.
    direct = all(turn(head)[0] == sample.model.cfg.n_layers - 1 for head in line.heads)
    rounds = [cells & sample.scored] if direct else _single_cells(cells, hypothesis.seed)
    lost = torch.zeros(len(line.heads), *cells.shape, dtype=torch.bool)
    cases = torch.zeros_like(cells)
    for some in rounds:
        # Many a single cell is never consulted, and so says nothing of any head.
        cases |= some if direct else _lost(hypothesis, line, line.heads, some, direct)
        lost |= torch.stack([_lost(hypothesis, line, [head], some, direct) for head in line.heads])
    if not cases.any():
        return None
    values, lost = sample.values(line.variable)[cases].double(), lost[:, cases]
    choosing = cases.nonzero()[:, 0] % 2 == 0
    clauses = []
    for head, losses, own in zip(line.heads, lost, _served(values, lost, choosing), strict=True):
        on, off = losses[own & ~choosing].double(), losses[~own & ~choosing].double()
        if not len(on) or not len(off):
            continue
        shares = float(on.mean()), float(off.mean())
        if wilson(shares[0], len(on))[0] - wilson(shares[1], len(off))[1] >= _CLEAR:
            served = {sample.codes.decode(v, line.variable.type) for v in values[own].tolist()}
            clauses.append(
                f"{head} serves {_in_words(served, sample.alphabet.order)} ({percent(shares[0], 0)}"
                f" lost there, {percent(shares[1], 0)} at other values)"
            )
    if len(clauses) < 2:
        return None
    removal = (
        "the model's answers that change when that head is removed"
        if direct
        else "the single positions at which removing that head changes an answer, among those at "
        "which removing all of them does"
    )
    return (
        f"The heads of {line.name} divide its values: {'; '.join(clauses)}. The shares are of "
        f"{removal}, in {int((~choosing).sum()):,} cases."
    )


def _single_cells(cells: Mask, seed: int) -> list[Mask]:
    """Rounds of one random cell in each input, so that a lost answer is due to one value."""
    generator = torch.Generator().manual_seed(seed)
    order = (torch.rand(cells.shape, generator=generator) + cells).argsort(1, descending=True)
    rounds = min(_MOST_ROUNDS, 1 + _CASES // len(cells), int(cells.sum(1).max()))
    return [cells & (torch.arange(cells.shape[1]) == order[:, [i]]) for i in range(rounds)]


def _lost(
    hypothesis: Hypothesis, line: Line, heads: Sequence[str], cells: Mask, direct: bool
) -> Mask:
    """Those of the cells for which an answer is lost, when the heads are removed at them."""
    sample = hypothesis.sample

    def region(one: Sample) -> Mask:
        return cells if one is sample else hypothesis.cells([line], one)

    edits = [edit for head in heads for edit in hypothesis.keeping(head, region)]
    lost = sample.differs(sample.answer(edits))
    return cells & (lost if direct else lost.any(1, keepdim=True))


def _served(
    values: Float[Tensor, " case"], lost: Bool[Tensor, "head case"], choosing: Bool[Tensor, " case"]
) -> Bool[Tensor, "head case"]:
    """Whether each case's value needs this head far more than any other."""
    levels, index = sortable(values).unique(return_inverse=True)
    counts = index[choosing].bincount(minlength=len(levels))
    losses = torch.zeros(len(lost), len(levels)).float()
    shares = losses.index_add(1, index[choosing], lost[:, choosing].float()) / counts.clamp(min=1)
    most, second = shares.topk(2, 0).values
    clear = (counts >= _FEWEST) & (most >= _NEEDED) & (most >= 2 * second)
    return (clear & (shares == most))[:, index]


def _in_words(values: set[Any], order: Sequence[str]) -> str:
    """As ranges, for whole numbers and for names that are in alphabetical order."""
    if all(re.fullmatch("0|-?[1-9][0-9]*", str(value)) for value in values):
        return ranges(sorted(map(int, values)))
    if values <= set(order) and list(order) == sorted(order):
        places = ranges(sorted(map(order.index, values)))
        return re.sub("[0-9]+", lambda place: repr(order[int(place[0])]), places)
    names = sorted(map(repr, values))
    more = f" and {len(names) - _LISTED} more" if names[_LISTED:] else ""
    return ", ".join(names[:_LISTED]) + more
