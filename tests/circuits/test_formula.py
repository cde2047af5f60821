"""The formula for the answers, on answers that are planted by plain Python."""

import math

import pytest
import torch

from circuits import Data, Vocab
from circuits.language.expr import Const, is_op
from circuits.language.tables import Lookup
from circuits.program import (
    POSITION,
    TOKEN,
    SearchSettings,
    count,
    key,
    number,
    pick,
    total,
    variable,
)
from circuits.program.sample import Sample
from circuits.program.search.writing import Writer
from models import Transformer

VOCAB = Vocab.of(range(10), special=("BOS",))
PLACES = [variable(f"d{n}", pick(TOKEN, key(POSITION).eq(n)), at="L0H0") for n in range(1, 5)]


def planted(rule, rows=1500, width=5, every=False, seed=0):
    """A sample whose answers are the rule's, for the digits so far. Its model plays no part."""
    tokens = torch.randint(10, (rows, width + 1), generator=torch.Generator().manual_seed(seed))
    tokens[:, 0] = VOCAB.token_ids["BOS"]
    answers = tokens * 0 if every else tokens[:, 0] * 0
    sample = Sample.of(
        Transformer(11, width + 1, 1, 1, 4, 4).create(), Data(tokens, answers, VOCAB)
    )
    sample.answers = torch.zeros(sample.scored.shape, dtype=torch.float64)
    for row, i in sample.scored.nonzero().tolist():
        digits = [int(text) for text in sample.names(row)[1 : i + 1]]
        sample.answers[row, i] = sample.codes.of(str(rule(digits)))
    return sample


def written(sample, variables):
    writer = Writer(sample, sample.alphabet, SearchSettings())
    return writer.program(writer.answer(dict.fromkeys(variables, 1.0)))


def match(program, sample):
    return sample.agreement(program.evaluate(sample.values))


@pytest.mark.parametrize(
    ("rule", "reads"),
    [
        (lambda d: (d[0] + d[2]) % 10, {"d1", "d3"}),
        (lambda d: (d[0] + d[1] + (d[2] + d[3] > 9)) % 10, {"d1", "d2", "d3", "d4"}),
        (lambda d: d[1] if d[0] == d[4] else d[3], {"d1", "d2", "d4"}),
        (lambda d: max(d[0], d[3]), {"d1", "d4"}),
    ],
)
def test_a_formula_holds_on_new_inputs_and_reads_only_what_it_needs(rule, reads):
    program = written(planted(rule), PLACES)
    assert match(program, planted(rule, seed=1)) == 1
    assert {each.name for each in program.variables if each.sites} == reads
    assert not any(isinstance(step, Lookup) for step in program.answer.below())


def test_a_carry_is_a_variable_of_its_own():
    sample = planted(lambda d: (d[0] + d[1] + (d[2] + d[3] > 9)) % 10)
    (carry,) = (each for each in written(sample, PLACES).variables if not each.sites)
    digits = [[*map(int, sample.names(row)[1:])] for row in range(len(sample))]
    assert sample.values(carry)[sample.scored].tolist() == [d[2] + d[3] > 9 for d in digits]


def test_a_threshold_holds_beyond_the_values_that_were_seen():
    summed = variable("summed", total(number(TOKEN), key(TOKEN).ne("BOS")), at="L0H0")
    program = written(planted(lambda d: int(sum(d) > 12), 300, every=True), [summed])
    assert program.answers(["BOS", *"9" * 40]) == ["0", "0", *"1" * 39]


def test_two_numbers_that_must_both_be_zero_are_each_compared_with_zero():
    counts = [variable(f"n{s}", count(key(TOKEN).eq(s)), at="L0H0") for s in "12"]
    sample = planted(lambda d: int(1 not in d and 2 not in d))
    program = written(sample, counts)
    tests = [step for step in program.answer.below() if is_op(step, "==", "!=", "<", ">")]
    assert match(program, sample) == 1 and all(isinstance(t.parts[1], Const) for t in tests)


def test_an_arbitrary_mapping_is_a_table():
    def shuffled(digits):
        return [3, 7, 0, 9, 2, 8, 1, 6, 4, 5][digits[1]]

    program = written(planted(shuffled), PLACES)
    assert isinstance(program.answer, Lookup) and match(program, planted(shuffled, seed=1)) == 1


def test_answers_that_no_variable_explains_get_no_patches():
    def scrambled(digits):
        return int(1e4 * math.sin(int("".join(map(str, digits))))) % 3

    assert not written(planted(scrambled), PLACES).variables
