"""How a printed program reads: its indices, its `if` lines, its comments and its length."""

import ast
import io
import random
import tokenize

import pytest

from circuits import force
from circuits.language.attention import EVENLY, Keys, OwnRule, Weighted, Within
from circuits.language.listing import code_length
from circuits.language.variables import Attends
from circuits.program import (
    POSITION,
    TOKEN,
    Program,
    Variable,
    average,
    choose,
    count,
    key,
    name,
    number,
    pick,
    table,
    total,
    variable,
)
from tests.circuits.test_program import HOSTILE, printed, traced

DIGIT, BOTH = number(TOKEN), key(POSITION) < 2
HEADS = "L0H0", "L0H1"


def at(place, value=TOKEN):
    return pick(value, key(POSITION).eq(place))


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (at(11 - POSITION), "tokens[11 - i] if 11 - i in range(i + 1) else None"),
        (at(POSITION + -2, DIGIT), "number(tokens[i - 2]) if i >= 2 else nan"),
        (at(POSITION - -2), "tokens[i + 2] if i + 2 < len(tokens) else None"),
        (at(POSITION), "return tokens[i]\n"),
        (at(DIGIT + 1), "tokens[number(tokens[i]) + 1] if"),
    ],
)
def test_a_pick_at_one_position_is_an_index(expr, text):
    program = Program(name(variable("v", expr).eq(expr)), ahead="len" in text)
    assert text in program.source() and "for j" not in program.source()


@pytest.mark.parametrize("ahead", [False, True])
def test_an_index_gives_nothing_where_the_query_sees_no_such_key(ahead):
    places = [POSITION + 2, POSITION - -1, POSITION + -1, POSITION - 0, 4 - POSITION, -1, 2, 2.0]
    places += [DIGIT + 1, 0.5 * POSITION, average(DIGIT, BOTH), table(TOKEN, {"1": 1.0}, 0)]
    places += [at(POSITION - 1, DIGIT), count(BOTH), choose(POSITION > 2, 1, DIGIT)]
    values = [TOKEN, DIGIT, 2 * DIGIT > 1, 2 * POSITION, variable("digit", DIGIT)]
    picks = [at(place, value) for place in places for value in values]
    picks += [total(at(3 - POSITION, DIGIT), key(POSITION) > 1)]
    named = [variable(f"v{n}", expr) for n, expr in enumerate(picks)]
    program = Program(name(sum(line.eq(line) for line in named)), ahead=ahead)
    trace = printed(program, "trace")
    for tokens in (["1"], ["1", "3", "a", "-2", "0", "9", "2"], ["2", "1", "4", "0", "1", "1"]):
        assert trace(tokens) == traced(program, tokens)


def test_a_chain_of_truths_has_an_if_line_for_each_choice():
    carry = choose(DIGIT > 5, True, choose(DIGIT < 3, False, POSITION > 1))
    for expr in (variable("carry", carry), variable("step_1", carry + DIGIT)):
        program = Program(name(expr))
        lines = [line.strip() for line in program.source().splitlines()]
        start = lines.index("if number(tokens[i]) > 5:")
        rest = ["return True", "if number(tokens[i]) < 3:", "return False", "return i > 1"]
        assert lines[start + 1 : start + 5] == rest
        assert printed(program, "trace")("4174") == traced(program, "4174")


@pytest.mark.parametrize("named", [True, False])
def test_two_layers_of_gathers_take_work_in_the_square_of_the_length(named):
    inner = total(DIGIT, key(TOKEN).ne(TOKEN))
    inner = variable("inner", inner) if named else inner
    scope, calls = {}, []
    exec(Program(name(variable("outer", count(key(inner) < inner)))).source(), scope)
    scope["number"] = lambda token: calls.append(token) or int(token)
    scope["trace"](random.Random(0).choices("123", k=40))
    assert 0 < len(calls) <= 40 * 41 // 2


def comments(*claims, expr=None, **fields):
    expr = total(DIGIT, BOTH) if expr is None else expr
    source = Program(name(Variable("v", expr, HEADS, claims, **fields))).source()
    pieces = tokenize.generate_tokens(io.StringIO(source.partition("def answer(")[0]).readline)
    return [piece.string for piece in pieces if piece.type == tokenize.COMMENT]


def test_a_comment_says_how_heads_attend():
    def shared(rule, **fields):
        return comments(*(Attends(head, rule) for head in HEADS), **fields)

    assert comments() == shared(Keys(BOTH), expr=pick(DIGIT, BOTH)) == ["# L0H0, L0H1"]
    assert shared(Keys(BOTH)) == ["# L0H0, L0H1, attending evenly to the line's keys"]
    assert shared(Keys()) == ["# L0H0, L0H1, attending evenly to every position"]
    assert shared(Within(Keys(BOTH))) == [f"# L0H0, L0H1: {Within(Keys(BOTH))}"]
    assert shared(Weighted(Keys(BOTH), EVENLY)) != shared(Weighted(Keys(BOTH), key(DIGIT)))
    assert comments(Attends("L0H1", force.PREVIOUS.expr, POSITION > 0), where=POSITION > 0) == [
        "# L0H0; L0H1, attending to each j where j == i - 1"
    ]


def test_a_long_comment_is_wrapped_and_whole():
    served = TOKEN.among(*map(str, range(28, 48)))
    claims = Attends("L0H0", Keys(BOTH), served), Attends("L0H1", Keys(BOTH), ~served)
    lines = comments(*claims)
    assert len(lines) == 6 and max(map(len, lines)) <= 96
    assert lines[0].startswith("# L0H0, from each i where tokens[i] in {'28'")
    assert lines[3].startswith("# L0H1, from each i where tokens[i] not in")
    assert all("".join(lines).count(f"'{n}'") == 2 for n in range(28, 48))


@pytest.mark.parametrize("text", [*HOSTILE, "\rraise", "\0", "\x0c\x85", "a\nb " * 40])
def test_no_text_escapes_a_comment(text):
    def code(*rules):
        claims = tuple(Attends("L0H0", rule) for rule in rules)
        source = Program(Variable("v", TOKEN, HEADS, claims)).source()
        assert source.replace("\n", "").isprintable()
        return ast.dump(ast.parse(source))

    assert code(Keys(key(TOKEN).eq(text))) == code(OwnRule(text, abs, None, ())) == code()


def test_docstrings_are_code_and_comments_are_not():
    code = '"""A # b."""\nx = "#"  \n\n'
    assert code_length(code) == code_length(code[:-2] + "# é\n# more\n") == len(code)


def test_a_long_list_of_tokens_is_compact_and_exact():
    numbered = [f"{prefix}{n}" for prefix in ("", "-", "'t", "0") for n in range(300) if n != 57]
    tokens = (*numbered, *HOSTILE, *"abcdefghijklmnopqrstuvwxyz", "", " a", "b c", "1000")
    scope = {}
    exec(source := Program(TOKEN, tokens=tokens).source(), scope)
    assert scope["TOKENS"] == set(tokens) and code_length(source) < 1500
