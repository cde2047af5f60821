"""Whether mixers of another depth, or with more heads, count at the same sizes."""

import pandas as pd

from circuits import CircuitsError, Table
from interp.histogram.diagnosis import COUNTS

SAME_PHASES = 0.85  # the least share of (mixer, d, p) cells on the same side of COUNTS
PLAIN = "1 layer, 1 head"
CELL = [f"architecture.{name}" for name in ("d_model", "d_mlp", "mixer")]
SHAPE = [f"architecture.{name}" for name in ("n_layers", "n_heads")]


def by_shape(results: pd.DataFrame) -> Table:
    """A sweep's mean accuracy for each number of layers and heads, at the cells that all share.

    >>> cell = dict(zip([*CELL, *SHAPE], [32, 4, "dot", 2, 1]), accuracy=0.9)
    >>> by_shape(pd.DataFrame([cell]))["2 layers, 1 head", "32, 4 dot"]
    0.9
    """
    if missing := [name for name in (*CELL, *SHAPE, "accuracy") if name not in results]:
        raise CircuitsError(f"This table has no {missing[0]}. Give that of a histogram sweep.")
    groups = results.groupby([*SHAPE, *CELL])["accuracy"]
    means = groups.mean().unstack(CELL).dropna(axis=1)
    if means.empty:
        raise CircuitsError("No (mixer, d, p) was trained with every number of layers and heads.")
    counts = groups.count().unstack(CELL)[means.columns]
    seeds = {
        _name(*shape): "/".join(f"{n:g}" for n in sorted(set(row)))
        for shape, row in counts.iterrows()
    }
    return Table.of(
        "Mean accuracy by layers and heads",
        means.to_numpy(),
        ("", list(seeds)),
        ("d, p and mixer", [f"{d}, {p} {mixer}" for d, p, mixer in means.columns]),
        {"seeds": [f"{n} with {name}" for name, n in seeds.items()]},
    )


def same_phase(accuracies: Table) -> dict[str, float]:
    """For each other row of `by_shape`, the share of cells in the phase of one layer and one head.

    A cell is in one of two phases: it counts, with a mean accuracy of 90% or more, or it does not.
    The phases are taken to be the same if the share is `SAME_PHASES`, 0.85, or more.

    >>> rows, cells = ("", [PLAIN, "deep"]), ("cell", ["a", "b"])
    >>> same_phase(Table.of("Accuracy", [[0.3, 0.95], [0.92, 1.0]], rows, cells, {}))
    {'deep': 0.5}
    """
    counts = accuracies.frame >= COUNTS
    if PLAIN not in counts.index:
        raise CircuitsError("There are no cells of one layer and one head to compare with.")
    return (counts.drop(PLAIN) == counts.loc[PLAIN]).mean(axis=1).to_dict()


def _name(layers: int, heads: int) -> str:
    counts = {"layer": layers, "head": heads}
    return ", ".join(f"{n} {part}" if n == 1 else f"{n} {part}s" for part, n in counts.items())
