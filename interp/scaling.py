"""How a model of real numbers fares as its inputs grow, and whether its attention is the cause."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from circuits import CircuitsError, Table, attention, force, heads, metrics, run
from circuits.model import Model
from models import Lists
from models.tasks.numeric import NumericTask

__all__ = ["Cause", "cause", "errors"]

SCALES = tuple(range(1, 11))


def errors(
    named: Mapping[str, Model],
    task: NumericTask,
    scales: Sequence[int] = SCALES,
    n: int = 2000,
    seed: int = 0,
) -> Table:
    """Each model's MSE by scale, and the task's baselines.

    >>> model, task = models.load("sort-standard")
    >>> mse = errors({"standard": model}, task, scales=(1, 3), n=100)
    >>> mse["standard", "3"] > 10 * mse["standard", "1"]
    True
    """
    samples = [task.sample(n, seed, scale=scale) for scale in scales]
    columns = [
        {name: metrics.mse(run(model, data)) for name, model in named.items()}
        | task.baselines(data)
        for data in samples
    ]
    values = [[column[name] for column in columns] for name in columns[0]]
    axes = ("model", list(columns[0])), ("scale", [str(scale) for scale in scales])
    return Table.of("MSE", values, *axes, {"kind": "sampled", "n": n, "seed": seed})


@dataclass(frozen=True, repr=False)
class Cause:
    """`drift` is each head's mean total variation between its patterns on a list and on the
    same list divided by the scale. `mse` is with attention free, and forced to the latter.
    """

    drift: Table
    mse: Table

    def closed(self, scale: int, reference: float) -> float:
        """The share of the gap to a `reference` MSE that forcing closes. It can be negative."""
        free, forced = (self.mse[row, str(scale)] for row in ("free", "forced"))
        return (free - forced) / (free - reference)

    def __repr__(self) -> str:
        return f"{self.drift!r}\n\n{self.mse!r}"


def cause(
    model: Model, task: Lists, scales: Sequence[int] = SCALES, n: int = 2000, seed: int = 0
) -> Cause:
    """Measure how attention drifts with the scale, and the error when it is held still.

    >>> model, task = models.load("sum-positional")
    >>> float(cause(model, task, scales=(1, 3), n=100).drift.frame.values.max())
    0.0
    """
    if not isinstance(task, Lists):
        raise CircuitsError("Only a list task's inputs can be scaled back into the training range.")
    names, drifts, mses = heads(model), [], []
    for scale in scales:
        data = task.sample(n, seed, scale=scale)
        free, unscaled = attention.record(model, data), attention.record(model, data.tokens / scale)
        pairs = zip(free.activations.values(), unscaled.activations.values(), strict=True)
        drifts.append([float((a - b).abs().sum(-1).mean() / 2) for a, b in pairs])
        patterns = map(force.given, unscaled.activations.values())
        forced = run(model, data, list(map(force.attention, names, patterns)))
        mses.append([metrics.mse(free), metrics.mse(forced)])
    by_scale = "scale", [str(scale) for scale in scales]
    method = {"kind": "sampled", "n": n, "seed": seed}
    by_head, by_attention = ("head", names), ("attention", ["free", "forced"])
    titles = "Drift of attention with scale", "MSE with attention forced to the unscaled list's"
    return Cause(
        drift=Table.of(titles[0], np.transpose(drifts), by_head, by_scale, method),
        mse=Table.of(titles[1], np.transpose(mses), by_attention, by_scale, method),
    )
