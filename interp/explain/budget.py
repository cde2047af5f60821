"""How large a model may be, and how many inputs and paths its heads are tested on.

Paths grow with the square of the heads, and each costs a forward pass. Work is counted as in
`Experiment.forward_work`; one core does about 4e9 of it in a second.
"""

from collections.abc import Mapping

from circuits import CircuitsError, Data, heads, wiring
from circuits.graph.nodes import parts
from circuits.model import Adapter, Model, sites
from interp.explain.stage import Experiment
from models import Task
from models.tasks.file import FileTask

MAX_HEADS, MAX_WORK, MAX_LOGITS = 128, 200_000_000, 2**26
_CIRCUIT_WORK, _PATH_WORK, _RULE_WORK = 6e9, 1e10, 2e10
_MLP_WORK = 3e10
_FEWEST_INPUTS, _FEWEST_PATHS = 100, 48
_FEWEST_ANSWERS, _FEWEST_LONG_INPUTS = 300, 24  # where an input has many answers
DETAILED_MLPS = 4
_PASSES_PER_MLP, _PASSES_FOR_WAVES = 10, 4
_PASSES_PER_PATCH = 3  # the input, its source, and the patched run
_PASSES_PER_HEAD = 3  # recording its attention, scoring rules, and forcing the best


def check_size(model: Model, positions: int) -> None:
    """Refuse a model that is too large for inputs of this length."""
    work, n_heads = Adapter(model).work(positions), len(heads(model))
    if not n_heads:
        raise CircuitsError("This model has no attention heads, so there is nothing to explain.")
    if n_heads > MAX_HEADS or work > MAX_WORK:
        raise CircuitsError(
            f"explain takes up to {MAX_HEADS} heads and {MAX_WORK:,} parameters × positions; this "
            f"model has {n_heads} and {work:,}. Use circuits directly."
        )


def check_data(model: Model, rows: Data, n: int = _FEWEST_INPUTS) -> None:
    """Refuse now what `check_size` or `inputs` would, once the model had answered these rows."""
    check_size(model, rows.longest)
    positions = rows.longest if rows.per_position else 1
    _within_room(min(n, len(rows)), Adapter(model).n_outputs, positions)


def inputs(task: Task, n: int) -> int:
    """How many inputs a test may draw: up to `n`, and no more than leave room for their logits."""
    n = min(n, len(task.rows)) if isinstance(task, FileTask) else n
    return _within_room(n, task.sizes[1], task.n_positions if task.sample(1).per_position else 1)


def _within_room(n: int, outputs: int, positions: int) -> int:
    if (room := MAX_LOGITS // (outputs * positions)) < min(n, _FEWEST_INPUTS):
        raise CircuitsError(
            f"explain holds up to {MAX_LOGITS:,} logits at once, and with {outputs:,} outputs at "
            f"{positions:,} positions that is only {room:,} inputs. Give shorter inputs, or "
            "answers at one position of each."
        )
    return min(n, room)


def samples(experiment: Experiment, n: int) -> tuple[Data, Data]:
    """Inputs to test, and others to take activations from, which have the longest of all."""
    data, other = with_sources(experiment, n)
    return (other, data) if data.longest > other.longest else (data, other)


def with_sources(experiment: Experiment, n: int) -> tuple[Data, Data]:
    """Two independent samples, which may share inputs; or the two halves of a file."""
    task, seed = experiment.task, experiment.seed
    if isinstance(task, FileTask):
        return task.two_samples(n, seed)
    return task.sample(n, seed), task.sample(n, seed + 1)


def circuit_inputs(experiment: Experiment) -> int:
    """The inputs on which each head and path is patched."""
    between_heads = wiring.paths_among(heads(experiment.model), whole=False)
    work = _CIRCUIT_WORK / max(1, len(between_heads))
    work = min(work, _PATH_WORK * 2 / _paths(experiment))
    return max(_fewest(experiment), experiment.affordable(work, 1, most=min(experiment.n, 1000)))


def traced_heads(experiment: Experiment, importance: Mapping[str, float]) -> list[str]:
    """As many of the most important heads and MLPs as leave few enough paths among them."""
    ranked = sorted(importance, key=lambda head: -importance[head])
    chosen: list[str] = []
    for head in ranked:
        if _paths_among([*chosen, head]) <= _paths(experiment) or len(chosen) < 2:
            chosen.append(head)
        else:
            break
    return [head for head in importance if head in chosen]


def circuit_passes(experiment: Experiment) -> int:
    """Forward passes for the importance of parts and paths."""
    patches = len(parts(experiment.model)) + _paths(experiment)
    return _PASSES_PER_PATCH * patches * circuit_inputs(experiment)


def mlp_inputs(experiment: Experiment) -> int:
    """The inputs on which neurons are ranked and tested, and frequencies too."""
    work = _MLP_WORK / (_PASSES_PER_MLP * max(1, _detailed(experiment)))
    return max(_fewest(experiment), experiment.affordable(work, 1, most=min(experiment.n, 1000)))


def mlp_passes(experiment: Experiment) -> int:
    """Forward passes for the neurons of the MLPs that may matter."""
    return _PASSES_PER_MLP * _detailed(experiment) * mlp_inputs(experiment)


def embedding_passes(experiment: Experiment) -> int:
    """Forward passes for testing frequencies."""
    return _PASSES_FOR_WAVES * mlp_inputs(experiment)


def rule_inputs(experiment: Experiment) -> int:
    """The inputs on which each head's rules are fitted."""
    work = _RULE_WORK / (_PASSES_PER_HEAD * len(heads(experiment.model)))
    return experiment.affordable(work, least=500, most=min(experiment.n, 2000))


def rule_passes(experiment: Experiment) -> int:
    """Forward passes for fitting and forcing rules."""
    return _PASSES_PER_HEAD * len(heads(experiment.model)) * rule_inputs(experiment)


def _paths(experiment: Experiment) -> int:
    every = _paths_among(parts(experiment.model))
    return experiment.affordable(_PATH_WORK / _FEWEST_INPUTS, least=_FEWEST_PATHS, most=every)


def _paths_among(names: list[str]) -> int:
    return len(wiring.paths_among(names))


def _detailed(experiment: Experiment) -> int:
    return min(DETAILED_MLPS, len(sites.mlps(experiment.model)))


def _fewest(experiment: Experiment) -> int:
    answers = experiment.task.sample(_FEWEST_LONG_INPUTS, experiment.seed).answer_positions
    inputs = _FEWEST_ANSWERS * len(answers) // max(1, int(answers.sum()))
    return min(experiment.n, _FEWEST_INPUTS, max(_FEWEST_LONG_INPUTS, inputs))
