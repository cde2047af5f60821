"""Choose a head's rules for one kind of query."""

from collections.abc import Callable, Sequence

from circuits import force
from circuits.force.content import Preference
from circuits.rules.candidates import candidates
from circuits.rules.finding import FITS, SAME_OUTPUT, SOME_ATTENTION, Finding
from circuits.rules.fitting import Attention, Candidate, Queries, Score
from circuits.rules.queries import Kind
from circuits.where import Where

_MAX_CLAUSES, _MAX_SYMBOLS = 3, 32
_TIE, _LEAST_COVERAGE = 0.02, 0.1
_ON_TOP, _ROUGHLY = 0.8, 0.7  # for a soft rule that points, and for one that spreads
_EVEN = Candidate(force.uniform(), spreads=True)

Check = Callable[[Score, Queries], bool]
"""A last test, for rules that claim more than the pattern shows."""


def choose(
    head: Attention, kind: Kind, kinds: Sequence[Kind], earlier: Sequence[Finding], check: Check
) -> list[Finding]:
    """One finding; or up to three rules, each for the symbols that it fits, and the rest."""
    data, rows = head.data, kind.queries.mask(head.data)
    symbols = data.require_vocab().symbols
    by_symbol = {}
    if kind.bounds and len(symbols) <= _MAX_SYMBOLS:
        by_symbol = {s: its for s in symbols if (its := data.holds(s) & rows).any()}
    scores = []
    if head.score(_EVEN).fit(rows) < FITS:
        tried = candidates(head, rows, list(by_symbol.values()), kinds, earlier)
        scores = [head.score(each) for each in (*tried, _EVEN)]

    simple = [each for each in scores if not each.candidate.last_resort]
    whole = _best(head, kind.queries, simple, check)
    clauses, left, explained = [], list(by_symbol), 0.0
    for _ in range(_MAX_CLAUSES if scores else 0):
        fitted = [[s for s in left if each.fit(by_symbol[s]) >= FITS] for each in simple]
        if not (group := max(fitted, key=len)):
            break
        rivals = [each for each, its in zip(simple, fitted, strict=True) if its == group]
        clause = _best(head, kind.holding(group, symbols), rivals, check)
        if clause.rule is None:
            break
        clauses.append(clause)
        explained += _explained(head, clauses[-1])
        left = [symbol for symbol in left if symbol not in group]
    if not clauses and whole.rule is None:
        return [_best(head, kind.queries, scores, check)]
    if not clauses or explained < _explained(head, whole) - _TIE * int(rows.sum()):
        return [whole]
    return [*clauses, _best(head, kind.holding(left, symbols), [], check)] if left else clauses


def _explained(head: Attention, finding: Finding) -> float:
    """The attention that goes where the finding says, summed over its queries."""
    if finding.rule is None:
        return 0.0
    rows = finding.queries.mask(head.data) & finding.rule.pattern(head.batch).any(-1)
    return finding.fit * int(rows.sum())


def _best(head: Attention, queries: Where, scores: Sequence[Score], check: Check) -> Finding:
    """The rule that explains the most attention; among near ties, the simplest."""
    rows = queries.mask(head.data)
    if (even := head.score(_EVEN)).fit(rows) >= FITS:
        return Finding(head.name, queries, even.rule, even.fit(rows), even=True)

    ranked = []
    for each in scores:
        fit, coverage = each.fit(rows), each.coverage(rows)
        if fit < SOME_ATTENTION or coverage < _LEAST_COVERAGE:
            continue
        # Attention may spread over keys that all hold the same value.
        output_fit = each.output_fit(rows)
        firm = fit >= FITS or (output_fit >= SAME_OUTPUT and coverage > 0.9)
        if each.candidate.spreads:
            soft = fit >= _ROUGHLY
        else:
            soft = each.top_share(rows) >= _ON_TOP and coverage > 0.5
            soft = soft and not isinstance(each.rule, Preference)
        # With a negative output fit, the head's mean output is nearer the truth than the rule's.
        if (firm or (soft and not output_fit < 0)) and check(each, rows):
            is_even = each.candidate == _EVEN
            found = Finding(
                head.name, queries, each.rule, fit, output_fit, even=is_even, soft=not firm
            )
            ranked.append((fit * coverage, found))
    top = max((explained for explained, _ in ranked), default=0.0)
    close = (finding for explained, finding in ranked if explained >= top - _TIE)
    return next(close, Finding(head.name, queries, None))
