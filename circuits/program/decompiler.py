"""From a model and some inputs to a program, tested on inputs that the search never saw."""

import math
import time
from dataclasses import dataclass, replace

import torch

from circuits.data import Data, Inputs
from circuits.errors import CircuitsError
from circuits.language.program import Program
from circuits.model import Adapter, Model
from circuits.model.sites import heads
from circuits.program import checking
from circuits.program.clock import left, partway, until
from circuits.program.evidence import Evidence
from circuits.program.hypothesis import parts_at
from circuits.program.sample import Sample
from circuits.program.search import naming
from circuits.program.search.accounts import Account, accounts
from circuits.program.search.searching import Search
from circuits.program.search.settings import SearchSettings
from circuits.rules.alphabet import Alphabet
from circuits.runtime import notebook
from circuits.runtime.choices import MINUTES, check_minutes
from circuits.runtime.progress import progress

FEWEST_INPUTS, MAX_HEADS, MAX_WORK, MAX_TOKENS, MAX_LENGTH = 8, 64, 1_000_000_000, 2000, 512
MAX_OUTPUTS = 10_000
_DEFAULTS = SearchSettings()
_SEARCHING = 0.65  # of the minutes; the rest is for the tests
_TRIMMING = 0.4  # of what the search leaves, to cut down a program that does not match
_PASSES = 60  # over the fitted and the tested inputs, for which there must be time
_BATCH_TOKENS, _BATCH_ROWS = 2000, 4  # the least that is timed, fitted on or tested on
_LEAST_EXPLAINED = 2  # parts, which are taken to resist where no test names one


@dataclass(frozen=True, repr=False)
class Decompiled:
    """A program and its evidence. `needed` are the heads and MLPs that pruning left.

    `out_of_time` says that the budget ended the search, so that a better program may exist.
    `cut_short` has a sentence for all that the budget changed, and is empty if it was ample.
    `settings` are those that the search ran with. Unless the verdict is faithful, `parts` has
    an account of each needed part.
    """

    program: Program
    evidence: Evidence
    needed: tuple[str, ...]
    fitted_on: int
    out_of_time: bool
    settings: SearchSettings = _DEFAULTS
    parts: tuple[Account, ...] = ()
    cut_short: tuple[str, ...] = ()

    @property
    def resisting(self) -> tuple[Account, ...]:
        """The accounts of the parts that fail a test or hold no line; else of the least explained.

        No part resists where no test refutes anything.
        """
        if not any(outcome.refuted for outcome in self.evidence.outcomes):
            return ()
        sites = [site for variable in self.program.variables for site in variable.sites]
        sound = {*parts_at(sites, self.needed)} - {*parts_at(self.evidence.resisting, self.needed)}
        named = [account for account in self.parts if account.part not in sound]
        least = sorted(self.parts, key=lambda account: account.explained)[:_LEAST_EXPLAINED]
        return tuple(named or least)

    @property
    def _remarks(self) -> list[str]:
        unsaid = [said for said in self.cut_short if said not in self.evidence.omissions]
        return [*map(str, self.parts), *unsaid]

    def __repr__(self) -> str:
        return "\n".join([self.program.outline(), "", repr(self.evidence), *self._remarks])

    def _repr_html_(self) -> str:
        parts = self.program._repr_html_(), self.evidence._repr_html_()
        return notebook.output(*parts, notebook.paragraphs(self._remarks))


def decompile(
    model: Model,
    inputs: Inputs,
    *,
    minutes: float | int = MINUTES,
    seed: int = 0,
    settings: SearchSettings = _DEFAULTS,
    complete: bool = False,
) -> Decompiled:
    """Find the program that a model runs on such inputs. Labels only mark the positions that count.

    `minutes` bounds the search and the tests, to within one step. The match is always measured; a
    test that the time does not allow is `untested`, and a slow model gets fewer inputs. `settings`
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
    end = time.monotonic() + 60 * minutes
    check_size(model, Adapter(model).prepare(inputs))
    sample = Sample.of(model, inputs)
    _check_limits(model, sample.data.longest)
    sample.complete |= complete
    fitted, tested = split(sample, settings, seed)
    cut_short = []
    if fewer := _fewer(sample, fitted, tested, settings, seed, end):
        cut_short.append(
            f"For lack of time, {len(fewer[0]):,} inputs were fitted on and {len(fewer[1]):,} "
            f"tested, in place of {len(fitted):,} and {len(tested):,}."
        )
        fitted, tested = fewer

    search, pruned, out_of_time = Search(fitted, seed, settings), False, True
    with progress("decompile", 2 + settings.attempts, unit=" steps") as bar:
        with until(partway(end, _SEARCHING)):
            for _ in search.steps():
                pruned = True  # That is the first step.
                bar.update()
            out_of_time = False
        with until(partway(end, _TRIMMING)):
            search.drop_patches()
        if out_of_time:
            early = "" if pruned else " Pruning did not end, so needless parts may be left."
            cut_short.append(f"The time ran out, so this is the best program so far.{early}")
        tokens = tuple(Alphabet(Adapter(model).named(inputs).to("cpu")).tokens)
        program = replace(naming.named(search.best), tokens=tokens)
        reference = tested if tested.complete else fitted
        evidence = checking.measure(program, tested, reference, seed, end=end)
        cut_short += evidence.omissions

        needed, parts = tuple(search.pruning.needed), list[Account]()
        if pruned and evidence.verdict != "faithful":
            with until(end):
                for account in accounts(program, search.reading):
                    parts += [account]
            if missing := needed[len(parts) :]:
                cut_short.append(f"The time ran out before an account of {', '.join(missing)}.")
    return Decompiled(
        program, evidence, needed, len(fitted), out_of_time, settings, (*parts,), (*cut_short,)
    )


def _fewer(
    sample: Sample, fitted: Sample, tested: Sample, settings: SearchSettings, seed: int, end: float
) -> tuple[Sample, Sample] | None:
    """Fewer inputs to fit on and to test, if a timed batch shows that these take too long."""
    if math.isinf(end) or all(len(_first(one, 0)) == len(one) for one in (fitted, tested)):
        return None
    batch = _first(fitted, 0)
    batch.take(torch.arange(1)).logits([])  # A model's first run also checks it.
    start = time.monotonic()
    batch.logits([])
    seconds = (time.monotonic() - start) / _tokens(batch) * (_tokens(fitted) + _tokens(tested))
    if _PASSES * seconds <= left(end):
        return None
    share = left(end) / (_PASSES * seconds)
    sizes = [share * _tokens(one) for one in (fitted, tested)]
    if sample.complete:  # Not all can be tested, so those that are must be unseen.
        fitted, tested = sample.split(settings.tested_share, seed)
    return _first(fitted, sizes[0]), _first(tested, sizes[1])


def _first(sample: Sample, tokens: float | int) -> Sample:
    """The first rows, with about this many tokens; but at least a small batch."""
    rows = int((sample.data.lengths.cumsum(0) <= max(tokens, _BATCH_TOKENS)).sum())
    return sample.take(torch.arange(min(len(sample), max(rows, _BATCH_ROWS))))


def _tokens(sample: Sample) -> int:
    return int(sample.data.lengths.sum())


def split(sample: Sample, settings: SearchSettings, seed: int) -> tuple[Sample, Sample]:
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
