"""Patch many sites, one at a time, and lay the results out as a table."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.engine.intervention import Intervention
from circuits.engine.result import Result
from circuits.engine.runs import check_metric, measure, run
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.model.sites import Site, Sites
from circuits.pairs.pairs import Pairs, require_pairs
from circuits.patch import grids
from circuits.patch.patches import activation, path
from circuits.patch.paths import EMBED, path_sites
from circuits.table import Table, number
from circuits.where import At, as_where

Metric = Callable[[Result, Result], Tensor]


def sweep(
    model: Model,
    pairs: Pairs,
    over: Sites,
    *,
    into: str | None = None,
    at: At | Mapping[str, At] = None,
    by_position: bool | None = None,
    denoise: bool = False,
    metric: Metric | None = None,
    relative: bool = True,
) -> Table:
    """Patch each site of a kind in turn: from the corrupt run into the clean one, or with
    `denoise` from the clean run into the corrupt one.

    `over` is `stream`, `heads`, `heads.q` (`k`, `v`, `pattern`), `attn`, `mlps`, `L0.neurons`, or a
    list of sites. With `into`, only the direct path to that receiver is patched, and `senders`
    stands for all that it reads. There is a column for each position with `by_position`, which is
    the default for the stream, or for each entry of a dict `at`.

    A cell is the share of the way from the unpatched run's mean metric to the other run's: 0 is no
    effect, and 1 that of the whole other input. `relative=False` gives the mean itself.
    `metric(out, clean)` is as in `measure`; the default is `pairs.score(out)`.

    >>> pairs = Pairs.of(model, *patch.twins(task, data, "a"))
    >>> round(patch.sweep(model, pairs, "heads")["L1", "H3"], 1)
    1.0
    """
    pairs, adapter = require_pairs(pairs), Adapter(model)
    if into is not None and not isinstance(into, str):
        raise CircuitsError(f"A sweep has one receiver, such as L1H0.q, not {into!r:.60}.")
    receiver = None if into is None else path_sites(into)[0]
    sites, method = grids.listed(adapter, over, receiver), pairs.method
    kind = over.strip() if isinstance(over, str) else "sites"
    name = pairs.score_name if metric is None else getattr(metric, "__name__", "metric")
    name = "metric" if name == "<lambda>" else name
    embed = "L0.resid_pre" if kind == "stream" else "embed"

    down, across = "site", "position"
    if isinstance(at, Mapping):
        cells = grids.by_position(sites, grids.named_positions(at), embed)
    elif by_position or (by_position is None and at is None and kind == "stream"):
        if at is not None:
            raise CircuitsError("Give `at` or `by_position`, not both. A dict names positions.")
        columns, method["positions"] = grids.each_position(pairs)
        cells = grids.by_position(sites, columns, embed)
    else:
        method["at"] = str(as_where(at))
        if kind.startswith("heads") or kind == "senders":
            cells, down, across = grids.by_layer(sites, as_where(at)), "layer", "part"
        else:
            cells, across = grids.by_position(sites, {name: as_where(at)}, embed), ""

    source = pairs.clean if denoise else pairs.corrupt

    def patch(site: Site, at: At) -> Intervention:
        if receiver is None:
            return activation(site, source, at)
        return path(site, receiver, source, at)

    variants: dict[object, list[Intervention]] = {"none": [], "all": [activation(EMBED, source)]}
    variants |= {cell: [patch(*place)] for cell, place in cells.items()}
    by_input = _measured(model, pairs, variants, metric, denoise)
    means = {key: float(values.mean()) for key, values in by_input.items()}
    start, end = means.pop("none"), means.pop("all")
    if relative:
        if math.isclose(start, end, rel_tol=1e-6, abs_tol=1e-9):
            raise CircuitsError(
                f"The mean {name} is {number(start)} on both the clean and the corrupt inputs, so "
                "there is no share of a difference. Pass relative=False."
            )
        means = {cell: (mean - start) / (end - start) for cell, mean in means.items()}

    clean, corrupt = (end, start) if denoise else (start, end)
    method[name] = f"{number(clean)} clean, {number(corrupt)} corrupt"
    what = f"share of the change in the {name}" if relative else f"mean {name}"
    gaps = by_input["all"] - by_input["none"]
    if relative and len(gaps) > 1 and abs(gaps.mean()) < 2 * gaps.std() / len(gaps) ** 0.5:
        what += ", which may be chance: use relative=False"
    title = f"{'Denoising' if denoise else 'Noising'} {kind}{f' into {receiver}' if into else ''}"
    rows, columns_ = (list(dict.fromkeys(labels)) for labels in zip(*cells, strict=True))
    values = [[means.get((row, column), math.nan) for column in columns_] for row in rows]
    return Table.of(f"{title}: {what}", values, (down, rows), (across, columns_), method)


def _measured(
    model: Model,
    pairs: Pairs,
    variants: Mapping[object, list[Intervention]],
    metric: Metric | None,
    denoise: bool,
) -> dict[object, Float[Tensor, " n"]]:
    """The mean over each input's answers."""
    if metric is not None:
        check_metric(metric)
    clean_logits = run(model, pairs.clean).logits if denoise and metric else None

    def measured(out: Result, unpatched: Result) -> Tensor:
        if metric is None:
            return pairs.score(out)
        if clean_logits is None:
            return metric(out, unpatched)
        # A metric always compares with the clean run, so both are labelled with its inputs.
        rows = out.data.place[0]
        data = pairs.clean.batch(rows, torch.device("cpu"))
        return metric(replace(out, data=data), replace(out, data=data, logits=clean_logits[rows]))

    found = measure(model, pairs.corrupt if denoise else pairs.clean, variants, measured)
    scored, means = pairs.clean.scored, {}
    for key, values in found.items():
        if values.shape == scored.shape:
            values = values.double().masked_fill(~scored, math.nan)
        means[key] = values.double().reshape(len(values), -1).nanmean(1)
    return means
