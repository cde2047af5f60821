"""The circuit as one diagram, labelled with what the other stages found."""

from collections.abc import Sequence
from typing import Any

from circuits import force
from circuits.language import patterns, places
from circuits.model import Adapter
from circuits.plot import Diagram, Flow
from circuits.plot.flows import reaching_logits
from circuits.rules import FITS, Finding
from circuits.table import listing
from interp.explain.stage import Contribution, Experiment
from interp.report import figure, section

_LEGEND = (
    "A path that others back up may be missing. A head's box lists its accepted attention rules, "
    "as query → key."
)
_LONGEST_CAPTION, _MOST_ARROWS = 140, 18


def circuit_diagram(case: Experiment, evidence: Sequence[Contribution]) -> list[dict[str, Any]]:
    """A section with the arrows of the last stage that found whole paths to the logits."""
    drawn = [flows for each in evidence if (flows := _reaching_logits(each.flows))]
    if not drawn:
        return []
    shown, legend = drawn[-1], _LEGEND
    if len(shown) > _MOST_ARROWS and len({flow.strength for flow in shown}) > 1:
        shown = _reaching_logits(shown, _MOST_ARROWS)
        legend += f" These are {len(shown)} of the {len(drawn[-1])} paths that matter, by strength."
    active = {
        head: [finding for finding in findings if not finding.idle]
        for head, findings in case.found.get("rules", {}).items()
    }
    positional = Adapter(case.model).weights.position_codes is not None
    embedded = "token and position" if positional else "the token"
    flows = []
    for flow in shown:
        label = flow.label or _carried(flow.sender, drawn[-1], active, embedded)
        flows.append(Flow(flow.sender, flow.receiver, label, flow.strength))
    captions = {head: _caption(findings) for head, findings in active.items()}
    stated = [finding for findings in active.values() for finding in findings if finding.accepted]
    if any(patterns.INDEXED in str(finding.rule) for finding in stated):
        legend += " The query is at position i."
    return [section("The circuit", figure("diagram", Diagram(flows, captions, {"kind": legend})))]


def _reaching_logits(flows: Sequence[Flow], most: int | None = None) -> list[Flow]:
    kept = set(reaching_logits(flows, most))
    return [flow for flow in dict.fromkeys(flows) if flow in kept]


def _caption(findings: Sequence[Finding]) -> str:
    queries: dict[str, list[str]] = {}
    for finding in findings:
        if finding.accepted:
            target = _briefly(finding) + (" (loses some answers)" if finding.lost else "")
            queries.setdefault(target, []).append(str(finding.queries))
    caption = "\n".join(f"{listing(its)} → {target}" for target, its in queries.items())
    return caption if len(caption) <= _LONGEST_CAPTION else "several rules: see the details"


def _briefly(finding: Finding) -> str:
    if finding.rule and patterns.is_induction(finding.rule.expr):
        return "induction"
    if finding.even:
        return "everything, evenly"
    keys = str(finding.rule)
    if finding.confines:
        keys = finding.action.removeprefix("attends ")
    elif finding.spreads and finding.fit < FITS:
        keys = f"as if {keys}"
    keys = keys.removesuffix(patterns.INDEXED)  # The legend says so.
    return f"{keys}, if any" if finding.coverage < 0.99 else keys


def _carried(
    sender: str, flows: Sequence[Flow], active: dict[str, list[Finding]], embedded: str
) -> str:
    """What a sender's output holds, as far as its accepted rules or its inputs say.

    `active` has each head's findings that are not idle, with a rule or without.
    """
    if sender == "embed":
        return embedded
    if sender.endswith(".mlp"):
        reads = list(dict.fromkeys(flow.sender for flow in flows if flow.target == sender))
        what = embedded if reads == ["embed"] else listing(reads or ["nothing"])
        return f"a function of {what}" if 0 < len(reads) <= 2 else ""
    findings = active.get(sender, [])
    if not any(finding.accepted for finding in findings):
        return ""
    # What a head does at one separator does not stand for its other queries.
    wide = [each for each in findings if not places.names_tokens(each.queries.expr)] or findings
    if all(each.accepted for each in wide) and any(each.rule == force.PREVIOUS for each in wide):
        return "the previous token"
    if all(each.accepted and each.even for each in findings):
        return "an average over the input"
    return "what it attends to"
