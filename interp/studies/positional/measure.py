"""The paper's figures, and the causal tests that it does not have."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from circuits import Table, metrics, run
from circuits.model import Model
from interp import scaling
from interp.report import figure, section, table
from interp.studies.positional import claims, runs
from interp.studies.positional.runs import BOTH, SCALES
from interp.studies.study import StudyResult
from models import Lists

Trained = dict[str, tuple[Any, dict[str, Any]]]
"""For each task's name: the task, and its models by variant."""
Seeds = dict[tuple[str, str], int]
"""By a task's name and a variant."""

_BASELINE = "mse_ignoring_query"
_HELD = (
    "A part is held as it is on the same list divided by the scale: the attention patterns, or a "
    "layer's gates, which say whether each neuron is on. The gap closed is the share of the "
    "standard model's MSE, beyond the positional one's, that this removes. Below 0, it adds error."
)
_IGNORING = (
    "Ignoring the query is the best that an answer from the prices alone can do. In "
    "price-multitask, a model beats that by reading just whether the minimum or the maximum is "
    "asked; it uses the categories only if it also beats the baseline of price-min."
)
_MAPE = "MAPE divides each error by its answer, so a few answers near 0 can decide it."


def measure(
    trained: Trained, seed: int, training_seeds: Seeds, with_recorded: bool = False
) -> StudyResult:
    """`seed` draws the lists that the models are measured on."""
    frame = pd.DataFrame(
        {"task": name, "variant": variant, "seed": training_seeds.get((name, variant))}
        | runs.row(model, task, seed)
        for name, (task, named) in trained.items()
        for variant, model in named.items()
    )
    mse = {name: _curves(its).to_dict("index") for name, its in frame.groupby("task", sort=False)}
    if with_recorded:
        frame = pd.concat([frame, runs.recorded()], ignore_index=True)
    sections, closed = [], {}
    for name, its in frame.groupby("task", sort=False):
        blocks = [*_errors(name, its), *_causes(name, its)]
        task, named = trained.get(name, (None, {}))
        if isinstance(task, Lists):
            blocks += [_MAPE, table(_one_seed(_other_metrics(task, named, seed)))]
            if set(BOTH) <= set(named):
                why = scaling.cause(named["standard"], task, (1, 2, 3, 5, 10), seed=seed)
                reference = mse[name]["positional"]
                shares = {c: why.closed(int(c), reference[c]) for c in ("2", "3", "5", "10")}
                closed[name] = {c: None if pd.isna(x) else x for c, x in shares.items()}
                blocks.append(figure("heatmap", _one_seed(why.drift, " in the standard model")))
        elif name.startswith("price"):
            blocks.append(_IGNORING)
        sections.append(section(name, *blocks))
    rows = [row.dropna().to_dict() for _, row in frame.iterrows()]
    results = {"mse": mse, "gap_closed": closed, "runs": rows}
    return StudyResult([*claims.verdicts(frame)], sections, results)


def _one_seed(found: Table, suffix: str = "") -> Table:
    """A table of the models that are measured now, of which each variant has one."""
    return replace(found, title=found.title + suffix, method={**found.method, "training seeds": 1})


def _curves(its: pd.DataFrame) -> pd.DataFrame:
    """Each variant's MSE by scale, and the task's baseline if it has one."""
    curves, baseline = runs.errors(its), its.filter(like=_BASELINE).dropna(axis=1)
    if not baseline.empty:
        curves.loc[_BASELINE] = baseline.iloc[0][[f"{_BASELINE}.{c}" for c in SCALES]].to_numpy()
    return curves


def _errors(name: str, its: pd.DataFrame) -> list[Any]:
    paper = dict(zip((f"{v} (paper)" for v in BOTH), claims.PAPER.get(name, ()), strict=False))
    curves = pd.concat([_curves(its), pd.DataFrame(paper, claims.PAPER_SCALES, dtype=float).T])
    curves = curves.rename({_BASELINE: "ignoring the query"})
    shown = curves.rename_axis(index="model", columns="scale")
    chart = Table(f"{name}: MSE against scale", shown, runs.method(its))
    each = {
        f"{row['variant']}, seed {_seed(row)}": [row[f"mse.{c}"] for c in claims.PAPER_SCALES]
        for _, row in its.sort_values(["variant", "seed"]).iterrows()
    }
    axes = ("model", [*each]), ("scale", claims.PAPER_SCALES)
    listed = Table.of(f"{name}: each model's MSE", [*each.values()], *axes, {"n": 2000})
    return [figure("lines", chart, y_title="MSE", log_y=True), table(listed, brief=True)]


def _causes(name: str, its: pd.DataFrame) -> list[Any]:
    """Each standard model, against the positional models' median."""
    held = its[its["variant"] == "standard"].dropna(axis=1, how="all")
    parts = [column.split(".")[1] for column in held.filter(regex=r"^held\..*\.3$")]
    if not parts or "positional" not in set(its["variant"]):
        return []
    reference, shares = runs.errors(its).loc["positional"], {}
    for c in ("3", "10"):
        for _, row in held.iterrows():
            shares[f"scale {c}, seed {_seed(row)}"] = [
                scaling.gap_closed(row[f"mse.{c}"], row[f"held.{part}.{c}"], reference[c])
                for part in parts
            ]
    names = [part if part.isalpha() else f"{part} gates" for part in parts]
    axes = ("", [*shares]), ("held", names)
    closed = Table.of(f"{name}: the gap closed", [*shares.values()], *axes, {"n": 2000})
    return [_HELD, table(closed, brief=True)]


def _seed(row: "pd.Series[Any]") -> str:
    return "unknown" if pd.isna(row["seed"]) else f"{int(row['seed'])}"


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
