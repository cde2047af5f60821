"""A program in sentences, each with its standing and its evidence: a report's first screen."""

import math
from collections.abc import Iterator, Mapping, Sequence

from circuits.language.attention import Keys, OfHead
from circuits.language.gathers import Gather
from circuits.language.prose import Prose, is_named
from circuits.language.variables import Variable, is_head
from circuits.model.sites import name_parts
from circuits.probe.shapes import Outline
from circuits.program import Decompiled, Evidence, Outcome, Trace
from circuits.program.lines import Line
from circuits.program.outcome import MATCH, UNTESTED
from circuits.program.trace import shown, spelt
from circuits.table import listing, percent, span
from interp.decompile.standing import ESTABLISHED, Standing
from interp.report.document import Block, group, statement

_TESTS = (
    "Held: it can be read there. Used: setting it moves the answers as it moves the program's. "
    "Made: its parts need only what the line reads."
)
_LONGEST_EXAMPLE = 100  # characters
_TONES = {"faithful": "good", "partial": "open", "none": "bad"}


def verdict(decompiled: Decompiled) -> Block:
    evidence, variables = decompiled.evidence, decompiled.program.variables
    tags = [Standing.of(variable, evidence).tag for variable in variables if variable.sites]
    low, high = map(percent, evidence.interval)
    interval = "" if evidence.complete else f" (95% interval {low} to {high})"
    gives = f"gives all the model's answers on {percent(evidence.match)} of {evidence.tested_on}"
    if evidence.verdict == "faithful":
        said = f"The program {gives}, and passes all five tests that the model works this way."
    elif evidence.match >= MATCH:
        said = f"The program {gives}, but is not shown to be the model's algorithm."
        if tags:
            said += f" Established lines: {tags.count(ESTABLISHED)} of {len(tags)}."
    else:
        said = f"No program was found that gives the model's answers. The closest {gives}."
    whole = (
        f"Whole: {UNTESTED}."
        if math.isnan(evidence.forcing)
        else "Whole: with all that it leaves out cut down to what token and position predict, "
        f"{percent(evidence.forcing)} of inputs keep their answers."
    )
    note = (
        f"Match: {percent(evidence.match)}{interval}; {percent(evidence.answer_match)} of single "
        f"answers, where always giving the commonest gets {percent(evidence.commonest)}. {whole}"
    )
    return statement(said, evidence.verdict, _TONES[evidence.verdict], note)


def lines(
    decompiled: Decompiled, codes: Mapping[str, Outline | None], example: Trace | None = None
) -> Block:
    """A program that does not give the model's answers has only its established lines said."""
    program, evidence = decompiled.program, decompiled.evidence
    prose, matches, said = Prose(program.ahead), evidence.match >= MATCH, []
    for variable in filter(is_named, program.variables):
        standing = Standing.of(variable, evidence)
        if variable.sites and (matches or standing.tag == ESTABLISHED):
            text = _line(standing, prose, codes.get(variable.name))
            said.append(statement(text, standing.tag, standing.tone, _evidence(standing)))
        elif matches:
            said.append(
                statement(f"{_subject(variable, prose)} is {prose.meaning(variable.expr)}.")
            )
    if said and matches:
        answer = f"The answer is {prose.meaning(program.answer)}"
        if evidence.by_default:
            share = percent(evidence.by_default, 0)
            answer += f"; or {program.otherwise!r} where that has no value ({share} of answers)"
        said.append(statement(f"{answer}.{_instance(example)}"))
    if said:
        position = "The current position is i, from 0. "
        said[-1]["note"] = f"{said[-1]['note']} {position}{_TESTS}".strip()
    sure = evidence.verdict == "faithful"
    return group("How it works" if sure else "How it may work, and how far that is shown", *said)


def _instance(example: Trace | None) -> str:
    if example is None:
        return ""
    at = example.position
    tokens = example.tokens[: max([at, *(link.start for link in example.links)]) + 1]
    if len(text := spelt(tokens)) > _LONGEST_EXAMPLE:
        return ""
    return f" On “{text}”, it is {shown(example.answers.program[at])} at position {at}."


def _subject(variable: Variable, prose: Prose) -> str:
    places = prose.places(variable.where)
    return f"`{variable.name}`, {places}," if places else f"`{variable.name}`"


