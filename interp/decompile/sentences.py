"""The words of `program.py`'s heading, and of the exact count."""

from collections.abc import Mapping
from textwrap import fill
from typing import Any

from circuits.language.comments import comment_lines
from circuits.language.listing import MAX_CODE_LENGTH, code_length
from circuits.program import Decompiled
from circuits.program.evidence import named_tests
from circuits.program.sample import Sample
from circuits.table import percent

_WIDTH, _LONGEST_EXAMPLE = 96, 300  # characters


def source(decompiled: Decompiled, sample: Sample, exact: Mapping[str, Any] | str) -> str:
    """`program.py`, which may travel without its report: with its verdict, and an input.

    The notes and the accounts of parts that resist are comments, since they may hold tokens.

    Where the program leaves no room, the input goes, and then the heading becomes a comment.
    """
    remarks = [*decompiled.evidence.notes, *map(str, decompiled.resisting)]
    comments = "\n#\n".join("\n".join(comment_lines(remark, _WIDTH)) for remark in remarks)
    listed = "\n\n".join(filter(None, [comments, decompiled.program.source()]))
    said = _heading(decompiled, exact)
    title, *rest = (fill(sentence, _WIDTH) for sentence in said)
    text = "\n".join([f'"""{title}', "", *rest, '"""', "", listed])
    names = repr(sample.names(int((sample.data.lengths - 5).abs().argmin())))
    example = f"\n\n# An input, as `answers` and `trace` take it.\nEXAMPLE = {names}\n"
    if len(names) <= _LONGEST_EXAMPLE and code_length(text + example) <= MAX_CODE_LENGTH:
        return text + example
    if code_length(text) <= MAX_CODE_LENGTH:
        return text
    return "\n".join([*comment_lines(" ".join(said), _WIDTH), listed])


def _heading(decompiled: Decompiled, exact: Mapping[str, Any] | str) -> list[str]:
    """Only numbers and names of lines, tests and parts go in, so no token can end the docstring."""
    evidence = decompiled.evidence
    said = [
        f"Decompiled from a transformer. Verdict: {evidence.verdict}.",
        f"It gives all the model's scored answers on {percent(evidence.match)} of "
        f"{evidence.tested_on}. It was not tested at other lengths.",
    ]
    if not isinstance(exact, str) and exact["disagreements"]:  # The sample may have missed them.
        said.append(f"It differs on {exact['disagreements']:,} of all inputs.")
    if evidence.failed:
        said.append(f"Failed tests: {named_tests(evidence.failed)}.")
    said += decompiled.cut_short
    return [*said, "A comment names where the model is taken to compute that line."]


def counted(exact: Mapping[str, Any] | str) -> str:
    if isinstance(exact, str):
        return f"There is no exact count of disagreements: {exact}."
    near = f" On {exact['borderline']:,}, rounding could decide." if exact["borderline"] else ""
    warning = f" {exact['method']['warning']}" if "warning" in exact["method"] else ""
    return (
        f"Exactly: program and model disagree on {exact['disagreements']:,} of all "
        f"{exact['inputs']:,} inputs {exact['method']['words']}.{near}{warning}"
    )
