"""The tables and the diagram of a decompilation's report."""

from collections.abc import Iterator
from typing import Any

from circuits.language.edge import EMBED
from circuits.language.listing import site_comment
from circuits.program import Decompiled, Program, forcing
from circuits.program.evidence import FORCING, INTERCHANGE, MATCH
from circuits.program.sample import Sample
from circuits.table import describe_method, percent
from interp.decompile.circuit import diagram
from interp.report import code, figure, section, table
from interp.report.document import Block
from interp.report.wording import listing

_TRACED, _LONGEST_TRACE, _WIDTH = 12, 40, 600  # positions; pixels


def sections(decompiled: Decompiled, sample: Sample) -> list[Block]:
    program = decompiled.program
    circuit = diagram(program)
    drawn = figure("diagram", circuit, width=_WIDTH) if circuit.flows else None
    made = [
        section("The program", code(program.source(), beside=drawn)),
        section("The evidence", *_evidence(decompiled, sample)),
        section("An example, through every variable", *_trace(program, sample)),
    ]
    if decompiled.evidence.differences:
        made.append(section("Where it differs from the model", *_differences(decompiled)))
    return made


def _evidence(decompiled: Decompiled, sample: Sample) -> Iterator[str | Block]:
    evidence, program = decompiled.evidence, decompiled.program
    yield (
        f"A faithful program needs a match of {percent(MATCH, 0)}, forcing at "
        f"{percent(FORCING, 0)}, and {percent(INTERCHANGE, 0)} for every variable's interchange. "
        f"It was fitted on {decompiled.fitted_on:,} inputs and tested on others "
        f"({describe_method(evidence.method)})."
    )
    places = {variable.name: site_comment(variable) for variable in program.variables}
    rows = [
        {
            "variable": name,
            "site": places.get(name, EMBED) or "none found",
            "interchange": "untested" if test.score is None else percent(test.score),
            "swaps": f"{test.swaps:,}",
            "swapped with": test.source,
        }
        for name, test in evidence.interchange.items()
    ]
    if rows:
        yield table(rows, brief=True)
    yield from evidence.caveats
    yield (
        "Only swaps that change an answer count. For forcing, an ablated part keeps only what the "
        "token and the position predict."
    )
    idle = forcing.unused(program, sample)
    rows = [
        {"part": p, "under forcing": _forced(p, program)}
        for p in forcing.parts(sample)
        if p not in idle
    ]
    if idle:
        rows.append({"part": listing(idle), "under forcing": "ablated"})
    yield table(rows)


def _forced(part: str, program: Program) -> str:
    if not (here := forcing.held(program, part)):
        return "left as it is"
    if rules := forcing.stated(program, part):
        return "; ".join(map(str, rules))
    return f"its attention is not stated; it gives its mean for {listing(v.name for v in here)}"


def _trace(program: Program, sample: Sample) -> Iterator[str | Block]:
    """An input of readable length, on which the model's answers vary if there is one."""
    near = sample.take((sample.data.lengths - _TRACED).abs().argsort(stable=True)[:20])
    kinds = [len(a[s].unique()) for a, s in zip(near.answers, near.scored, strict=True)]
    row = kinds.index(max(kinds))
    rows = []
    for position, values in enumerate(program.trace(near.names(row)).to_dict("records")):
        cells = {"i": str(position), **{name: _text(value) for name, value in values.items()}}
        scored = bool(near.scored[row, position])
        theirs = near.codes.decode(float(near.answers[row, position]))
        rows.append(
            cells | ({"the model": _text(theirs)} if scored else {"answer": "", "the model": ""})
        )
    cut = f" These are its last {_LONGEST_TRACE} positions." if rows[_LONGEST_TRACE:] else ""
    yield f"Answers are shown where they are scored; a dash is None.{cut}"
    rows = rows[-_LONGEST_TRACE:]
    if len(rows[0]) > len(rows):  # The longer side runs down the page.
        rows = [{"i": name, **{r["i"]: r[name] for r in rows}} for name in list(rows[0])[1:]]
    yield table(rows)


def _differences(decompiled: Decompiled) -> Iterator[str | Block]:
    yield "The shortest tested inputs with a difference, up to the first one."
    rows = []
    for difference in decompiled.evidence.differences:
        end = None if decompiled.program.ahead else difference["position"] + 1
        rows.append(
            {
                "input": " ".join(difference["tokens"][:end]),
                "at position": str(difference["position"]),
                "the program": _text(difference["program"]),
                "the model": _text(difference["model"]),
            }
        )
    yield table(rows)


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "{" + ", ".join(value) + "}"
    return "–" if value is None else str(value)
