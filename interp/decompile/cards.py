"""Each line of a program as code, beside its five tests, its heads' attention and its code."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from circuits import Data, Table, attention
from circuits.language.comments import site_comment
from circuits.language.variables import Variable
from circuits.model.sites import name_parts
from circuits.probe.shapes import Outline
from circuits.program import Decompiled, Outcome, Trace, Tracer, profiles
from circuits.program.lines import ANSWER, Line, steps
from circuits.table import listing, percent
from interp.decompile.standing import Standing
from interp.decompile.statements import score
from interp.report.document import Block, code, figure

_POINTS = "A point for each value; hover over those that have no room for a label"
_NOTABLE = 0.05  # of a head's attention
_MOST_KEYS, _LETTERS = 16, 9  # in a picture; in a key's label


@dataclass(frozen=True)
class Profile:
    """What was measured of a line besides its tests, and pictures of that."""

    attention: Mapping[str, Mapping[str, float]]
    code: Outline | None
    figures: tuple[Block, ...]

    @classmethod
    def of(cls, tracer: Tracer, line: Line, example: Trace) -> "Profile":
        hypothesis = tracer.hypothesis
        lying, figures = (
            profiles.code(hypothesis, line),
            [*_attention_figure(tracer, line, example)],
        )
        if lying is not None and len(lying.values) > 2:
            method = {"kind": _POINTS, "n": len(hypothesis.reference)}
            places = profiles.places(lying, f"The code of {line.name}", method)
            figures.append(figure("scatter", places, height=300, ordered="curve" in lying.tried))
        return cls(profiles.attention(hypothesis, line), lying, tuple(figures))

    def to_json(self) -> dict[str, Any]:
        names = ("kind", "share", "dimensions", "frequencies")
        shape = self.code and {name: getattr(self.code, name) for name in names}
        return {"attention": self.attention, "code": shape}


def _attention_figure(tracer: Tracer, line: Line, example: Trace) -> Iterator[Block]:
    """From the position at which the example's answer reads the line, or else from its last."""
    queries = [link.start for link in example.links if link.sender == line.name]
    if not line.heads or not (queries := queries or [*example.variables[line.name].program]):
        return
    query = max(queries)
    sample = tracer.hypothesis.sample
    one = Data([[sample.vocab.token_ids[name] for name in example.tokens]], vocab=sample.vocab)
    patterns = attention.patterns(tracer.model, one, of=line.heads)
    seen = len(example.tokens) if tracer.program.ahead else query + 1
    shares = pd.DataFrame({head: own.frame.iloc[query, :seen] for head, own in patterns.items()}).T
    kept = shares.columns.isin(shares.max().nlargest(_MOST_KEYS).index)
    shares.columns = [name if len(name) <= _LETTERS else f"{name[:_LETTERS]}…" for name in shares]
    which = "the example" if kept.all() else f"the example's {_MOST_KEYS} most attended keys"
    title = f"Attention for {line.name}, from position {query}"
    table = Table(
        title, shares.loc[:, kept].rename_axis(index="head", columns="key"), {"kind": f"on {which}"}
    )
    yield figure("heatmap", table, numbers=False)


def cards(decompiled: Decompiled, measured: Mapping[str, Profile]) -> Iterator[Block]:
    """A step without a site stands with the first line that reads it."""
    program, evidence = decompiled.program, decompiled.evidence
    functions, constants = program.functions(comments=False)
    lines = {variable.name: variable for variable in program.variables if variable.sites}
    owners = {name: name for name in (*lines, ANSWER)}
    for name, expr in {**lines, ANSWER: program.answer}.items():
        own = [step for part in (expr.parts if name != ANSWER else [expr]) for step in steps(part)]
        owners = {step.name: name for step in own if isinstance(step, Variable)} | owners
    sources: dict[str, list[str]] = {name: [] for name in (*lines, ANSWER)}
    owner = ANSWER
    for name in reversed(functions):  # The listing's own steps come just before their reader.
        owner = owners.get(name, owner)
        sources[owner].insert(0, functions[name])

    of_program = {outcome.test: outcome for outcome in evidence.outcomes if outcome.line is None}
    for name, variable in lines.items():
        standing = Standing.of(variable, evidence)
        own_tests = [outcome for outcome in standing.outcomes if outcome.line == name]
        profile = measured.get(name)
        facts = [*_routes(standing), *_measured(variable, profile), *_failures(standing.outcomes)]
        site = f"{name_parts(variable.sites)}: {standing.tag}"
        card = _card(name, sources[name], site, [*own_tests, of_program["whole"]], facts)
        yield card | {"figures": list(profile.figures) if profile else []}
    tests = [o for o in evidence.outcomes if o.line == ANSWER or o.line not in owners]
    site = name_parts([*(program.mlps or ()), "logits"])
    yield _card(ANSWER, sources[ANSWER], site, tests, [*_failures(tests)])
    if constants:
        yield code("\n\n".join(constants))


def _card(name: str, source: list[str], site: str, tests: list[Outcome], facts: list[str]) -> Block:
    tones = [
        {"text": score(o), "tone": "good" if o.passed else "bad" if o.refuted else "open"}
        for o in tests
    ]
    return {
        "line": name,
        "source": "\n\n".join(source),
        "site": site,
        "tests": tones,
        "facts": facts,
    }


def _failures(outcomes: Iterable[Outcome]) -> Iterator[str]:
    return (str(outcome) for outcome in outcomes if outcome.failed)


def _routes(standing: Standing) -> Iterator[str]:
    for step in Line(standing.variable, ()).routed:
        scores = [score(o) for o in standing.outcomes if (o.line, o.test) == (step.name, "used")]
        yield f"The route of {step.name} is {'; '.join([site_comment(step), *scores[-1:]])}."


def _measured(variable: Variable, profile: Profile | None) -> Iterator[str]:
    if profile is None:
        return
    for head, shares in profile.attention.items():
        *places, _ = shares  # The last is all other positions.
        notable = {f"to {place}": shares[place] for place in places if shares[place] >= _NOTABLE}
        if (rest := 1 - sum(notable.values())) >= _NOTABLE / 10:
            notable["elsewhere"] = rest
        said = [f"{percent(round(share, 2), 0)} {place}" for place, share in notable.items()]
        yield f"{head} attends {listing(said)}."
    if (lying := profile.code) is not None:
        shape = "one direction between its two values" if len(lying.values) == 2 else lying.summary
        yield f"Its code: {shape}."
