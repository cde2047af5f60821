"""The tables and the diagram of a decompilation's report."""

from collections.abc import Iterator
from typing import Any

from circuits.language.comments import site_comment
from circuits.program import Decompiled, Program, forcing
from circuits.program.hypothesis import Hypothesis
from circuits.program.outcome import HELD, KEPT, USED
from circuits.program.sample import Sample
from circuits.table import describe_method, percent
from interp.decompile.circuit import diagram
from interp.report import code, figure, section, table
from interp.report.document import Block
from interp.report.wording import listing

_TRACED, _LONGEST_TRACE, _WIDTH = 12, 40, 600  # positions; pixels
_TRIED, _TRIED_TOKENS = 20, 1000  # the most that are run, to choose the example


def sections(decompiled: Decompiled, sample: Sample) -> list[Block]:
    program = decompiled.program
    rows = (sample.data.lengths - _TRACED).abs().argsort(stable=True)[:_TRIED]
    near = sample.take(rows[: max(1, _TRIED_TOKENS // int(sample.data.lengths[rows[0]]))])
    circuit = diagram(program)
    drawn = figure("diagram", circuit, width=_WIDTH) if circuit.flows else None
    made = [
        section("The program", code(program.source(), beside=drawn)),
        section("The evidence", *_evidence(decompiled, near)),
    ]
    if decompiled.parts:
        made.append(section("What the program leaves out", *_parts(decompiled)))
    made.append(section("An example, through every variable", *_trace(program, near)))
    if decompiled.evidence.differences:
        made.append(section("Where it differs from the model", *_differences(decompiled)))
    return made


def _evidence(decompiled: Decompiled, sample: Sample) -> Iterator[str | Block]:
    evidence, program = decompiled.evidence, decompiled.program
    yield (
        "Each line is a claim with four tests. It is possible if its sites could compute it; held "
        f"if it can be read from them ({percent(HELD, 0)}); used if setting it changes the "
        f"model's answers as it changes the program's ({percent(USED, 0)}); and made that way if "
        f"the answers stay when its parts get only what it reads ({percent(KEPT, 0)}). A score is "
        "judged by the lower end of its 95% interval. The program was fitted on "
        f"{decompiled.fitted_on:,} inputs, and tested on {evidence.tested_on} "
        f"({describe_method(evidence.method)})."
    )
    places = {variable.name: site_comment(variable) for variable in program.variables}
    rows = [
        {"line": row["line"], "site": places.get(row["line"], ""), **row} for row in evidence.table
    ]
    if rows:
        yield table(rows, brief=True)
    yield from evidence.caveats
    yield "In the fifth test, whole, a removed part keeps only what token and position predict."
    hypothesis = Hypothesis(program, sample, sample)
    working = [part for part in hypothesis.parts if part not in hypothesis.unused]
    rows = [{"part": part, "in that test": _restricted(part, hypothesis)} for part in working]
    if hypothesis.unused:
        rows.append({"part": listing(hypothesis.unused), "in that test": "removed"})
    yield table(rows)


def _restricted(part: str, hypothesis: Hypothesis) -> str:
    if not (lines := hypothesis.lines_at(part)):
        if part in hypothesis.helpers:
            return "gets only the program's earlier variables, the token and the position"
        return "reaches only the edges of the routes"
    given = f"gets only what is read by {listing([line.name for line in lines])}"
    if part.endswith(".mlp"):
        return given
    if claims := forcing.stated(lines, part):
        return "; ".join([given, *map(str, claims)])
    confined = all(line.carrying for line in lines)
    return f"{given}, and attends {'only within their keys' if confined else 'by itself'}"


def _parts(decompiled: Decompiled) -> Iterator[str | Block]:
    yield (
        "These are the parts that the answers need, measured on the fitted inputs. Of what each "
        "writes beyond the token and the position, the program's variables explain this share, and "
        "leave out the rest. The best other line was seen in the activations, and not tested."
    )
    rows = [
        {
            "part": account.part,
            "resists": "yes" if account in decompiled.resisting else "",
            "needed at": account.positions,
            "reads": listing(["the embedding", *account.reads]),
            "explained": percent(account.explained, 0),
            "best other line": account.best or "–",
            "it adds": percent(account.added, 0) if account.best else "–",
        }
        for account in decompiled.parts
    ]
    yield table(rows)


def _trace(program: Program, near: Sample) -> Iterator[str | Block]:
    """One of these inputs, on which the model's answers vary if there is one."""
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
