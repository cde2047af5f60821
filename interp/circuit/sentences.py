"""What a circuit's figures say, in sentences."""

import math

from circuits import Pairs
from circuits.engine.retention import Retention, name_lost
from circuits.graph import Curves, Found, Judgement
from circuits.graph.searching import ENOUGH
from circuits.shares import wilson
from circuits.table import Table, listing, number, percent

METHODS = {"exact": "exact patching", "attribution": "attribution", "mask": "a learned mask"}
_NAMED, _FEW_PAIRS = 6, 20
_NOTHING = 1e-4  # nats
_POOR, _CLEAR = 0.5, 0.001  # of the empty circuit's KL
_BETTER = 0.8


def findings(
    found: Found,
    judgement: Judgement,
    retention: Retention,
    curves: Curves,
    test: Pairs,
    asked: int | None,
    by_attribution: float | None,
) -> list[str]:
    table, said, distinct = judgement.table, [size(found, asked)], int(test.distinct.max()) + 1
    pairs = _count(len(test), "test pair")
    pairs += f" of {_count(distinct, 'different input')}" if distinct < len(test) else ""
    if table["empty", "KL"] < _NOTHING:
        return [
            *said,
            f"On {pairs}, the model answers the clean and the corrupt inputs all but alike, so "
            "there is nothing for a circuit to explain. Give pairs that change its answer.",
        ]
    said.append(f"On {pairs}, {closeness(table, retention, test)}")
    if judgement.kl > _POOR * table["empty", "KL"]:
        said.append("So these edges do not explain the difference. Try more of them.")
    curve = curves.kl.frame.iloc[0]
    smaller = curve[[0 < int(size) < len(found.circuit) for size in curve.index]]
    if not smaller.empty and smaller.min() < _BETTER * judgement.kl - _NOTHING:
        said.append(f"Its first {smaller.idxmin()} edges do better, at {number(smaller.min())}.")
    if by_attribution is not None:
        said.append(f"A circuit of its size by attribution alone has {number(by_attribution)}.")
    said.append(_faithfulness(table, test.score_name))
    if distinct < _FEW_PAIRS:
        return [*said, "So few different test inputs make every figure rough. Give more."]
    return said + ([_nodes(judgement.nodes, table["empty", "KL"])] if judgement.nodes else [])


def size(found: Found, asked: int | None) -> str:
    circuit, method = found.circuit, METHODS[found.method["search"]]
    mlps = sum(name.endswith(".mlp") for name in circuit.nodes)
    through = _count(len(circuit.nodes) - mlps, "head")
    through += f" and {_count(mlps, 'MLP')}" if circuit.graph.mlps else ""
    said = (
        f"The circuit has {len(circuit):,} of the model's {len(circuit.graph):,} edges, through "
        f"{through}. It was found by {method} on {_count(found.method['n'], 'pair')}."
    )
    if asked is None:
        return (
            f"{said} It is the smallest in that ranking with at most {percent(ENOUGH, 0)} of the "
            "empty circuit's KL on those pairs."
        )
    if len(circuit) >= min(asked, len(circuit.graph)):
        return said
    if len(circuit) == len(found.ranking.order):
        return f"{said} The other edges had no effect there."
    return f"{said} It found no more, within {asked:,}, that join up and help."


def closeness(table: Table, retention: Retention, test: Pairs) -> str:
    kl, empty, same = table["circuit", "KL"], table["empty", "KL"], table["circuit", "same answer"]
    low, high = (percent(end) for end in wilson(same, int(test.distinct.max()) + 1))
    lost = f" It loses {name_lost(retention.lost)}." if retention.lost else ""
    return (
        f"its KL from the whole model is {number(kl)}{_interval(table, 'KL')}, which is "
        f"{percent(kl / empty)} of the empty circuit's {number(empty)}. It gives the whole model's "
        f"answer {percent(same)} of the time (95%: {low} to {high}), the empty circuit "
        f"{percent(table['empty', 'same answer'])}, and always giving the commonest answer "
        f"{percent(retention.commonest)}.{lost} One circuit of its size, drawn at random, has a KL "
        f"of {number(table['random', 'KL'])}."
    )


def _faithfulness(table: Table, score: str) -> str:
    circuit, empty, whole = (number(table[row, score], 2) for row in ("circuit", "empty", "whole"))
    if math.isnan(share := table["circuit", "faithfulness"]):
        return f"It has no faithfulness: the mean {score} is {whole} with every edge and with none."
    said = (
        f"Its faithfulness is {number(share, 2)}{_interval(table, 'faithfulness', 2)}: the mean "
        f"{score} is {circuit}, where the empty circuit has {empty} and the whole model {whole}."
    )
    if math.isnan(table["circuit", "faithfulness low"]):
        return f"{said} Those two might differ by chance, so do not rely on this figure."
    if table["circuit", "faithfulness low"] > 1.01:
        return f"{said} Above 1, it leaves out parts that work against the right answer."
    return said


def _nodes(nodes: Table, empty: float) -> str:
    clear, every = nodes.frame[nodes.frame["95% low"] > _CLEAR * empty], len(nodes.frame)
    if clear.empty:
        return "For no single node does the KL clearly rise when it is taken out."
    named = [f"{name} (+{number(rise)})" for name, rise in clear["KL rise"][:_NAMED].items()]
    return (
        f"Taking out one node clearly raises the KL for {len(clear)} of its {every}"
        f"{', most for' if len(clear) > _NAMED else ':'} {listing(named)}."
    )


def _interval(table: Table, column: str, digits: int = 3) -> str:
    low, high = (table["circuit", f"{column} {end}"] for end in ("low", "high"))
    return "" if math.isnan(low) else f" (95%: {number(low, digits)} to {number(high, digits)})"


def _count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"
