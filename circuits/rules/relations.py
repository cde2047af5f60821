"""Simple tests on a key, enumerated by the types of the variables that a head can read."""

from collections.abc import Iterator, Sequence
from itertools import product

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.language.expr import Const, Expr, key, plus
from circuits.language.gathers import EARLIER
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.interpreter import Interpreter
from circuits.language.measures import of_type
from circuits.language.tree import substitute
from circuits.language.values import NAME, NONE, NUMBER, TRUTH
from circuits.rules.alphabet import FEW, Alphabet
from circuits.rules.fitting import Observed

_FARTHEST, _LARGEST_PERIOD = 4, 4
_FEW_VALUES = 8  # for a variable other than the token to be compared with each
_BEST_SHIFTS, _LARGEST_SHIFT = 8, 1000
_HERE = key(POSITION)


def numbers(variable: Expr, alphabet: Alphabet, values: Interpreter) -> list[Expr]:
    """The ways to read a variable as a number: itself, or a name's value or place in order."""
    if variable.type != NAME:
        return [variable] if variable.type == NUMBER else []
    readings = (substitute(size, {TOKEN: variable}) for size in alphabet.sizes)
    return [reading for reading in readings if len(_levels(reading, values)) > 1]


def _levels(expr: Expr, values: Interpreter) -> list[float]:
    held = values(expr)[values.real]
    return held[~held.isnan()].unique().tolist()


def places(alphabet: Alphabet) -> list[Expr]:
    """Tests that name one key by its position. Any is worth trying only in a fixed layout."""
    width = min(alphabet.data.tokens.shape[1], FEW)
    reach = width if alphabet.fixed_layout else _FARTHEST
    tests = [_HERE.eq(position) for position in range(reach)]
    tests += [_HERE.eq(plus(POSITION, -back)) for back in range(reach + 1)]
    mirrors = range(1, 2 * width - 1) if alphabet.fixed_layout else ()
    return tests + [_HERE.eq(total - POSITION) for total in mirrors]


def enumerated(variables: Sequence[Expr], alphabet: Alphabet, values: Interpreter) -> list[Expr]:
    tests = [*places(alphabet), EARLIER]
    tests += [POSITION - back <= _HERE for back in range(1, _FARTHEST + 1)]
    if values.ahead:
        tests += [_HERE <= POSITION, _HERE >= POSITION, _HERE > POSITION]
        tests += [_HERE.eq(POSITION + ahead) for ahead in range(1, _FARTHEST + 1)]
    for period in () if alphabet.fixed_layout else range(2, _LARGEST_PERIOD + 1):
        tests += [((POSITION - _HERE) % period).eq(remainder) for remainder in range(period)]
    for position in range(1, min(alphabet.data.longest, FEW)) if alphabet.fixed_layout else ():
        tests += [position > _HERE, position <= _HERE]
    if alphabet.special:
        tests.append(alphabet.plain_key)

    names = of_type(variables, NAME)
    for variable in names:
        held = [values.codes.decode(code) for code in _levels(variable, values)]
        few = len(held) <= _FEW_VALUES
        for name in (
            alphabet.named if variable == TOKEN else held if few else [*alphabet.special, None]
        ):
            tests += [key(variable).eq(name), key(variable).ne(name)]
    for at_key, at_query in product(names, repeat=2):
        tests.append(key(at_key).eq(at_query))
        if at_key == TOKEN:
            tests.append(key(TOKEN).ne(at_query))
            # A separator may compete with the matches, as the first or the last of them.
            tests += [key(TOKEN).eq(at_query) | key(TOKEN).eq(s) for s in alphabet.separators]
    for condition in of_type(variables, TRUTH):
        tests += [key(condition), key(~condition)]

    for size, variable in product(alphabet.sizes, names):
        bound = substitute(size, {TOKEN: variable})
        tests += [key(size) > bound, key(size) < bound]
    for amount in of_type(variables, NUMBER):
        tests += [key(amount).eq(amount), key(amount) > amount, key(amount) < amount]
        for level in map(int, sorted(_levels(amount, values), key=abs)[: _FEW_VALUES // 2]):
            tests += [key(amount) < level, key(amount) > level, key(amount).eq(level)]
    return tests


class Fitted:
    """Tests whose constants are read off the attention: a set of names, or a shift."""

    def __init__(self, head: Observed, alphabet: Alphabet, variables: Sequence[Expr]) -> None:
        values, cells = head.values, head.cells
        self.codes = values.codes
        self.names = {
            variable: (values(variable).long() - NONE)[cells.rows][head.visible]
            for variable in of_type(variables, NAME)
        }
        amounts = [n for variable in variables for n in numbers(variable, alphabet, values)]
        counted = of_type(variables, NUMBER)
        indices = [Const(0), POSITION, *amounts]
        indices += [e for n in counted for e in (POSITION - n, n - POSITION, 2 * n - POSITION)]
        self.gaps = {}
        for at_key, at_query in [*product([POSITION], indices), *product(amounts, repeat=2)]:
            gap = values(at_key)[cells.rows] - values(at_query)[cells][:, None]
            gap = gap[head.visible].nan_to_num(_LARGEST_SHIFT)
            self.gaps[at_key, at_query] = (gap.clamp(-_LARGEST_SHIFT, _LARGEST_SHIFT)).long()
            self.gaps[at_key, at_query] += _LARGEST_SHIFT

    def tests(
        self, real: Float[Tensor, " pair"], expected: Float[Tensor, " pair"]
    ) -> Iterator[Expr]:
        """For the visible pairs' attention, and what has been accounted for so far."""
        shifted = []
        for (at_key, at_query), gap in self.gaps.items():
            excess = _excess(gap.bincount(real), gap.bincount(expected))[: 2 * _LARGEST_SHIFT]
            most, index = excess.max(0)
            shift = int(index) - _LARGEST_SHIFT
            place = Const(shift) if at_query == Const(0) else plus(at_query, shift)
            if not shift and {at_key.kind, at_query.kind} in ({"number"}, {"rank"}):
                continue  # That is the equality of two names.
            shifted.append((float(most), key(at_key).eq(place)))
        shifted.sort(key=lambda scored: -scored[0])
        yield from (test for _, test in shifted[:_BEST_SHIFTS])

        for variable, name in self.names.items():
            ratio = name.bincount(real) / name.bincount(expected).clamp(min=1e-9)
            present = name.bincount() > 0
            for least in (1.0, float(ratio.max()) / 3):
                liked, shunned = (
                    [self.codes.decode(code + NONE) for code in side.nonzero()[:, 0].tolist()]
                    for side in (present & (ratio > least), present & (ratio <= least))
                )
                if 1 < min(len(liked), len(shunned)) <= FEW:
                    shorter = len(liked) <= len(shunned)
                    yield key(variable).among(*liked) if shorter else ~key(variable).among(*shunned)


def _excess(real: Float[Tensor, " bin"], expected: Float[Tensor, " bin"]) -> Float[Tensor, " bin"]:
    """The Poisson deviance of the bins that get more than was expected."""
    deviance = torch.xlogy(real, real / expected.clamp(min=1e-9)) - real + expected
    return deviance.where(real > expected, 0)
