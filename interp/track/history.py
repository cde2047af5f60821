"""When each variable arrived, in sentences, a table and charts."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from circuits import Table
from circuits.model.sites import name_parts
from circuits.program import Program
from circuits.program.outcome import HELD, MATCH, USED
from circuits.table import listing, percent
from interp.report import code, figure, section, table
from interp.report.document import Block, group, statement

Row = Mapping[str, Any]
_DECLINE = 0.1  # of accuracy
_METHOD = (
    f"A variable is readable if a linear map reads it from its sites ({percent(HELD, 0)}), and "
    f"used if setting it there moves the model's answers to the program's ({percent(USED, 0)}), "
    "each by the lower end of its 95% interval. Both are fitted anew for each checkpoint. Being "
    "used also takes the later steps to work. A head is read before its W_O."
)


def arrivals(rows: Sequence[Row], program: Program) -> dict[str, dict[str, Any]]:
    """For each variable, the step from which it is readable to the end, and that for used."""
    found: dict[str, dict[str, Any]] = {}
    for variable in (variable for variable in program.variables if variable.sites):
        found[variable.name] = {"sites": variable.sites}
        for state in ("readable", "used"):
            passed = [row["variables"][variable.name][f"is_{state}"] for row in rows]
            found[variable.name][f"{state}_from"] = _since(rows, passed)
    return found


def _since(rows: Sequence[Row], passed: Sequence[bool]) -> int | None:
    start = max((index + 1 for index, passes in enumerate(passed) if not passes), default=0)
    return rows[start]["step"] if start < len(rows) else None


def summary(results: Row) -> list[Block]:
    rows, variables = results["checkpoints"], results["variables"]
    first, last = rows[0], rows[-1]
    right = "agreement with the last checkpoint" if results["own_answers"] else "accuracy"
    said = (
        f"From step {first['step']:,} to step {last['step']:,}, the {right} of single answers goes "
        f"from {percent(first['accuracy'])} to {percent(last['accuracy'])}. The share of inputs on "
        f"which the model gives all the program's answers goes from {percent(first['match'])} to "
        f"{percent(last['match'])}"
    )
    if (since := _since(rows, [row["match"] >= MATCH for row in rows])) is None:
        said += ". So the program does not describe even the last checkpoint."
        if results["own_answers"]:
            said += " The inputs have no answers, so positions that were never trained may count."
    else:
        said += f", and stays at {percent(MATCH, 0)} or more from step {since:,}."
    statements = [statement(said)]
    if variables:
        statements.append(statement(_order(variables, "readable", rows)))
        statements.append(statement(_order(variables, "used", rows), note=_METHOD))
    remarks = [f"{one['name']} was skipped: {one['reason']}" for one in results["skipped"]]
    if results["left_out"]:
        remarks.append(f"Left out, for lack of a step in the name: {listing(results['left_out'])}.")
    best = max(rows, key=lambda row: row["accuracy"])
    if best["accuracy"] - last["accuracy"] >= _DECLINE:
        remarks.append(
            f"Accuracy is highest at step {best['step']:,}, with {percent(best['accuracy'])}. The "
            "program is tested as that of the last checkpoint, which is far worse."
        )
    elif last["input_accuracy"] < MATCH:
        remarks.append(
            f"The last checkpoint is right on only {percent(last['input_accuracy'], 0)} of inputs, "
            "so its program need not solve the task."
        )
    return [group("", *remarks), group("How it formed", *statements)]


def _order(variables: Mapping[str, Row], state: str, rows: Sequence[Row]) -> str:
    """Of those that arrive between the same two checkpoints, the earlier scores are given too."""
    clauses = []
    for before, row in zip([None, *rows], rows, strict=False):
        if names := [n for n, own in variables.items() if own[f"{state}_from"] == row["step"]]:
            when = "the first checkpoint" if before is None else f"step {row['step']:,}"
            if before is not None and names[1:]:
                scores = [_score(before["variables"][name][state]) for name in names]
                when += f" (at step {before['step']:,} they score {listing(scores)})"
            clauses.append(f"{_quoted(names)} from {when}")
    said = [f"{state.capitalize()}: {'; then '.join(clauses)}."] if clauses else []
    if never := [name for name, own in variables.items() if own[f"{state}_from"] is None]:
        said.append(f"Not shown to be {state} even at the last checkpoint: {_quoted(never)}.")
    for name, own in variables.items():
        if spells := _spells(rows, [row["variables"][name][f"is_{state}"] for row in rows]):
            earlier = "Before that, " * (own[f"{state}_from"] is not None)
            said.append(f"{earlier}`{name}` is {state} {'; and '.join(spells)}.")
    return " ".join(said)


def _spells(rows: Sequence[Row], passed: Sequence[bool]) -> list[str]:
    """The runs of checkpoints that pass, and are followed by one that does not."""
    runs = [(passes, [*run]) for passes, run in groupby(range(len(rows)), passed.__getitem__)]
    said = []
    for run in (run for passes, run in runs[:-1] if passes):
        first, last, lost = (f"{rows[i]['step']:,}" for i in (run[0], run[-1], run[-1] + 1))
        when = f"from step {first} to {last}" if run[1:] else f"at step {first}"
        said.append(f"{when}, but not at {lost}")
    return said


def _quoted(names: Sequence[str]) -> str:
    return listing([f"`{name}`" for name in names])


def _score(score: float | None) -> str:
    return "nothing" if score is None else percent(max(0.0, score), 0)


def sections(results: Row, program: Program) -> list[Block]:
    rows, method = results["checkpoints"], results["method"]
    steps = "step", [str(row["step"]) for row in rows]
    single, whole = "accuracy", "inputs wholly right"
    if results["own_answers"]:
        single, whole = "answers as the last's", "inputs wholly as the last's"
    keys = {single: "accuracy", whole: "input_accuracy", "match": "match"}
    values = [[row[key] for row in rows] for key in keys.values()]
    answers = Table.of("Answers over training", values, ("", list(keys)), steps, method)
    charts, columns = [figure("lines", answers, y_title="share")], answers.frame.T

    for key, title in (
        ("readable", "How well each variable is read"),
        ("used", "How far each is used"),
    ):
        if names := list(results["variables"]):
            scores = [[row["variables"][name][key] for row in rows] for name in names]
            scored = Table.of(title, scores, ("variable", names), steps, method)
            scored = Table(title, scored.frame.clip(lower=0), method)  # An R² may be far below.
            charts.append(figure("lines", scored, y_title=_axis(names, key)))
    made = [section("Over training", *charts)]
    made.append(section("Each checkpoint", table(Table("Answers", columns, method), brief=True)))
    if results["variables"]:
        cells = [{"step": f"{row['step']:,}", **_cells(row)} for row in rows]
        made[-1]["blocks"].append(table(cells, brief=True))
    sites = [f"{name} in {name_parts(own['sites'])}" for name, own in results["variables"].items()]
    where = [f"It has {listing(sites)}."] if sites else []
    if results["untracked"]:
        where.append(f"Steps without a site are not tracked: {listing(results['untracked'])}.")
    return [*made, section("The program", *where, code(program.outline()))]


def _axis(names: Sequence[str], state: str) -> str:
    """A chart of one line has no legend to name it."""
    score = "score" if names[1:] else names[0]
    return f"{score} (passes from {HELD if state == 'readable' else USED})"


def _cells(row: Row) -> dict[str, str]:
    def cell(own: Row, key: str) -> str:
        score = "–" if own[key] is None else _score(own[key])
        return f"{key} {score}{' (passes)' * own[f'is_{key}']}"

    return {
        name: f"{cell(own, 'readable')}, {cell(own, 'used')}"
        for name, own in row["variables"].items()
    }
