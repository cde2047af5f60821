"""Expressions in English."""

import random
from itertools import product

import pytest
import torch

from circuits import Data, Vocab
from circuits.language.interpreter import Interpreter
from circuits.language.prose import Prose
from circuits.program import (
    POSITION,
    TOKEN,
    choose,
    count,
    key,
    members,
    name,
    number,
    pick,
    seen,
    table,
    total,
    variable,
)

FLAG = variable("flag", TOKEN.eq("w"), at="L0H0")
DEPTH = variable("depth", count(key(TOKEN).eq("(")), at="L0H1")
COLUMN = key(POSITION).eq(POSITION - 4) | key(POSITION).eq(1)


@pytest.mark.parametrize(
    ("expr", "words"),
    [
        (total(number(TOKEN)), "the sum of the numbers so far"),
        (total(number(TOKEN), COLUMN), "the sum of the numbers at positions i − 4 and 1"),
        (name((DEPTH + FLAG) % 10), "(`depth` + `flag`) mod 10"),
        (DEPTH - (POSITION - 1), "`depth` − (i − 1)"),
        (choose(DEPTH > 0, "+", "-"), "'+' if `depth` > 0, and otherwise '-'"),
        (
            pick(TOKEN, key(TOKEN).among("0", "1") & key(FLAG), "last"),
            "the last token so far that is '0' or '1' and whose `flag` holds",
        ),
        (
            pick(POSITION, (key(DEPTH) < DEPTH) & (key(POSITION) < POSITION), "first"),
            "the first earlier position whose `depth` < the current `depth`",
        ),
        (
            pick(TOKEN, key(number(TOKEN)) > number(TOKEN), "smallest", number(TOKEN)),
            "the smallest number so far that is above the current token",
        ),
        (
            ~seen(key(TOKEN).among("a", "b")),
            "whether there is no position so far whose token is 'a' or 'b'",
        ),
        (sum(seen(key(TOKEN).eq(s)) for s in "ab"), "how many of 'a' and 'b' have occurred"),
        (~TOKEN.among("a", "b"), "whether the current token is none of 'a' and 'b'"),
        (table(TOKEN, {"(": 1}, 0), "a value for the current token ('(' gives 1, any other 0)"),
        (pick(TOKEN, COLUMN, "last"), "the token at the latest of positions i − 4 and 1"),
        (total(POSITION), "the sum, over all positions so far, of the position"),
        (
            number(pick(TOKEN, key(POSITION).eq(POSITION - 1))) + 1,
            "(the token at position i − 1) + 1",
        ),
        (
            ~(seen(key(FLAG)) & FLAG),
            "whether it is false that ((there is any position so far whose `flag` holds) and "
            "`flag` holds)",
        ),
        (count(~key(FLAG)), "the number of positions so far whose `flag` does not hold"),
        (
            count(~(key(DEPTH) > 1)),
            "the number of positions so far where (it is false that its `depth` > 1)",
        ),
        (
            members({"a": FLAG}, otherwise=["b"]),
            "the set with 'a' if `flag` holds; or {'b'} if that is empty",
        ),
    ],
)
def test_an_expression_in_words(expr, words):
    assert Prose().meaning(expr) == words


def test_a_model_that_sees_ahead_has_no_so_far():
    assert Prose(ahead=True).meaning(count(key(TOKEN).eq("a"))) == "the count of 'a'"


def test_positions_in_words():
    assert Prose().places((POSITION >= 2) & (POSITION <= 5)) == "at positions 2 to 5"
    assert Prose().places((POSITION >= 2) & FLAG) == "from position 2 on and where `flag` holds"
    assert Prose().places((POSITION >= 2) & (POSITION >= 1)) == "from position 2 on and where i ≥ 1"


def drawn(rng, kind, depth, names):
    """A random condition, number or name."""

    def part(kind):
        return drawn(rng, kind, depth - 1, names)

    def keys():
        listed = key(POSITION).eq(POSITION - 1) | key(POSITION).eq(1)
        return rng.choice([listed, key(part("test")), key(part("test")) & part("test")])

    def picked():
        return pick(part(kind), keys(), rng.choice(["all", "first", "last"]))

    leaves = {
        "test": [FLAG, TOKEN.eq(names[0]), seen(key(TOKEN).eq(names[1]))],
        "number": [POSITION, DEPTH],
        "name": [TOKEN],
    }
    forms = {
        "test": [
            lambda: ~part("test"),
            lambda: part("test") & part("test"),
            lambda: part("test") | part("test"),
            lambda: part("number") > 1,
            lambda: part("name").eq(names[1]),
            lambda: seen(keys()),
        ],
        "number": [
            lambda: part("number") + 1,
            lambda: part("number") % 2,
            lambda: part("number") - part("number"),
            lambda: number(part("name")),
            lambda: total(part("number"), keys()),
            lambda: count(keys()),
        ],
        "name": [lambda: table(part("name"), {names[0]: names[1]}, names[0])],
    }
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(leaves[kind])
    forms = [*forms[kind], picked, lambda: choose(part("test"), part(kind), part(kind))]
    return rng.choice(forms)()


def expressions(names, n):
    rng = random.Random(0)
    return [drawn(rng, rng.choice(["test", "number", "name"]), 2, names) for _ in range(n)]


def test_expressions_with_the_same_words_have_the_same_values():
    vocab = Vocab.of(["1", "2", "w", "("], special=())
    values = Interpreter(Data(torch.tensor([*product(range(4), repeat=4)]), vocab=vocab), False)
    said = {}
    for expr in dict.fromkeys(expressions("12", 2000)):
        said.setdefault(Prose().value(expr), []).append(expr)
    assert len(said) > 500
    for words, (first, *others) in said.items():
        for other in (other for other in others if other.type == first.type):
            one, two = (values(expr).double().nan_to_num(-9) for expr in (first, other))
            assert (one == two).all(), f"{words}: {first}; or {other}"


def test_a_token_keeps_its_name_whatever_words_it_holds():
    names = ["the current token and its and it ", "there is any it is its"]
    for plain, wordy in zip(expressions("XY", 300), expressions(names, 300), strict=True):
        words = Prose().value(plain).replace("X", names[0]).replace("Y", names[1])
        assert Prose().value(wordy) == words
