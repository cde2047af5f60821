"""From a model and some inputs to a program, tested on inputs that the search never saw."""

import html
from dataclasses import dataclass, replace

import torch

from circuits.data import Data, Inputs
from circuits.errors import CircuitsError
from circuits.language.program import Program
from circuits.model import Adapter, Model
from circuits.model.sites import heads
from circuits.program import checking
from circuits.program.evidence import Evidence
from circuits.program.sample import Sample
from circuits.program.search.clock import Clock
from circuits.program.search.searching import Search
from circuits.program.search.settings import SearchSettings
from circuits.rules.alphabet import Alphabet
from circuits.runtime.choices import check_minutes
from circuits.runtime.progress import progress

FEWEST_INPUTS, MAX_HEADS, MAX_WORK, MAX_TOKENS, MAX_LENGTH = 8, 64, 1_000_000_000, 2000, 512
MAX_OUTPUTS = 10_000
_DEFAULTS = SearchSettings()


@dataclass(frozen=True, repr=False)
class Decompiled:
    """A program and its evidence. `needed` are the heads and MLPs that pruning left.

    `out_of_time` says that the budget ended the search, so that a better program may exist.
    `settings` are those that the search ran with.
    """

    program: Program
    evidence: Evidence
    needed: tuple[str, ...]
    fitted_on: int
    out_of_time: bool
    settings: SearchSettings = _DEFAULTS

    def __repr__(self) -> str:
        text = f"{self.program}\n{self.evidence!r}"
        if self.out_of_time:
            text += "\nThe time ran out, so this is the best program so far."
        return text

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def decompile(
    model: Model,
    inputs: Inputs,
    *,
    minutes: float | int = 2,
    seed: int = 0,
    settings: SearchSettings = _DEFAULTS,
    complete: bool = False,
) -> Decompiled:
    """Find the program that a model runs on such inputs. Labels only mark the positions that count.

    The search stops after about `minutes`, and what it has then is still tested. `settings`
    steer the search, and leave the verdict's thresholds as they are. With `complete`, the inputs
    are all that there are, and every one is tested; a full grid of symbols is recognised anyway.

    >>> model, task = models.planted({"L1H0": "a", "L1H1": "bc"}, models.UniqueCount(3, 5), 2)
    >>> result = decompile(model, task.sample(1000))
    >>> result.evidence.verdict, [v.sites for v in result.program.variables if v.sites]
    ('faithful', [('L1H0',), ('L1H1',)])
    """
    check_minutes(minutes)
    if not isinstance(settings, SearchSettings):
        raise CircuitsError(f"settings takes SearchSettings(…), not a {type(settings).__name__}.")
    check_size(model, Adapter(model).prepare(inputs))
    clock, sample = Clock(minutes), Sample.of(model, inputs)
    _check_limits(model, sample.data.longest)
    sample.complete |= complete
    fitted, tested = _split(sample, settings, seed)
    with progress("decompile", 2 + settings.attempts, unit=" steps") as bar:
        search, attempts = Search(fitted, clock, seed, settings), []
        bar.update()
        for attempt in search.attempts():
            attempts.append(attempt)
            bar.update()
        program = max(attempts, key=lambda attempt: attempt.merit).program
        program = replace(
            program, tokens=tuple(Alphabet(Adapter(model).named(inputs).to("cpu")).tokens)
        )
        pair = (sample, sample) if sample.complete else (tested, fitted)
        measured = checking.measure(program, *pair, seed)
    return Decompiled(program, measured, tuple(search.needed), len(fitted), clock.ran_out, settings)


def _split(sample: Sample, settings: SearchSettings, seed: int) -> tuple[Sample, Sample]:
    """The inputs that the search sees, and those on which its program is tested."""
    if len(sample) < FEWEST_INPUTS:
        raise CircuitsError(
            f"Too few distinct inputs: {len(sample)}. A program is fitted on some and tested on "
            f"others, which takes at least {FEWEST_INPUTS}; a few hundred are better."
        )
    if not 0 < round(settings.tested_share * len(sample)) < len(sample):
        raise CircuitsError(
            f"A tested_share of {settings.tested_share} leaves none of the {len(sample):,} "
            f"distinct inputs to {'fit' if settings.tested_share > 0.5 else 'test'}. Choose one "
            "nearer to a half."
        )
    if sample.complete:  # There is no other input to generalise to, so none is held out.
        order = torch.randperm(len(sample), generator=torch.Generator().manual_seed(seed))
        return sample.take(order).first(settings.fitted_tokens), sample
    fitted, tested = sample.split(settings.tested_share, seed)
    return fitted.first(settings.fitted_tokens), tested.first(settings.tested_tokens)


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
