"""Which last-layer head counts which symbols."""

import math
from collections.abc import Sequence

from circuits import partition
from circuits.plot import Flow
from circuits.table import listing
from interp.explain.stage import Contribution, Experiment, Stage, on_transformer
from interp.report import figure, section, table
from models import Task, UniqueCount
from models.tasks.file import FileTask

_WORK_PER_SAMPLE = 8e6  # for each of the `n` inputs that were asked for
_LISTED, _LABELLED = 12, 6  # symbols, in a sentence and on an arrow
_DISCOVERY = (
    "Each cell takes inputs that hold the symbol, and patches one head's output at the answer "
    "position from a twin in which another of the input's symbols stands in its place. "
    "−1 means that this head alone carries the symbol's whole count."
)
_ABLATION = (
    "Each group is tested on a second sample by replacing its head's output with the mean over "
    "inputs without the group. If the head counts just that group, the model now fails when the "
    "group is present, is unharmed when it is absent, and counts one less for each of its symbols."
)


def groups(case: Experiment) -> Contribution:
    model, task, n, seed = case.model, counter(case), _inputs(case), case.seed
    found = case.found["partition"] = partition.discover(model, task, n, seed)
    checked = partition.confirm(model, task, found.groups, n, seed + 1)
    sections = [
        section("Which head counts which symbol", _DISCOVERY, figure("heatmap", found.shift))
    ]
    if found.shared:
        sections[0]["blocks"].append(figure("heatmap", found.share))
    if found.groups:
        drop = figure("lines", checked.by_size, y_title="change of the answer")
        numbers = table(checked.ablation, brief=True)
        sections.append(section("Ablating each head", _ABLATION, numbers, drop))
    results = {
        "partition": found.groups,
        "unassigned": found.unassigned,
        "untested": list(found.untested),
        "shared": found.shared,
        "confirmed": checked.confirmed,
    }
    findings = _confirmation(found, checked) + _gaps(found)
    if task is not case.task:
        findings.append(
            "Counting was tested on inputs that the model's own task drew, since the given rows "
            "have no twins."
        )
    return Contribution(results, findings, sections, _mechanism(found))


def _mechanism(found: partition.Partition) -> list[str]:
    sentences = [f"{head} counts {some(group)}." for head, group in found.groups.items()]
    if len(found.groups) > 1:
        sentences.insert(0, f"It splits its alphabet among {len(found.groups)} last-layer heads.")
    alike: dict[tuple[str, ...], list[str]] = {}
    for symbol, parts in found.shared.items():
        alike.setdefault(tuple(parts), []).append(symbol)
    for sharers, symbols in alike.items():
        heads = [part for part in sharers if part != partition.ELSEWHERE]
        who = f"{len(heads)} heads ({listing(heads)})" if len(heads) > 1 else heads[0]
        if partition.ELSEWHERE in sharers:
            who += " and paths that bypass the last layer's heads"
        sentences.append(f"The count of {some(symbols)} is shared by {who}.")
    return [" ".join(sentences)] if sentences else []


def _confirmation(found: partition.Partition, checked: partition.Confirmation) -> list[str]:
    confirmed = [head for head in found.groups if checked.confirmed[head]]
    whole = [head for head in found.groups if math.isnan(checked.ablation[head, "group absent"])]
    failed = [head for head in found.groups if head not in confirmed + whole]
    sentences = []
    if confirmed:
        sentences.append(
            f"Ablation confirms what {listing(confirmed)} count{'' if confirmed[1:] else 's'}."
        )
    if failed:
        sentences.append(f"Ablation does not confirm the symbols of {listing(failed)}.")
    if whole:
        sentences.append(f"No input lacks all of {whole[0]}'s symbols, so ablation cannot test it.")
    return sentences


def _gaps(found: partition.Partition) -> list[str]:
    sentences = []
    if found.unassigned and not found.heads and not found.untested:
        sentences.append(
            "No partition was found: no last-layer head carries the count of any symbol."
        )
    elif found.unassigned:
        sentences.append(
            f"No last-layer head was found to count {some(found.unassigned)}: the model "
            "miscounts there, or an earlier layer writes the count directly."
        )
    if found.untested:
        sentences.append(
            f"The counting of {some(found.untested)} was not tested: that takes inputs which hold "
            "the symbol beside another, and there were none."
        )
    return sentences


def count_flows(found: partition.Partition) -> list[Flow]:
    """The arrows from the counting heads into the logits."""
    counted: dict[str, list[str]] = {}
    for symbol, heads in found.heads.items():
        for head in heads:
            counted.setdefault(head, []).append(symbol)
    return [Flow(head, "logits", f"count of {label(its)}") for head, its in sorted(counted.items())]


def some(symbols: Sequence[str]) -> str:
    """A listing that stays readable for a large alphabet."""
    if len(symbols) <= _LISTED:
        return listing(symbols)
    return f"{', '.join(symbols[:3])} and {len(symbols) - 3} more symbols"


def label(symbols: Sequence[str]) -> str:
    """Short enough for an arrow."""
    return ", ".join(symbols) if len(symbols) <= _LABELLED else f"{len(symbols)} symbols"


def counter(case: Experiment) -> Task:
    """The task that can label twins: with a file of inputs, the one that came with the model."""
    return case.task.source if isinstance(case.task, FileTask) else case.task


def _passes_per_input(case: Experiment) -> int:
    """For each symbol of an input: its own run, its twin's, and one for each patched head."""
    task = counter(case)
    return min(len(task.vocab.symbols), task.length) * (case.model.cfg.n_heads + 2)


def _inputs(case: Experiment) -> int:
    """Fewer for a large model, but enough for each symbol to occur about 200 times."""
    task, work = counter(case), case.n * _WORK_PER_SAMPLE / _passes_per_input(case)
    least = max(1000, 200 * len(task.vocab.symbols) // task.length)
    return case.affordable(work, least, most=case.n)


def counts_symbols(case: Experiment) -> bool:
    return on_transformer(case) and isinstance(counter(case), UniqueCount)


GROUPS = Stage(
    groups,
    applies=counts_symbols,
    passes=lambda case: _inputs(case) * _passes_per_input(case),
)
