"""Which parts matter, and which feed which."""

from circuits import CircuitsError, wiring
from interp.explain import budget
from interp.explain.stage import Evidence, Experiment, Stage, listing, on_transformer
from interp.report import figure, section

_EDGE = 0.05
_CIRCUIT = (
    "Each path from a head into a later head's query, key or value is patched from an unrelated "
    "input. Paths that back each other up can each look unimportant."
)


def circuit(case: Experiment) -> Evidence:
    n = budget.circuit_inputs(case)
    data, other = (case.task.sample(n, case.seed + i) for i in (0, 1))
    importance = wiring.importance(case.model, data, other)
    results = {"importance": importance.frame.iloc[:, 0].to_dict(), "circuit": []}
    sections = [
        section("Which heads matter", figure("bars", importance, y_title="share of answers"))
    ]
    if case.model.cfg.n_layers == 1:
        return Evidence(results, [], sections)
    among = budget.traced_heads(case, results["importance"])
    try:
        edges = wiring.edges(case.model, data, other, among)
    except CircuitsError as error:
        return Evidence(results, [], [*sections, section("The circuit", f"Not drawn. {error}")])
    strong = {path: effect for path, effect in edges.frame.stack().items() if effect >= _EDGE}
    results["circuit"] = [
        {"from": sender, "to": receiver[:-2], "through": receiver[-1].upper(), "effect": effect}
        for (sender, receiver), effect in strong.items()
    ]
    feeds = {r: [s for s, to in strong if to == r] for r in edges.frame.columns}
    text = " ".join(f"{r} reads {listing(senders)}." for r, senders in feeds.items() if senders)
    drawn = figure("circuit", edges, threshold=_EDGE), figure("heatmap", edges)
    limits = []
    if len(among) < len(results["importance"]):
        limits.append(
            f"Paths were tested only among the {len(among)} of {len(results['importance'])} heads "
            "whose resampling changes most answers; circuits.wiring.edges tests others."
        )
    text = text or ("No single tested path matters." if limits else "No single path matters.")
    drawing = section("The circuit", _CIRCUIT, *limits, text, *drawn)
    return Evidence(results, limits, [*sections, drawing])


CIRCUIT = Stage(circuit, applies=on_transformer, passes=budget.circuit_passes)
