"""Run a model on inputs, under any mix of interventions."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import torch
from jaxtyping import Shaped
from torch import Tensor

from circuits.data import Inputs, as_data
from circuits.data.rows import Index
from circuits.engine.evaluators.job import RunJob
from circuits.engine.intervention import Intervention
from circuits.engine.result import Result
from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.model.sites import Sites, parse_sites

Key = TypeVar("Key", bound=Hashable)
Interventions = Intervention | Sequence[Intervention]

_CLEAN = object()


def run(
    model: Model,
    inputs: Inputs,
    *interventions: Interventions,
    read: Sites = (),
    batch_size: int | None = None,
    fast: bool = True,
) -> Result:
    """The model's logits at the answer position, with the interventions applied together.

    Interventions on one site apply in the order given. `read` names sites whose activations
    to keep. `fast=False` insists on hooks. The model, its hooks and the inputs are left as
    they were.

    >>> run(model, data, ablate.zero("L1H3")).accuracy < run(model, data).accuracy
    True
    """
    together = [each for group in interventions for each in _listed(group)]
    return run_each(model, inputs, {0: together}, read=read, batch_size=batch_size, fast=fast)[0]


def run_each(
    model: Model,
    inputs: Inputs,
    variants: Mapping[Key, Interventions],
    *,
    read: Sites = (),
    batch_size: int | None = None,
    fast: bool = True,
) -> dict[Key, Result]:
    """One `run` for each variant, sharing whatever work they have in common.

    >>> runs = run_each(model, data, {"clean": [], "cut": ablate.zero("L1H3")})
    >>> runs["clean"].accuracy
    1.0
    """
    listed = _each_listed(variants)
    job = RunJob(model, as_data(inputs), listed, parse_sites(read), batch_size, fast)
    outputs: dict[Key, dict[str, Tensor]] = {key: {} for key in listed}
    with job.running():
        for batch, key, logits, seen in job.outcomes():
            found = outputs[key]
            for name, part in {"logits": logits, **{str(s): seen[s] for s in job.read}}.items():
                found[name] = _store(found.get(name), part, batch.rows, len(job.data))
    results: dict[Key, Result] = {}
    data = job.data.to("cpu")
    for key, found in outputs.items():
        if not results:
            job.check_outputs(found["logits"].shape[-1])
        logits = found.pop("logits")
        results[key] = Result(logits, data, job.method(key), found, job.fallback_rates(key))
    return results


def measure(
    model: Model,
    inputs: Inputs,
    variants: Mapping[Key, Interventions],
    metric: Callable[[Result, Result], Tensor],
    *,
    batch_size: int | None = None,
    fast: bool = True,
) -> dict[Key, Shaped[Tensor, "n ..."]]:
    """Like `run_each`, but keeps only `metric(out, clean)`, so any number of variants will fit.

    The metric gets a variant's result and the unedited one, a batch at a time, and gives a row for
    each input. Where answers are given by position, logits that are not scored are NaN.
    `out.data.place[0]` says which inputs the batch holds; `circuits.metrics` knows that.

    >>> found = measure(model, data, {h: ablate.zero(h) for h in heads(model)}, metrics.kl)
    >>> found["L1H3"].shape
    torch.Size([200])
    """
    check_metric(metric)
    listed = _each_listed({_CLEAN: []}) | _each_listed(variants)
    job = RunJob(model, as_data(inputs), listed, (), batch_size, fast, kept=False)
    methods, found = {key: job.method(key) for key in listed}, dict[Key, Tensor]()
    with job.running():
        for batch, key, logits, _ in job.outcomes():
            if key is _CLEAN:
                data = job.data.batch(batch.rows, torch.device("cpu"))
                if not found:
                    job.check_outputs(logits.shape[-1])
            logits = logits.cpu()
            if data.per_position:
                logits = logits.masked_fill(~data.scored[..., None], torch.nan)
            if key is _CLEAN:
                clean = logits
                continue
            # Copies, since variants may share their logits and a metric may work in place.
            values = metric(
                Result(logits.clone(), data, methods[key], {}, {}),
                Result(clean.clone(), data, methods[_CLEAN], {}, {}),
            )
            if not isinstance(values, Tensor) or values.shape[:1] != (len(data),):
                got = list(values.shape) if isinstance(values, Tensor) else type(values).__name__
                raise CircuitsError(
                    f"The metric must give a tensor with a row for each of the batch's "
                    f"{len(data)} inputs, not {got}."
                )
            found[key] = _store(found.get(key), values, batch.rows, len(job.data))
    return {key: found[key] for key in variants}


def check_metric(metric: Any) -> None:
    if not callable(metric):
        raise CircuitsError(f"A metric is a function such as metrics.kl, not {metric!r}.")
    try:
        with suppress(ValueError):  # Some callables have no signature.
            inspect.signature(metric).bind(None, None)
    except TypeError:
        raise CircuitsError(
            "A metric takes two results, the edited and the clean one, as metrics.kl does. Wrap "
            "another function, as in lambda out, clean: metrics.loss(out)."
        ) from None


def _each_listed(variants: object) -> dict[Any, list[Intervention]]:
    if not isinstance(variants, Mapping):
        raise CircuitsError(
            f"Variants are a dict from a name to interventions, not a {type(variants).__name__}."
        )
    return {key: _listed(variant) for key, variant in variants.items()}


def _listed(interventions: object) -> list[Intervention]:
    items: list[Any] = (
        list(interventions) if isinstance(interventions, list | tuple) else [interventions]
    )
    for item in items:
        if not isinstance(item, Intervention):
            raise CircuitsError(f"Expected an intervention like ablate.zero('L0H0'), not {item!r}.")
    return items


def _store(
    whole: Tensor | None, part: Shaped[Tensor, "batch ..."], rows: Index, n: int
) -> Shaped[Tensor, "n ..."]:
    if whole is None:
        whole = torch.empty(n, *part.shape[1:], dtype=part.dtype)
    whole[rows] = part.cpu()
    return whole
