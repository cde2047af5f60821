"""How many inputs and paths a large model's heads are tested on.

Paths grow with the square of the heads, and each costs a forward pass. Work is counted as in
`Experiment.forward_work`; one core does about 4e9 of it in a second.
"""

from collections.abc import Mapping
from itertools import combinations

from circuits import heads, wiring
from circuits.sites import parse_head
from interp.explain.stage import Experiment

_CIRCUIT_WORK, _PATH_WORK, _RULE_WORK = 6e9, 1e10, 2e10
_FEWEST_INPUTS, _FEWEST_PATHS = 100, 48
_PASSES_PER_PATCH = 3  # the input, its source, and the patched run
_PASSES_PER_HEAD = 3  # recording its attention, scoring rules, and forcing the best


def circuit_inputs(experiment: Experiment) -> int:
    """The inputs on which each head and path is patched."""
    work = _CIRCUIT_WORK / max(1, wiring.count_edges(experiment.model))
    return max(_FEWEST_INPUTS, experiment.affordable(work, 1, most=min(experiment.n, 1000)))


def traced_heads(experiment: Experiment, importance: Mapping[str, float]) -> list[str]:
    """As many of the most important heads as leave few enough paths among them."""
    ranked = sorted(importance, key=lambda head: -importance[head])
    chosen: list[str] = []
    for head in ranked:
        if _paths_among([*chosen, head]) <= _paths(experiment) or not _paths_among(chosen):
            chosen.append(head)
        else:
            break
    return [head for head in importance if head in chosen]


def circuit_passes(experiment: Experiment) -> int:
    """Forward passes for the importance of heads and paths."""
    patches = len(heads(experiment.model)) + _paths(experiment)
    return _PASSES_PER_PATCH * patches * circuit_inputs(experiment)


def rule_inputs(experiment: Experiment) -> int:
    """The inputs on which each head's rules are fitted."""
    work = _RULE_WORK / (_PASSES_PER_HEAD * len(heads(experiment.model)))
    return experiment.affordable(work, least=500, most=min(experiment.n, 2000))


def rule_passes(experiment: Experiment) -> int:
    """Forward passes for fitting and forcing rules."""
    return _PASSES_PER_HEAD * len(heads(experiment.model)) * rule_inputs(experiment)


def _paths(experiment: Experiment) -> int:
    every = wiring.count_edges(experiment.model)
    return experiment.affordable(_PATH_WORK / _FEWEST_INPUTS, least=_FEWEST_PATHS, most=every)


def _paths_among(names: list[str]) -> int:
    layers = [parse_head(name)[0] for name in names]
    return 3 * sum(one != other for one, other in combinations(layers, 2))
