"""Measurements of a run, other than accuracy."""

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.result import Result

__all__ = ["kl", "log_probability", "logit_difference", "mape", "margin", "mse", "rounded_accuracy"]


Outputs = Tensor | int | str


def logit_difference(out: Result, right: Outputs, wrong: Outputs) -> Float[Tensor, " n"]:
    """Each is an output's id or name, or a tensor with an id for each input."""
    return _pick(out, out.logits, right) - _pick(out, out.logits, wrong)


def log_probability(out: Result, of: Outputs | None = None) -> Float[Tensor, " n"]:
    """Of the true answer, by default."""
    return _pick(out, out.logits.double().log_softmax(-1), out.data.truth if of is None else of)


def kl(out: Result, baseline: Result) -> Float[Tensor, " n *pos"]:
    """KL(baseline ‖ out) in nats, for two runs on the same inputs."""
    if out.logits.shape != baseline.logits.shape or not out.data.tokens.equal(baseline.data.tokens):
        raise CircuitsError("A KL divergence needs two runs on the same inputs.")
    if out.data.real_valued:
        raise CircuitsError("Real-valued answers have no KL divergence.")
    ours, theirs = (each.logits.double().log_softmax(-1) for each in (out, baseline))
    return (theirs.exp() * (theirs - ours)).sum(-1)


def _pick(out: Result, scores: Tensor, which: Outputs) -> Float[Tensor, " n"]:
    if scores.ndim != 2:
        raise CircuitsError(
            "This metric needs one answer for each input, not one at each position."
        )
    ids = torch.as_tensor(
        out.data.names.output_id(which) if isinstance(which, str) else which
    ).cpu()
    n, size = scores.shape
    if ids.shape not in ((), (n,)) or ids.is_floating_point() or ids.min() < 0 or ids.max() >= size:
        raise CircuitsError(
            f"Give one output id from 0 to {size - 1}, or one for each of {n} inputs."
        )
    return scores[torch.arange(n), ids]


def margin(out: Result, per_position: bool = False) -> Float[Tensor, " n *pos"]:
    """The true answer's logit less the best other one. Of several answers, an input's least."""
    if out.data.real_valued:
        raise CircuitsError("Real-valued answers have no margin.")
    truth = out.data.truth.clamp(min=0)[..., None]
    rival = out.logits.scatter(-1, truth, -torch.inf).amax(-1)
    lead = (out.logits.gather(-1, truth)[..., 0] - rival).masked_fill(~out.data.answered, torch.inf)
    return lead if per_position or lead.ndim == 1 else lead.amin(1)


def mse(out: Result) -> float:
    """The mean squared error of real-valued answers."""
    predicted, truth = _real(out)
    return float((predicted - truth)[~truth.isnan()].square().mean())


def mape(out: Result) -> float:
    """The mean absolute percentage error, over the answers that are positive."""
    predicted, truth = _real(out)
    if not (truth > 0).any():
        raise CircuitsError("MAPE is taken over positive answers, and these inputs have none.")
    return float(100 * ((predicted - truth).abs() / truth)[truth > 0].mean())


def rounded_accuracy(out: Result, step: float | int = 1) -> float:
    """The share of inputs whose every output rounds to its answer. Medians need `step=0.5`."""
    predicted, truth = (each / step for each in _real(out))
    if ((truth - truth.round()).abs() > 1e-4).any():
        raise CircuitsError(
            f"These answers are not multiples of {step}. Sample integer inputs, or change step."
        )
    return float(((predicted.round() == truth.round()) | truth.isnan()).all(1).double().mean())


def _real(out: Result) -> tuple[Float[Tensor, "n pos"], Float[Tensor, "n pos"]]:
    if not out.data.real_valued:
        raise CircuitsError("This metric is for real-valued answers; these inputs have none.")
    return out.values.double(), out.data.truth.to(torch.float64)
