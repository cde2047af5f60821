"""From weights to a tested explanation."""

import timeit
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from circuits import CircuitsError, run
from circuits.data import Inputs
from circuits.model import Model
from circuits.runtime.choices import EXPLAIN_MINUTES, check_minutes
from circuits.runtime.progress import announce
from circuits.table import percent
from interp.decompile.standing import ESTABLISHED
from interp.explain import (
    behaviour,
    budget,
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
    program,
    routes,
)
from interp.explain.stage import Contribution, Experiment, Stage
from interp.report import Report, fingerprint
from interp.report.document import Block, group
from interp.report.folder import inputs_subject
from interp.report.render import sentence
from interp.report.wording import caveats, model_name
from models import Task, count_parameters
from models.checkpoint import check_fit, describe
from models.datafile import as_task
from models.tasks.file import FileTask

__all__ = ["explain"]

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
    program.PROGRAM,
    overview.ATTENTION_SUMMARY,
    mlps.MLPS,
    embeddings.EMBEDDING,
    behaviour.EXAMPLES,
    numeric.GENERALISATION,
)


def explain(
    model: Model,
    task: Task | Inputs,
    name: str = "a model",
    n: int = 10_000,
    seed: int = 0,
    about: Mapping[str, Any] | None = None,
    minutes: float | int = EXPLAIN_MINUTES,
) -> Report:
    """Run every analysis that applies, on up to `n` inputs. `about` is the checkpoint's record.

    `Data` or bare tokens may take the task's place. Without answers, the model's own stand in.
    The search for a program takes at most `minutes` besides; with 0 there is none.

    >>> model, task = models.planted({"L1H0": "a", "L1H1": "bc"}, models.UniqueCount(3, 3), 2)
    >>> explain(model, task, n=500, minutes=0)["partition"]
    {'L1H0': ['a'], 'L1H1': ['b', 'c']}
    """
    check_minutes(minutes, optional=True)
    name = model_name(name)
    task = as_task(model, task, partial(budget.check_data, model, n=n))
    budget.check_size(model, task.n_positions)
    check_fit(model, task, "Cannot explain")
    if isinstance(task, FileTask) and task.rows.real_valued:
        raise CircuitsError(
            "explain tests whether answers change, and these are real numbers. Give classes as "
            "answers, or measure a loss with circuits.run and circuits.metrics."
        )
    experiment = Experiment(model, task, budget.inputs(task, n), seed, minutes)
    stages = [stage for stage in _STAGES if stage.applies(experiment)]
    _announce(experiment, stages)
    parts = [stage.run(experiment) for stage in stages]
    results: dict[str, Any] = {"model": name, "task": describe(task)}
    # A model that its user froze for analysis has no trainable ones.
    results["parameters"] = count_parameters(model) or sum(w.numel() for w in model.parameters())
    results |= {"partition": {}, "unassigned": [], **program.NO_PROGRAM}
    for part in parts:
        results |= part.results
    mechanism = [sentence for part in parts for sentence in part.mechanism]
    findings = [sentence for part in parts for sentence in part.findings]
    leading = next((part for part in parts if part.summary), Contribution())
    if isinstance(task, FileTask) and task.n_distinct < _FEWEST_INPUTS:
        mechanism, leading = [], Contribution()
        findings.insert(
            0,
            f"{task.title} has only {task.n_distinct} distinct inputs, so no mechanism is stated: "
            "the rules and paths below may fit by chance. Give a few hundred inputs.",
        )
    notes = caveats(about or {})
    if (mechanism or leading.summary) and (right := results.get("input_accuracy", 1)) < _WORKS:
        notes.append(
            f"This model is right on only {percent(right, 0)} of inputs, so what follows "
            "describes what it does, and not a way to solve the task."
        )
    if not task.sample(1).real_valued:
        in_memory = isinstance(task, FileTask) and not task.file
        how = "interp.decompile.decompile(model, data)" if in_memory else "interp decompile"
        findings.append(f"For a longer search, and the program as a file that runs, use `{how}`.")
    summary, opening = [], [*notes, *mechanism]
    if leading.summary:
        summary = [group("", *notes), *leading.summary, group("Part by part", *mechanism)]
        said = [one for part in leading.summary for one in part["statements"]]
        established = [one for one in said if one["tag"] == ESTABLISHED]
        mechanism, opening = [*map(sentence, established), *mechanism], []
    return Report.of(
        f"Explanation of {name}",
        subject(model, n, seed, task),
        results | {"mechanism": mechanism},
        [*opening, *findings],
        _sections(experiment, parts, leading),
        summary,
    )


def _sections(
    experiment: Experiment, parts: Sequence[Contribution], leading: Contribution
) -> list[Block]:
    """The first is a diagram, which stands beside the opening: the program's, if it has one."""
    of_parts = diagram.circuit_diagram(experiment, parts)
    first, later = (leading.diagram, of_parts) if leading.diagram else (of_parts, [])
    others = [section for part in parts if part is not leading for section in part.sections]
    return [*first, *leading.sections, *later, *others]


def _announce(experiment: Experiment, stages: Sequence[Stage]) -> None:
    """Time the model on a few inputs, and say how long the stages take if that is long."""
    data = experiment.task.sample(experiment.affordable(_TIMED_WORK, least=2, most=1000))
    # The best of three, since the first call also sets things up.
    once = min(timeit.repeat(lambda: run(experiment.model, data), repeat=3, number=1))
    seconds = once / len(data) * sum(stage.passes(experiment) for stage in stages)
    announce("Explaining", seconds)


def subject(model: Model, n: int, seed: int, task: Task) -> dict[str, Any]:
    inputs = inputs_subject(task)
    return {"command": "explain", "weights": fingerprint(model), "n": n, "seed": seed, **inputs}
