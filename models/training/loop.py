"""The training loop."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from circuits import metrics, run
from circuits.data import Data
from circuits.engine.result import Result
from circuits.errors import CircuitsError
from circuits.files import PathLike, as_path
from circuits.model import Model
from circuits.runtime.progress import progress
from models.architectures import Architecture
from models.checkpoint import check_fit, describe
from models.loading import check_device, move
from models.settings import require_range
from models.tasks import Task
from models.training.defaults import default_architecture, default_recipe
from models.training.draws import Draws
from models.training.folder import STATE, RunFolder
from models.training.memory import Footprint
from models.training.recipe import Plateau, Recipe
from models.training.step import Stepper
from models.weights import check_tensors

_EVALUATED_AT_ONCE = 2048  # the most that `run` takes by default


@dataclass(frozen=True)
class Trained:
    """`accuracy` is on fresh inputs that played no part in choosing among attempts.

    `scores` has the MSE of real-valued answers, and the task's baselines.
    """

    model: Model
    accuracy: float
    steps: int
    method: Mapping[str, Any]
    scores: Mapping[str, float]


@torch.inference_mode(False)
def train(
    task: Task,
    out: PathLike | None = None,
    seed: int = 0,
    recipe: Recipe | None = None,
    architecture: Architecture | None = None,
    *,
    resume: bool = False,
    checkpoint_every: int = 1000,
    keep_every: int | None = None,
    on_checkpoint: Callable[[int, Any], object] | None = None,
    device: str = "cpu",
    about: Mapping[str, Any] | None = None,
) -> Trained:
    """Train a model from scratch. The same arguments give the same weights, resumed or not.

    Every `checkpoint_every` steps the run is saved to `out`, and `on_checkpoint(steps, model)`
    is called. If `out` will not take the finished model, `circuits.files.NotSaved` carries it.

    With `keep_every`, the model at step 0, after every so many steps and at the end is also kept,
    in `out/checkpoint-N`, for `track`. Such a series is of one attempt.

    >>> recipe = models.Recipe(steps=20, attempts=1)
    >>> train(models.UniqueCount(3, 4), recipe=recipe).steps
    20
    """
    require_range(0, 2**63 - 1, seed=seed)
    require_range(1, 10**9, checkpoint_every=checkpoint_every)
    recipe = recipe or dataclasses.replace(default_recipe(task), **one_attempt(keep_every))
    if keep_every is not None:
        require_range(1, 10**9, keep_every=keep_every)
        if out is None or recipe.attempts > 1:
            raise CircuitsError("A series of checkpoints takes an output folder, and attempts=1.")
    architecture = architecture or default_architecture(task)
    check_device(device)
    record = {"seed": seed, "recipe": dataclasses.asdict(recipe)}
    settings = {"task": describe(task), "architecture": describe(architecture), **record}
    folder = None if out is None else RunFolder(as_path(out), settings)
    record = {**(about or {}), **record}
    model = architecture.build()
    check_fit(model, task, "Cannot train")
    job = _Job(task, architecture, recipe, seed, move(model, device))

    with folder.claim(resume) if folder else nullcontext() as state, torch.enable_grad():
        if state is not None:
            job.restore(state, f"{out}/{STATE}")
        elif folder and keep_every:
            folder.save_progress(model, task, record | {"steps": 0}, None)
            folder.keep(model, task, record, 0)
        for steps in job.advance():
            if folder and keep_every and (steps % keep_every == 0 or steps == recipe.steps):
                folder.keep(model, task, record, steps, finished=steps == recipe.steps)
            if steps % checkpoint_every == 0:
                if folder:
                    folder.save_progress(model, task, record | {"steps": steps}, job.state())
                if on_checkpoint:
                    on_checkpoint(steps, model)
        job.stepper.release()
        done = assess(model, job.draws, job.steps)
        if folder:
            outcome = {"steps": done.steps, "accuracy": done.accuracy, "method": done.method}
            folder.save_final(model, task, {**record, **outcome, **done.scores}, done)
    return done


def one_attempt(keep_every: int | None) -> dict[str, int]:
    """The recipe's default where a series is kept, which a second attempt would start again."""
    return {} if keep_every is None else {"attempts": 1}


