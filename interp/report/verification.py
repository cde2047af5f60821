"""A verification as a report, and its counterexamples as a section of any."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from circuits import Table, verify
from interp.report.document import Report, section, table

_MOST_ANSWERS = 30


def verification_report(
    found: verify.Verification, name: str, subject: Mapping[str, Any]
) -> Report:
    sections = counterexamples(found, brief=True)
    if wrong := found.wrong_by_answer:
        caption = "Wrong inputs by true answer"
        if len(wrong) > _MOST_ANSWERS:
            caption += f": the {_MOST_ANSWERS} commonest of {len(wrong):,}"
            wrong = dict(Counter(wrong).most_common(_MOST_ANSWERS))
        axes = ("answer", list(wrong)), ("", ["wrong"])
        counts = Table.of(caption, list(wrong.values()), *axes, {})
        sections.insert(0, section("Wrong inputs", table(counts, brief=True)))
    title = (
        f"{'Search' if found.wrong is None else 'Verification'} of {name.removeprefix('bundled:')}"
    )
    findings = [found.summary, f"Method: {found.describe_method()}."]
    return Report.of(title, subject, found.to_json(), findings, sections)


def counterexamples(found: verify.Verification, brief: bool) -> list[dict[str, Any]]:
    note = f"Each was confirmed on the model ({found.describe_method()})."
    rows = found.rows()[:10]
    return [section("The worst counterexamples", note, table(rows, brief))] if rows else []
