import pytest

from circuits import CircuitsError, Vocab
from models import UniqueCount

TASK = UniqueCount(4, 4)
DATA = TASK.sample(500)


@pytest.mark.parametrize(
    ("subset", "test"),
    [
        (lambda d: d.containing("b"), lambda t: "b" in t),
        (lambda d: d.containing("a", "B"), lambda t: "a" in t or "b" in t),
        (lambda d: d.containing("ab", every=True), lambda t: "a" in t and "b" in t),
        (lambda d: d.without({"a", "d"}), lambda t: not set(t) & {"a", "d"}),
        (lambda d: d.only("abc"), lambda t: "d" not in t),
        (lambda d: d.with_answer(2, "#4"), lambda t: len(set(t)) in (2, 4)),
        (lambda d: d.where(lambda t: t[0] == t[1]), lambda t: t[0] == t[1]),
    ],
)
def test_subsets_match_plain_python(subset, test):
    chosen = subset(DATA)
    assert chosen.texts() == [text for text in DATA.texts() if test(text)]
    assert chosen.answers.tolist() == [5 + len(set(text)) for text in chosen.texts()]
    assert chosen.method["subset"] and chosen.method["seed"] == 0


@pytest.mark.parametrize("text", ["abca", "a b c a", "A,B,C,A", " a, b, c, a\n", "ab CA"])
def test_spellings_of_one_input(text):
    assert TASK.parse(text).tokens.tolist() == [[4, 0, 1, 2, 0, 5]]


def test_case_and_separators_count_when_they_are_symbols():
    vocab = Vocab(("a", "A", ","), ("a", "A", ","))
    assert vocab.split("aA, a") == ["a", "A", ",", "a"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DATA.containing("a").without("a"), "'without a'.* is empty"),
        (lambda: DATA.containing("z"), "Unknown symbol 'z'; the symbols are a b c d"),
        (lambda: DATA.without(""), "at least one symbol"),
        (lambda: DATA.with_answer(9), "Unknown answer 9"),
        (lambda: TASK.parse("abc"), "3 symbols; this task takes exactly 4"),
        (lambda: TASK.parse("a b c ANS"), "ANS is not a symbol"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(CircuitsError, match=message):
        call()
