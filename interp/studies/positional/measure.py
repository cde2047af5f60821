"""The paper's claims, and the causal test that it does not have.

Its errors are medians of ten runs of hours each, and vary by factors, so a measured error
agrees if it is within a factor of three.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from circuits import Table, metrics, run
from circuits.claims import Claim, Expectation, Verdict, at_least
from circuits.model import Model
from circuits.table import percent
from interp import scaling
from interp.report import figure, section, table
from interp.studies.study import Outcome
from models import VARIANTS, Lists

Trained = dict[str, tuple[Any, dict[str, Any]]]
"""For each task's name: the task, and its models by variant."""

SOURCE = "arXiv 2410.01686, computed from the authors' result files"
_BOTH, _SCALES = ("positional", "standard"), ("1", "2", "3", "5", "10")
_PAPER = {
    "sum": ((1.7e-5, 3.9e-4, 0.0016, 0.0086, 0.058), (1.1e-5, 0.24, 1.87, 11.6, 87.6)),
    "min": ((1.3e-5, 2.2e-4, 0.0012, 0.0068, 0.043), (1.5e-6, 0.055, 0.39, 2.74, 19.7)),
    "median": ((6.1e-5, 3.7e-4, 9.4e-4, 0.0038, 0.023), (1.0e-4, 0.039, 0.48, 3.06, 22.0)),
    "subarray": ((1.8e-4, 0.0020, 0.0082, 0.040, 0.26), (1.2e-4, 0.36, 2.70, 24.9, 199)),
    "sort": ((1.2e-4, 0.0013, 0.0046, 0.024, 0.15), (9.1e-4, 0.44, 2.10, 11.0, 54.5)),
    "price-sum": ((None, None, 1.37, None, 16.6), (None, None, 9.83, None, 365)),
    "price-min": ((None, None, 0.35, None, 2.92), (None, None, 15.0, None, 108)),
}
_MISSING = "these models are not bundled; --train trains them."


def measure(trained: Trained, seed: int) -> Outcome:
    errors = {name: scaling.errors(its, task, seed=seed) for name, (task, its) in trained.items()}
    verdicts = [verdict for name in _PAPER for verdict in _claims(name, errors.get(name))]
    verdicts.append(_ablations(errors.get("sum")))
    sections, closed = [], {}
    for name, (task, its) in trained.items():
        paper = dict(zip((f"{v} (paper)" for v in _BOTH), _PAPER.get(name, ()), strict=False))
        frame = pd.concat([errors[name].frame, pd.DataFrame(paper, _SCALES, dtype=float).T])
        shown = Table(
            f"{name}: MSE against scale",
            frame.rename_axis(index="model", columns="scale"),
            errors[name].method,
        )
        blocks: list[Any] = [figure("lines", shown, y_title="MSE", log_y=True)]
        if isinstance(task, Lists):
            blocks.append(table(_other_metrics(task, its, seed)))
        else:
            blocks.append(table(shown, brief=True))
        if isinstance(task, Lists) and set(_BOTH) <= set(its):
            why = scaling.cause(its["standard"], task, (1, 2, 3, 5, 10), seed=seed)
            closed[name] = {
                c: why.closed(int(c), errors[name]["positional", c]) for c in _SCALES[1:]
            }
            rows = pd.concat([why.mse.frame, errors[name].frame.loc[["positional"], list(_SCALES)]])
            title = f"{name}: the standard model's MSE, with attention free and forced"
            compared = Table(title, rows.rename_axis(index="attention"), why.mse.method)
            share = percent(closed[name]["3"], 0)
            text = f"Forcing attention closes {share} of the gap at scale 3."
            blocks += [figure("heatmap", why.drift), text, table(compared, brief=True)]
        sections.append(section(name, *blocks))
    mse = {name: found.frame.to_dict("index") for name, found in errors.items()}
    return Outcome(verdicts, sections, {"mse": mse, "gap_closed": closed})


def _claims(name: str, found: Table | None) -> Iterator[Verdict]:
    published = [row[2] for row in _PAPER[name]]

    def alike(measured: list[float]) -> bool:
        return all(1 / 3 <= m / p <= 3 for m, p in zip(measured, published, strict=True))

    claims = [
        Claim(
            f"{name}-mse",
            f"{name}: MSE at scale 3, positional and standard",
            Expectation(published, "× 3", alike),
            SOURCE,
        ),
        Claim(
            f"{name}-gap", f"{name}: standard over positional MSE at scale 3", at_least(300), SOURCE
        ),
        Claim(
            f"{name}-least-gap",
            f"{name}: the least such ratio at scales 2 to 10",
            at_least(100),
            SOURCE,
        ),
    ][: 1 if name.startswith("price") else 3]
    if found is None or not set(_BOTH) <= set(found.frame.index):
        yield from (claim.not_applicable(_MISSING) for claim in claims)
        return
    ratios = found.frame.loc["standard"] / found.frame.loc["positional"]
    values = [[found[v, "3"] for v in _BOTH], ratios["3"], ratios.iloc[1:].min()]
    note = "; ".join(f"{row}: {found[row, '3']:.3g}" for row in found.frame.index if "mse" in row)
    yield from (c.check(v, found.method, note) for c, v in zip(claims, values, strict=False))


def _ablations(found: Table | None) -> Verdict:
    statement = "sum: the best other variant's MSE over the positional one's, at scale 3"
    claim = Claim("variants", statement, at_least(100), SOURCE)
    if found is None or len(found.frame) < len(VARIANTS):
        return claim.not_applicable(_MISSING)
    column = found.frame["3"]
    return claim.check(column.drop("positional").min() / column["positional"], found.method)


def _other_metrics(task: Lists, named: Mapping[str, Model], seed: int) -> Table:
    rows, step = {}, 0.5 if task.operation == "median" else 1
    for name, model in named.items():
        for scale in (1, 3):
            out, whole = (
                run(model, task.sample(2000, seed, scale=scale, integers=i)) for i in (False, True)
            )
            scores = metrics.mse(out), metrics.mape(out), metrics.rounded_accuracy(whole, step)
            rows[f"{name}, scale {scale}"] = [*scores, out.accuracy]
    columns = ("", ["MSE", "MAPE, %", "rounded accuracy", "closeness accuracy"])
    return Table.of(
        "Other metrics",
        list(rows.values()),
        ("model", list(rows)),
        columns,
        {"n": 2000, "seed": seed},
    )
