"""The figures and tables of a circuit's report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from circuits.graph import Curves, Found, Judgement
from circuits.plot import Diagram
from circuits.plot.graph import flows
from circuits.table import Table, number
from interp.report import figure, section, table
from interp.report.document import Block

_LISTED = 30
_LEGEND = (
    "The strongest edges that join up are shown, and a wider line has a larger score. Hover over a "
    "node for its attention and its edges. Dots are nodes whose edges are all folded away"
)
_KEEPING = (
    "Each clean input is run with only some edges kept. Every other edge carries what its sender "
    "gives on the corrupt input. KL is from the whole model's distribution to the circuit's, in "
    "nats, and is the main figure. Faithfulness places the circuit's mean score between the empty "
    "circuit's, at 0, and the whole model's, at 1. The search does not optimise it."
)
_SIZES = (
    "The first edges of each ranking are kept, whether or not they join up. CPR and CMD are the "
    "areas of the MIB benchmark: under the faithfulness, and under its distance from 1."
)
_NODES = (
    "Each node is taken out of the circuit alone, so nodes that back each other up can each look "
    "unimportant. A rule that is marked as tested was forced and left the model's answers as they "
    "were, at queries where the head's output matters. Attention that is marked as seen was only "
    "measured, on the clean inputs."
)


def sizes(found: Found) -> list[int]:
    """Where the curve is measured, besides MIB's sizes."""
    n = len(found.circuit)
    return [n] if n > 100 else sorted({n, *(round(n * share / 4) for share in (1, 2, 3, 6))})


def drawing(found: Found, captions: Mapping[str, Sequence[str]]) -> Block:
    lines = {head: "\n".join(its) for head, its in captions.items()}
    method = {"kind": _LEGEND, "an edge's score": found.method["score"]}
    return figure("layers", Diagram(flows(found), lines, method))


def sections(
    found: Found, judgement: Judgement, curves: Curves, captions: Mapping[str, Sequence[str]]
) -> list[Block]:
    # Neither axis has room for zero.
    kl = replace(curves.kl, frame=curves.kl.frame.iloc[:, 1:-1].clip(lower=1e-6))
    floor = " A KL under 0.000001 is drawn as that." if (kl.frame <= 1e-6).any(axis=None) else ""
    parts = [
        section("How well it does", _KEEPING, table(judgement.table)),
        section(
            "KL against size",
            _SIZES + floor,
            figure("lines", kl, y_title="KL, in nats", log_y=True, log_x=True),
            table(curves.areas),
        ),
    ]
    if judgement.nodes is None:
        return parts
    listed = found.edges[:_LISTED]
    axes = ("edge", [*map(repr, listed)]), ("", ["score"])
    title = f"The first {len(listed)} of {len(found.circuit):,} edges"
    first = Table.of(title, [found.scores[edge] for edge in listed], *axes, found.method)
    return [
        section("The circuit", drawing(found, captions)),
        *parts,
        section("Heads and MLPs", _NODES, table(_node_rows(judgement.nodes, captions))),
        section("Edges", "circuit.json and result.json list them all.", table(first)),
    ]


def _node_rows(nodes: Table, captions: Mapping[str, Sequence[str]]) -> list[dict[str, str]]:
    return [
        {
            "node": str(name),
            "KL rise": number(rise),
            "95% interval": "–" if math.isnan(ends[0]) else " to ".join(map(number, ends)),
            "attention": ". ".join(captions.get(str(name), ())),
        }
        for name, (rise, *ends) in nodes.frame.iterrows()
    ]
