"""Where no rule gives a head's shares of attention, say within which keys they stay."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import or_

from jaxtyping import Bool
from torch import Tensor

from circuits import force, where
from circuits.errors import CircuitsError
from circuits.force import Rule
from circuits.language import patterns, places
from circuits.language.attention import Keys
from circuits.language.inputs import POSITION
from circuits.model import Adapter
from circuits.model.sites import parse_head
from circuits.rules.alphabet import Alphabet
from circuits.rules.choosing import Recording
from circuits.rules.describing import Describer
from circuits.rules.finding import FITS, Finding
from circuits.rules.fitting import Candidate, Fit
from circuits.rules.keysets import KeySets
from circuits.where import Where

_MOST_KEYS = 0.67  # of those that the queries see
_CONTRAST = 10  # times the attention of an average key outside, that one within must get
_WIDER = 1.75  # times the keys of a rule for one position, that a rule for several may take
_MOST_POSITIONS, _MOST_RULES = 16, 4


@dataclass(frozen=True, eq=False)
class _Step:
    """A finding's queries; or, if they are the same few positions in every input, one of them."""

    finding: Finding
    position: int | None = None

    @property
    def queries(self) -> Where:
        return self.finding.queries if self.position is None else where.position(self.position)


class Confinement:
    """For one head. `test` forces a finding's rule, and gives the finding with its evidence."""

    def __init__(
        self,
        adapter: Adapter,
        head: Recording,
        alphabet: Alphabet,
        test: Callable[[Finding], Finding],
    ) -> None:
        self.adapter, self.head, self.alphabet, self.test = adapter, head, alphabet, test
        self.data, self.key_sets = alphabet.data, KeySets(alphabet)

    def improved(self, findings: Sequence[Finding]) -> list[Finding]:
        """The findings, with confinements in place of those that leave attention unexplained."""
        steps = [step for finding in findings for step in self._steps(finding)]
        # The answers share rules across kinds of query. Other kinds stay apart: some may be idle.
        pools: dict[Where | None, list[_Step]] = {}
        for step in steps:
            if _is_open(step.finding):
                answered = not (step.queries & ~where.ANSWER).mask(self.data).any()
                pools.setdefault(None if answered else step.finding.queries, []).append(step)
        confined: dict[_Step, Finding] = {}
        for pool in pools.values():
            for group, rule, fit in self._groups(pool):
                if finding := self._tested(group, rule, fit):
                    confined |= dict.fromkeys(group, finding)

        result = []
        for finding in findings:
            own = [step for step in steps if step.finding is finding]
            rest = [step for step in own if step not in confined]
            if rest and rest != own:
                finding = Finding(finding.head, self._queries(rest), None, method=finding.method)
            result += [confined.get(step, finding) for step in own]
        return list({finding.queries: finding for finding in result}.values())

    def _steps(self, finding: Finding) -> list[_Step]:
        mask = finding.queries.mask(self.data)
        positions = self.data.positions.expand_as(mask)[mask].unique().tolist()
        if len(positions) > _MOST_POSITIONS or len(positions) * len(mask) != int(mask.sum()):
            return [_Step(finding)]
        return [_Step(finding, position) for position in positions]

    def _queries(self, steps: Sequence[_Step]) -> Where:
        """In the words of their findings, unless positions are shorter or more exact."""
        kinds = list(dict.fromkeys(step.finding.queries for step in steps))
        positions = [step.position for step in steps if step.position is not None]
        if len(positions) == len(steps):
            listed = where.position(*positions)
            whole = len(kinds) == 1 and listed.mask(self.data).equal(kinds[0].mask(self.data))
            return kinds[0] if whole else listed
        return reduce(or_, [step.queries for step in steps])

    def _groups(self, pool: list[_Step]) -> Iterator[tuple[list[_Step], Rule, float]]:
        """Steps that share a rule, with the attention that it holds; the most telling first."""
        masks = {step: step.queries.mask(self.data) for step in pool}
        layer, queries = parse_head(self.head.name)[0], reduce(or_, masks.values())
        describer = Describer.of_layer(self.adapter, layer, self.alphabet, queries)
        head = describer.describe(self.head.pattern).head
        cells = {step: mask[head.cells] for step, mask in masks.items()}

        def among(steps: Sequence[_Step]) -> Bool[Tensor, " cell"]:
            return reduce(or_, (cells[step] for step in steps))

        # Two neighbouring positions tell an offset from a mirrored or a fixed position.
        fits: dict[tuple[_Step, ...], tuple[Fit, int]] = {}
        for seed in dict.fromkeys([*zip(pool), *pairwise(pool), tuple(pool)]):
            if tests := self.key_sets.tests(head.at(among(seed))):
                fits[seed] = head.fit(Candidate(Rule.of(Keys(reduce(or_, tests))))), len(tests)

        def covers(fit: Fit, step: _Step) -> bool:
            """A rule for several steps must be nearly as narrow as each step's own."""
            some, (own, _) = cells[step], fits.get((step,), (fit, 0))
            narrow = fit.chance[some].mean() <= _WIDER * own.chance[some].mean()
            return bool(fit.mass[some].mean() >= FITS and (narrow or own.mass[some].mean() < FITS))

        for _ in range(_MOST_RULES):
            options = []
            for seed, (fit, n_tests) in fits.items():
                group = [step for step in pool if covers(fit, step)]
                if set(seed) <= set(group) and (said := _information(fit, among(group))):
                    options.append((said / n_tests, group, fit))
            if not options:
                return
            _, group, fit = max(options, key=lambda option: option[0])
            one_key = (head.weights(fit.rule)[among(group)] > 0).sum(1).max() == 1
            rule = fit.rule if one_key else force.within(fit.rule)
            yield group, rule, float(fit.mass[among(group)].mean())
            pool = [step for step in pool if step not in group]

    def _tested(self, group: Sequence[_Step], rule: Rule, fit: float) -> Finding | None:
        """The confinement, unless it says less than the findings that it would replace."""
        replaced = [step.finding for step in group]
        if len(group) == 1 and replaced[0].survives and _lists_positions(replaced[0]):
            return None
        finding = Finding(self.head.name, self._queries(group), rule, fit)
        try:
            finding = self.test(finding)
        except CircuitsError:  # Not every model's attention can be renormalised.
            return None
        says_more = finding.survives or (finding.rule and not any(old.rule for old in replaced))
        return finding if says_more else None


def _information(fit: Fit, some: Bool[Tensor, " cell"]) -> float:
    """How much the keys say of these queries' attention, in nats; 0 unless they stand out."""
    mass, chance = float(fit.mass[some].mean()), float(fit.chance[some].mean())
    if chance > _MOST_KEYS or mass * (1 - chance) < _CONTRAST * (1 - mass) * chance:
        return 0.0
    return -mass * math.log(chance) * int(some.sum())


def _is_open(finding: Finding) -> bool:
    """Whether to look further: no rule holds, or it is only roughly even, or it has no index."""
    if finding.rule is None or finding.harm:
        return True
    return (finding.soft and finding.spreads) or _lists_positions(finding)


def _lists_positions(finding: Finding) -> bool:
    picked = patterns.picked(finding.rule.expr) if finding.rule else None
    return picked is not None and len(places.listed(picked[1], POSITION) or ()) > 1
