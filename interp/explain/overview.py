"""The heads' rules as a few sentences, for the top of a report."""

from collections.abc import Iterable, Iterator, Sequence

from circuits import ablate, force, heads, run, where
from circuits.engine.retention import Retention, name_lost
from circuits.language import places
from circuits.model.sites import name_parts
from circuits.rules import Finding
from circuits.table import listing, percent
from interp.explain import budget
from interp.explain.stage import Contribution, Experiment, Stage, on_transformer
from interp.explain.writers import beats_chance

_MATTERS = 0.02  # of the answers, that removing a head must change
_MOST_SENTENCES, _MOST_GAPS = 5, 3


def heads_that_matter(case: Experiment) -> list[str]:
    """Those that matter alone, or where a rule is accepted; or else all, if they do together."""
    if "heads" not in case.found:
        names, importance = heads(case.model), case.found.get("importance", {})
        alone = [name for name in names if importance.get(name, 0) >= _MATTERS]
        counted = alone or (names if _matter_together(case, names) else [])
        rules = case.found.get("rules", {})
        ruled = [name for name in rules if any(finding.accepted for finding in rules[name])]
        case.found["heads"] = [name for name in names if name in counted or name in ruled]
    return case.found["heads"]


def _matter_together(case: Experiment, names: Sequence[str]) -> bool:
    data, other = budget.samples(case, budget.circuit_inputs(case))
    clean = run(case.model, data)
    cuts = ablate.resample(names, other), ablate.mean(names, other, where.ANSWER, pooled=True)
    left = [Retention.of(run(case.model, data, cut), clean) for cut in cuts]
    return any(1 - retention.share >= _MATTERS or retention.lost for retention in left)


def attention_summary(case: Experiment) -> Contribution:
    """Say where the heads that matter attend, and which of them no rule explains."""
    found = {head: case.found["rules"][head] for head in heads_that_matter(case)}
    alike: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for head, findings in found.items():
        stated = [each for each in findings if each.accepted]
        if head in case.found.get("explained", ()):  # Its line says more than a partial rule.
            stated = [each for each in stated if not _is_partial(each, case)]
        if clauses := tuple(_clauses(stated)):
            alike.setdefault(clauses, []).append(head)
    importance = case.found.get("importance", {})
    ranked = sorted(alike.values(), key=lambda names: -sum(importance.get(n, 0) for n in names))
    told = ranked if len(ranked) <= _MOST_SENTENCES else ranked[: _MOST_SENTENCES - 1]
    sentences = [_sentence(names, clauses) for clauses, names in alike.items() if names in told]
    if rest := [name for names in alike.values() if names not in told for name in names]:
        sentences.append(f"The rules of {listing(rest)}, which matter less, are in the details.")
    ruled = {name for names in ranked for name in names}
    untested = {head for head, findings in found.items() if any(each.too_few for each in findings)}
    said = ruled | untested | case.found.get("in program", set())
    sentences += _by_paths(case, [head for head in found if head not in said])
    if any(case.found.get("routes", {}).values()):
        return Contribution()  # Routes say more than rules do, and have said how much they explain.
    return Contribution(mechanism=sentences, findings=_unexplained(case, found))


def _is_partial(finding: Finding, case: Experiment) -> bool:
    """Whether it only confines the attention, or is of only some symbols."""
    named = {name for part in finding.queries.expr.below() for name in part._names}
    return bool(finding.confines or named & set(case.task.vocab.symbols))


def _clauses(findings: Iterable[Finding]) -> Iterator[tuple[str, str]]:
    """Some queries, and what the head does from them. Queries with one rule share a clause."""
    by_action: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        by_action.setdefault((finding.action, finding.caveat), []).append(finding)
    for (action, caveat), group in by_action.items():
        if group[0].rule == force.PREVIOUS:
            action += ", fetching the previous token"
        if (least := min(each.coverage for each in group)) < 0.99:
            action += f", where there is one ({percent(least, 0)} of those queries)"
        yield " and from ".join(map(_queries, group)), action + caveat


def _by_paths(case: Experiment, names: Sequence[str]) -> list[str]:
    """Of heads without a rule, at least what they read and feed is known."""
    paths = case.found.get("circuit", [])
    names = [name for name in names if any(path["from"] == name for path in paths)]
    if not names or not beats_chance(
        case, case.task.sample(budget.circuit_inputs(case), case.seed)
    ):
        return []
    reads = [p["from"] for p in paths if p["to"] in names and p["from"] not in names]
    feeds = [p["to"] for p in paths if p["from"] in names and p["to"] not in names]
    ending, together = ("", " between them") if len(names) > 1 else ("s", "")
    roles = [f"read{ending} {name_parts(reads)}"] if reads else []
    if later := [name for name in feeds if name != "logits"]:
        roles.append(f"feed{ending} {name_parts(later)}")
    if "logits" in feeds:
        roles.append(f"write{ending} to the logits")
    if not roles:
        return []
    return [f"{listing(names)}{together} {listing(roles)}, by attention that no rule captures."]


def _queries(finding: Finding) -> str:
    """A bare number would read as a position."""
    numbers = places.names_tokens(finding.queries.expr) and str(finding.queries)[0].isdigit()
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
    explained = case.found.get("explained", set())
    if not explained and not any(each.rule for its in found.values() for each in its):
        return ["No attention rule fits any head that matters."]
    gaps: dict[str, list[str]] = {}
    for head, findings in found.items():
        for finding in findings:
            if not (finding.survives or finding.idle or head in explained):
                gaps.setdefault(f"from {_queries(finding)}, where {_gap(finding)}", []).append(head)
    sentences = []
    if len(gaps) > _MOST_GAPS:
        names = [head for head in found if any(head in its for its in gaps.values())]
        sentences.append(
            f"Some or all of the attention of {listing(names)} is not explained; "
            "the table of rules says which."
        )
        if any(finding.too_few for findings in found.values() for finding in findings):
            sentences.append("Some rules fit, but there are too few inputs to test them.")
    elif gaps:
        listed = "; and for ".join(f"{listing(names)} {gap}" for gap, names in gaps.items())
        sentences.append(f"Attention is not explained for {listed}.")
    if spare := [head for head in found if any(each.rule and each.idle for each in found[head])]:
        sentences.append(
            f"Some rules of {listing(spare)} hold but are idle, and so are left out: the answers "
            "do not depend on the head's output at those queries."
        )
    if idle := [name for name in heads(case.model) if name not in {*found, *explained}]:
        sentences.append(
            f"Left out of this account: {listing(idle)}, whose removal changes under "
            f"{percent(_MATTERS, 0)} of answers"
            f"{' each; together they may matter more' if len(idle) > 1 else ''}."
        )
    return sentences


def _gap(finding: Finding) -> str:
    if finding.rule is None:
        return "no rule fits"
    if finding.too_few:
        return f"“{finding.action}” fits but there are too few inputs to test it"
    lost = f", losing {name_lost(finding.lost)}" if finding.lost else ""
    return f"“{finding.action}” fits but forcing it does harm{lost}"


ATTENTION_SUMMARY = Stage(attention_summary, applies=on_transformer, passes=lambda case: 0)
