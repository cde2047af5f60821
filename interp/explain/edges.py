"""Few edges that keep the model's answers, when all the others are cut at once."""

from circuits import CircuitsError, Pairs, graph
from circuits.graph.judging import judged
from circuits.graph.trials import Trials
from interp.circuit import attention, inputs, sections, sentences
from interp.explain.stage import Contribution, Experiment, Stage, on_transformer
from interp.report import section, table

_TITLE = "A circuit of edges"
_WORK, _FEWEST, _MOST = 6e9, 40, 160  # as in Experiment.forward_work; pairs
_MOST_EXACT, _EXACT_PASSES, _GRADIENT_PASSES = 120, 6, 40
_HOW = (
    "Here all other edges are cut at once: each carries what its sender gives on another input of "
    "the same length. So an edge that carries only the position, or a constant, is not needed. "
    "`interp circuit` searches harder, for a size of your choice."
)


def edges(case: Experiment) -> Contribution:
    try:
        pairs = Pairs.resampled(case.model, case.task.sample(_inputs(case), case.seed), case.seed)
        searched, held = inputs.held_out(case.model, pairs, 0.4, case.seed)
        method = _method(case, Trials(case.model, searched))
        found = graph.search(case.model, searched, method=method, seed=case.seed)
        trials = Trials(case.model, held)
        judgement = judged(trials, found.circuit, False, case.seed)
    except CircuitsError as error:
        return Contribution(sections=[section(_TITLE, f"Not searched. {error}")])
    if not found.circuit or judgement.table["empty", "KL"] == 0:
        return Contribution(sections=[section(_TITLE, "The paired inputs are answered alike.")])

    rules = {head: attention.accepted(its) for head, its in case.found.get("rules", {}).items()}
    closeness = sentences.closeness(judgement.table, trials.retention(found.circuit.mask), held)
    overlap = inputs.overlap(case.model, searched, held)
    said = " ".join([f"On {len(held):,} other pairs, {closeness}", *overlap])
    blocks = sections.drawing(found, rules), table(judgement.table)
    listed = [edge.to_json() for edge in found.edges]
    return Contribution(
        {"edges": listed, "edges_kl": judgement.kl},
        sections=[section(_TITLE, f"{sentences.size(found, None)} {said}", _HOW, *blocks)],
    )


def _inputs(case: Experiment) -> int:
    return case.affordable(_WORK / _GRADIENT_PASSES, _FEWEST, min(max(case.n, _FEWEST), _MOST))


def _method(case: Experiment, trials: Trials) -> str:
    size = len(trials.graph)
    work = _EXACT_PASSES * size * len(trials.pairs) * case.forward_work
    if size <= _MOST_EXACT and work <= 2 * _WORK:
        return "exact"
    return "attribution"


EDGES = Stage(edges, on_transformer, passes=lambda case: _GRADIENT_PASSES * _inputs(case))
