"""Check a model on the rows of a file, and on nothing else."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch

from circuits import metrics
from circuits.data.vocab import Names
from circuits.engine.intervention import Intervention
from circuits.engine.result import Result
from circuits.engine.runs import run
from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.runtime.progress import progress
from circuits.verify.verification import SHOWN, Verification
from models.tasks.file import FileTask

_LOGITS_AT_ONCE, _ROWS_AT_ONCE = 2**24, 128


@dataclass(frozen=True, repr=False)
class RowCheck(Verification):
    """A counterexample has its `line` or `row`, and the `position` of its worst answer."""

    own_answers: bool = False

    @property
    def summary(self) -> str:
        rows, rest = f"{self.inputs:,} rows {self.method['words']}", "No other input was checked."
        if self.own_answers and not self.method["interventions"]:
            return (
                f"The {rows} have no answers, so the model's own stand in and none can be found "
                f"wrong. The smallest margin is {self.min_margin:.4g}. {rest}"
            )
        verdict = "differ from the unedited model's own answers" if self.own_answers else "wrong"
        return (
            f"{self.wrong:,} {verdict} of {rows}. The smallest margin is {self.min_margin:.4g}, "
            f"and {self.borderline:,} are within rounding of zero. {rest}"
        )


def check_rows(
    model: Model,
    task: FileTask,
    *interventions: Intervention,
    containing: Names = (),
    without: Names = (),
    first: int | None = None,
) -> RowCheck:
    """Count the rows with a wrong answer: among all, or the `first` so many of those chosen.

    >>> from pathlib import Path
    >>> _ = Path("rows.csv").write_text("text,answer\\naaaaabbbbb,#2\\naaaaabbbbb,#3\\n")
    >>> found = check_rows(model, models.read_task("rows.csv", model, task))
    >>> found.wrong, found.counterexamples[0]["line"]
    (1, 3)
    """
    index, subset = _chosen(task, containing, without)
    if first is not None and first < len(index):
        subset.append(f"the first {first:,} of {len(index):,}")
        index = index[:first]
    # Rows of like length are run together, so that little of the work is padding.
    index = index[task.rows.lengths[index].argsort(stable=True)]
    per_row = len(task.vocab.outputs) * (task.n_positions if task.rows.per_position else 1)
    margins, wrong, largest = [], [], 0.0
    with progress("verify", len(index), unit=" rows") as bar:
        for part in index.split(max(1, min(_ROWS_AT_ONCE, _LOGITS_AT_ONCE // per_row))):
            out = run(model, task.take(part), list(interventions), fast=False)
            least, at = metrics.margin(out, per_position=True).reshape(len(part), -1).min(1)
            margins.append(least)
            largest = max(largest, float(out.logits.abs().max()))
            for row in (~out.correct_inputs).nonzero()[:, 0].tolist():
                mistake = _mistake(out, row, int(at[row]))
                wrong.append((float(least[row]), int(part[row]), mistake))
            bar.update(len(part))

    margin, rounding = torch.cat(margins), 2**-19 * largest
    shown = [
        {**task.origin(row), "input": task.typed(row), **mistake, "margin": least}
        for least, row, mistake in sorted(wrong, key=lambda each: each[:2])[:SHOWN]
    ]
    whose = "file's" if task.file else "given"
    method = {
        "kind": task.record["kind"],
        "by": f"running the {whose} rows, and no other input",
        "words": " ".join([f"of {task.name}", *(f"({each})" for each in subset)]),
        "rounding": float(f"{rounding:.2g}"),
        "subset": subset,
        "interventions": [*map(repr, interventions)],
    }
    return RowCheck(
        inputs=len(index),
        wrong=len(wrong),
        wrong_by_answer=dict(Counter(_label(each["answer"]) for *_, each in wrong).most_common()),
        borderline=int((margin.abs() < rounding).sum()),
        min_margin=float(margin.min()),
        counterexamples=shown,
        hardest=task.take(index[margin.argsort(stable=True)[:SHOWN]]),
        method=method,
        own_answers=task.own_answers,
    )


def _chosen(task: FileTask, containing: Names, without: Names) -> tuple[torch.Tensor, list[str]]:
    keep, subset = torch.ones(len(task.rows), dtype=torch.bool), []
    for how, given in (("containing", containing), ("without", without)):
        if not given or not (names := task.vocab.split(given)):
            continue
        if strays := [name for name in names if name not in task.vocab.symbols]:
            raise CircuitsError(f"{strays[0]} is not a symbol, so cannot choose inputs.")
        keep &= task.rows.holds(names).any(1) == (how == "containing")
        subset.append(" ".join([how, *names]))
    if not keep.any():
        raise CircuitsError(f"{task.title} has no rows {' and '.join(subset)}.")
    return keep.nonzero()[:, 0], subset


def _mistake(out: Result, row: int, at: int) -> dict[str, Any]:
    data, names = out.data, out.data.require_vocab().outputs
    place = (row, at) if data.per_position else (row,)
    return {
        "position": at if data.per_position else int(data.answer_column[row]),
        "prediction": data.target.name(out.predicted[place], names),
        "answer": data.target.name(data.truth[place], names),
    }


def _label(answer: str | list[str]) -> str:
    return answer if isinstance(answer, str) else "{" + ", ".join(answer) + "}"
