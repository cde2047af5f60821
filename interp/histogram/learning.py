"""How a mixer learns: letter by letter or all at once, abruptly or gradually."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

import models
from circuits import CircuitsError, Data, Table, run
from circuits.model import Model
from models import Mixer, Recipe
from models.training import Trained

MIDWAY = 0.4, 0.8  # accuracies a quarter and three quarters of the way from guessing 1 to perfect
STAIRCASE = 0.25  # the largest share of the letters that are midway at once, in a staircase
APPEARS = 0.5  # the least gain in R² that counts as a direction appearing
ABRUPT = 0.5  # the least `abruptness` of an abrupt rise: it takes no longer than the wait for it
_SPACING = 1.1  # Each measured step is this many times the last.


@dataclass(frozen=True, repr=False)
class Trace:
    """A training run, measured at steps that lie 10% apart. Each table has a column for a step.

    `letters` has each letter's accuracy. In `progress`, `direction` is the share of the count's
    variance that one direction of the mixer's output explains, and `clock` is the sum of the
    learning rates so far, by which a warm-up does not look like a wait.
    """

    trained: Trained
    letters: Table
    progress: Table


def trace(architecture: Mixer, recipe: Recipe, seed: int = 0, n: int = 4000) -> Trace:
    """Train the same model as `models.train` does, and measure it on `n` words as it learns.

    >>> recipe = models.Recipe(steps=3, attempts=1)
    >>> trace(models.Mixer("lin", 8, 8, 4, 4), recipe, n=100).letters.frame.shape
    (4, 3)
    """
    if not isinstance(architecture, Mixer):
        raise CircuitsError(f"A trace is of a Mixer, not a {type(architecture).__name__}.")
    if recipe.attempts > 1 or recipe.fixed_batches:
        raise CircuitsError("A trace follows one schedule. Use attempts=1 and no fixed_batches.")
    task = architecture.task
    data = task.sample(n)
    if missing := [s for s in task.vocab.symbols if not data.holds([s]).any()]:
        raise CircuitsError(f"None of the {n:,} words holds {missing[0]}. Raise n.")
    powers = _SPACING ** np.arange(np.log(recipe.steps) / np.log(_SPACING))
    steps = sorted({*powers.round().astype(int).tolist(), recipe.steps})
    letters, fits = list[Tensor](), list[float]()

    def measure(step: int, model: Model) -> None:
        if step == steps[len(fits)]:
            letters.append(letter_accuracy(model, data))
            fits.append(direction_fit(model, data[: max(2, n // 4)]))

    trained = models.train(
        task, None, seed, recipe, architecture, checkpoint_every=1, on_checkpoint=measure
    )
    clock = list(accumulate(map(recipe.rate, range(recipe.steps))))
    progress = [fits, [clock[step - 1] for step in steps]]
    columns, method = ("step", [*map(str, steps)]), data.method | {"training seed": seed}
    by_letter = ("letter", task.vocab.symbols)
    return Trace(
        trained,
        Table.of("Accuracy by letter", torch.stack(letters, 1), by_letter, columns, method),
        Table.of("Progress", progress, ("", ["direction", "clock"]), columns, method),
    )


def letter_accuracy(model: Model, data: Data) -> Float[Tensor, " letter"]:
    """The accuracy at the positions that hold each letter."""
    right = (run(model, data).logits.argmax(-1) == data.truth)[data.answered]
    letters, size = data.tokens[data.answered], len(data.names.symbols)
    return letters[right].bincount(minlength=size) / letters.bincount(minlength=size)


def direction_fit(model: Model, data: Data) -> float:
    """R² of the count from the last MLP's input, fitted on half of the words, tested on the rest.

    The fit is linear and the same for all letters, so an inventory scores little.
    """
    site = f"L{model.cfg.n_layers - 1}.resid_mid"
    stream = run(model, data, read=[site]).activations[site][data.answered].double().cpu()
    counts = data.truth[data.answered].double().cpu()
    (x, x_test), (y, y_test) = stream.chunk(2), counts.chunk(2)
    centre = x.mean(0)
    # The embeddings span fewer dimensions than the stream has; the rest hold rounding errors.
    inverse = torch.linalg.pinv((x - centre).T @ (x - centre), rtol=1e-10, hermitian=True)
    direction = inverse @ (x - centre).T @ (y - y.mean())
    errors = (x_test - centre) @ direction + y.mean() - y_test
    return float(1 - errors.square().mean() / y_test.var(correction=0))


def midway(letters: Table) -> float:
    """The share of letters at 40% to 80% accuracy, over the steps at which their mean is there.

    It is 1 if all letters rise together, and near 0 if each waits and then rises alone.

    >>> steps, rows = ("step", ["1", "2", "3"]), ("letter", "AB")
    >>> midway(Table.of("In turn", [[0.2, 1, 1], [0.2, 0.2, 1]], rows, steps, {}))
    0.0
    """
    low, high = MIDWAY
    rising = letters.frame.loc[:, letters.frame.mean().between(low, high)]
    if rising.empty:
        raise CircuitsError(
            f"The mean accuracy is never measured between {low:.0%} and {high:.0%}, so there is "
            "no rise to judge. Train for longer."
        )
    return float(((rising >= low) & (rising <= high)).to_numpy().mean())


def abruptness(progress: Table) -> float:
    """The clock when the direction has made 10% of its rise, over the clock at 90%.

    A jump gives 1, a steady rise 1/9, and a direction that gains less than 0.5 in R² gives 0.

    >>> rows, steps = ("", ["direction", "clock"]), ("step", ["1", "2", "3"])
    >>> round(abruptness(Table.of("A late rise", [[0, 0, 1], [0, 9, 10]], rows, steps, {})), 2)
    0.92
    """
    fit, clock = progress.frame.loc[["direction", "clock"]].to_numpy()
    gain = fit[-1] - fit[0]
    if gain < APPEARS:
        return 0.0

    def reaches(share: float) -> float:
        level = fit[0] + share * gain
        after = int(np.argmax(fit >= level))
        around = slice(after - 1, after + 1)
        return float(np.interp(level, fit[around], clock[around]))

    return reaches(0.1) / reaches(0.9)
