"""The experiments behind the histogram paper's claims."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import permutations
from typing import Any

import pandas as pd
import torch

import models
from circuits import Data, attention, run, simplex, where
from circuits.claims import Verdict
from circuits.table import percent
from interp.explain.histogram import figure_four
from interp.histogram import diagnose, entanglement, noise
from interp.histogram.words import figure_words
from interp.report import figure, section, table
from interp.studies.histogram import boundaries, conjectures, recorded
from interp.studies.histogram.claims import CLAIMS
from interp.studies.study import StudyResult
from models import Histogram, constructions

TRAINED = {
    role: "histogram-" + role.replace("+", "-").replace(" ", "-")
    for role in (
        "lin+sftm",
        "dot+sftm",
        "bos+sftm",
        "lin+sftm d32 p32",
        "dot d32 p4",
        "dot+sftm d32 p4",
        "lin+sftm d32 p4",
    )
}
N = 10_000
_CHECKED = "9,920 two-letter compositions and 3,000 sampled words"
_ONE_RUN = "one short training run, where the paper has five long ones"


def measure(
    trained: Mapping[str, tuple[Any, Any]], seed: int, given: Collection[str] = ()
) -> StudyResult:
    """The boundaries of the `given` mixers are judged on `trained`, not on the recorded seeds."""
    built = {mixer: constructions.orthogonal(mixer) for mixer in models.MIXERS}
    spacings = {m: simplex.spacing(*trained[m], seed=seed) for m in ("lin+sftm", "dot+sftm")}
    verdicts, sections = [*_constructions(built, seed), *_accuracies(trained, seed)], []
    shown, by_seed = {}, {}
    for mixer, found in spacings.items():
        row = boundaries.boundaries(found)
        shown[mixer] = [None if math.isnan(row[k]) else row[k] for k in boundaries.COLUMNS]
        sections.append(_figure_four(mixer, *trained[mixer], found, seed))
        if mixer in given:
            verdicts += boundaries.verdicts(mixer, pd.DataFrame([row]), found.table.method)
        else:
            seeds = recorded.read("seeds", mixer)
            method = {"boundaries": found.table.method["boundaries"], **recorded.method(len(seeds))}
            verdicts += boundaries.verdicts(mixer, seeds, method)
            sections.append(boundaries.across_seeds(mixer, seeds, method))
            by_seed[mixer] = seeds[boundaries.COLUMNS].to_numpy().tolist()
    verdicts += [*_introspection(trained, seed), *conjectures.verdicts()]
    counters = {mixer: (each.model, each.task) for mixer, each in built.items()}
    sections += [
        section(
            "Relation or inventory, one seed each",
            table([{"model": k, "finding": repr(diagnose(*m))} for k, m in trained.items()]),
        ),
        *_robustness("the constructions", counters, seed),
        *_robustness(
            "the trained models, one seed each", {m: trained[m] for m in list(TRAINED)[:3]}, seed
        ),
        *conjectures.sections(),
    ]
    return StudyResult(verdicts, sections, {"boundaries": shown, "boundaries_by_seed": by_seed})


def _figure_four(
    mixer: str, model: Any, task: Histogram, found: simplex.Spacing, seed: int
) -> dict[str, Any]:
    accuracy = run(model, figure_words(task, seed)).accuracy
    return section(
        f"Figure 4: {mixer}",
        f"This is one seed. Its accuracy on the figure's words is {percent(accuracy)}. Dots are "
        "real inputs, and a red cross marks any that is answered wrongly.",
        figure_four(model, task, seed),
        figure("lines", found.table, y_title="α"),
    )


def _constructions(built: Mapping[str, Any], seed: int) -> Iterator[Verdict]:
    sample = Histogram().sample(10 * N, seed)
    shares = sample.truth.flatten().bincount(minlength=11)[1:] / sample.truth.numel()
    yield CLAIMS["labels"].check(shares, sample.method)

    def accuracy(each: Any) -> float:
        return run(each.model, _check_set(each.task, seed)).accuracy

    yield CLAIMS["orthogonal"].check([*map(accuracy, built.values())], _CHECKED)
    coded = [constructions.softmax_coded(d) for d in (8, 4)]
    yield CLAIMS["softmax-coded"].check([*map(accuracy, coded)], _CHECKED)
    soft = constructions.softmax_coded(8, sharpness=1.0)
    yield CLAIMS["soft-softmax"].check(accuracy(soft), _CHECKED, "thresholds are set for κ = 1")
    packed = constructions.low_coherence("dot", 12, seed=seed)
    note = f"coherence {packed.coherence:.3f}, Welch bound {packed.welch:.3f}"
    yield CLAIMS["low-coherence"].check(accuracy(packed), _CHECKED, note)
    (linear, _), (inventory, _), (relation, _) = (
        size for mixer in ("lin", "dot") for size in constructions.least_sizes(mixer, 32, 10)
    )
    yield CLAIMS["welch-bounds"].check([linear, relation, inventory], "necessary, not sufficient")


def _check_set(task: Histogram, seed: int) -> Data:
    pairs = permutations(range(task.n_symbols), 2)
    words = [[a] * k + [b] * (task.length - k) for a, b in pairs for k in range(1, task.length + 1)]
    tokens = torch.cat([task.frame(torch.tensor(words)), task.sample(3000, seed).tokens])
    return replace(task.label(tokens), seed=seed)


def _accuracies(trained: Mapping[str, Any], seed: int) -> Iterator[Verdict]:
    outs = {role: run(model, task.sample(N, seed)) for role, (model, task) in trained.items()}
    for mixer in ("dot", "dot+sftm", "lin+sftm"):
        claim = CLAIMS["narrow-" + mixer.replace("+", "-")]
        yield claim.check(outs[f"{mixer} d32 p4"], note=_ONE_RUN)
    widths = [outs[role].accuracy for role in ("lin+sftm d32 p32", "lin+sftm")]
    yield CLAIMS["lin-width"].check(widths, outs["lin+sftm"].method, _ONE_RUN)


def _introspection(trained: Mapping[str, Any], seed: int) -> Iterator[Verdict]:
    model, task = trained["bos+sftm"]
    out = attention.record(model, task.sample(N, seed))
    counts = [where.Where(f"count {k}", lambda d, k=k: d.truth == k) for k in (1, 3, 5)]  # type: ignore[misc]
    to_bos = [attention.mass(out, "L0H0", "BOS", at) for at in counts]
    note = f"one seed; the paper's model has p = 2, and this one p = {model.architecture.d_mlp}"
    for name in ("bos-attention", "bos-rises"):
        yield CLAIMS[name].check(to_bos, out.method, note)
    values = torch.linalg.svdvals(trained["lin+sftm"][0].blocks[0].mlp.W_in.detach())
    if len(values) <= 32:
        yield CLAIMS["spectrum"].not_applicable("W₁ has no 33rd singular value.")
    else:
        yield CLAIMS["spectrum"].check(values[31:33], "from the weights", _ONE_RUN)


def _robustness(name: str, counters: Mapping[str, Any], seed: int) -> list[dict[str, Any]]:
    tables = (entanglement(counters, seed=seed), noise(counters, seed=seed))
    charts = [figure("lines", each, y_title="accuracy") for each in tables]
    return [section(f"Robustness of {name}", *charts)]
