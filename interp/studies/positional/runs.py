"""The study's figures, a row for each trained model: measured now, or recorded by a sweep.

Each file in `tables` is the results.csv of sweeps/positional-NAME.toml.
"""

from pathlib import Path
from typing import Any

import pandas as pd

from circuits.model import Model
from interp import scaling
from interp.sweep.analyses import held_columns, scaling_columns
from models import Lists, Prices

FOLDER = Path(__file__).parent / "tables"
KEYS = ["task", "variant", "seed"]
BOTH = ["positional", "standard"]
SCALES = [str(scale) for scale in scaling.SCALES]


def row(model: Model, task: Lists | Prices, sample_seed: int) -> dict[str, Any]:
    held = held_columns(model, task, sample_seed) if isinstance(task, Lists) else {}
    return scaling_columns(model, task, sample_seed) | held


def recorded() -> pd.DataFrame:
    results = pd.concat(map(pd.read_csv, sorted(FOLDER.glob("*.csv"))), ignore_index=True)
    names = [*map(task_name, results["task.kind"], results["task.operation"])]
    named = results.assign(task=names, variant=results["architecture.variant"])
    return named[[*KEYS, *named.filter(regex=r"^(mse|held)\w*\.")]]


def errors(runs: pd.DataFrame) -> pd.DataFrame:
    """One task's MSE by variant and scale. As in the paper, it is the median over seeds."""
    columns = {f"mse.{scale}": scale for scale in SCALES}
    return runs.groupby("variant", sort=False)[[*columns]].median().rename(columns=columns)


def method(runs: pd.DataFrame) -> dict[str, Any]:
    counts = runs.groupby("variant", sort=False).size()
    each = [f"{count} for {variant}" for variant, count in counts.items()]
    seeds = each if counts.nunique() > 1 else int(counts.iloc[0])
    return {"kind": "sampled", "n": 2000, "median over training seeds": seeds}


def task_name(kind: str, operation: str) -> str:
    return f"price-{operation}" if kind == Prices.kind else operation
