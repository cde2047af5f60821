"""Which parts matter, and which feed which."""

from typing import Any

import pandas as pd

from circuits import CircuitsError, Data, Table, heads, patch, run, wiring
from circuits.plot import Flow
from interp.explain import budget
from interp.explain.stage import Contribution, Experiment, Stage, on_transformer
from interp.explain.writers import MATTERS, backups
from interp.report import figure, section

_PARTNERS = 1000
_RESAMPLED = "Each part is given the output that it has on an unrelated input."
_AVERAGED = (
    "That keeps whatever depends on the position alone, so at every answer each part is also given "
    "its one mean over the answers. That counts if it changes clearly more."
)
_PATHS = (
    "Each direct path is patched from an unrelated input of the same length. Paths that back each "
    "other up can each look unimportant."
)


def circuit(case: Experiment) -> Contribution:
    n = budget.circuit_inputs(case)
    data, other = budget.samples(case, n)
    shares = _importance(case, data, other)
    by = {name: _way(row) for name, row in shares.frame.iterrows()}
    importance = {name: shares[name, way] for name, way in by.items()}
    case.found.update(importance=importance, importance_by=by, circuit=[])
    results: dict[str, Any] = {"importance": importance, "circuit": []}
    how = _RESAMPLED if data.plain else f"{_RESAMPLED} {_AVERAGED}"
    parts = section("Which parts matter", how, figure("bars", shares, y_title="share of answers"))

    among = budget.traced_heads(case, importance)
    positional = "averaging" in by.values()
    try:
        tables, limits = _paths(case, data, other, among, positional)
    except CircuitsError as error:
        return Contribution(
            results, [], [parts, section("Which paths matter", f"Not tested. {error}")]
        )
    if len(among) < len(importance):
        kinds = "heads" if len(importance) == len(heads(case.model)) else "heads and MLPs"
        limits.append(
            f"Paths were tested only among the {len(among)} of {len(importance)} {kinds} "
            "that change most answers; circuits.wiring.edges tests others."
        )

    effects = pd.DataFrame({way: each.frame.stack().dropna() for way, each in tables.items()})
    flows = []
    for (sender, receiver), row in effects.iterrows():
        if row[way := _way(row)] < MATTERS:
            continue
        # It matters across positions, but not across inputs at one position.
        by_position = row.get("resampling", 1) < MATTERS / 5
        flows.append(Flow(sender, receiver, "position" if by_position else "", float(row[way])))
        results["circuit"].append(_entry(flows[-1], way))
    case.found["circuit"] = results["circuit"]
    texts = [_PATHS if "resampling" in tables else "No two inputs have the same length."]
    if "averaging" in tables:
        texts.append("Each is also given its sender's one mean over the answers.")
    if not flows:
        texts.append("No single tested path matters.")
    maps = [figure("heatmap", each) for each in tables.values()]
    paths = section("Which paths matter", " ".join(texts), *limits, *maps)
    if any(flow.receiver == "logits" for flow in flows):
        return Contribution(results, limits, [parts, paths], flows=flows)
    joint = backups(case, data, other)
    return Contribution(
        results | joint.results, limits, [parts, paths], joint.mechanism, flows + joint.flows
    )


def _way(effects: pd.Series) -> str:
    """Resampling stays nearer to what the model sees, so averaging must change clearly more."""
    if "resampling" in effects and effects.max() - effects["resampling"] < MATTERS:
        return "resampling"
    return "averaging"


def _importance(case: Experiment, data: Data, other: Data) -> Table:
    """A column for each way of removing a part."""
    ways = {"resampling": wiring.importance(case.model, data, other, mlps=True)}
    if not data.plain:
        ways["averaging"] = wiring.importance(case.model, data, other, mlps=True, averaged=True)
    frame = pd.DataFrame({way: each.frame.iloc[:, 0] for way, each in ways.items()})
    frame = frame.rename_axis(columns="by")
    return Table("Answers changed by removing a part", frame, ways["resampling"].method)


def _paths(
    case: Experiment, data: Data, other: Data, among: list[str], positional: bool
) -> tuple[dict[str, Table], list[str]]:
    """A table for each way of cutting a path, and what was left out."""
    limits, tables = [], {}
    for name in [name for name in among if name.endswith(".mlp")]:
        try:
            run(case.model, data[:2], patch.path("embed", name, data[:2]))
        except CircuitsError as error:
            among = [each for each in among if each != name]
            limits.append(f"The paths of {name} were not tested. {error}")
    if pairs := _partners(case, data, other):
        tables["resampling"] = wiring.edges(case.model, *pairs, among, whole=True)
    if positional or not pairs or data.answer_positions.sum() > len(data):
        tables["averaging"] = wiring.edges(
            case.model, data, other, among, whole=True, averaged=True
        )
    return tables, limits


def _partners(case: Experiment, data: Data, other: Data) -> tuple[Data, Data] | None:
    """As many inputs as `data` has, if possible, each with another of its length."""
    n = len(data)
    if data.padded or other.padded:  # A small sample would leave most lengths without a partner.
        data, other = budget.with_sources(case, max(n, _PARTNERS))
        if not set(data.lengths.tolist()) & set(other.lengths.tolist()):
            return None
        data, other = wiring.same_lengths(data, other)
    n = min(n, len(data), len(other))
    return data[:n], other[:n]


def _entry(flow: Flow, by: str) -> dict[str, Any]:
    through = flow.port.upper() or ("logits" if flow.target == "logits" else "MLP")
    ends = {"from": flow.sender, "to": flow.target, "through": through}
    return ends | {"effect": flow.strength, "by": by}


CIRCUIT = Stage(circuit, applies=on_transformer, passes=budget.circuit_passes)
