"""A paper as a list of claims, each measured and given a verdict."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from circuits import CircuitsError
from circuits.claims import show
from interp.catalogue import STUDY_MODULES, check_study
from interp.report import Report, section, table
from interp.studies.study import Request, Study

__all__ = ["STUDIES", "Request", "prepare", "report", "reproduce"]


def _prepare(module: str, request: Request) -> Study:
    return import_module(module).prepare(request)


STUDIES: dict[str, Callable[[Request], Study]] = {
    name: partial(_prepare, module) for name, module in STUDY_MODULES.items()
}


def reproduce(name: str, model: str | None = None, seed: int = 0, device: str = "cpu") -> Report:
    """Measure every claim of a study.

    >>> claims = reproduce("unique-count", "unique-count")["claims"]
    >>> {claim["id"]: claim["verdict"] for claim in claims}["ablate-present"]
    'holds'
    """
    return report(prepare(name, Request(model, seed, device)))


def prepare(name: str, request: Request) -> Study:
    """Load what a study needs, without measuring anything yet.

    >>> prepare("positional-attention", Request("sum-positional")).title
    'Positional attention out of distribution'
    """
    check_study(name)
    if request.train and name != "positional-attention":
        raise CircuitsError(
            "Only positional-attention takes --train. Use interp train, then --model."
        )
    return STUDIES[name](request)


def report(study: Study) -> Report:
    """Measure a prepared study, and give each claim its verdict.

    >>> study = prepare("positional-attention", Request("sum-positional"))
    >>> list(report(study)["mse"])
    ['sum']
    """
    outcome = study.measure()
    claims = [verdict.to_json() for verdict in outcome.verdicts]
    published = [claim for claim in claims if not claim["reference"]]
    tally = Counter(claim["verdict"] for claim in published)
    summary = f"Of {len(published)} claims, {tally['holds']} hold and {tally['fails']} fail"
    summary += f"; {tally['not-applicable']} do not apply." if tally["not-applicable"] else "."
    if ours := [claim for claim in claims if claim["reference"]]:
        held = sum(claim["verdict"] == "holds" for claim in ours)
        summary += f" Apart from those, {held} of our own {len(ours)} reference measurements hold."
    failures = [
        f"{c['id']} fails: {c['statement']}. Published {show(c['published'])}; "
        f"measured {show(c['measured'])}."
        for c in published
        if c["verdict"] == "fails"
    ]
    rows = [
        {"claim": c["id"], **{key: show(c[key]) for key in ("published", "measured", "verdict")}}
        for c in published
    ]
    details = [
        {
            "claim": c["id"],
            "statement": c["statement"],
            "tolerance": c["tolerance"],
            "method": ". ".join(filter(None, [c["method"], c["note"]])),
        }
        for c in claims
    ]
    sources = "; ".join(dict.fromkeys(claim["source"] for claim in published))
    reasons = dict.fromkeys(c["note"] for c in claims if c["verdict"] == "not-applicable")
    return Report.of(
        study.title,
        study.subject,
        {"claims": claims, **outcome.results},
        [*study.notices, summary, *failures, *(f"Not applicable: {reason}" for reason in reasons)],
        [
            section("Verdicts", f"Source: {sources}.", table(rows, brief=True)),
            *_references(ours),
            *outcome.sections,
            section("How each claim was measured", table(details)),
        ],
    )


def _references(claims: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A section for our own earlier measurements, if the study repeats any."""
    rows = [
        {
            "reference": c["id"],
            "expected": show(c["published"]),
            "measured": show(c["measured"]),
            "verdict": c["verdict"],
        }
        for c in claims
    ]
    text = (
        "These repeat measurements of ours. They are not the paper's claims, and are not counted."
    )
    return [section("Our own references", text, table(rows, brief=True))] if rows else []
