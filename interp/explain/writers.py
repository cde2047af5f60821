"""Parts that write the answer together, and what the stages on parts share."""

import torch

from circuits import CircuitsError, Data, Intervention, ablate, mlps, patch, run, where
from circuits.model.sites import name_parts
from circuits.plot import Flow
from circuits.table import percent
from interp.explain.stage import Contribution, Experiment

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
