"""The exact number of wrong inputs: by bounds where they apply, else by plain enumeration."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import torch
from jaxtyping import Int

from circuits import metrics
from circuits.data import Task
from circuits.data.vocab import Names
from circuits.engine.intervention import Intervention
from circuits.engine.runs import run
from circuits.errors import CircuitsError
from circuits.files import PathLike, as_path
from circuits.model import Adapter, Model
from circuits.runtime.progress import progress
from circuits.targets import SetTarget
from circuits.verify import lattice
from circuits.verify.space import Space
from circuits.verify.tally import Tally
from circuits.verify.verification import Verification, confirm

_MAX_WORK = 10**12  # inputs × positions × parameters: minutes of forward passes
_MAX_INPUTS = 20_000_000
_BLOCK_TOKENS = 500_000


def exhaustive(
    model: Model,
    task: Task,
    *interventions: Intervention,
    containing: Names = (),
    without: Names = (),
    resume: PathLike | None = None,
    threads: int | None = None,
    keep_progress: bool = False,
    bounds: bool = True,
    watch: Callable[[], object] = lambda: None,
) -> Verification:
    """Check every input, or every one `containing` any of some symbols and `without` others.

    Every word over the symbols is an input, if the task admits it and gives it an answer.
    Progress is kept in the file `resume` until the check ends, and a rerun goes on from it.
    With `keep_progress` the file stays, for the caller to remove once the result is safe.
    `bounds=False` runs the model on every input, which for a few is quicker than compiling.
    `watch` is called between steps of the work, and may raise to stop it.

    >>> model, task = models.planted({"L1H0": "abc"}, models.UniqueCount(4, 3))  # d is not counted
    >>> found = exhaustive(model, task, bounds=False)
    >>> found.inputs, found.wrong
    (64, 37)
    """
    space = Space.of(task, containing, without)
    if local := [each for each in interventions if each.tied_to_rows]:
        raise CircuitsError(
            f"[{local[0]}] depends on an input's row and not only on the input, so it has no "
            "exact count. Use zero or mean ablation."
        )
    obstacle = lattice.obstacle(model, space, interventions) if bounds else "they are switched off"
    limit = most_listed(model, space)
    if obstacle and space.n_words > limit:
        counted = "words, valid or not" if space.validity == "declared" else "inputs"
        raise CircuitsError(
            f"There are {_size(space.size)} {counted}. Bounds do not apply, as {obstacle}, and "
            f"enumeration stops at {limit:,} for this model. A search can still look for wrong "
            "ones: circuits.verify.search, or --search."
        )
    path = None if resume is None else as_path(resume)
    identity = [
        model,
        space.frame,
        space.symbols,
        space.needed,
        "enumerated" if obstacle else "bounded",
    ]
    sample = run(
        model,
        space.data(space.skewed(500, torch.Generator().manual_seed(0))),
        list(interventions),
        fast=False,
    )
    # A description does not tell two references apart, but their effect does.
    identity += [sample.data.truth, repr(interventions)]
    if interventions:
        identity.append(sample.logits)
    with Tally.kept(path, identity, keep_progress) as tally:
        # A floor for any model; the bounds, which work in float64, raise it by what they measure.
        tally.rounding = tally.rounding or 2**-19 * float(sample.logits.abs().max())
        if obstacle:
            _enumerate(model, space, interventions, tally, watch)
            inputs = tally.enumerated
        else:
            inputs = lattice.count(model, space, interventions, sample, tally, threads, watch)
    if not inputs:
        raise CircuitsError("The task answers none of these inputs.")
    hardest = space.data(torch.tensor([word for _, word in tally.hardest]))
    names = task.vocab.outputs
    method = {
        "kind": "exhaustive",
        "by": "enumeration on the model" if obstacle else "bounds and enumeration, in float64",
        **space.method,
        "enumerated": tally.enumerated,
        "rounding": float(f"{tally.rounding:.2g}"),
        "subset": list(space.subset),
        "interventions": [*map(repr, interventions)],
    }
    found, least = confirm(model, hardest, interventions, space.texts(hardest)), tally.hardest[0][0]
    if least < -tally.rounding and not found:
        raise CircuitsError(
            "The model does not confirm the worst counterexample; no count is given."
        )
    ids = {key: [int(i) for i in key.split()] for key in tally.wrong}
    by_answer, sets = {}, isinstance(hardest.target, SetTarget)
    for key in sorted(ids, key=lambda key: ids[key]):
        name = ", ".join(names[i] for i in ids[key])
        by_answer["{" + name + "}" if sets else name] = tally.wrong[key]
    wrong = sum(by_answer.values())
    return Verification(inputs, wrong, by_answer, tally.borderline, least, found, hardest, method)


def most_listed(model: Model, space: Space) -> int:
    """The most inputs on which this model is run, where bounds do not apply."""
    return min(_MAX_INPUTS, _MAX_WORK // Adapter(model).work(space.width))


def _enumerate(
    model: Model,
    space: Space,
    interventions: Sequence[Intervention],
    tally: Tally,
    watch: Callable[[], object],
) -> None:
    total, block = space.n_words, max(1, _BLOCK_TOKENS // space.width)
    with progress("verify", total, initial=tally.done, unit=" inputs") as bar:
        for start in range(tally.done, total, block):
            watch()
            words = space.between(start, start + block)
            size, words = len(words), space.inputs(words)
            if not len(words):
                tally.add(size, {}, 0, 0, [])
                bar.update(size)
                continue
            out = run(model, space.data(words), list(interventions))
            each = metrics.margin(out, per_position=True).reshape(len(words), -1)
            margins, at = each.min(1)
            truth = out.data.truth
            answers = truth[torch.arange(len(words)), at] if out.data.per_position else truth
            worst = margins.argsort(stable=True)[: Tally.KEPT]
            tally.add(
                size,
                _by_key(answers[margins <= 0]),
                int((margins.abs() < tally.rounding).sum()),
                len(words),
                zip(margins[worst].tolist(), words[worst].tolist(), strict=True),
            )
            bar.update(size)


def _by_key(answers: Int[torch.Tensor, "n *output"]) -> Counter[str]:
    """How often each answer occurs, keyed by its id or by the ids of its set."""
    if answers.ndim == 1:
        return Counter(map(str, answers.tolist()))
    return Counter(
        " ".join(str(i) for i, held in enumerate(row) if held) for row in answers.tolist()
    )


def _size(n: int) -> str:
    return f"{n:,}" if n < 10**18 else f"about 10^{math.log10(n):.0f}"
