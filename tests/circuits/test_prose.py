"""Expressions in English."""

import pytest

from circuits.language.prose import Prose
from circuits.program import (
    POSITION,
    TOKEN,
    choose,
    count,
    key,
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
    ],
)
def test_an_expression_in_words(expr, words):
    assert Prose().meaning(expr) == words


def test_a_model_that_sees_ahead_has_no_so_far():
    assert Prose(ahead=True).meaning(count(key(TOKEN).eq("a"))) == "the count of 'a'"


def test_positions_in_words():
    assert Prose().places((POSITION >= 2) & (POSITION <= 5)) == "at positions 2 to 5"
    assert Prose().places((POSITION >= 2) & FLAG) == "from position 2 on and where `flag` holds"
