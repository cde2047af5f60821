"""The one describer of a head's attention, which `discover`, circuits and the decompiler share.

It tries the named rules, and composes others from simple tests on a key. What it finds is seen,
and not tested: each caller forces the rules that it states, or says that it has not.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

from jaxtyping import Bool, Float
from torch import Tensor

from circuits.force import Rule
from circuits.language.attention import Keys, Seen
from circuits.language.expr import Expr
from circuits.language.functions import Rank
from circuits.language.gathers import Gather
from circuits.language.inputs import TOKEN
from circuits.language.interpreter import AttentionBatch, Cells, Interpreter
from circuits.language.measures import size
from circuits.model import Adapter
from circuits.rules.alphabet import Alphabet, after, place_of
from circuits.rules.candidates import candidates
from circuits.rules.composing import PER_OPERATION, Composer
from circuits.rules.fitting import Candidate, Fit, Observed, Some

_MOST_QUERIES, _MOST_PAIRS = 600, 320_000  # on which rules are composed
_BEST, _DIFFERENT = 4, 0.02  # rules; and the share of queries at which two must differ
_ABOVE_EVEN = 1.5


class Describer:
    """For the heads of one layer, from some queries. Rules may read the `variables`: by default,
    the token and where the separators stand.

    Of two rules that fit alike, the one of less `cost` is preferred.
    """

    def __init__(
        self,
        alphabet: Alphabet,
        values: Interpreter,
        cells: Cells,
        visible: Seen,
        variables: Sequence[Expr] | None = None,
        cost: Callable[[Expr], float] = size,
    ) -> None:
        if variables is None:
            variables = [
                TOKEN,
                *(f(name) for name in alphabet.separators for f in (after, place_of)),
            ]
        self.alphabet, self.variables, self.cost = alphabet, variables, cost
        self.values, self.cells, self.visible = values, cells, visible
        self._composer: Composer | None = None

    @classmethod
    def of_layer(
        cls, adapter: Adapter, layer: int, alphabet: Alphabet, queries: Bool[Tensor, "n pos"]
    ) -> "Describer":
        """On the alphabet's inputs, with the keys that this layer really sees."""
        data, cells = alphabet.data, Cells.of(queries)
        visible = adapter.visible(layer, data, data.longest).cpu()
        visible = visible.expand(*queries.shape, -1)
        head = AttentionBatch(
            data, slice(None), visible.float(), visible
        )  # Only its sight is read.
        return cls(alphabet, Interpreter(data, head=head), cells, visible[cells])

    def describe(
        self,
        pattern: Float[Tensor, "n pos pos"],
        subsets: Sequence[Some] = (),
        matches: Sequence[Rule] = (),
    ) -> "Description":
        """`subsets` of the queries may each have their own favourite tokens. `matches` are rules
        that read what earlier heads fetched.
        """
        head = Observed(self.values, self.cells, self.visible, pattern[self.cells])
        return Description(self, head, subsets, matches)

    def composer(self, head: Observed) -> Composer:
        if self._composer is None:
            self._composer = Composer(head, self.alphabet, self.variables, self.cost)
        return self._composer


class Description:
    """The rules that might describe one head, each with its fit. Nothing is tried until asked."""

    def __init__(
        self, describer: Describer, head: Observed, subsets: Sequence[Some], matches: Sequence[Rule]
    ) -> None:
        self.describer, self.head, self._subsets, self._matches = describer, head, subsets, matches

    @cached_property
    def _named(self) -> list[Candidate]:
        return candidates(self.head, self.describer.alphabet, self._subsets, self._matches)

    @cached_property
    def named(self) -> list[Fit]:
        """The named rules, the simplest first."""
        return [self.head.fit(candidate) for candidate in self._named]

    @cached_property
    def keys(self) -> list[Fit]:
        """The best few sets of keys, composed or named, that a program could state."""
        sample = self.head.some(min(_MOST_QUERIES, _MOST_PAIRS // self.head.pattern.shape[1]))
        options = list(self.describer.composer(sample).keys(sample))
        for keys in (candidate.rule.expr for candidate in self._named):
            if isinstance(keys, Keys) and all(map(_is_plain, keys.below())):
                options.append((keys, keys.select(sample.values, sample.cells, sample.visible)))

        def loss(option: tuple[Keys, Seen]) -> float:
            keys, chosen = option
            even = chosen / chosen.sum(1, keepdim=True).clamp(min=1)
            overlap = float(even.minimum(sample.pattern).sum(1).mean())
            return PER_OPERATION * self.describer.cost(Gather("pick", keys, TOKEN)) - overlap

        best: list[tuple[Keys, Seen]] = []
        for keys, chosen in sorted(options, key=loss):
            # What adds a detail to a better description, without gaining by it, is noise.
            if len(best) < _BEST and all(_differ(chosen, other) for _, other in best):
                best.append((keys, chosen))
        return [self.head.fit(self._composed(keys)) for keys, _ in best]

    def _composed(self, keys: Keys) -> Candidate:
        by, alphabet = keys.by, self.describer.alphabet
        ranks: tuple[str, ...] = ()
        if isinstance(by, Rank) and keys.order == "smallest" and by not in alphabet.sizes:
            ranks = tuple(name for name in by.order if name and name in alphabet.counts)
        return Candidate(Rule.of(keys), must_be_firm=True, last_resort=True, ranks=ranks)

    def favoured(self, rules: Sequence[Rule], least: float | int) -> list[Fit]:
        """Those whose keys get this much attention, and half as much again as if it were even."""
        fits = [self.head.fit(Candidate(rule)) for rule in rules]
        return [f for f in fits if f.mass.mean() >= max(least, _ABOVE_EVEN * f.chance.mean())]


def _is_plain(expr: Expr) -> bool:
    """A gather inside a rule would be a variable that no head was seen to give."""
    return expr._stands_alone and not isinstance(expr, Gather)


def _differ(one: Seen, other: Seen) -> bool:
    return bool((one != other).any(1).float().mean() > _DIFFERENT)
