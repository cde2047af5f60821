"""From a model and some inputs to a program, tested on inputs that the search never saw."""

import html
from dataclasses import dataclass

import torch

from circuits.data import Data, Inputs
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.model.sites import heads
from circuits.program import evidence
from circuits.program.evidence import Evidence
from circuits.program.program import Program
from circuits.program.sample import Sample
from circuits.program.search.clock import Clock
from circuits.program.search.searching import ATTEMPTS, Search
from circuits.runtime.choices import check_minutes
from circuits.runtime.progress import progress

FEWEST_INPUTS, MAX_HEADS, MAX_WORK, MAX_TOKENS, MAX_LENGTH = 8, 64, 1_000_000_000, 2000, 512
MAX_OUTPUTS = 10_000
_TESTED = 0.3  # of the distinct inputs
_FITTED_TOKENS, _TESTED_TOKENS = 40_000, 20_000


@dataclass(frozen=True, repr=False)
class Decompiled:
    """A program and its evidence. `needed` are the heads and MLPs that pruning left.

    `out_of_time` says that the budget ended the search, so that a better program may exist.
    """

    program: Program
    evidence: Evidence
    needed: tuple[str, ...]
    fitted_on: int
    out_of_time: bool

    def __repr__(self) -> str:
        text = f"{self.program}\n{self.evidence!r}"
        if self.out_of_time:
            text += "\nThe time ran out, so this is the best program so far."
        return text

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def decompile(
    model: Model, inputs: Inputs, *, minutes: float | int = 2, seed: int = 0
) -> Decompiled:
    """Find the program that a model runs on such inputs. Labels only mark the positions that count.

    The search stops after about `minutes`, and what it has then is still tested.

    >>> model, task = models.planted({"L1H0": "a", "L1H1": "bc"}, models.UniqueCount(3, 5), 2)
    >>> found = decompile(model, task.sample(1000))
    >>> found.evidence.verdict, [each.sites for each in found.program.variables if each.sites]
    ('faithful', [('L1H0',), ('L1H1',)])
    """
    check_minutes(minutes)
    check_size(model, Adapter(model).prepare(inputs))
    clock, sample = Clock(minutes), Sample.of(model, inputs)
    _check_limits(model, sample.data.longest)
    if len(sample) < FEWEST_INPUTS:
        raise CircuitsError(
            f"Too few distinct inputs: {len(sample)}. A program is fitted on some and tested on "
            f"others, which takes at least {FEWEST_INPUTS}; a few hundred are better."
        )
    order = torch.randperm(len(sample), generator=torch.Generator().manual_seed(seed))
    held = round(_TESTED * len(order))
    tested = sample.take(order[:held]).first(_TESTED_TOKENS)
    fitted = sample.take(order[held:]).first(_FITTED_TOKENS)
    with progress("decompile", 2 + ATTEMPTS, unit=" steps") as bar:
        search, attempts = Search(fitted, clock, seed), []
        bar.update()
        for each in search.attempts():
            attempts.append(each)
            bar.update()
        program = max(attempts, key=lambda each: each.merit).program
        found = evidence.measure(program, tested, fitted, seed)
    return Decompiled(program, found, tuple(search.needed), len(fitted), clock.ran_out)


def check_size(model: Model, data: Data) -> None:
    """Refuse a model that is too large, or inputs that are too long. Nothing is run."""
    # A causal model's inputs will be cut after their last answer.
    answered = data.answer_positions.cumsum(1).argmax(1) + 1 - data.first
    _check_limits(model, int(answered.max()))


def _check_limits(model: Model, positions: int) -> None:
    adapter = Adapter(model)
    if not heads(model):
        raise CircuitsError("This model has no attention heads, so there is nothing to decompile.")
    sizes = {
        "heads": (len(heads(model)), MAX_HEADS),
        "tokens in its vocabulary": (adapter.cfg.d_vocab, MAX_TOKENS),
        "outputs": (adapter.n_outputs, MAX_OUTPUTS),
        "positions in an input": (positions, MAX_LENGTH),
        "parameters × positions": (adapter.work(positions), MAX_WORK),
    }
    for what, (size, most) in sizes.items():
        if size > most:
            raise CircuitsError(
                f"This model is too large to decompile: it has {size:,} {what}, and the limit is "
                f"{most:,}. The library's other analyses take larger models."
            )
