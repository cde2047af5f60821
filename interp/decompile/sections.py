"""The tables on how a program was tested, what it leaves out, and where it differs."""

from collections.abc import Iterator

from circuits.program import Decompiled, forcing
from circuits.program.hypothesis import Hypothesis
from circuits.program.outcome import HELD, KEPT, USED
from circuits.program.sample import Sample
from circuits.program.trace import plain
from circuits.table import describe_method, listing, percent
from interp.report import section, table
from interp.report.document import Block


def sections(decompiled: Decompiled, sample: Sample) -> list[Block]:
    made = [section("How the program was tested", *_evidence(decompiled, sample.first(0)))]
    if decompiled.parts:
        made.append(section("What the program leaves out", *_parts(decompiled)))
    if decompiled.evidence.differences:
        made.append(section("Inputs on which program and model differ", *_differences(decompiled)))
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
    yield from (said for said in evidence.caveats if said not in evidence.notes)
    yield from (said for said in evidence.failures if said not in map(str, evidence.outcomes))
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
        "writes beyond the token and the position, the program's variables explain this share. "
        "The best other line was seen in the activations, and not tested."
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


def _differences(decompiled: Decompiled) -> Iterator[str | Block]:
    yield "The shortest tested inputs with a difference, up to the first one."
    rows = []
    for difference in decompiled.evidence.differences:
        end = None if decompiled.program.ahead else difference["position"] + 1
        rows.append(
            {
                "input": " ".join(difference["tokens"][:end]),
                "at position": str(difference["position"]),
                "the program": plain(difference["program"]),
                "the model": plain(difference["model"]),
            }
        )
    yield table(rows)
