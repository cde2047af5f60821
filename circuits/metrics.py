"""Measurements of a run, other than accuracy.

Those that give a tensor have a number for each input, or for each position where answers are
given by position. It is NaN where there is no answer, so take `nanmean`.
"""

from collections.abc import Sized
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.data import Data
from circuits.data.convert import Array, as_answers
from circuits.engine.result import Result
from circuits.errors import CircuitsError
from circuits.targets import NO_ANSWER

__all__ = [
    "kl",
    "log_probability",
    "logit_difference",
    "loss",
    "mape",
    "margin",
    "mse",
    "rounded_accuracy",
]

Outputs = Array
"""An output's id or name; or one for each input; or one for each position."""


def logit_difference(out: Result, right: Outputs, wrong: Outputs) -> Float[Tensor, " n *pos"]:
    """Each is an output's id or name, or has one for each input or for each position.

    >>> bool(metrics.logit_difference(run(model, data), data.answers, "BOS").min() > 0)
    True
    """
    return _pick(out, out.logits, right) - _pick(out, out.logits, wrong)


def log_probability(out: Result, of: Outputs | None = None) -> Float[Tensor, " n *pos"]:
    """Of the true answer, by default. Sum over positions for a reply of several tokens.

    >>> bool(metrics.log_probability(run(model, data)).mean() > -0.01)
    True
    """
    logits = out.logits.double()
    if of is not None:
        return _pick(out, logits.log_softmax(-1), of)
    return _scored(out, out.data.target.log_probability(logits, out.data.truth))


def loss(out: Result) -> Float[Tensor, " n *pos"]:
    """The target's own loss: cross-entropy, or squared error for real numbers.

    >>> bool(metrics.loss(run(model, data)).mean() < 0.01)
    True
    """
    return _scored(out, out.data.target.loss(out.logits.double(), out.data.truth))


def kl(out: Result, baseline: Result) -> Float[Tensor, " n *pos"]:
    """KL(baseline ‖ out) in nats, for two runs on the same inputs.

    >>> bool(metrics.kl(run(model, data, ablate.zero("L1H3")), run(model, data)).mean() > 1)
    True
    """
    out.check_comparable(baseline, "A KL divergence")
    return _scored(out, out.data.target.kl(out.logits.double(), baseline.logits.double()))


def margin(out: Result, per_position: bool = False) -> Float[Tensor, " n *pos"]:
    """The true answer's logit less the best other one. Of several answers, an input's least.

    Where there is no answer it is infinite, since nothing there can be wrong.

    >>> bool(metrics.margin(run(model, data)).min() > 0)
    True
    """
    lead = out.data.target.margin(out.logits, out.data.truth)
    lead = lead.masked_fill(~out.data.answered, torch.inf)
    return lead if per_position or lead.ndim == 1 else lead.amin(1)


def _scored(out: Result, values: Float[Tensor, " n *pos"]) -> Float[Tensor, " n *pos"]:
    return values.masked_fill(~out.data.scored, torch.nan)


def _pick(
    out: Result, scores: Float[Tensor, "n *pos output"], which: Outputs
) -> Float[Tensor, " n *pos"]:
    ids = output_ids(out, which)
    picked = scores.gather(-1, ids.clamp(min=0)[..., None])[..., 0]
    return _scored(out, picked.masked_fill(ids == NO_ANSWER, torch.nan))


def output_ids(out: Result, which: Outputs) -> Int[Tensor, " n *pos"]:
    """An id for each row of the logits."""
    data, scores, size = out.data, out.logits, out.logits.shape[-1]
    which = which.tolist() if getattr(which, "ndim", None) == 0 else which
    expected = f"Give one output id from 0 to {size - 1}, or one for each of {len(data)} inputs."
    try:
        each = [which] * len(data) if isinstance(which, str | int) else _for_batch(which, data)
        ids = as_answers(each, data.unpadded, data.vocab).cpu()
    except CircuitsError as error:
        raise CircuitsError(f"{expected} {error}") from None
    if ids.dtype != torch.long or ids.ndim >= scores.ndim or ids.max() >= size:
        raise CircuitsError(expected)
    return ids[:, None].expand(scores.shape[:-1]) if ids.ndim < scores.ndim - 1 else ids


def _for_batch(which: Outputs, data: Data) -> Outputs:
    """In a batch of `measure`, outputs that were given for all the inputs are cut to its own."""
    rows, n = data.place
    if len(data) == n or not isinstance(which, Sized) or len(which) != n:
        return which
    if isinstance(which, Tensor):
        return which[rows]
    listed: Any = which
    return [listed[row] for row in torch.arange(n)[rows].tolist()]


def mse(out: Result) -> float:
    """The mean squared error of real-valued answers.

    >>> model, task = models.load("sum-positional")
    >>> mse(run(model, task.sample(100))) < 0.01
    True
    """
    predicted, truth = _real(out)
    return float((predicted - truth)[~truth.isnan()].square().mean())


def mape(out: Result) -> float:
    """The mean absolute percentage error, over the answers that are positive.

    >>> exact, task = models.pcoc.prefix_sum().compile(), models.Lists("sum")
    >>> mape(run(exact, task.sample(100))) < 0.01
    True
    """
    predicted, truth = _real(out)
    if not (truth > 0).any():
        raise CircuitsError("MAPE is taken over positive answers, and these inputs have none.")
    return float(100 * ((predicted - truth).abs() / truth)[truth > 0].mean())


def rounded_accuracy(out: Result, step: float | int = 1) -> float:
    """The share of inputs whose every output rounds to its answer. Medians need `step=0.5`.

    >>> exact, task = models.pcoc.prefix_sum().compile(), models.Lists("sum")
    >>> rounded_accuracy(run(exact, task.sample(100, integers=True)))
    1.0
    """
    predicted, truth = (each / step for each in _real(out))
    if ((truth - truth.round()).abs() > 1e-4).any():
        raise CircuitsError(
            f"These answers are not multiples of {step}. Sample integer inputs, or change step."
        )
    right = ((predicted.round() == truth.round()) | truth.isnan()).all(1)
    return float(right[out.data.answered.any(1)].double().mean())


def _real(out: Result) -> tuple[Float[Tensor, "n pos"], Float[Tensor, "n pos"]]:
    if not out.data.real_valued:
        raise CircuitsError("This metric is for real-valued answers; these inputs have none.")
    return out.values.double(), out.data.truth.to(torch.float64)
