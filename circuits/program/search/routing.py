"""Complete a sum's routes. Edges that carry each term may not be all that a head needs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

from circuits.language.edge import PORTS, Edge
from circuits.language.program import Program
from circuits.language.tree import substitute
from circuits.language.variables import Variable
from circuits.program import forcing, used
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import turn
from circuits.program.search.settings import SearchSettings

Test = Callable[[Program], Hypothesis]


def completed(
    program: Program, test: Test, needed: Sequence[str], settings: SearchSettings
) -> Program:
    """Edges join one at a time, the most useful first, while the routes alone lose answers."""
    for name in [line.name for line in test(program).lines if line.routed]:
        for _ in range(settings.added_edges):
            line, kept = test(program).line(name), _kept(test(program), name)
            if kept >= settings.good_routes:
                break
            senders = [part for part in needed if turn(part) < turn(f"{line.heads[0]}.q")]
            receivers = [f"{head}.{port}" for head, port in product(line.heads, PORTS)]
            edges = [Edge(*ends) for ends in product(senders, ("symbols", "answer"), receivers)]
            gains = {
                edge: _kept(test(_added(program, line.routed[0], edge)), name) - kept
                for edge in edges
            }
            if not gains or gains[best := max(gains, key=gains.__getitem__)] <= 0:
                break
            if (wider := _with_its_term(program, test, name, best)) is None:
                break
            program = wider
    return program


def _kept(hypothesis: Hypothesis, name: str) -> float:
    heads, sample = hypothesis.line(name).heads, hypothesis.sample
    edits = [edit for head in heads for edit in forcing.head_inputs(hypothesis, head)]
    return sample.agreement(sample.answer(edits))


def _added(program: Program, term: Variable, edge: Edge) -> Program:
    return substitute(program, {term: replace(term, route=(*term.route, edge))})


def _with_its_term(program: Program, test: Test, name: str, edge: Edge) -> Program | None:
    """The program with the edge in the route that it serves best, if it serves one."""
    scores = {}
    for index, term in enumerate(test(program).line(name).routed):
        hypothesis = test(wider := _added(program, term, edge))
        scored, idle = used.by_route(hypothesis, hypothesis.line(name).routed[index])
        if not idle and scored.outcome(name, "used", "").passed:
            scores[wider] = scored.score or 0.0
    return max(scores, key=scores.__getitem__, default=None)
