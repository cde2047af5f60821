"""Fit rules on some inputs, and force them on others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby

import torch

from circuits.data import Data, Inputs, Task
from circuits.engine.result import Result
from circuits.engine.runs import run
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.model.sites import Site, heads, parse_head
from circuits.rules import queries
from circuits.rules.alphabet import Alphabet
from circuits.rules.choosing import Choice, Recording
from circuits.rules.describing import Describer
from circuits.rules.finding import Finding
from circuits.runtime.progress import progress

_MAX_CELLS = 2_000_000  # inputs × queries × keys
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
    two. Without answers, the model's own stand in. Long inputs are used in smaller numbers.

    >>> built, _ = models.load("unique-count-built")
    >>> rules.discover(built, data, of=["L1H0"])["L1H0"][0].rule
    <b, else BOS>
    """
    adapter = Adapter(model)
    data, fresh = _two_samples(adapter, task, test, n, seed)
    names = heads(model) if of is None else list(of)
    for name in names:
        Site(*parse_head(name)).check(adapter)
    clean, alphabet = run(model, fresh), Alphabet(data)
    method = {"fitted on": data.describe(), "forced on": fresh.describe()}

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
                findings[name] = [
                    _tested(model, clean, replace(finding, method=method))
                    for kind, describer in describers.items()
                    for finding in Choice(head, describer, kind, earlier).findings()
                ]
                bar.update()
    return {name: findings[name] for name in names}


def together(model: Model, data: Inputs, found: Mapping[str, Sequence[Finding]]) -> Result:
    """A run with every accepted rule forced at once. Rules that each pass may fail together.

    >>> built, _ = models.load("unique-count-built")
    >>> rules.together(built, data, rules.discover(built, task, n=300, of=["L1H0"])).accuracy
    1.0
    """
    accepted = [finding for finding in chain(*found.values()) if finding.survives]
    if not accepted:
        raise CircuitsError("No rule was accepted, so there is nothing to force.")
    data = Adapter(model).named(data)
    return run(model, data, [rule.forced() for rule in accepted if rule.queries.mask(data).any()])


def _two_samples(
    adapter: Adapter, source: Task | Inputs, test: Inputs | None, n: int, seed: int
) -> tuple[Data, Data]:
    def limit(example: Data) -> int:
        return max(1, min(n, _MAX_CELLS // example.tokens.shape[1] ** 2))

    if isinstance(source, Task):
        size = limit(source.sample(1))
        draw = getattr(source, "two_samples", None)  # A task of few inputs keeps them apart.
        pair = draw(size, seed) if draw else [source.sample(size, seed=seed + i) for i in (0, 1)]
    elif test is None:
        pair = _halves(adapter.prepare(source), seed)
    else:
        pair = source, test

    def ready(inputs: Inputs) -> Data:
        data = adapter.named(inputs).to("cpu")
        data = data[: limit(data)]
        if data.answers is None:
            data = replace(data, answers=run(adapter.model, data).predicted)
        return data

    return ready(pair[0]), ready(pair[1] if test is None else test)


def _halves(data: Data, seed: int) -> tuple[Data, Data]:
    """Copies of one input stay on one side."""
    distinct, ids = data.tokens.masked_fill(~data.unpadded, -1).unique(dim=0, return_inverse=True)
    if len(distinct) < 2:
        raise CircuitsError(
            "Rules are fitted and tested on different inputs, so need at least two."
        )
    generator = torch.Generator().manual_seed(seed)
    fitted = (torch.randperm(len(distinct), generator=generator) % 2 == 0)[ids.cpu()]
    order = torch.randperm(len(data), generator=generator)
    return data[order[fitted[order]]], data[order[~fitted[order]]]


def _tested(model: Model, clean: Result, finding: Finding) -> Finding:
    nothing = Finding(finding.head, finding.queries, None, method=finding.method)
    if finding.rule is None or not finding.queries.mask(clean.data).any():
        return nothing
    # Every head attends evenly before training, so that is a rule only in a model that works.
    if finding.even and not _beats_guessing(clean):
        return replace(nothing, even=True)
    out = run(model, clean.data, finding.forced())
    (rate,) = out.fallback_rates.values()
    tested = replace(
        finding,
        accuracy=out.accuracy,
        baseline=clean.accuracy,
        fallback_rate=rate,
        kept=1 - int(out.changed(clean).sum()) / int(clean.data.scored.sum()),
        harmed=clean.input_accuracy - out.input_accuracy,
    )
    # A soft rule fits too loosely to be worth stating, unless forcing bears it out.
    return nothing if tested.soft and not tested.survives else tested


def _beats_guessing(clean: Result) -> bool:
    truth = clean.data.truth[clean.data.answered]
    commonest = int(truth.unique(dim=0, return_counts=True)[1].max()) / len(truth)
    return clean.accuracy >= commonest + _BETTER_THAN_GUESSING * (1 - commonest) and commonest < 1
