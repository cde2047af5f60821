"""How each symbol of a counter reaches the head that counts it."""

from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest

from circuits import CircuitsError, partition, patch, routes
from circuits.plot import Flow
from circuits.routes import Route
from circuits.table import number, percent, span
from interp.explain import routes_text
from interp.explain.groups import count_flows, counter, counts_symbols, label, some
from interp.explain.routes_text import Traced
from interp.explain.stage import Contribution, Experiment, Stage
from interp.report import section, table

EXPLAINS = 0.8  # A route with a lower score is listed, but is no part of the mechanism.
_WORK, _MOST_SYMBOLS = 1e9, 26  # as in Experiment.forward_work, for one symbol
_PASSES = 8  # for each input of a symbol
_METHOD = (
    "Every edge into a symbol's head is patched from twins that lack the symbol, and the least "
    "needed edges are dropped while the twin's answer is still given nearly as often. The score is "
    "how often it is given on fresh pairs to which the model gives two answers. A cosine is "
    "between a query's change and the query without it, with the head's other symbols absent. "
    "Attention is from the answer position, and its change is what the route alone makes."
)


def trace(case: Experiment) -> Contribution:
    counted = case.found["partition"].heads
    results: dict[str, object] = {"routes": {}, "route_scores": {}, "route_details": {}}
    if not counted:
        return Contribution(results)
    chosen = {symbol: counted[symbol] for symbol in _chosen(counted)}
    try:
        searched = routes.of_symbols(case.model, counter(case), chosen, _inputs(case), case.seed)
        found = {symbol: route for symbol, route in searched.items() if route.edges}
        traced = [_traced(case, symbol, route, counted) for symbol, route in found.items()]
    except CircuitsError as error:
        return Contribution(results, [f"The symbols' routes were not traced. {error}"])
    results = {
        "routes": {s: [edge.to_json() for edge in route.edges] for s, route in found.items()},
        "route_scores": {symbol: route.score for symbol, route in found.items()},
        "route_details": {symbol: route.to_json() for symbol, route in searched.items()},
    }
    good = [each for each in traced if each.route.score >= EXPLAINS]
    case.found["routes"] = {each.symbol: each.route for each in good}
    return Contribution(
        results,
        _findings(searched, [symbol for symbol in counted if symbol not in chosen]),
        [_section(case, traced)] if traced else [],
        routes_text.mechanism(good, case.found.get("rules", {})),
        _flows(good) + count_flows(case.found["partition"]) if good else [],
    )


def _chosen(counted: Mapping[str, Sequence[str]]) -> list[str]:
    """Of a large alphabet, some symbols of every head."""
    by_heads: dict[tuple[str, ...], list[str]] = {}
    for symbol, heads in counted.items():
        by_heads.setdefault(tuple(heads), []).append(symbol)
    in_turn = [s for s in chain.from_iterable(zip_longest(*by_heads.values())) if s is not None]
    return [symbol for symbol in counted if symbol in in_turn[:_MOST_SYMBOLS]]


def _traced(
    case: Experiment, symbol: str, route: Route, counted: Mapping[str, Sequence[str]]
) -> Traced:
    """A query is measured where the head's other symbols are absent, since they move it too."""
    task, heads = counter(case), set(counted[symbol])
    others = [s for s in task.vocab.symbols if not heads & set(counted.get(s, ()))]
    queries = [edge for edge in route.edges if edge.port == "q"]
    if not queries or not others:
        return Traced(symbol, route, task.vocab.symbols, {})
    data = task.sample(200, case.seed + 1, symbols=[symbol, *others])
    data = partition.with_twins(task, data, symbol, 40, case.seed)
    alone = routes.effects(case.model, *patch.twins(task, data, symbol, case.seed), queries)
    return Traced(symbol, route, task.vocab.symbols, alone.receivers.frame.to_dict("index"))


def _findings(searched: Mapping[str, Route], skipped: Sequence[str]) -> list[str]:
    scores = {symbol: route.score for symbol, route in searched.items() if route.edges}
    good = {symbol: score for symbol, score in scores.items() if score >= EXPLAINS}
    sentences = []
    if good:
        often = span(good.values())
        sentences.append(
            f"For {some(list(good))}, patching the symbol's route alone from a twin without it "
            f"gives the twin's answer on {often} of fresh pairs. Other routes may do as well, and "
            "they do not show how the heads' outputs add up to a count."
        )
    if weak := [symbol for symbol in scores if symbol not in good]:
        sentences.append(
            f"The best routes found for {some(weak)} give the twin's answer on under "
            f"{percent(EXPLAINS, 0)} of fresh pairs, so they explain little."
        )
    lacking: dict[str, list[str]] = {}
    for symbol, route in searched.items():
        if not route.edges:
            lacking.setdefault(route.reason, []).append(symbol)
    sentences += [f"No route was found for {some(its)}: {why}." for why, its in lacking.items()]
    if skipped:
        sentences.append(
            f"The routes of {some(skipped)} were not tested; circuits.routes.of_symbols does that."
        )
    return sentences


def _section(case: Experiment, traced: Sequence[Traced]) -> dict[str, object]:
    rows = [
        {
            "symbol": each.symbol,
            "route": "; ".join(map(repr, each.route.edges)),
            "what it does": routes_text.details(each),
            "score": number(each.route.score),
            "fresh pairs": f"{each.route.method['pairs scored']:,}",
        }
        for each in traced
    ]
    drawn = f"Inputs are {traced[0].route.method['distribution']}, with seed {case.seed}."
    return section("Each symbol's route", f"{_METHOD} {drawn}", table(rows))


def _flows(traced: Sequence[Traced]) -> list[Flow]:
    carried: dict[tuple[str, str], list[str]] = {}
    for each in traced:
        for ends in dict.fromkeys((edge.sender, edge.receiver) for edge in each.route.edges):
            carried.setdefault(ends, []).append(each.symbol)
    return [
        Flow(sender, receiver, label(its) if sender == "embed" else f"{label(its)} seen")
        for (sender, receiver), its in carried.items()
    ]


def _inputs(case: Experiment) -> int:
    return case.affordable(_WORK, least=400, most=min(case.n, 2000))


def _passes(case: Experiment) -> int:
    return _PASSES * _inputs(case) * min(len(counter(case).vocab.symbols), _MOST_SYMBOLS)


ROUTES = Stage(trace, applies=counts_symbols, passes=_passes)
