"""Parts that write the answer together, and what the stages on parts share."""

from collections.abc import Iterable
from itertools import groupby

import torch

from circuits import CircuitsError, Data, Intervention, ablate, mlps, patch, run, where
from circuits.model.sites import Site
from circuits.plot import Flow
from circuits.table import percent
from interp.explain.stage import Contribution, Experiment
from interp.report.wording import listing

MATTERS = 0.05  # of the answers changed
_SOME_LEAD = 0.1


def backups(case: Experiment, data: Data, other: Data) -> Contribution:
    """Where no single path to the logits matters, cut those of the main writers together."""
    clean = run(case.model, data)

    def changed(cut: Intervention) -> float:
        return float(run(case.model, data, cut).changed(clean)[data.scored].double().mean())

    try:
        shares = mlps.lead(case.model, data).frame["share"].drop("biases")
    except CircuitsError:
        return Contribution()
    names, end = (
        list(shares.index[shares >= _SOME_LEAD]),
        f"L{case.model.cfg.n_layers - 1}.resid_post",
    )
    if len(names) < 2 or not beats_chance(case, data):
        return Contribution()
    alone = max(changed(patch.mean_path(name, end, other, where.ANSWER)) for name in names)
    together = changed(patch.mean_path(names, end, other, where.ANSWER))
    if alone >= MATTERS or together < MATTERS:
        return Contribution()
    writers = name_parts(names)
    few = f"at most {percent(alone, 0)}" if alone else "0%"
    sentences = [
        f"{writers[0].upper()}{writers[1:]} write the answer, and back each other up: averaging "
        f"one's path to the logits changes {few} of answers, and averaging "
        f"them together {percent(together, 0)}."
    ]
    by_position = changed(ablate.resample("L0.resid_pre", other)) == 0
    if by_position:
        sentences.insert(
            0, "The answers depend on the position alone: another input's tokens change none."
        )
    flows = [Flow(name, "logits", "position" if by_position else "") for name in names]
    found = {"parts": names, "alone": alone, "together": together}
    return Contribution({"backups": found}, mechanism=sentences, flows=flows)


def beats_chance(case: Experiment, data: Data) -> bool:
    """An untrained part changes answers too, but that is no mechanism of the task."""
    out = run(case.model, data)
    logits, truth = out.logits[data.answered], data.truth[data.answered]
    shuffled = torch.randperm(len(truth), generator=torch.Generator().manual_seed(0))
    chance = float(data.target.right(logits, truth[shuffled]).double().mean())
    return out.accuracy - chance > 0.25 * (1 - chance)


def name_parts(names: Iterable[str]) -> str:
    """In the order in which they run, with three or more neighbouring heads as `L0H0 to L0H3`."""
    listed = set(names)
    inner = sorted(
        map(Site.parse, listed - {"embed", "logits"}),
        key=lambda site: (site.layer, site.head is None, site.head),
    )
    words = ["the embedding"] if "embed" in listed else []
    for _, members in groupby(enumerate(inner), key=_run_of):
        row = [str(site) for _, site in members]
        words += [f"{row[0]} to {row[-1]}"] if len(row) > 2 else row
    return listing([*words, "the logits"] if "logits" in listed else words)


def _run_of(numbered: tuple[int, Site]) -> tuple[int, int | None]:
    index, site = numbered
    return site.layer, None if site.head is None else site.head - index
