"""From weights to a tested explanation."""

from collections.abc import Callable, Mapping
from typing import Any

from circuits import CircuitsError, heads
from interp.explain import behaviour, groups, histogram, mechanisms, numeric
from interp.explain.stage import Case, Part
from interp.report import Report, fingerprint
from models import Mixer, Task, UniqueCount, count_parameters
from models.checkpoint import check_fit, describe
from models.tasks.numeric import NumericTask

__all__ = ["explain"]

MAX_HEADS, MAX_WORK = 128, 100_000_000


def explain(
    model: Any,
    task: Task,
    name: str = "a model",
    n: int = 10_000,
    seed: int = 0,
    about: Mapping[str, Any] | None = None,
) -> Report:
    """Run every analysis that applies, on `n` inputs each. `about` is the checkpoint's record."""
    check_fit(model, task, "Cannot explain")
    parameters, n_heads = sum(w.numel() for w in model.parameters()), len(heads(model))
    if n_heads > MAX_HEADS or parameters * task.n_positions > MAX_WORK:
        raise CircuitsError(
            f"explain takes up to {MAX_HEADS} heads and {MAX_WORK:,} parameters × positions; this "
            f"model has {n_heads} and {parameters * task.n_positions:,}. Use circuits directly."
        )
    case = Case(model, task, n, seed)
    parts = [stage(case) for stage in _stages(case)]
    name = name.removeprefix("bundled:")
    results = {"model": name, "task": describe(task), "parameters": count_parameters(model)}
    results |= {"partition": {}, "unassigned": []}
    return Report.of(
        f"Explanation of {name}",
        subject(model, n, seed),
        results | {key: value for part in parts for key, value in part.results.items()},
        [*caveats(about or {}), *(sentence for part in parts for sentence in part.findings)],
        [section for part in parts for section in part.sections],
    )


def _stages(case: Case) -> list[Callable[[Case], Part]]:
    if isinstance(getattr(case.model, "architecture", None), Mixer):
        return [
            behaviour.accuracy,
            behaviour.mistakes,
            histogram.counting,
            histogram.mixtures,
            behaviour.examples,
        ]
    if isinstance(case.task, NumericTask):
        return [numeric.generalisation]
    partition = [groups.groups] if isinstance(case.task, UniqueCount) else []
    wiring = [mechanisms.circuit, mechanisms.each_head]
    return [behaviour.accuracy, *partition, behaviour.mistakes, *wiring, behaviour.examples]


def subject(model: Any, n: int, seed: int) -> dict[str, Any]:
    return {"command": "explain", "weights": fingerprint(model), "n": n, "seed": seed}


def caveats(about: Mapping[str, Any]) -> list[str]:
    """What a reader must know about a checkpoint before reading any number."""
    notes = [str(about["caveat"])] if "caveat" in about else []
    return notes + ["This checkpoint is from an unfinished training run."] * ("unfinished" in about)
