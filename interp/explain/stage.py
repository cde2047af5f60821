"""A stage of an explanation: when it applies, what it is given, and what it adds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from circuits.model import Adapter, Model
from circuits.plot import Flow
from models import Mixer, Task
from models.tasks.numeric import NumericTask


@dataclass(frozen=True)
class Experiment:
    """A model, its task, and how many inputs each test may draw with which seed.

    The search for a program may take `minutes`.
    """

    model: Model
    task: Task
    n: int
    seed: int
    minutes: float | int = 0
    found: dict[str, Any] = field(default_factory=dict)
    """What earlier stages found, for later ones, under the names of their JSON keys."""

    @cached_property
    def forward_work(self) -> int:
        """Parameters in use × positions, for the task's longest input."""
        return Adapter(self.model).work(self.task.n_positions)

    def affordable(self, work: float, least: int, most: int) -> int:
        """How many forward passes that much work buys; `most` wins if the limits cross."""
        return min(most, max(least, int(work / self.forward_work)))


@dataclass(frozen=True)
class Contribution:
    """What a stage adds to a report: JSON keys, sentences, sections and arrows.

    The report opens with every stage's `mechanism`, which says how the model works. The `findings`
    follow, and say how much that explains and what it does not. A stage that has a `summary` of
    the whole model goes before all that, with its `diagram`.
    """

    results: dict[str, Any] = field(default_factory=dict)
    findings: list[str] = field(default_factory=list)
    sections: list[dict[str, Any]] = field(default_factory=list)
    mechanism: list[str] = field(default_factory=list)
    flows: list[Flow] = field(default_factory=list)
    summary: list[dict[str, Any]] = field(default_factory=list)
    diagram: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Stage:
    """`passes` is about how many inputs `run` puts through the model, for the time estimate."""

    run: Callable[[Experiment], Contribution]
    applies: Callable[[Experiment], bool]
    passes: Callable[[Experiment], int] = lambda experiment: experiment.n


def on_numbers(experiment: Experiment) -> bool:
    """Whether inputs and answers are real numbers."""
    return isinstance(experiment.task, NumericTask)


def on_symbols(experiment: Experiment) -> bool:
    """Whether inputs are words of symbols."""
    return not on_numbers(experiment)


def on_mixer(experiment: Experiment) -> bool:
    """Whether the model is one of the histogram paper's token mixers."""
    return isinstance(getattr(experiment.model, "architecture", None), Mixer)


def on_transformer(experiment: Experiment) -> bool:
    """Whether heads read symbols and write to a residual stream."""
    return on_symbols(experiment) and not on_mixer(experiment)
