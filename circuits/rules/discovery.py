"""Fit rules on some inputs, and force them on others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby

from circuits import force
from circuits.data import Inputs, Task
from circuits.engine.result import Result
from circuits.engine.retention import Retention
from circuits.engine.runs import run
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.model.sites import Site, heads, parse_head
from circuits.rules import queries
from circuits.rules.alphabet import Alphabet
from circuits.rules.choosing import Choice, Recording
from circuits.rules.confinement import Confinement
from circuits.rules.describing import Describer
from circuits.rules.finding import LEAST_COVERAGE, Finding
from circuits.rules.idleness import idle
from circuits.rules.samples import Samples
from circuits.runtime.progress import progress

_BETTER_THAN_GUESSING = 0.1


def discover(
    model: Model,
    task: Task | Inputs,
    n: int = 2000,
    seed: int = 0,
    of: Sequence[str] | None = None,
    *,
    test: Inputs | None = None,
) -> dict[str, list[Finding]]:
    """For each head, a finding for each kind of query: a separator, and the symbols around it.

    The last layer is searched at the answered positions only: its other queries reach no answer.
    Given inputs in place of a task, it fits on them and tests on `test`, or else splits them in
    two. A task of under 200 inputs is tested on all of them. Without answers, the model's own
    stand in. Long inputs are used in smaller numbers.

    >>> built, _ = models.load("unique-count-built")
    >>> rules.discover(built, data, of=["L1H0"])["L1H0"][0].rule
    <b, else BOS>
    """
    return discover_on(model, Samples.of(Adapter(model), task, test, n, seed), of)


def discover_on(
    model: Model, samples: Samples, of: Sequence[str] | None = None
) -> dict[str, list[Finding]]:
    """`discover`, for a caller that needs the samples too."""
    adapter, data = Adapter(model), samples.fitted
    names = heads(model) if of is None else list(of)
    for name in names:
        Site(*parse_head(name)).check(adapter)
    clean, alphabet, method = run(model, samples.tested), Alphabet(data), samples.method

    def test(finding: Finding) -> Finding:
        return _tested(model, samples, clean, replace(finding, method=method))

    findings: dict[str, list[Finding]] = {}
    with progress("rules", len(names), unit=" heads") as bar:
        for layer, group in groupby(sorted(names, key=parse_head), lambda h: parse_head(h)[0]):
            earlier, last = list(chain(*findings.values())), layer == model.cfg.n_layers - 1
            describers = {
                kind: Describer.of_layer(adapter, layer, alphabet, kind.queries.mask(data))
                for kind in queries.reaching_answers(queries.layout(alphabet), data, last)
            }
            for name in group:
                head = Recording(adapter, data, name)
                chosen = [
                    test(finding)
                    for kind, describer in describers.items()
                    for finding in Choice(head, describer, kind, earlier).findings()
                ]
                findings[name] = Confinement(adapter, head, alphabet, test).improved(chosen)
                bar.update()
    every = list(chain(*findings.values()))
    if any(finding.survives for finding in every):
        for index in idle(model, samples.tested, every):
            every[index] = replace(every[index], idle=True)
    return {name: [finding for finding in every if finding.head == name] for name in names}


def together(model: Model, data: Inputs, found: Mapping[str, Sequence[Finding]]) -> Result:
    """A run with every accepted rule forced at once. Rules that each pass may fail together.

    >>> built, _ = models.load("unique-count-built")
    >>> rules.together(built, data, rules.discover(built, task, n=300, of=["L1H0"])).accuracy
    1.0
    """
    accepted = [finding for finding in chain(*found.values()) if finding.accepted]
    if not accepted:
        raise CircuitsError("No rule was accepted, so there is nothing to force.")
    data = Adapter(model).named(data)
    return run(model, data, [rule.forced() for rule in accepted if rule.queries.mask(data).any()])


def _tested(model: Model, samples: Samples, clean: Result, finding: Finding) -> Finding:
    nothing = Finding(finding.head, finding.queries, None, method=finding.method)
    if finding.rule is None or not finding.queries.mask(clean.data).any():
        return nothing
    # Every head attends evenly before training, so that is a rule only in a model that works.
    if finding.rule == force.uniform() and not _beats_guessing(clean):
        return replace(nothing, even=finding.even)
    out = run(model, clean.data, finding.forced())
    (rate,) = out.fallback_rates.values()
    if 1 - rate < LEAST_COVERAGE:  # Forcing hardly touched these inputs, so it shows nothing.
        return nothing
    retention = Retention.of(out, clean)
    tested = replace(
        finding,
        accuracy=out.accuracy,
        baseline=clean.accuracy,
        fallback_rate=rate,
        kept=retention.share,
        kept_low=samples.interval(retention.share)[0],
        lost=retention.lost,
        n_answers=retention.n_answers,
        harmed=clean.input_accuracy - out.input_accuracy,
    )
    # A soft rule fits too loosely to be worth stating, unless forcing bears it out.
    return nothing if tested.soft and not tested.survives else tested


def _beats_guessing(clean: Result) -> bool:
    truth = clean.data.truth[clean.data.answered]
    commonest = int(truth.unique(dim=0, return_counts=True)[1].max()) / len(truth)
    return clean.accuracy >= commonest + _BETTER_THAN_GUESSING * (1 - commonest) and commonest < 1