def assess(model: Model, draws: Draws, steps: int) -> Trained:
    """A trained model's scores on held-out inputs."""
    out = _evaluate(model, draws.held_out())
    scores = {"mse": metrics.mse(out)} if out.data.real_valued else {}
    return Trained(model, out.accuracy, steps, out.method, scores | draws.task.baselines(out.data))


def _evaluate(model: Model, data: Data) -> Result:
    fitting = Footprint.of(model).inputs_at_once(data.tokens.shape[1])
    return run(model, data, batch_size=fitting if fitting < _EVALUATED_AT_ONCE else None)


class _Job:
    """Where a run stands. `steps` counts over all attempts, and every draw is keyed by it."""

    def __init__(
        self, task: Task, architecture: Architecture, recipe: Recipe, seed: int, model: Model
    ) -> None:
        self.draws, self.architecture, self.recipe = Draws(task, recipe, seed), architecture, recipe
        self.stepper = Stepper(model, recipe)
        self.stepper.inputs_at_once(task.sample(1))  # Refuses inputs that are too long.
        # On the first weights, so that a resumed run takes the same evaluator and rounds alike.
        self._initialise(0)
        _ = self.stepper.arrangement
        self.steps, self.best, self.best_accuracy = 0, self.stepper.flat.clone(), -1.0
        self.plateau = Plateau()

    def _initialise(self, attempt: int) -> None:
        fresh = self.draws.model(self.architecture, attempt)
        self.stepper.flat.copy_(Stepper(fresh, self.recipe).flat)

    def advance(self) -> Iterator[int]:
        """Take the remaining steps, yielding their count after each; end on the best weights."""
        recipe, stepper = self.recipe, self.stepper
        for attempt in range(max(0, self.steps - 1) // recipe.steps, recipe.attempts):
            if self.steps == attempt * recipe.steps:
                self._initialise(attempt)
                stepper.optimiser.state.clear()
                self.plateau = Plateau()
            yield from self._attempt(attempt)
            if recipe.attempts == 1:
                return
            accuracy = _evaluate(stepper.model, self.draws.held_out(for_selection=True)).accuracy
            if accuracy > self.best_accuracy:
                self.best, self.best_accuracy = stepper.flat.clone(), accuracy
            if accuracy >= recipe.target:
                break
        stepper.flat.copy_(self.best)

    def _attempt(self, attempt: int) -> Iterator[int]:
        recipe, device = self.recipe, self.stepper.flat.device
        first, epoch = self.steps - attempt * recipe.steps, recipe.fixed_batches
        label = "train" if attempt == 0 else f"train, attempt {attempt + 1}"
        with progress(label, recipe.steps, initial=first, unit=" steps") as bar:
            for step, batch in enumerate(self.draws.batches(attempt, first), first):
                batch = batch if device.type == "cpu" else batch.to(device)
                try:
                    loss = self.stepper.step(batch, recipe.rate(step) * self.plateau.factor)
                except CircuitsError as error:
                    raise CircuitsError(
                        f"{error} at step {step + 1:,}. Any earlier checkpoint is kept. "
                        "Lower the learning rate."
                    ) from None
                if epoch:
                    self.plateau.record(loss, (step + 1) % epoch == 0, recipe.learning_rate)
                self.steps += 1
                bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
                bar.update()
                yield self.steps

    def state(self) -> dict[str, Tensor]:
        plateau = dataclasses.astuple(self.plateau) if self.recipe.fixed_batches else ()
        where = torch.tensor([self.steps, self.best_accuracy, *plateau], dtype=torch.float64)
        return self.stepper.state() | {"best": self.best, "progress": where}

    def restore(self, state: Mapping[str, Tensor], where: str) -> None:
        shapes = dict.fromkeys(("weights", "exp_avg", "exp_avg_sq", "best"), self.best.shape)
        check_tensors(
            state, shapes | {"step": [], "progress": [6 if self.recipe.fixed_batches else 2]}, where
        )
        self.stepper.restore(state)
        self.best, self.best_accuracy = state["best"], float(state["progress"][1])
        self.steps = int(state["progress"][0])
        self.plateau = Plateau(*state["progress"][2:].tolist())
