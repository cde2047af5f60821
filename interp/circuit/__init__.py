"""From pairs of inputs to a judged circuit, as a report."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from circuits import Pairs, files, graph
from circuits.graph.judging import judged
from circuits.graph.sizes import traced
from circuits.graph.trials import Trials
from circuits.model import Model
from interp.circuit import inputs, sections, sentences
from interp.circuit.attention import captions
from interp.report import Report, fingerprint
from interp.report.folder import check_unedited
from interp.report.wording import caveats
from models import Task

__all__ = ["Settings", "circuit"]

FILE = "circuit.json"
_DRAWN, _HELD_SHARE, _HELD_WORK, _HELD_PAIRS = 1000, 0.2, 3.5e10, (24, 1000)


@dataclass(frozen=True)
class Settings:
    """The arguments of `circuits.graph.search`."""

    edges: int | None = None
    method: str = "auto"
    steps: int | None = None
    seed: int = 0


class CircuitReport(Report):
    """It is saved with its circuit, for `Circuit.load`."""

    def save(self, folder: files.PathLike, overwrite: bool = False) -> None:
        check_replaceable(files.as_path(folder), overwrite)
        super().save(folder, overwrite)

    def _files(self) -> dict[str, bytes]:
        return super()._files() | {FILE: files.to_json(self["circuit"])}


def circuit(
    model: Model,
    pairs: Pairs,
    settings: Settings | None = None,
    test: Pairs | None = None,
    name: str = "a model",
    about: Mapping[str, Any] | None = None,
) -> Report:
    """Search on `pairs` and judge on `test`; without it, on up to a fifth of them, held out.

    >>> model, task = models.planted({"L1H1": "abc"}, models.UniqueCount(3, 4), n_heads=2)
    >>> report = circuit(model, Pairs.resampled(model, task.sample(60)), Settings(edges=20))
    >>> {"from": "L1H1", "to": "logits"} in report["edges"], round(report["faithfulness"], 3)
    (True, 1.0)
    """
    settings = settings or Settings()
    seed, identity = settings.seed, subject(model, pairs, test, settings)
    searched, held = _held_out(model, pairs, seed) if test is None else (pairs, test)
    trials = Trials(model, held)  # Pairs that cannot be judged are refused before the search.
    found = graph.search(model, searched, **asdict(settings))

    judgement = judged(trials, found.circuit, True, seed)
    rankings = {sentences.METHODS[found.method["search"]]: found.ranking}
    rankings |= {"attribution alone": found.start} if found.start else {}
    curves = traced(trials, rankings, sections.sizes(found), seed)
    described = captions(model, searched, found.circuit, seed)

    alone = trials.kl([found.start.top(len(found.circuit)).mask])[0] if found.start else None
    retention = trials.retention(found.circuit.mask)
    said = sentences.findings(found, judgement, retention, curves, held, settings.edges, alone)
    said += [*inputs.findings(model, searched, held), *caveats(about or {})]
    name = name.removeprefix("bundled:")
    results = {
        "model": name,
        "edges": [edge.to_json() for edge in found.edges],
        "kl": judgement.kl,
        "faithfulness": _known(judgement.faithfulness),
        "judgement": {
            row: {column: _known(value) for column, value in values.items()}
            for row, values in judgement.table.frame.iterrows()
        },
        "by_answer": retention.by_answer,
        "commonest": retention.commonest,
        "cpr": _known(curves.areas.frame["CPR"].iloc[0]),
        "cmd": _known(curves.areas.frame["CMD"].iloc[0]),
        "search": found.method,
        "test": held.method,
        "attention": described,
        "circuit": found.circuit.to_json(),
    }
    return CircuitReport.of(
        f"Circuit of {name}",
        identity,
        results,
        said,
        sections.sections(found, judgement, curves, described),
    )


def drawn(model: Model, task: Task, seed: int) -> Pairs:
    return Pairs.resampled(model, task.sample(_DRAWN, seed), seed)


def _held_out(model: Model, pairs: Pairs, seed: int) -> tuple[Pairs, Pairs]:
    affordable = _HELD_WORK / float(Trials(model, pairs).work.mean())
    count = min(max(affordable, _HELD_PAIRS[0]), _HELD_PAIRS[1])
    return inputs.held_out(model, pairs, min(_HELD_SHARE, count / len(pairs)), seed)


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value


def subject(model: Model, pairs: Pairs, test: Pairs | None, settings: Settings) -> dict[str, Any]:
    digest = hashlib.sha256()
    for each in (pairs,) if test is None else (pairs, test):
        digest.update(repr(each.clean.target).encode())
        for x in (each.clean.tokens, each.corrupt.tokens, each.clean.truth, each.wrong):
            digest.update(b"" if x is None else x.numpy().tobytes())
    identity = {"weights": fingerprint(model), "data": digest.hexdigest()[:16]}
    return {"command": "circuit", **identity, **asdict(settings)}


def check_replaceable(folder: Path, overwrite: bool) -> None:
    """A rerun replaces its own circuit, but not one that was edited."""
    check_unedited(folder, {FILE: "circuit"}, overwrite)
