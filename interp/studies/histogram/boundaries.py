"""Figure 4's boundaries, judged on every seed and not on a chosen one."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from circuits import Table
from circuits.claims import Verdict
from circuits.simplex import Spacing
from circuits.table import percent
from interp.report import figure, section, table
from interp.studies.histogram.claims import CLAIMS, tally

COLUMNS = [f"boundary.{k}" for k in range(1, 9)]
CLAIM_OF = {"lin+sftm": "lin-boundaries", "dot+sftm": "dot-boundaries"}


def boundaries(found: Spacing) -> dict[str, float]:
    """One model's row: its r, its boundaries, and their largest distance from its own midpoints."""
    places, midpoints = (found.table.frame.loc[name][:8] for name in ("boundary", "midpoint"))
    distance = float((places - midpoints).abs().max(skipna=False))
    row = {"ratio": found.ratio, "from_midpoints": distance}
    return row | dict(zip(COLUMNS, places, strict=True))


def verdicts(mixer: str, seeds: pd.DataFrame, method: Mapping[str, Any]) -> Iterator[Verdict]:
    """A claim holds if it does for every row. Each boundary is given at its farthest."""
    claim, places = CLAIMS[CLAIM_OF[mixer]], seeds[COLUMNS].to_numpy()
    distances = abs(places - claim.expect.published)
    farthest = np.take_along_axis(places, distances.argmax(0)[None], 0)[0]
    note = (
        f"{tally(claim, places)}; the largest distance is "
        f"{_spread(distances.max(1), 3)}, and the fitted r is {_spread(seeds['ratio'], 2)}"
    )
    yield claim.check(farthest, method, note)
    if mixer == "dot+sftm":
        claim, own = CLAIMS["dot-midpoints"], seeds["from_midpoints"].to_numpy()
        note = f"{tally(claim, own)}; {_spread(own, 3)}"
        yield claim.check(own.max(), method, note)


def across_seeds(mixer: str, seeds: pd.DataFrame, method: Mapping[str, Any]) -> dict[str, Any]:
    """A report's section with each seed's boundaries, beside the published ones."""
    claim, places = CLAIMS[CLAIM_OF[mixer]], seeds[COLUMNS].to_numpy()
    names = ("", [f"seed {seed}" for seed in seeds["seed"]])
    counts = ("boundary above count", [name.partition(".")[2] for name in COLUMNS])
    title = f"{mixer}: boundaries less the published ones, in {len(seeds)} seeds"
    gaps = Table.of(title, places - claim.expect.published, names, counts, method)
    rows = [
        {
            "seed": f"{row['seed']:g}",
            "accuracy": percent(row["accuracy"], 2),
            "on the figure's words": percent(row["figure_accuracy"], 2),
            "r": f"{row['ratio']:.2f}",
            "boundaries": " ".join(f"{place:.3f}" for place in its),
            "verdict": claim.check(its).verdict,
        }
        for (_, row), its in zip(seeds.iterrows(), places, strict=True)
    ]
    chart = figure("lines", gaps, y_title="difference in α")
    return section(f"Boundaries across seeds: {mixer}", chart, table(rows))


def _spread(values: Any, digits: int) -> str:
    return " to ".join(dict.fromkeys(f"{v:.{digits}f}" for v in (values.min(), values.max())))
