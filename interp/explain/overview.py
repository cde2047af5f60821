"""The top of a report: the heads' rules as a few sentences, and the circuit as one diagram."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from circuits import ablate, force, heads, run, where
from circuits.conditions import Tokens
from circuits.force.content import Match
from circuits.model import Adapter
from circuits.plot import Diagram, Flow
from circuits.rules import Finding
from circuits.table import percent
from interp.explain import budget
from interp.explain.stage import Evidence, Experiment, Stage, listing, on_transformer
from interp.report import figure, section

_MATTERS = 0.02  # of the answers, that removing a head must change
_LEGEND = "A head's box lists its accepted attention rules, as query → key."
_MOST_SENTENCES, _LONGEST_CAPTION, _MOST_ARROWS = 6, 140, 18


def heads_that_matter(case: Experiment) -> list[str]:
    """Those that matter alone; or else all, if they back each other up."""
    if "heads" not in case.found:
        names, importance = heads(case.model), case.found.get("importance", {})
        alone = [name for name in names if importance.get(name, 0) >= _MATTERS]
        case.found["heads"] = alone or (names if _matter_together(case, names) else [])
    return case.found["heads"]


def _matter_together(case: Experiment, names: Sequence[str]) -> bool:
    data, other = budget.samples(case, budget.circuit_inputs(case))
    clean = run(case.model, data)
    cuts = ablate.resample(names, other), ablate.mean(names, other, where.ANSWER, pooled=True)
    changed = max(int(run(case.model, data, cut).changed(clean).sum()) for cut in cuts)
    return changed >= _MATTERS * int(data.scored.sum())


def attention_summary(case: Experiment) -> Evidence:
    """Say where the heads that matter attend, and which of them no rule explains."""
    found = {head: case.found["rules"][head] for head in heads_that_matter(case)}
    alike: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for head, findings in found.items():
        if clauses := tuple(_clauses(each for each in findings if each.survives)):
            alike.setdefault(clauses, []).append(head)
    sentences = [_sentence(names, clauses) for clauses, names in alike.items()]
    if len(sentences) > _MOST_SENTENCES:
        rest = [name for names in list(alike.values())[_MOST_SENTENCES - 1 :] for name in names]
        sentences[_MOST_SENTENCES - 1 :] = [f"The rules of {listing(rest)} are in the details."]
    if any(case.found.get("routes", {}).values()):
        return Evidence()  # Routes say more than rules do, and have said how much they explain.
    return Evidence(mechanism=sentences, findings=_unexplained(case, found))


def _clauses(findings: Iterable[Finding]) -> Iterator[tuple[str, str]]:
    """Some queries, and what the head does from them. Queries with one rule share a clause."""
    by_action: dict[str, list[Finding]] = {}
    for finding in findings:
        by_action.setdefault(finding.action, []).append(finding)
    for action, group in by_action.items():
        if group[0].rule == force.PREVIOUS:
            action += ", fetching the previous token"
        if (least := min(each.coverage for each in group)) < 0.99:
            action += f", where there is one ({percent(least, 0)} of those queries)"
        yield " and from ".join(map(_queries, group)), action


def _queries(finding: Finding) -> str:
    """A bare number would read as a position."""
    numbers = isinstance(finding.queries, Tokens) and str(finding.queries)[0].isdigit()
    return f"the token {finding.queries}" if numbers else str(finding.queries)


def _sentence(names: Sequence[str], clauses: Sequence[tuple[str, str]]) -> str:
    subjects = [listing(names), *["they" if len(names) > 1 else "it"] * (len(clauses) - 1)]
    verb = "attend" if len(names) > 1 else "attends"
    parts = [
        f"{queries}, {subject} {verb}{action.removeprefix('attends')}"
        for subject, (queries, action) in zip(subjects, clauses, strict=True)
    ]
    return f"From {'; from '.join(parts)}."


def _unexplained(case: Experiment, found: dict[str, list[Finding]]) -> list[str]:
    if not found:
        least = percent(_MATTERS, 0)
        return [f"No head matters: removing them all at once changes under {least} of answers."]
    if not any(each.rule for its in found.values() for each in its):
        return ["No attention rule fits any head that matters."]
    gaps: dict[str, list[str]] = {}
    for head, findings in found.items():
        for each in (each for each in findings if not each.survives):
            gap = f"from {_queries(each)}, where no rule fits"
            if each.rule:
                gap = f"from {_queries(each)}, where “{each.action}” fits but forcing it does harm"
            gaps.setdefault(gap, []).append(head)
    sentences = []
    if gaps:
        listed = [f"{listing(names)} {gap}" for gap, names in gaps.items()]
        more = "; and others in the details" if len(listed) > _MOST_SENTENCES else ""
        sentences.append(
            f"Attention is not explained for {'; '.join(listed[:_MOST_SENTENCES])}{more}."
        )
    if idle := [name for name in heads(case.model) if name not in found]:
        sentences.append(
            f"Left out of this account: {listing(idle)}, whose removal changes under "
            f"{percent(_MATTERS, 0)} of answers{' each' if len(idle) > 1 else ''}."
        )
    return sentences


def circuit_diagram(case: Experiment, evidence: Sequence[Evidence]) -> list[dict[str, Any]]:
    """A section with the arrows of the last stage that found whole paths to the logits."""
    drawn = [flows for each in evidence if (flows := _reaching_logits(each.flows))]
    if not drawn:
        return []
    shown, legend = drawn[-1], _LEGEND
    if len(shown) > _MOST_ARROWS and len({flow.strength for flow in shown}) > 1:
        shown = _reaching_logits(shown, _MOST_ARROWS)
        legend += f" These are {len(shown)} of the {len(drawn[-1])} paths that matter, by strength."
    accepted = {
        head: [each for each in findings if each.survives]
        for head, findings in case.found.get("rules", {}).items()
    }
    positional = Adapter(case.model).weights.position_codes is not None
    embedded = "token and position" if positional else "the token"
    flows = [
        replace(flow, label=flow.label or _carried(flow.sender, drawn[-1], accepted, embedded))
        for flow in shown
    ]
    captions = {head: _caption(findings) for head, findings in accepted.items()}
    return [section("The circuit", figure("diagram", Diagram(flows, captions, {"kind": legend})))]


def _reaching_logits(flows: Sequence[Flow], most: int | None = None) -> list[Flow]:
    """From the logits down, always the strongest arrow that joins what is already there."""
    left, kept, reached = list(dict.fromkeys(flows)), set[Flow](), {"logits"}
    while len(kept) != most and (joining := [flow for flow in left if flow.target in reached]):
        # A box that nothing feeds would look as if it came from nowhere.
        fed = {flow.target for flow in kept}
        flow = max(joining, key=lambda flow: (flow.target not in fed, flow.strength))
        left.remove(flow)
        kept.add(flow)
        reached.add(flow.sender)
    return [flow for flow in dict.fromkeys(flows) if flow in kept]


def _caption(findings: Sequence[Finding]) -> str:
    queries: dict[str, list[str]] = {}
    for each in findings:
        queries.setdefault(_briefly(each), []).append(str(each.queries))
    caption = "\n".join(f"{listing(its)} → {target}" for target, its in queries.items())
    return caption if len(caption) <= _LONGEST_CAPTION else "several rules: see the details"


def _briefly(finding: Finding) -> str:
    if isinstance(finding.rule, Match) and finding.rule.is_induction:
        return "induction"
    if finding.even:
        return "everything, evenly"
    return f"{finding.rule}, if any" if finding.coverage < 0.99 else str(finding.rule)


def _carried(
    sender: str, flows: Sequence[Flow], accepted: dict[str, list[Finding]], embedded: str
) -> str:
    """What a sender's output holds, as far as its accepted rules or its inputs say."""
    if sender == "embed":
        return embedded
    if sender.endswith(".mlp"):
        reads = list(dict.fromkeys(flow.sender for flow in flows if flow.target == sender))
        what = embedded if reads == ["embed"] else listing(reads or ["nothing"])
        return f"a function of {what}" if 0 < len(reads) <= 2 else ""
    findings = accepted.get(sender, [])
    if any(each.rule == force.PREVIOUS for each in findings):
        return "the previous token"
    if findings and all(each.even for each in findings):
        return "an average over the input"
    return "what it attends to" if findings else ""


ATTENTION_SUMMARY = Stage(attention_summary, applies=on_transformer, passes=lambda case: 0)
