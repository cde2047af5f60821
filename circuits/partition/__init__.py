"""Find how a model that counts distinct symbols splits its alphabet among last-layer heads."""

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from jaxtyping import Bool
from torch import Tensor

from circuits import ablate, patch
from circuits.data import Data, Task
from circuits.engine.result import Result
from circuits.engine.runs import run_each
from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.model.sites import heads
from circuits.partition.head_sweep import HeadSweep
from circuits.runtime import notebook, threads
from circuits.table import Table, Tabular
from circuits.where import ANSWER

__all__ = ["Confirmation", "Partition", "confirm", "discover"]

ELSEWHERE = "other paths"  # whatever reaches the logits without passing a last-layer head
TRACKED = 0.5  # of twins, on which the model's answer must change as the true one does
OWNS = 0.5  # of a count, that patching a symbol's head must take off the answer
RIVAL = 0.25  # of the logit difference, from which a second head makes a symbol shared
CARRIES = 0.1  # of the logit difference, from which a head is listed as sharing a symbol
CONFIRMED = 0.5  # accuracy gap between inputs without and with a group, its head ablated
_ENOUGH = 20  # twins, to test a symbol


@dataclass(frozen=True, repr=False)
class Partition:
    """Each symbol is in one head's group, or shared by several heads, or unassigned.

    `shift` is the mean change of the answer when a head is patched from a twin without the
    symbol. `share` is the head's part of the logit difference between the two answers, which
    also shows heads that are each too weak to change the answer.
    """

    groups: Mapping[str, list[str]]
    shared: Mapping[str, list[str]]
    unassigned: list[str]
    shift: Table
    share: Table
    untested: Sequence[str] = ()
    """Symbols that no input can hold beside another, so that they have no twins."""

    @property
    def heads(self) -> dict[str, list[str]]:
        """For each symbol that last-layer heads count, alone or together, those heads."""
        found = {s: [head] for head, group in self.groups.items() for s in group}
        found |= {s: [p for p in parts if p != ELSEWHERE] for s, parts in self.shared.items()}
        return {symbol: found[symbol] for symbol in self.shift.frame.columns if symbol in found}

    def __repr__(self) -> str:
        lines = [f"{head}: {' '.join(group)}" for head, group in self.groups.items()]
        lines += [f"{s} is shared by {', '.join(owners)}" for s, owners in self.shared.items()]
        for name, symbols in (("unassigned", self.unassigned), ("not tested", self.untested)):
            if symbols:
                lines.append(f"{name}: {' '.join(symbols)}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return notebook.output(notebook.code(repr(self)), self.shift._repr_html_())


def discover(model: Model, task: Task, n: int = 4000, seed: int = 0) -> Partition:
    """Patch each last-layer head from twins that lack a symbol, for every symbol in turn.

    A symbol that the sample seldom holds gets inputs of its own.

    >>> partition.discover(model, task, n=300).groups["L1H3"]
    ['a']
    """
    data, names, symbols = task.sample(n, seed=seed), heads(model, -1), task.vocab.symbols
    if data.per_position or not task.vocab.values:
        raise CircuitsError("A partition needs one ordered answer for each input, such as a count.")
    sweep = HeadSweep(model, data)
    paired = dict(zip(symbols, threads.each(partial(_paired, data), symbols), strict=True))
    sweeps = dict.fromkeys(symbols, sweep)
    for symbol in symbols:
        if not _suffices(data, paired[symbol], _ENOUGH):
            own = with_twins(task, data, symbol, _ENOUGH, seed)
            sweeps[symbol], paired[symbol] = HeadSweep(model, own), _paired(own, symbol)
    untested = [symbol for symbol in symbols if not paired[symbol].any()]
    labelling = threading.Lock()  # A task's own functions may not expect to run side by side.

    def column(symbol: str) -> tuple[list[float], list[float]]:
        if symbol in untested:
            return [math.nan] * len(names), [math.nan] * len(names)
        with labelling:
            originals, twins = patch.twins(task, sweeps[symbol].data, symbol, seed)
        return _effects(sweeps[symbol].runs(paired[symbol], originals, twins), names, task, twins)

    shareable = all(each.shareable for each in sweeps.values())
    columns = threads.each(column, symbols) if shareable else map(column, symbols)
    shifts, shares = (torch.tensor(part).T for part in zip(*columns, strict=True))

    shares = torch.cat([shares, 1 - shares.sum(0, keepdim=True)])
    parts = [*names, ELSEWHERE]

    groups: dict[str, list[str]] = {}
    shared, unassigned = {}, []
    for symbol, shift, share in zip(symbols, shifts.T, shares.T, strict=True):
        top = int(share[:-1].nan_to_num().argmax())
        # Many heads may each carry a little, so the bar falls with the largest share.
        least = CARRIES * min(1.0, float(share.nan_to_num().max()) / RIVAL)
        carriers = [name for name, part in zip(parts, share, strict=True) if part >= least]
        if shift[top] <= -OWNS and (share >= RIVAL).nonzero().tolist() == [[top]]:
            groups.setdefault(names[top], []).append(symbol)
        elif len(carriers) > 1:
            shared[symbol] = carriers
        elif symbol not in untested:
            unassigned.append(symbol)

    by = ("symbol", symbols)
    method = data.method | {"patch": "the head's output at the answer position, from a twin"}
    return Partition(
        {name: groups[name] for name in names if name in groups},
        shared,
        unassigned,
        Table.of(
            "Answer shift when a head is patched to lack a symbol",
            shifts,
            ("head", names),
            by,
            method,
        ),
        Table.of("Share of the logit difference", shares, ("head", parts), by, method),
        untested,
    )


def _paired(data: Data, symbol: str) -> Bool[Tensor, " n"]:
    """The inputs that hold the symbol and another, and so have a twin."""
    holds = data.holds(symbol)
    return holds.any(1) & (data.holds(data.require_vocab().symbols) & ~holds).any(1)


def _suffices(data: Data, paired: Bool[Tensor, " n"], enough: int) -> bool:
    return data.padded or int(paired.sum()) >= min(enough, len(data) // 4)


def with_twins(task: Task, data: Data, symbol: str, enough: int, seed: int) -> Data:
    """The sample; or if too few of its inputs have a twin, one with the symbol renamed into it."""
    if _suffices(data, _paired(data, symbol), enough):
        return data
    tokens, places = data.tokens[: 5 * enough], data.holds(task.vocab.symbols)[: 5 * enough]
    draws = torch.rand(tokens.shape, generator=torch.Generator().manual_seed(seed))
    renamed = tokens == tokens.gather(1, (draws + places).argmax(1, keepdim=True))
    labelled = task.label(tokens.masked_fill(renamed, *task.vocab.ids([symbol])))
    how = (*data.subset, f"one symbol renamed to {symbol}")
    return replace(labelled, distribution=data.distribution, seed=data.seed, subset=how)


def _effects(
    runs: Mapping[str, Result], names: Sequence[str], task: Task, twins: Data
) -> tuple[list[float], list[float]]:
    """Each head's answer shift and share for one symbol; NaN where they are undefined."""
    clean, twin = runs["clean"], runs["twin"]
    shifts = [runs[name].shift(clean) for name in names]

    value = torch.tensor([math.nan if v is None else v for v in task.vocab.values])
    before, after = clean.predicted[:, None], twin.predicted[:, None]
    true_change = value[twins.truth] - value[clean.data.truth]
    tracked = ((value[after] - value[before])[:, 0] == true_change) & (true_change != 0)
    if tracked.double().mean() < TRACKED:
        return shifts, [math.nan] * len(names)
    lead = {
        key: float((out.logits.gather(1, before) - out.logits.gather(1, after))[tracked].mean())
        for key, out in runs.items()
    }
    return shifts, [(lead["clean"] - lead[n]) / (lead["clean"] - lead["twin"]) for n in names]


@dataclass(frozen=True, repr=False)
class Confirmation(Tabular):
    """Mean ablation of each head, on inputs with and without its group.

    `by_size` is the answer shift by how many distinct symbols of the group an input holds.
    """

    confirmed: Mapping[str, bool]
    ablation: Table
    by_size: Table


def confirm(
    model: Model, task: Task, groups: Mapping[str, Sequence[str]], n: int = 10_000, seed: int = 1
) -> Confirmation:
    """Replace each head at the answer position by its mean over inputs without its group.

    A group that is the whole alphabet has no such inputs, so it cannot be confirmed.

    >>> partition.confirm(model, task, {"L1H3": "a"}, n=300).confirmed
    {'L1H3': True}
    """
    data = task.sample(n, seed=seed)
    groups = {head: task.vocab.split(group) for head, group in groups.items()}
    sizes = range(max(map(len, groups.values()), default=0) + 1)
    rows, by_size, confirmed = [], [], {}
    for head, group in groups.items():
        row, shifts = [math.nan] * 5, [math.nan] * len(sizes)
        if rest := [symbol for symbol in task.vocab.symbols if symbol not in group]:
            # Sampled directly: by filtering, a large group would leave no inputs at all.
            reference, absent = (task.sample(n, seed=seed + i, symbols=rest) for i in (1, 2))
            variants = {"clean": [], "ablated": [ablate.mean(head, over=reference, at=ANSWER)]}
            present = data.containing(group)
            with_group, without = (run_each(model, d, variants) for d in (present, absent))
            change = with_group["ablated"].values - with_group["clean"].values
            held = torch.stack([present.holds(symbol).any(1) for symbol in group]).sum(0)
            shifts = [without["ablated"].shift(without["clean"])]
            shifts += [float(change[held == size].mean()) for size in sizes[1:]]
            accuracies = [runs["ablated"].accuracy for runs in (with_group, without)]
            row = [*accuracies, float(change.mean()), len(present), len(absent)]
        confirmed[head] = row[1] - row[0] >= CONFIRMED
        rows.append(row)
        by_size.append(shifts)

    method = data.method | {
        "ablation": f"the head's output at the answer position, replaced by its mean over {n:,} "
        f"inputs without its group (seed {seed + 1}); group absent: seed {seed + 2}"
    }
    axis = ("head", list(groups))
    columns = ["group present", "group absent", "answer shift", "n present", "n absent"]
    held_axis = ("distinct symbols of the group", [str(size) for size in sizes])
    return Confirmation(
        confirmed,
        Table.of("Accuracy with the head mean-ablated", rows, axis, ("", columns), method),
        Table.of("Answer shift with the head mean-ablated", by_size, axis, held_axis, method),
    )
