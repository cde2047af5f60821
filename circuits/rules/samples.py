"""The inputs on which rules are fitted, and those on which they are forced."""

from dataclasses import dataclass, replace
from functools import cached_property

from circuits.data import Data, Inputs, Task, splitting
from circuits.engine.runs import run
from circuits.model import Adapter
from circuits.shares import wilson

_FITTED_CELLS, _TESTED_CELLS = 2_000_000, 8_000_000  # inputs × queries × keys
_ENOUGH = 100  # inputs to test on
_FEW = 2 * _ENOUGH
_CENSUS = 20_000  # draws, to see whether a task has any other inputs


@dataclass(frozen=True, eq=False)
class Samples:
    """Both are on the CPU, and have names and answers."""

    fitted: Data
    tested: Data
    causal: bool

    @classmethod
    def of(
        cls, adapter: Adapter, source: Task | Inputs, test: Inputs | None, n: int, seed: int
    ) -> "Samples":
        """Without `test`, two halves of the source; or all of it twice, if it is very small."""

        def limit(example: Data, cells: int, least: int) -> int:
            return min(max(n, 1), max(least, cells // example.tokens.shape[1] ** 2))

        def ready(inputs: Inputs, cells: int, least: int) -> Data:
            data = adapter.named(inputs).to("cpu")
            size = limit(data, cells, least)
            if len(data) > (max(size, _FEW) if _is_whole(data) else size):
                data = _as_part(data)[:size]
            if data.answers is None:
                data = replace(data, answers=run(adapter.model, data).predicted)
            return data

        if isinstance(source, Task):
            size = limit(source.sample(1), _TESTED_CELLS, _ENOUGH)
            fitted = source.sample(size * (2 if test is None else 1), seed=seed)
        else:
            fitted = adapter.prepare(source)
        if test is None:
            test = _every_input(source, fitted, seed, adapter.causal)
        if test is None:
            fitted, test = splitting.halves(_as_part(fitted), seed, adapter.causal)
        return cls(
            ready(fitted, _FITTED_CELLS, 1), ready(test, _TESTED_CELLS, _ENOUGH), adapter.causal
        )

    @property
    def complete(self) -> bool:
        """Whether the test inputs are all that there are, so that a share of them is exact."""
        return _is_whole(self.tested)

    @cached_property
    def n_fresh(self) -> int:
        """How many different test inputs have an answer, and were not seen in fitting."""
        tested = self.tested[splitting.distinct(self.tested, self.causal)]
        answered = tested.answer_positions.any(1)
        return int((answered & ~splitting.seen(tested, self.fitted, self.causal)).sum())

    def interval(self, share: float) -> tuple[float, float]:
        """95%, for a share of the test inputs or of their answers. Each fresh input counts once."""
        if self.complete:
            return share, share
        return wilson(share, self.n_fresh) if self.n_fresh else (0.0, 1.0)

    @property
    def method(self) -> dict[str, str]:
        forced = self.tested.describe()
        if self.complete:
            forced += ", the fitted ones among them"
        elif self.n_fresh < len(self.tested):
            forced += f", of which {self.n_fresh:,} are distinct and fresh"
        return {"fitted on": self.fitted.describe(), "forced on": forced}


def _is_whole(data: Data) -> bool:
    return data.method["kind"] == "exhaustive"


def _as_part(data: Data) -> Data:
    """Some of all the inputs are a sample like any other."""
    return replace(data, distribution="given") if _is_whole(data) else data


def _every_input(source: Task | Inputs, sample: Data, seed: int, causal: bool) -> Data | None:
    """All the inputs that there are, if half of them would be too few to test on."""
    if sample.distribution == "given" or (found := len(splitting.distinct(sample, causal))) >= _FEW:
        return None
    if not isinstance(source, Task):
        return sample if _is_whole(sample) else None
    if found == len(sample):
        return None
    # If the second half of many draws brings nothing new, any other input is vanishingly rare.
    drawn = source.sample(_CENSUS, seed=seed)
    rows = splitting.distinct(drawn, causal)
    if len(rows) >= _FEW or rows.max() >= _CENSUS // 2:
        return None
    how = f"all that {_CENSUS:,} draws gave"
    return replace(drawn[rows], distribution="enumerated", seed=None, subset=(how,))
