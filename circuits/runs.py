"""Run a model on inputs, under any mix of interventions."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor

from circuits.data import Data, Inputs, as_data
from circuits.data.convert import as_integer
from circuits.engine import fast as fast_path
from circuits.engine.edits import Edit, choose
from circuits.engine.evaluator import Evaluator
from circuits.engine.hooks import Hooks
from circuits.errors import CircuitsError
from circuits.intervention import Intervention
from circuits.model import Adapter, Model
from circuits.model.checks import all_finite
from circuits.progress import progress
from circuits.result import Result
from circuits.sites import Site, Sites, parse_sites

Key = TypeVar("Key", bound=Hashable)
Interventions = Intervention | Sequence[Intervention]

_BATCH_ELEMENTS = 2**24
MAX_ELEMENTS = 2**30  # in a run's results, and in one layer's attention on one batch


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
    data, sites, adapter = as_data(inputs), parse_sites(read), Adapter(model)
    listed = {key: _listed(variant) for key, variant in variants.items()}
    everything = [each for group in listed.values() for each in group]
    for site in dict.fromkeys([*sites, *(site for each in everything for site in each.sites)]):
        site.check(adapter)
    batch_size = _batch_size(batch_size, adapter.cfg, data.tokens.shape[1])
    _check_size(adapter, data, len(listed), sites, batch_size)
    adapter.check_weights()
    data = adapter.prepare(data)

    with adapter.evaluating():
        by_length = fast and all(each.any_rows for each in everything)
        evaluator: Evaluator = Hooks(adapter, batch_size, by_length)
        if fast and not sites and fast_path.applies(adapter, data, everything):
            evaluator = fast_path.Fast(adapter, batch_size, len(data))
        edits = {
            key: [Edit(i, plan, adapter) for i in group for plan in i.plans(data, evaluator)]
            for key, group in listed.items()
        }
        outputs = _evaluate(evaluator, data, edits, sites)
    return {key: _result(data, evaluator, edits[key], outputs[key]) for key in listed}


@contextmanager
def evaluating(model: Model) -> Iterator[None]:
    """Switch dropout off, and put every module's mode back afterwards."""
    gradients = torch.is_grad_enabled()
    with Adapter(model).evaluating(), torch.set_grad_enabled(gradients):
        yield


def _listed(interventions: object) -> list[Intervention]:
    items: list[Any] = (
        list(interventions) if isinstance(interventions, list | tuple) else [interventions]
    )
    for item in items:
        if not isinstance(item, Intervention):
            raise CircuitsError(f"Expected an intervention like ablate.zero('L0H0'), not {item!r}.")
    return items


def _batch_size(given: object, cfg: Any, length: int) -> int:
    if given is None:
        per_position = max(cfg.d_vocab, 4 * cfg.d_model, cfg.n_heads * length)
        return max(1, min(2048, _BATCH_ELEMENTS // (length * per_position)))
    if (size := as_integer(given)) is None or size < 1:
        raise CircuitsError(f"batch_size must be a positive whole number, not {given!r}.")
    return size


def _check_size(
    adapter: Adapter, data: Data, variants: int, read: Sequence[Site], batch_size: int
) -> None:
    def require(size: int, what: str, remedy: str) -> None:
        if size > MAX_ELEMENTS:
            raise CircuitsError(
                f"This run's {what} would hold {size:,} numbers; "
                f"the limit is {MAX_ELEMENTS:,}. {remedy}."
            )

    def width(site: Site) -> int:
        if site.part == "pattern":
            return length
        if site.part == "neurons":
            return 1 if site.neuron is not None else getattr(cfg, "d_mlp", None) or 4 * cfg.d_model
        return cfg.d_model if site.head is None else cfg.d_head

    cfg, (n, length) = adapter.cfg, data.tokens.shape
    logits = adapter.n_outputs * (length if data.per_position else 1)
    results = n * variants * (logits + length * sum(map(width, read)))
    require(results, "results", "Run fewer inputs, variants or read sites at a time")
    attention = min(n, batch_size) * cfg.n_heads * length**2
    require(attention, "attention", "Use shorter inputs or a smaller batch_size")


def _evaluate(
    evaluator: Evaluator, data: Data, edits: Mapping[Key, list[Edit]], read: Sequence[Site]
) -> dict[Key, dict[str, Tensor]]:
    outputs: dict[Key, dict[str, Tensor]] = {key: {} for key in edits}
    with progress("run", len(data), unit=" inputs") as bar:
        for batch in evaluator.batches(data):
            for group in edits.values():
                choose(group, batch)
            evaluator.fetch_sources([edit for group in edits.values() for edit in group], batch)
            for key, group in edits.items():
                logits, seen = evaluator.forward(batch, group, read)
                if not all_finite(logits):
                    raise CircuitsError("The model's logits are NaN or infinite on these inputs.")
                for name, part in {"logits": logits, **{str(s): seen[s] for s in read}}.items():
                    if name not in outputs[key]:
                        shape = (len(data), *part.shape[1:])
                        outputs[key][name] = torch.empty(shape, dtype=part.dtype)
                    outputs[key][name][batch.rows] = part.cpu()
            bar.update(len(batch.data))
    return outputs


def _result(
    data: Data, evaluator: Evaluator, edits: list[Edit], outputs: dict[str, Tensor]
) -> Result:
    rates = {}
    for edit in edits:
        if not edit.positions:
            raise CircuitsError(
                f"[{edit.intervention}] never fired: no input has {edit.intervention.at}."
            )
        if edit.fallbacks is not None:
            head = Site(edit.site.layer, edit.site.head)
            rates[f"{head} from {edit.intervention.at}"] = edit.fallbacks / edit.positions
    described = [repr(each) for each in dict.fromkeys(edit.intervention for edit in edits)]
    method = data.method | {"interventions": described, "evaluator": evaluator.name}
    logits = outputs.pop("logits")
    if data.vocab is not None and len(data.vocab.outputs) != logits.shape[-1]:
        raise CircuitsError(
            f"The model has {logits.shape[-1]} outputs, but these inputs come from a task with "
            f"{len(data.vocab.outputs)}. Use the task that was loaded with the model."
        )
    if data.answers is not None:
        data.target.check(data.truth, logits.shape[-1])
    return Result(logits, data.to("cpu"), method, outputs, rates)
