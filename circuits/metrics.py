"""Measurements of a run, other than accuracy."""

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.result import Result

__all__ = ["mape", "margin", "mse", "rounded_accuracy"]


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
