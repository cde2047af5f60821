"""What the MLPs that matter read and write, and which of their neurons do it."""

from typing import Any

from circuits import CircuitsError, Data, Table, mlps
from circuits.model import sites
from circuits.model.sites import name_parts
from circuits.table import listing, percent
from interp.explain import budget
from interp.explain.stage import Contribution, Experiment, Stage, on_transformer
from interp.explain.writers import MATTERS, beats_chance
from interp.report import figure, section, table

_WRITES, _WRITES_MOST = 0.25, 0.5  # of the answer's lead
_SHOWN_NEURONS, _SHOWN_ANSWERS = 5, 40
_NEURONS = (
    "Neurons are ranked by their standard deviation times the length of what they write. The "
    "largest stay, and the rest are held at their means."
)
_LEAD = (
    "The lead is how much higher an output's logit is where it is the answer than on average. "
    "Each part's direct share leaves out what it does through later parts, and holds every "
    "normalisation at the scale that it has on the input."
)


def explain_mlps(case: Experiment) -> Contribution:
    importance = case.found["importance"]
    names = [name for name in sites.mlps(case.model) if importance[name] >= MATTERS]
    if not names:
        return Contribution({"mlps": {}})
    data, other = budget.samples(case, budget.mlp_inputs(case))
    try:
        lead = mlps.lead(case.model, data)
        sections = [section("What writes the answer", _LEAD, *_lead_figures(lead, names))]
    except CircuitsError as error:
        lead, sections = None, [section("What writes the answer", f"Not measured. {error}")]

    found = {name: _connections(case, name, lead) for name in names}
    detailed = sorted(names, key=lambda name: -importance[name])[: budget.DETAILED_MLPS]
    for name in [name for name in names if name in detailed]:
        try:
            found[name]["neurons"], blocks = _neurons(case, name, data, other)
        except CircuitsError as error:
            blocks = [f"Its neurons were not ranked. {error}"]
        sections.append(section(f"The neurons of {name}", *blocks))
    writers = {name: its for name, its in found.items() if (its["lead"] or 0) >= _WRITES}
    others = {name: its for name, its in found.items() if name not in writers}
    sentences = [_sentence(group, group is writers) for group in (others, writers) if group]
    mechanism = sentences if beats_chance(case, data) else []
    return Contribution({"mlps": found}, [], sections, mechanism)


def _connections(case: Experiment, name: str, lead: Table | None) -> dict[str, Any]:
    paths = case.found["circuit"]
    return {
        "importance": case.found["importance"][name],
        "by": case.found["importance_by"][name],
        "reads": [path["from"] for path in paths if path["to"] == name],
        "feeds": list(dict.fromkeys(path["to"] for path in paths if path["from"] == name)),
        "lead": None if lead is None else lead[name, "share"],
        "neurons": None,
    }


def _lead_figures(lead: Table, names: list[str]) -> list[dict[str, Any]]:
    shares = Table("Direct share of the answer's lead", lead.frame[["share"]], lead.method)
    shares = Table(shares.title, shares.frame.drop("biases"), shares.method)
    figures = [figure("bars", shares, y_title="share")]
    if lead.frame.shape[1] <= _SHOWN_ANSWERS:
        by_answer = lead.frame.loc[names].drop(columns="share")
        title = "Logits that each MLP adds to the lead of each answer"
        figures.append(figure("heatmap", Table(title, by_answer, lead.method)))
    return figures


def _neurons(
    case: Experiment, name: str, data: Data, other: Data
) -> tuple[dict[str, Any], list[Any]]:
    ranked = mlps.neurons(case.model, name, data, other)
    largest = list(ranked.sizes.frame.index[: 10 * _SHOWN_NEURONS])
    # Training often leaves several copies of one neuron.
    unlike: dict[frozenset[str], tuple[str, Table]] = {}
    for neuron, top in mlps.top_inputs(case.model, largest, data).items():
        unlike.setdefault(frozenset(top.frame.index), (neuron, top))
    tops = dict(list(unlike.values())[:_SHOWN_NEURONS])
    rows = [
        {"neuron": neuron, "most active at [ ]": text, "activation": f"{value:.3g}"}
        for neuron, top in tops.items()
        for text, value in top.frame["activation"].items()
    ]
    result: dict[str, Any] = {
        "count": len(ranked.sizes.frame),
        "enough": ranked.enough,
        "kept": ranked.kept[str(ranked.enough), "answers kept"],
        "top_inputs": {neuron: list(top.frame.index) for neuron, top in tops.items()},
    }
    examples = f"The largest neurons that differ in their top inputs, among {data.describe()}:"
    kept = figure("bars", ranked.kept, y_title="share of answers")
    enough = (
        f"The largest {ranked.enough:,} of {result['count']:,} keep {percent(result['kept'], 0)} "
        "of answers; the smaller numbers tried keep under 95%."
    )
    if not ranked.enough:
        enough = f"With all of them at their means, {percent(result['kept'], 0)} of answers stay."
    return result, [f"{_NEURONS} {enough}", kept, examples, table(rows)]


def _sentence(group: dict[str, dict[str, Any]], writes: bool) -> str:
    """One sentence for MLPs of one kind. A list that follows several is their union."""
    several, its = len(group) > 1, list(group.values())
    ending, own = ("", "their") if several else ("s", "its")
    reads = [name for each in its for name in each["reads"] if name not in group]
    feeds = [name for each in its for name in each["feeds"] if name not in group]
    roles = [f"read{ending} {name_parts(reads)}"] if reads else []
    share = round(sum(each["lead"] or 0 for each in its), 3)
    if writes:
        roles.append(f"write{ending} {'' if share > _WRITES_MOST else 'part of '}the answer")
    elif feeds:
        roles.append(f"feed{ending} {name_parts(feeds)}")
    does = (", and " if reads and len(set(reads)) > 1 else " and ").join(roles) or f"matter{ending}"

    low, high = (percent(pick(each["importance"] for each in its), 0) for pick in (min, max))
    ways = " or ".join(sorted({each["by"] for each in its}))
    changes = low if low == high else f"{low} to {high}"
    facts = [f"{ways} {'one' if several else 'it'} changes {changes} of answers"]
    if writes:
        opposed = ", since other parts work against it" if share > 1.005 else ""
        facts.append(f"{own} direct share of the answer's lead is {percent(share, 0)}{opposed}")
    together = " between them" if several and roles else ""
    return f"{listing(group)}{together} {does}: {', and '.join(facts)}."


def _applies(case: Experiment) -> bool:
    return on_transformer(case) and bool(sites.mlps(case.model))


MLPS = Stage(explain_mlps, applies=_applies, passes=budget.mlp_passes)
