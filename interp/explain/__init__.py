"""From weights to a tested explanation."""

import timeit
from collections.abc import Mapping, Sequence
from typing import Any

from circuits import CircuitsError, heads, run
from circuits.model import Model
from circuits.progress import announce
from circuits.table import percent
from interp.explain import (
    behaviour,
    circuit,
    diagram,
    edges,
    embeddings,
    groups,
    histogram,
    mechanisms,
    mlps,
    numeric,
    overview,
    routes,
)
from interp.explain.stage import Experiment, Stage
from interp.report import Report, fingerprint
from interp.report.wording import caveats
from models import Task, count_parameters
from models.checkpoint import check_fit, describe
from models.tasks.file import FileTask

__all__ = ["explain"]

MAX_HEADS, MAX_WORK = 128, 200_000_000
_TIMED_WORK = 2e8  # as in Experiment.forward_work
_FEWEST_INPUTS = 20  # distinct ones, to state a mechanism
_WORKS = 0.9
_STAGES = (
    behaviour.ACCURACY,
    groups.GROUPS,
    behaviour.MISTAKES,
    histogram.COUNTING,
    histogram.MIXTURES,
    circuit.CIRCUIT,
    mechanisms.EACH_HEAD,
    routes.ROUTES,
    edges.EDGES,
    overview.ATTENTION_SUMMARY,
    mlps.MLPS,
    embeddings.EMBEDDING,
    behaviour.EXAMPLES,
    numeric.GENERALISATION,
)


def explain(
    model: Model,
    task: Task,
    name: str = "a model",
    n: int = 10_000,
    seed: int = 0,
    about: Mapping[str, Any] | None = None,
) -> Report:
    """Run every analysis that applies, on up to `n` inputs. `about` is the checkpoint's record.

    >>> model, task = models.planted({"L1H0": "a", "L1H1": "bc"}, models.UniqueCount(3, 3), 2)
    >>> explain(model, task, n=500)["partition"]
    {'L1H0': ['a'], 'L1H1': ['b', 'c']}
    """
    check_fit(model, task, "Cannot explain")
    inputs = min(n, len(task.rows)) if isinstance(task, FileTask) else n
    experiment, n_heads = Experiment(model, task, inputs, seed), len(heads(model))
    if n_heads > MAX_HEADS or experiment.forward_work > MAX_WORK:
        raise CircuitsError(
            f"explain takes up to {MAX_HEADS} heads and {MAX_WORK:,} parameters × positions; this "
            f"model has {n_heads} and {experiment.forward_work:,}. Use circuits directly."
        )
    stages = [stage for stage in _STAGES if stage.applies(experiment)]
    _announce(experiment, stages)
    parts = [stage.run(experiment) for stage in stages]
    name = name.removeprefix("bundled:")
    results: dict[str, Any] = {"model": name, "task": describe(task)}
    results["parameters"] = count_parameters(model)
    results |= {"partition": {}, "unassigned": []}
    for part in parts:
        results |= part.results
    mechanism = [sentence for part in parts for sentence in part.mechanism]
    findings = [sentence for part in parts for sentence in part.findings]
    if isinstance(task, FileTask) and task.n_distinct < _FEWEST_INPUTS:
        mechanism = []
        findings.insert(
            0,
            f"{task.name} has only {task.n_distinct} distinct inputs, so no mechanism is stated: "
            "the rules and paths below may fit by chance. Give a few hundred inputs.",
        )
    notes = caveats(about or {})
    if mechanism and (right := results.get("input_accuracy", 1)) < _WORKS:
        notes.append(
            f"This model is right on only {percent(right, 0)} of inputs, so what follows "
            "describes what it does, and not a way to solve the task."
        )
    if not task.sample(1).real_valued:
        findings.append("For the algorithm as a program that runs, use `interp decompile`.")
    sections = [section for part in parts for section in part.sections]
    return Report.of(
        f"Explanation of {name}",
        subject(model, n, seed, task),
        results | {"mechanism": mechanism},
        [*notes, *mechanism, *findings],
        [*diagram.circuit_diagram(experiment, parts), *sections],
    )


def _announce(experiment: Experiment, stages: Sequence[Stage]) -> None:
    """Time the model on a few inputs, and say how long the stages take if that is long."""
    data = experiment.task.sample(experiment.affordable(_TIMED_WORK, least=2, most=1000))
    # The best of three, since the first call also sets things up.
    once = min(timeit.repeat(lambda: run(experiment.model, data), repeat=3, number=1))
    seconds = once / len(data) * sum(stage.passes(experiment) for stage in stages)
    announce("Explaining", seconds)


def subject(model: Model, n: int, seed: int, task: Task | None = None) -> dict[str, Any]:
    file = {"data": task.digest} if isinstance(task, FileTask) else {}
    return {"command": "explain", "weights": fingerprint(model), "n": n, "seed": seed, **file}
