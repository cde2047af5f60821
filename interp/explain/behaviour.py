"""What the model does, before any intervention: its accuracy, its mistakes, and its attention."""

from collections.abc import Mapping
from typing import Any

from circuits import CircuitsError, Table, attention, run, verify
from circuits.table import percent
from interp.explain.stage import Evidence, Experiment, Stage, on_symbols
from interp.report import Report, figure, section, table

_LONGEST_EXAMPLE = 32
_SEARCH_WORK = 2e10


def accuracy(case: Experiment) -> Evidence:
    data = case.task.sample(case.n, case.seed, case.task.training_distribution)
    out = run(case.model, data)
    low, high = (percent(end, 2) for end in out.interval)
    finding = (
        f"The model answers {int(out.correct.sum()):,} of {len(out.correct):,} correctly "
        f"({data.describe()}; 95% interval {low} to {high})."
    )
    chart = figure("bars", out.by_answer(), columns=["accuracy"], y_title="accuracy")
    results = {
        "accuracy": out.accuracy,
        "accuracy_method": {**out.method, "interval": out.interval},
    }
    return Evidence(results, [finding], [section("Accuracy by answer", chart)])


def _searched(case: Experiment) -> int:
    wanted = max(100, min(5 * case.n, 50_000))
    return case.affordable(_SEARCH_WORK, least=2000, most=wanted)


def mistakes(case: Experiment) -> Evidence:
    n = _searched(case)
    try:
        found = verify.search(case.model, case.task, n=n, seed=case.seed)
    except CircuitsError as error:
        return Evidence(findings=[f"There was no search for wrong answers. {error}"])
    return Evidence(
        {"search": found.to_json()}, [found.summary], _counterexamples(found, brief=False)
    )


def verification_report(
    found: verify.Verification, name: str, subject: Mapping[str, Any]
) -> Report:
    sections = _counterexamples(found, brief=True)
    if by_answer := found.wrong_by_answer:
        axes = ("answer", list(by_answer)), ("", ["wrong"])
        counts = Table.of("Wrong inputs by true answer", list(by_answer.values()), *axes, {})
        sections.insert(0, section("Wrong inputs", table(counts, brief=True)))
    title = (
        f"{'Search' if found.wrong is None else 'Verification'} of {name.removeprefix('bundled:')}"
    )
    findings = [found.summary, f"Method: {found.describe_method()}."]
    return Report.of(title, subject, found.to_json(), findings, sections)


def _counterexamples(found: verify.Verification, brief: bool) -> list[dict[str, Any]]:
    note = f"Each was confirmed on the model ({found.describe_method()})."
    rows = found.rows()[:10]
    return [section("The worst counterexamples", note, table(rows, brief))] if rows else []


def examples(case: Experiment) -> Evidence:
    data, charts = case.task.sample(2, case.seed), []
    for row, text in enumerate(data.texts()):
        patterns = list(attention.patterns(case.model, data[row]).values())
        charts.append(figure("attention", patterns, title=f"Attention on {text}"))
    intro = "Each row of a panel is a query position, and shows the keys that it attends to."
    return Evidence(sections=[section("Attention on examples", intro, *charts)])


def _has_short_words(case: Experiment) -> bool:
    return on_symbols(case) and case.task.n_positions <= _LONGEST_EXAMPLE


ACCURACY = Stage(accuracy, applies=on_symbols)
MISTAKES = Stage(mistakes, applies=on_symbols, passes=_searched)
EXAMPLES = Stage(examples, applies=_has_short_words, passes=lambda case: 2)
