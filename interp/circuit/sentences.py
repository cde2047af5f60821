"""What a circuit's figures say, in sentences."""

import math

from circuits import Pairs
from circuits.graph import Curves, Found, Judgement
from circuits.graph.searching import ENOUGH
from circuits.table import Table, number, percent
from interp.report.wording import listing

METHODS = {"exact": "exact patching", "attribution": "attribution", "mask": "a learned mask"}
_NAMED, _FEW_PAIRS, _POOR, _NOTHING = 6, 20, 0.5, 1e-6


def findings(
    found: Found, judgement: Judgement, curves: Curves, test: Pairs, asked: int | None
) -> list[str]:
    table, n = judgement.table, len(test)
    said = [size(found, asked)]
    if table["empty", "KL"] < _NOTHING:
        return [
            *said,
            f"On the {n:,} test pairs the model answers the clean and the corrupt inputs alike, so "
            "there is nothing for a circuit to explain. Give pairs that change its answer.",
        ]
    said.append(f"On {n:,} test pairs, {closeness(table)}")
    if judgement.kl > _POOR * table["empty", "KL"]:
        said.append("So these edges do not explain the difference. Try more of them.")
    if found.start is not None:
        alone = curves.kl["attribution alone", str(len(found.circuit))]
        said.append(f"As many edges by attribution alone have a KL of {number(alone)}.")
    said.append(_faithfulness(table, test.score_name))
    if judgement.nodes is not None:
        said.append(_nodes(judgement.nodes))
    if n < _FEW_PAIRS:
        said.append("So few test pairs make every figure, and its interval, rough. Give more.")
    return said


def size(found: Found, asked: int | None) -> str:
    circuit, method = found.circuit, METHODS[found.method["search"]]
    mlps = sum(name.endswith(".mlp") for name in circuit.nodes)
    through = _count(len(circuit.nodes) - mlps, "head")
    through += f" and {_count(mlps, 'MLP')}" if circuit.graph.mlps else ""
    said = (
        f"The circuit has {len(circuit):,} of the model's {len(circuit.graph):,} edges, through "
        f"{through}. It was found by {method} on {found.method['n']:,} pairs."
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
    return f"{said} Within {asked:,}, no further edge joins a path from the input to the logits."


def closeness(table: Table) -> str:
    kl, empty = table["circuit", "KL"], table["empty", "KL"]
    return (
        f"its KL from the whole model is {number(kl)}{_interval(table, 'KL')}, which is "
        f"{percent(kl / empty)} of the empty circuit's {number(empty)}. A random circuit of its "
        f"size has {number(table['random', 'KL'])}. It gives the whole model's answer "
        f"{percent(table['circuit', 'same answer'])} of the time, and the empty circuit "
        f"{percent(table['empty', 'same answer'])}."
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
        return f"{said} Those two may differ by chance, so do not rely on this figure."
    if table["circuit", "faithfulness low"] > 1.01:
        return f"{said} Above 1, it leaves out parts that work against the right answer."
    return said


def _nodes(nodes: Table) -> str:
    clear, every = nodes.frame[nodes.frame["95% low"] > _NOTHING], len(nodes.frame)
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
    return f"{n} {noun}{'s' * (n != 1)}"
