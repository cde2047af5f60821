"""Fit the model's answers by a short list of `if condition: return leaf`, with a default.

The list starts as one leaf, and each round puts in front the line that mends most answers. That
takes a model's own slips in its stride, since no line has to be right everywhere.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_

import torch
from jaxtyping import Bool
from torch import Tensor

from circuits.language.expr import Const, Expr, is_op
from circuits.language.functions import choose
from circuits.language.inputs import TOKEN
from circuits.language.measures import alike, of_type
from circuits.language.tables import Lookup
from circuits.language.values import NAME, NUMBER, SET, TRUTH, classes
from circuits.program.sample import Sample
from circuits.program.search.clock import Clock
from circuits.program.search.leaves import by_output, fit_table, leaves
from circuits.program.search.pool import Pool, conditions, cost
from circuits.program.search.settings import SearchSettings
from circuits.rules.alphabet import Alphabet

Line = tuple[tuple[int, ...], int]
"""Conditions that must all hold, and a leaf, by their indices."""


class Readout:
    """The search for a list of lines over the pool's variables, on some `rows` of the sample."""

    def __init__(
        self,
        pool: Pool,
        sample: Sample,
        rows: Bool[Tensor, " n"],
        alphabet: Alphabet,
        settings: SearchSettings,
    ) -> None:
        self.pool, self.sample, self.settings = pool, sample, settings
        self.cells = cells = _thinned(sample.scored & rows[:, None], settings.fitted_answers)
        self._column, self._wanted = sample.values.at(cells), sample.answers[cells]
        ranked = sorted(pool, key=self._cost)
        ranked = [
            *self._shortlist(of_type(ranked, NAME), settings.name_variables),
            *self._shortlist(of_type(ranked, NUMBER), settings.number_variables),
            *self._shortlist(of_type(ranked, TRUTH), settings.truth_variables),
        ]
        ranked.sort(key=self._cost)

        asked = sorted(conditions(ranked, sample, cells, alphabet, settings), key=self._cost)
        self.wordings = alike(asked, self._column)[: settings.readout_conditions]
        """Groups of conditions that hold at the same cells, the cheapest first."""
        cheapest = [group[0] for group in self.wordings]
        self.holds = torch.stack([self._column(condition) for condition in cheapest])
        self._holds = self.holds.float()
        self.condition_costs = torch.tensor([self._cost(condition) for condition in cheapest])

        options = sorted(leaves(ranked, sample, cells, settings), key=self._cost)
        if options[0].type == SET:
            options += by_output(cheapest, self.holds, sample, cells, settings)
        groups = alike(options, lambda leaf: self._column(leaf) == self._wanted)
        self.leaves = [group[0] for group in groups]
        self.right = torch.stack([self._column(leaf) == self._wanted for leaf in self.leaves])
        self.leaf_costs = torch.tensor([self._cost(leaf) for leaf in self.leaves])
        self.price = max(1.0, settings.mended_per_operation * int(cells.sum()))
        """How many answers one more operation must mend."""

    def fit(self, clock: Clock) -> Expr:
        """The best of the lists that grow from the few most promising defaults."""
        merit = self.right.sum(1) - self.price * self.leaf_costs
        order = merit.argsort(descending=True, stable=True).tolist()
        constant = [i for i in order if isinstance(self.leaves[i], Const)][:1]
        table = [i for i in order if isinstance(self.leaves[i], Lookup)][:1]
        plain = [i for i in order if not isinstance(self.leaves[i], Const | Lookup)]
        answers = [self.leaves[order[0]]]
        for start in clock.while_time([*constant, *plain[: self.settings.defaults_tried], *table]):
            answers.append(self._expression(self._grown(start)))
        return min(answers, key=self.loss)

    def loss(self, answer: Expr) -> float:
        wrong = self._column(answer) != self._wanted
        return int(wrong.sum()) + self.price * self._cost(answer)

    def _cost(self, expr: Expr) -> float:
        return cost(expr, self.pool)

    def _shortlist(self, ranked: Sequence[Expr], most: int) -> list[Expr]:
        """At most so many variables: the cheapest, and those that say most about the answers."""
        considered = ranked[: self.settings.shortlist_factor * most]
        distinct = [group[0] for group in alike(considered, self._column)]
        merits = {expr: self._telling(expr) for expr in distinct if len(distinct) > most}
        telling = sorted(merits, key=lambda expr: -merits[expr])[: most // 2]
        return list(dict.fromkeys([*distinct[: most - len(telling)], *telling]))

    def _telling(self, variable: Expr) -> float:
        """The number of answers that a variable equals, or that it and the token predict."""
        kinds = classes(self._column(variable), self._column(TOKEN))
        answers = classes(self._wanted)
        pairs = classes(kinds, answers)
        agreeing, others = pairs.bincount()[pairs] - 1, kinds.bincount()[kinds] - 1
        itself = (self._column(variable) == self._wanted).sum() if variable.type == NAME else 0
        return round(max(float((agreeing / others.clamp(min=1)).sum()), float(itself)), 3)

    def _grown(self, default: int) -> list[Line]:
        lines: list[Line] = [((), default)]
        most = self.settings.lines
        while len(lines) <= most and (line := self._best_line(self._correct(lines))):
            lines = self._simplified([line, *lines])
        return lines

    def _correct(self, lines: Sequence[Line]) -> Bool[Tensor, " cell"]:
        correct = self.right[lines[-1][1]]
        for tests, leaf in reversed(lines[:-1]):
            correct = self.right[leaf].where(self.holds[list(tests)].all(0), correct)
        return correct

    def _best_line(self, correct: Bool[Tensor, " cell"]) -> Line | None:
        """The line that gains most, by a beam search over conjunctions for each promising leaf."""
        settings = self.settings
        mendable = (self.right & ~correct).sum(1) - self.price * self.leaf_costs
        best, most = None, self.price
        for leaf in mendable.argsort(descending=True, stable=True)[
            : settings.leaves_tried
        ].tolist():
            mends, breaks = self.right[leaf] & ~correct, ~self.right[leaf] & correct
            toll = self.price * (1 + float(self.leaf_costs[leaf]))
            beam: list[tuple[int, ...]] = [()]
            for _ in range(settings.conditions_per_line if int(mends.sum()) - toll > most else 0):
                masks = torch.stack([self.holds[list(tests)].all(0) for tests in beam])
                counts = torch.cat([masks & mends, masks & breaks]).float() @ self._holds.T
                mended, broken = counts.split(len(beam))
                paid = torch.stack([self.condition_costs[list(t)].sum() + len(t) for t in beam])
                tolls = toll + self.price * (paid[:, None] + self.condition_costs)
                gains = mended - broken - tolls
                if gains.max() > most:
                    parent, added = divmod(int(gains.argmax()), gains.shape[1])
                    best, most = ((*beam[parent], added), leaf), float(gains.max())
                # A first condition may break more than it mends, and still lead to a good line.
                promise = mended * (mended / (mended + broken).clamp(min=1)).sqrt() - tolls
                promise = promise.where((mended - tolls > most) & (broken > 0), -torch.inf)
                top = promise.flatten().topk(min(settings.beam_width, promise.numel()))
                indices = top.indices[top.values.isfinite()].tolist()
                beam = [(*beam[i // gains.shape[1]], i % gains.shape[1]) for i in indices]
                if not beam:
                    break
        return best

    def _simplified(self, lines: list[Line]) -> list[Line]:
        """Drop each line or condition that later ones have made needless."""

        def loss(kept: Sequence[Line]) -> float:
            paid = sum(
                1 + len(tests) + self.condition_costs[list(tests)].sum() + self.leaf_costs[leaf]
                for tests, leaf in kept
            )
            return int((~self._correct(kept)).sum()) + self.price * float(paid)

        while shorter := [fewer for fewer in _shorter(lines) if loss(fewer) < loss(lines)]:
            lines = min(shorter, key=loss)
        return lines

    def _expression(self, lines: Sequence[Line]) -> Expr:
        answer = self.leaves[lines[-1][1]]
        if isinstance(answer, Lookup) and len(lines) > 1:  # It need not cover what the lines do.
            taken = torch.stack([self.holds[list(t)].all(0) for t, _ in lines[:-1]]).any(0)
            rest = self.cells.masked_scatter(self.cells, ~taken)
            if rest.any() and (
                refitted := fit_table(answer.inputs, self.sample, rest, self.settings)
            ):
                answer = refitted[0]
        results = [self.leaves[leaf] for _, leaf in lines[:-1]]
        worded = [[self.wordings[test][0] for test in tests] for tests, _ in lines[:-1]]

        def whole(line: int, place: int, wording: Expr) -> Expr:
            changed = [list(tests) for tests in worded]
            changed[line][place] = wording
            return _chain(changed, results, answer)

        # A variable is paid for once, so of conditions that do as well, prefer one that reuses it.
        for line, (tests, _) in enumerate(lines[:-1]):
            for place in range(len(tests)):
                options = [e for i in self._as_good(lines, line, place) for e in self.wordings[i]]
                now = worded[line][place]
                most = self.loss(whole(line, place, now))
                options = [now, *options[: self.settings.rewordings]]
                costs = {option: self._cost(whole(line, place, option)) for option in options}
                ranked = sorted(costs, key=costs.__getitem__)
                best = next(e for e in ranked if self.loss(whole(line, place, e)) <= most)
                worded[line][place] = best
        return _chain(worded, results, answer)

    def _as_good(self, lines: Sequence[Line], line: int, place: int) -> list[int]:
        """The conditions that could stand at this place without more wrong answers."""
        tests, leaf = lines[line]
        reached = self.holds[[*tests[:place], *tests[place + 1 :]]].all(0)
        for earlier, _ in lines[:line]:
            reached &= ~self.holds[list(earlier)].all(0)
        mends = self.right[leaf].float() - self._correct(lines[line + 1 :]).float()
        gains = self._holds @ (reached * mends)
        return (gains >= gains[tests[place]]).nonzero()[:, 0].tolist()


def _chain(conditions: Sequence[Sequence[Expr]], results: Sequence[Expr], default: Expr) -> Expr:
    answer = default
    for tests, result in zip(reversed(conditions), reversed(results), strict=True):
        condition = reduce(and_, tests)
        if answer is default and is_op(condition, "not", "!="):
            answer = choose(~condition, default, result)  # It reads better.
        else:
            answer = choose(condition, result, answer)
    return answer


def _shorter(lines: Sequence[Line]) -> Iterator[list[Line]]:
    for index, (tests, leaf) in enumerate(lines[:-1]):
        before, after = lines[:index], lines[index + 1 :]
        yield [*before, *after]
        for dropped in tests if len(tests) > 1 else ():
            yield [*before, (tuple(test for test in tests if test != dropped), leaf), *after]
    if len(lines) > 1:
        yield [*lines[:-2], ((), lines[-2][1])]


def _thinned(cells: Bool[Tensor, "n pos"], most: int) -> Bool[Tensor, "n pos"]:
    """The cells of the first inputs, which are in random order, up to so many in all."""
    return cells & (cells.sum(1).cumsum(0) <= most)[:, None]
