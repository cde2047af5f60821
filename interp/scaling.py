"""How a model of real numbers fares as its inputs grow, and which of its parts is the cause."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from circuits import CircuitsError, Data, Table, attention, force, heads, metrics, run, where
from circuits.engine.intervention import Context, Intervention, Plan, Reader
from circuits.model import Model
from circuits.model.sites import Site
from models import Lists, Positional
from models.tasks.numeric import NumericTask

__all__ = ["Cause", "cause", "errors", "held"]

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
    if not isinstance(named, Mapping):
        raise CircuitsError("Give each model a name, as in errors({'mine': model}, task).")
    if not isinstance(task, NumericTask):
        raise CircuitsError("Only a task of real numbers, such as lists or prices, has a scale.")
    scales = _listed(scales)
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
        """The share of the gap to a `reference` MSE that forcing closes. It can be negative.

        It is NaN if there is no gap, because the model does as well as the reference.
        """
        free, forced = (self.mse[row, str(scale)] for row in ("free", "forced"))
        return gap_closed(free, forced, reference)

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
    _require_lists(task)
    scales = _listed(scales)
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


def held(
    model: Model, task: Lists, scales: Sequence[int] = SCALES, n: int = 2000, seed: int = 0
) -> Table:
    """The MSE with one part after another held as it is on the same list divided by the scale.

    The parts are all that is not linear: the `attention` patterns, and each layer's *gates*, which
    say whether a ReLU neuron is on. A neuron that is held on passes its input, even a negative one.

    >>> mse = held(*models.load("sum-standard"), scales=(3,), n=100)
    >>> mse["L0 gates", "3"] < mse["nothing", "3"] / 10
    True
    """
    _require_lists(task)
    scales = _listed(scales)
    if not isinstance(getattr(model, "architecture", None), Positional):
        raise CircuitsError("Gates can be held only in a model of the Positional architecture.")
    names, layers, columns = heads(model), range(model.cfg.n_layers), []
    read = [*(f"{head}.pattern" for head in names), *(f"L{layer}.neurons" for layer in layers)]
    for scale in scales:
        data = task.sample(n, seed, scale=scale)
        seen = run(model, data.tokens / scale, read=read).activations
        forced = [force.attention(head, force.given(seen[f"{head}.pattern"])) for head in names]
        gates = [
            _Gates((Site.parse(site),), where.ANYWHERE, seen[site] > 0)
            for site in read[len(names) :]
        ]
        parts: dict[str, Sequence[Intervention]] = {"nothing": [], "attention": forced}
        parts |= {f"L{layer} gates": [gates[layer]] for layer in layers}
        parts["everything"] = [*forced, *gates]
        columns.append({name: metrics.mse(run(model, data, its)) for name, its in parts.items()})
    values = [[column[name] for column in columns] for name in columns[0]]
    axes = ("held", list(columns[0])), ("scale", [str(scale) for scale in scales])
    title = "MSE with parts held as on the unscaled list"
    return Table.of(title, values, *axes, {"kind": "sampled", "n": n, "seed": seed})


@dataclass(frozen=True, eq=False, repr=False)
class _Gates(Intervention):
    on: Bool[Tensor, "n pos neuron"]

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        (site,) = self.sites
        mlp = reader.model.blocks[site.layer].mlp
        inputs = tuple(Site.parse(f"L{site.layer}.{part}") for part in ("resid_pre", "attn"))

        def replace(neurons: Tensor, context: Context) -> Tensor:
            both = torch.cat([context.current[each] for each in inputs], -1)
            return (both @ mlp.W_in + mlp.b_in) * self.on[context.rows].to(neurons)

        return [Plan(site, replace, needs=inputs)]

    def describe(self) -> str:
        return "on or off as on the unscaled list"


def gap_closed(free: float, changed: float, reference: float) -> float:
    """NaN without a gap, where the share's sign would say that a gain is a loss."""
    return (free - changed) / (free - reference) if free > reference else np.nan


def _listed(scales: object) -> list[int]:
    if not isinstance(scales, Iterable) or not (listed := list(scales)):
        raise CircuitsError(f"Give a list of scales, such as (1, 3), not {scales!r}.")
    return listed


def _require_lists(task: object) -> None:
    if not isinstance(task, Lists):
        raise CircuitsError("Only a list task's inputs can be scaled back into the training range.")
