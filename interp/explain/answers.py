"""A chart of accuracy by answer that stays readable however many answers there are."""

from dataclasses import replace
from typing import Any

from circuits import Result, Table
from interp.report import figure, section

_MOST_BARS = 24


def by_answer(out: Result) -> list[dict[str, Any]]:
    """Many classes are cut to the least accurate, and many sets are grouped by their size."""
    truth, notes = out.data.truth[out.data.answered], []
    if truth.ndim > 1 and len(truth.unique(dim=0)) > _MOST_BARS:
        sizes = truth.sum(1)
        found = sizes.unique().tolist()
        shares = [float(out.correct[sizes == size].double().mean()) for size in found]
        axes = ("outputs in the set", [*map(str, found)]), ("", ["accuracy"])
        table = Table.of("Accuracy by the size of the set", shares, *axes, out.method)
    else:
        table = out.by_answer()
    if (count := len(table.frame)) > _MOST_BARS:
        missed = table.frame[table.frame["accuracy"] < 1]
        if missed.empty:
            return []
        table = replace(table, frame=missed.nsmallest(_MOST_BARS, "accuracy"))
        notes.append(
            f"Of {count:,} different answers, {len(missed):,} are ever missed. "
            f"These are the {len(table.frame)} least accurate."
        )
    chart = figure("bars", table, columns=["accuracy"], y_title="accuracy")
    return [section("Accuracy by answer", *notes, chart)]
