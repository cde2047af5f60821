"""The tables that `record` wrote: what takes too much training to measure on each run."""

from pathlib import Path

import pandas as pd

FOLDER = Path(__file__).parent / "tables"
COMMAND = "python -m interp.studies.histogram.record"


def read(name: str, mixer: str | None = None) -> pd.DataFrame:
    """A whole table, or one mixer's rows."""
    frame = pd.read_csv(FOLDER / f"{name}.csv")
    return frame if mixer is None else frame[frame["mixer"] == mixer].drop(columns="mixer")


def method(seeds: int) -> dict[str, object]:
    return {"training seeds": seeds, "recorded by": COMMAND}