def _line(standing: Standing, prose: Prose, code: Outline | None) -> str:
    """Only an established line is said of the model; any other is said of the program."""
    variable, sites = standing.variable, name_parts(standing.variable.sites)
    meaning = prose.meaning(variable.expr)
    if standing.tag != ESTABLISHED:
        return f"{_subject(variable, prose)} is {meaning}. The program puts it in {sites}."
    fetches = isinstance(variable.expr, Gather) and variable.expr.how == "pick"
    verbs = ("fetch", "fetches") if fetches else ("compute", "computes")
    said = f"{sites} {verbs[len(variable.sites) == 1]} {_subject(variable, prose).rstrip(',')}"
    said += f": {meaning}{', by attending evenly' if _attends_evenly(variable) else ''}."
    if code is not None and code.share is not None and len(code.values) > 2:
        said += f" Its values lie on {code.summary}."
    return said


def _attends_evenly(variable: Variable) -> bool:
    """Whether every head is stated to attend evenly to the keys of a sum or a count."""
    gathers = Line(variable, ()).gathers
    even = {
        c.head for c in variable.attention if isinstance(c.rule, Keys) and c.rule.order == "all"
    }
    rules = {claim.rule for claim in variable.attention}
    return len(rules) == 1 and even == set(variable.sites) and all(g.how != "pick" for g in gathers)


def _evidence(standing: Standing) -> str:
    outcomes = [standing.own(test) for test in ("held", "used", "made")]
    said = [score(outcome) for outcome in outcomes if outcome is not None]
    others = [o for o in standing.outcomes if not o.passed and o not in outcomes]
    text = "; ".join([*said, *(f"{o.line}: {score(o)}" for o in others)])
    return f"{text[:1].upper()}{text[1:]}."


def score(outcome: Outcome) -> str:
    """Such as `used 64% (fails)`."""
    if not outcome.tested:
        return f"{outcome.test} not tested"
    share = "" if outcome.score is None else f" {percent(max(0.0, outcome.score))}"
    doubt = " (more inputs may pass it)" if outcome.undecided else " (fails)"
    return f"{outcome.test}{share}{'' if outcome.passed else doubt}"


def gaps(decompiled: Decompiled) -> list[str]:
    """What the program does not say, even where it passes."""
    evidence = decompiled.evidence
    said = [*_resisting(decompiled), *_left_open(decompiled.program.variables, evidence)]
    if undecided := [outcome for outcome in evidence.outcomes if outcome.undecided]:
        refuted = any(outcome.refuted for outcome in evidence.outcomes)
        said += [] if refuted else [_undecided(undecided)]
    if decompiled.cut_short:
        said += decompiled.cut_short
        said[-1] += " Give it more minutes."
    return said


def _undecided(outcomes: Sequence[Outcome]) -> str:
    tests = listing(dict.fromkeys(f"“{outcome.test}”" for outcome in outcomes))
    return (
        f"No test refutes the program. In {tests} the score reaches the threshold, but the lower "
        "end of its 95% interval does not."
    )


def _resisting(decompiled: Decompiled) -> Iterator[str]:
    accounts = decompiled.resisting
    if parts := {*decompiled.evidence.resisting, *(account.part for account in accounts)}:
        layers: dict[str, list[str]] = {}
        for account in accounts:
            layer = account.part.partition("H")[0]
            layers.setdefault(layer, []).append(account.part)
        explained = {account.part: account.explained for account in accounts}
        shares = [
            f"{span([explained[part] for part in own], 0)} for {name_parts(own)}"
            for own in layers.values()
        ]
        said = f"{name_parts(parts)} resist{'s' * (len(parts) == 1)}."
        if shares:
            said += (
                " Of what a part writes beyond the token and the position, the program's variables "
                f"explain {', and '.join(shares)}."
            )
        sites = {site for variable in decompiled.program.variables for site in variable.sites}
        if spare := decompiled.needed and {*filter(is_head, parts & sites)} - {*decompiled.needed}:
            said += (
                f" The answers mostly do without {name_parts(spare)}, named only because a line "
                "there fails."
            )
        yield said


def _left_open(variables: Sequence[Variable], evidence: Evidence) -> Iterator[str]:
    """What even an established line does not claim."""
    lines = [v for v in variables if v.sites and Standing.of(v, evidence).tag == ESTABLISHED]
    stated = {c.head for v in lines for c in v.attention if not isinstance(c.rule, OfHead)}
    heads = {site for v in lines if not Line(v, ()).routed for site in v.sites if is_head(site)}
    mlps = {site for v in lines for site in v.sites if site.endswith(".mlp")}
    if free := heads - stated:
        yield f"The shares in which keys get the attention of {name_parts(free)} are not stated."
    if mlps:
        yield f"The tests show what is computed in {name_parts(mlps)}, but not how neurons do it."
