"""One optimiser step, and the state that is needed to take the next."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import cross_entropy

from circuits import targets
from circuits.data import NO_ANSWER, Data
from circuits.dense.checking import checked_arrangement
from circuits.dense.gradients import answered_logits
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.model.arrangement import Arrangement
from circuits.qkov import TokenTables, compilable, obstacle
from circuits.runtime.progress import progress
from models.architectures import trainable
from models.training.memory import Footprint, require_room
from models.training.recipe import Recipe

_MOMENTS = ("exp_avg", "exp_avg_sq", "step")


@contextmanager
def flushing_subnormals() -> Iterator[None]:
    """A saturated softmax gives gradients so small that the CPU takes ten times as long on them."""
    before = not np.float32(1e-40) * np.float32(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(before)


class Stepper:
    """Trains `model` in place. Its weights become views of one vector, so that clipping and
    AdamW each cost one operation however many tensors there are.
    """

    def __init__(self, model: Model, recipe: Recipe) -> None:
        self.model, self.recipe = model, recipe
        self.adapter = Adapter(model)
        self.weights = list(trainable(model).values())
        self.flat = torch.nn.utils.parameters_to_vector(self.weights).detach()
        torch.nn.utils.vector_to_parameters(self.flat, self.weights)
        self.optimiser = adamw(self.flat, recipe)
        # Positions and biases that start at zero must also stay there.
        learned = any(".b_" in name or "W_pos" in name for name in trainable(model))
        self.on_tables = not learned and obstacle(model) is None
        self.arrays = None
        if self.on_tables and compilable(model) and model.cfg.n_layers == 2:
            self.arrays = {name: w.detach().numpy() for name, w in model.named_parameters()}
            self.names = list(trainable(model))
        self.dense = Footprint.of(model)
        self.tabled = Footprint.of_token_tables(model) if self.on_tables else None

    @flushing_subnormals()
    def step(self, batch: Data, rate: float) -> float:
        """Update the weights, and give the loss before the update."""
        value, gradient = self.gradient(batch)
        norm = float(gradient.norm())
        if not (norm < torch.inf and value < torch.inf):
            raise CircuitsError(f"Training diverged (loss {value}, gradient norm {norm})")
        self.flat.grad = gradient.mul_(self.recipe.clip / max(norm, self.recipe.clip))
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.step()
        return value

    def gradient(self, batch: Data) -> tuple[float, Tensor]:
        """The loss, and its gradient as one vector. A large batch is taken in parts."""
        size = self.inputs_at_once(batch)
        if len(batch) <= size:
            return self._gradient(batch)
        loss, gradient, answers = 0.0, torch.zeros_like(self.flat), int(batch.answered.sum())
        with progress("batch", len(batch), unit=" inputs") as bar:
            for part in batch.split(size):
                # The loss is a mean over answers, of which parts may have different numbers.
                if share := int(part.answered.sum()) / max(1, answers):
                    part_loss, part_gradient = self._gradient(part)
                    loss += share * part_loss
                    gradient.add_(part_gradient, alpha=share)
                bar.update(len(part))
        return loss, gradient

    def inputs_at_once(self, batch: Data) -> int:
        """How many inputs like these one pass takes. Refuses if a single one is too large."""
        positions = batch.tokens.shape[1]
        footprint = self.tabled if self.tabled and batch.plain else self.dense
        # Whatever the form of the step, evaluating the model may form one layer's attention.
        attention = self.model.cfg.n_heads * positions**2
        require_room(max(footprint.size(positions), attention), positions)
        return footprint.inputs_at_once(positions)

    def _gradient(self, batch: Data) -> tuple[float, Tensor]:
        if self.arrays and batch.plain and batch.target == targets.CLASS and batch.answered.all():
            from circuits.qkov import blas, gradients

            scale, tokens = float(self.model.blocks[0].attn.attn_scale), batch.tokens.contiguous()
            with blas.one_blas_thread(), np.errstate(all="ignore"):  # `step` reports divergence.
                done = gradients.cross_entropy(
                    self.arrays, scale, tokens.numpy(), batch.truth.numpy()
                )
            if done:
                return done[0], torch.from_numpy(
                    np.concatenate([done[1][n] for n in self.names], None)
                )
        loss = self._loss(batch)
        parts = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        return float(loss.detach()), torch.cat([each.flatten() for each in parts])

    def _loss(self, batch: Data) -> Float[Tensor, ""]:
        if self.on_tables and batch.plain:
            logits = TokenTables(self.model, int(batch.tokens.max()) + 1).logits(batch.tokens)
        elif self.arrangement is not None:
            network = self.arrangement.read(self.adapter, batch.tokens.shape[1])
            logits, truth = answered_logits(network, batch), batch.truth[batch.answered]
            if batch.target == targets.CLASS:
                return cross_entropy(logits, truth)
            return batch.target.loss(logits, truth).mean()
        else:
            logits = self._logits(batch)
        if batch.target != targets.CLASS:
            answered = batch.answered
            return batch.target.loss(logits[answered], batch.truth[answered]).mean()
        # The same as the target's loss, but fused.
        if batch.per_position:
            return position_loss(logits[None], batch.truth[None])[0]
        return cross_entropy(logits, batch.truth)

    @cached_property
    def arrangement(self) -> Arrangement | None:
        """How the dense evaluator reads the model, if it does. It is checked once."""
        found = checked_arrangement(self.adapter, self.adapter.example_length)
        return (
            found if isinstance(found, Arrangement) and self.adapter.is_hooked_transformer else None
        )

    def _logits(self, batch: Data) -> Float[Tensor, "batch *pos output"]:
        logits = self.adapter.logits(batch) if batch.padded else self.model(batch.tokens)
        if batch.per_position:
            return logits
        return logits[torch.arange(len(batch)), batch.answer_column]

    def state(self) -> dict[str, Tensor]:
        """The weights and AdamW's moments."""
        moments = self.optimiser.state[self.flat]
        return {"weights": self.flat, **{name: moments[name] for name in _MOMENTS}}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Go back to a `state`."""
        self.flat.copy_(state["weights"])
        moments = {name: state[name].to(self.flat.device).clone() for name in _MOMENTS}
        self.optimiser.state[self.flat] = moments

    def release(self) -> None:
        """Give each weight its own storage again."""
        for weight in self.weights:
            weight.data = weight.data.clone()


def adamw(weights: Tensor, recipe: Recipe) -> torch.optim.AdamW:
    """The recipe's optimiser. Its rate is set before each step."""
    betas = 0.9, recipe.beta2
    return torch.optim.AdamW([weights], betas=betas, weight_decay=recipe.weight_decay, fused=True)


def position_loss(
    logits: Float[Tensor, "model batch pos output"], answers: Int[Tensor, "model batch pos"]
) -> Float[Tensor, " model"]:
    """Each model's mean cross-entropy over the positions that have an answer."""
    by_class, answers = logits.flatten(1, 2).mT, answers.flatten(1)  # Long rows are quicker.
    losses = cross_entropy(by_class, answers, ignore_index=NO_ANSWER, reduction="none")
    return losses.sum(1) / (answers != NO_ANSWER).sum(1)
