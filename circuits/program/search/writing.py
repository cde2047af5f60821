"""Write programs for the model's answers from a pool of variables, before any is placed."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, count

from circuits.language.expr import Const, Expr, branches
from circuits.language.inputs import TOKEN
from circuits.language.listing import MAX_CODE_LENGTH, code_length
from circuits.language.program import Program
from circuits.language.tree import Node, rewrite
from circuits.language.values import NAME, NONE
from circuits.language.variables import Variable
from circuits.program.outcome import MATCH
from circuits.program.sample import Sample
from circuits.program.search.answers import Answers
from circuits.program.search.pool import length
from circuits.program.search.settings import SearchSettings
from circuits.rules.alphabet import Alphabet

Prices = Mapping[Expr, float]
_FEW_VARIABLES, _DEARER = 6, 4
PAID = 0.25  # operations, to read a variable that has its line already
_ROOM = 1200  # characters, for the positions, the MLPs' lines and the heading


class Writer:
    def __init__(self, sample: Sample, alphabet: Alphabet, settings: SearchSettings) -> None:
        self.sample, self.alphabet, self.settings = sample, alphabet, settings
        self.commonest = sample.codes.decode(float(sample.answers[sample.scored].mode().values))

    def match(self, program: Program) -> float:
        return self.sample.agreement(program.evaluate(self.sample.values))

    def merit(self, program: Program) -> float:
        """Its match; or half its share of single answers, which tells poor programs apart."""
        wrong = self.sample.differs(program.evaluate(self.sample.values))
        singly = 1 - int(wrong.sum()) / int(self.sample.scored.sum())
        return max(1 - float(wrong.any(1).double().mean()), singly / 2)

    def program(self, answer: Expr, mlps: tuple[str, ...] | None = None) -> Program:
        """Where the formula has no value, the program gives the commonest answer there."""
        sample, otherwise = self.sample, None
        if answer.type == NAME and not all(isinstance(v, Const) for _, v in branches(answer)):
            missing = sample.answers[sample.scored & (sample.values(answer) == NONE)]
            usual = sample.codes.decode(float(missing.mode().values)) if len(missing) else None
            otherwise = usual or self.commonest
        return Program(_named_apart(answer), otherwise, sample.values.ahead, mlps)

    def answer(self, prices: Prices, on: Sample | None = None, dearer: int = 1) -> Expr:
        """A formula that fails is held to a higher price, so that no patches pad it."""
        price = dearer * self.settings.match_per_operation
        answers = self._answers(prices, on)
        answer = answers.fit(price)
        if self.match(self.program(answer)) < MATCH:
            answer = answers.fit(price := _DEARER * price)
        while answer.parts and code_length(self.program(answer).source()) > MAX_CODE_LENGTH - _ROOM:
            answer = answers.fit(price := _DEARER * price + 1e-3)
        if len(read := _read(answer, prices)) > 1 and on is None:
            # A variable's price is paid once, however often it is read.
            again = self._answers(dict.fromkeys(read, PAID)).fit(price)
            answer = min(again, answer, key=lambda formula: self.cost(formula, prices))
        read = sorted(_read(answer, prices), key=lambda variable: -prices[variable])
        # Each variable is a line to read and a claim to test, so one that others can spare goes.
        for spared in read if 1 < len(read) <= _FEW_VARIABLES and on is None else ():
            others = {v: PAID for v in _read(answer, prices) if v != spared}
            without = self._answers(others).fit(price)
            answer = min(without, answer, key=lambda formula: self.cost(formula, prices))
        return answer

    def cost(self, answer: Expr, prices: Prices) -> float:
        """The share of inputs that it gets wrong, and as much again for its length."""
        named = [step for step in answer.below() if isinstance(step, Variable)]
        operations = length(answer) + sum(2 * prices.get(v, length(v.expr) / 2) for v in named)
        return self.settings.match_per_operation * operations - self.merit(self.program(answer))

    def _answers(self, prices: Prices, on: Sample | None = None) -> Answers:
        return Answers(on or self.sample, self.alphabet, {TOKEN: 0.0, **prices}, self.settings)


def _named_apart(answer: Expr) -> Expr:
    """Each fit numbers its own steps, so formulas of two fits may give two of them one name."""
    names = [step.name for step in answer.below() if isinstance(step, Variable)]
    if len(set(names)) == len(names):
        return answer
    given: dict[Variable, str] = {}

    def renamed(_: Node, new: Node) -> Node:
        if not isinstance(new, Variable):
            return new
        if new not in given:
            others = (name for n in count(2) if (name := f"{new.name}_{n}") not in names)
            given[new] = next(n for n in chain([new.name], others) if n not in given.values())
        return replace(new, name=given[new])

    return rewrite(answer, renamed)


def _read(answer: Expr, prices: Prices) -> list[Expr]:
    """The variables of the pool that a formula reads itself, or in its carries."""
    if isinstance(answer, Variable) and answer in prices:
        return [answer]
    return list(dict.fromkeys(v for part in answer.parts for v in _read(part, prices)))
