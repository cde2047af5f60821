"""Which last-layer head counts which symbols."""

import math

from circuits import partition
from circuits.table import number
from interp.explain.stage import Evidence, Experiment, Stage, listing, on_transformer
from interp.report import figure, section, table
from models import UniqueCount

_WORK_PER_SAMPLE = 8e6  # for each of the `n` inputs that were asked for
_DISCOVERY = (
    "Each cell takes inputs that hold the symbol, and patches one head's output at the answer "
    "position from a twin in which another of the input's symbols stands in its place. "
    "−1 means that this head alone carries the symbol's whole count."
)
_ABLATION = (
    "Each group is tested on fresh inputs by replacing its head's output with the mean over "
    "inputs without the group. If the head counts just that group, the model now fails when the "
    "group is present, is unharmed when it is absent, and counts one less for each of its symbols."
)


def groups(case: Experiment) -> Evidence:
    model, task, n, seed = case.model, case.task, _inputs(case), case.seed
    found = partition.discover(model, task, n, seed)
    checked = partition.confirm(model, task, found.groups, n, seed + 1)
    sections = [
        section("Which head counts which symbol", _DISCOVERY, figure("heatmap", found.shift))
    ]
    if found.shared:
        sections[0]["blocks"].append(figure("heatmap", found.share))
    if found.groups:
        both = ["group present", "group absent"]
        chart = figure("bars", checked.ablation, columns=both, y_title="accuracy")
        drop = figure("lines", checked.by_size, y_title="change of the answer")
        numbers = table(checked.ablation, brief=True)
        sections.append(section("Ablating each head", _ABLATION, chart, numbers, drop))
    results = {
        "partition": found.groups,
        "unassigned": found.unassigned,
        "shared": found.shared,
        "confirmed": checked.confirmed,
    }
    return Evidence(results, _findings(found, checked), sections)


def _findings(found: partition.Partition, checked: partition.Confirmation) -> list[str]:
    if not found.groups and not found.shared:
        return ["No partition was found: no last-layer head carries the count of any symbol."]
    sentences = []
    if len(found.groups) > 1:
        sentences.append(f"It splits its alphabet among {len(found.groups)} last-layer heads.")
    for head, group in found.groups.items():
        present, absent = (checked.ablation[head, f"group {s}"] for s in ("present", "absent"))
        test = "No input lacks them all, so ablation cannot confirm this."
        if not math.isnan(present):
            which = group[0] if len(group) == 1 else "any of them"
            test = (
                f"Ablated, accuracy is {number(present)} with {which} present "
                f"and {number(absent)} without"
                + ("." if checked.confirmed[head] else ", which does not confirm it.")
            )
        sentences.append(f"{head} counts {listing(group)}. {test}")
    sentences += [f"{s} is shared by {listing(heads)}." for s, heads in found.shared.items()]
    if found.unassigned:
        sentences.append(
            f"No last-layer head was found to count {listing(found.unassigned)}: the model "
            "miscounts there, or an earlier layer writes the count directly."
        )
    return sentences


def _passes_per_input(case: Experiment) -> int:
    """For each symbol of an input: its own run, its twin's, and one for each patched head."""
    task = case.task
    return min(len(task.vocab.symbols), task.length) * (case.model.cfg.n_heads + 2)


def _inputs(case: Experiment) -> int:
    """Fewer for a large model, but enough for each symbol to occur about 200 times."""
    task, work = case.task, case.n * _WORK_PER_SAMPLE / _passes_per_input(case)
    least = max(1000, 200 * len(task.vocab.symbols) // task.length)
    return case.affordable(work, least, most=case.n)


def _counts_symbols(case: Experiment) -> bool:
    return on_transformer(case) and isinstance(case.task, UniqueCount)


GROUPS = Stage(
    groups,
    applies=_counts_symbols,
    passes=lambda case: _inputs(case) * _passes_per_input(case),
)
