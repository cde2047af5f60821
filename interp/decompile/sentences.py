"""What a decompilation found, in words that claim no more than was tested."""

from collections.abc import Mapping
from textwrap import shorten
from typing import Any

from circuits.language.variables import is_head
from circuits.program import Decompiled, Evidence, Program, forcing
from circuits.program.evidence import INTERCHANGE, MATCH
from circuits.program.sample import Sample
from circuits.table import percent
from interp.report.wording import listing

_LONGEST_FILE, _LONGEST_EXAMPLE = 4000, 300  # characters


def source(decompiled: Decompiled, sample: Sample, exact: Mapping[str, Any] | str) -> str:
    """`program.py`, which may travel without its report: with its verdict, and an input."""
    text = _heading(decompiled, exact) + decompiled.program.source()
    row = int((sample.data.lengths - 5).abs().argmin())
    example = f"\n\n# An input, as `answers` takes it.\nEXAMPLE = {sample.names(row)!r}\n"
    fits = len(example) <= min(_LONGEST_EXAMPLE, _LONGEST_FILE - len(text))
    return text + example if fits else text


def _heading(decompiled: Decompiled, exact: Mapping[str, Any] | str) -> str:
    evidence, doubts = decompiled.evidence, []
    if not isinstance(exact, str) and exact["disagreements"]:  # The sample may have missed them.
        doubts.append(f"It differs on {exact['disagreements']:,} of all inputs.")
    if doubted := [n for n, x in evidence.interchange.items() if (x.score or 0) < INTERCHANGE]:
        doubts.append(f"Swaps did not confirm {', '.join(doubted)}.")
    doubt = shorten(" ".join(doubts), 90, placeholder=" and more.")
    ending = f'{doubt}\n"""' if doubts else '"""'
    return (
        f'"""Decompiled from a transformer. Verdict: {evidence.verdict}.\n\n'
        f"It gives all the model's scored answers on {percent(evidence.match)} of "
        f"{evidence.method['n']:,} unseen inputs.\n"
        f"A comment names where the model is taken to compute that line.\n{ending}\n\n"
    )


def findings(decompiled: Decompiled, exact: Mapping[str, Any] | str) -> list[str]:
    evidence, (low, high) = decompiled.evidence, decompiled.evidence.interval
    unstated = _unstated(decompiled.program)
    said = [
        f"Verdict: {evidence.verdict}. That is, {_meaning(evidence)}.",
        f"Match: on {percent(evidence.match)} of {evidence.method['n']:,} inputs that the search "
        f"never saw, every answer of the program is the model's own (95% interval {percent(low)} "
        f"to {percent(high)}; {percent(evidence.answer_match)} of single answers).",
        f"Forcing: made to work as the program says, with the other parts ablated, the model keeps "
        f"its answers on {percent(evidence.forcing)} of those inputs.{unstated}",
    ]
    scores = [swaps.score for swaps in evidence.interchange.values() if swaps.score is not None]
    if scores:
        whose = ", for the weakest variable" if len(set(scores)) > 1 else ""
        said.append(
            "Interchange: when a variable and its site get their values from another input, "
            f"program and model change their answers alike in {percent(min(scores))} of "
            f"changes{whose}."
        )
    if evidence.failures:
        said.append(" ".join(["Not passed:", *evidence.failures]))
    if evidence.resisting:
        said.append(f"The parts that resist: {listing(evidence.resisting)}.")
    if decompiled.out_of_time:
        said.append("The time ran out, so this is the best program so far. Raise --minutes.")
    if isinstance(exact, str):
        return [*said, f"There is no exact count of disagreements: {exact[0].lower()}{exact[1:]}."]
    near = f" On {exact['borderline']:,}, rounding could decide." if exact["borderline"] else ""
    warning = f" {exact['method']['warning']}" if "warning" in exact["method"] else ""
    return [
        *said,
        f"Exactly: program and model disagree on {exact['disagreements']:,} of all "
        f"{exact['inputs']:,} inputs {exact['method']['words']}.{near}{warning}",
    ]


def _meaning(evidence: Evidence) -> str:
    if evidence.verdict == "faithful":
        return "the program gives the model's answers, and passes both tests of how they arise"
    if evidence.verdict == "none":
        return "no program was found that gives the model's answers; below is the closest"
    if evidence.match < MATCH:
        return "the program gives the model's answers on only some inputs"
    return "the program gives the model's answers, but is not shown to be its algorithm"


def _unstated(program: Program) -> str:
    """A sentence naming the heads whose output was forced, a weaker test than their attention."""
    sites = sorted({site for v in program.variables for site in v.sites if is_head(site)})
    heads = [head for head in sites if not forcing.stated(program, head)]
    if not heads:
        return ""
    return f" For {listing(heads)}, no attention is stated, so the output is what was forced."
