"""The language: the interpreter against the printed Python, which shares no code with it."""

import ast
import json
import pickle
import random
import subprocess
import sys
from pathlib import Path

import pytest

from circuits import CircuitsError
from circuits.language.expr import TRUE
from circuits.language.printer import HELPERS
from circuits.program import (
    POSITION,
    TOKEN,
    Program,
    Variable,
    average,
    choose,
    commonest,
    count,
    key,
    members,
    name,
    number,
    pick,
    rank,
    rarest,
    seen,
    table,
    total,
    variable,
)

SAMPLE = Path(__file__).parents[1] / "samples" / "program-v1" / "program.json"
NAMES = ["+1", "2", "-3", "10", "a", "<sep>"]
HOSTILE = ["'", '"""', "\\", "\n", "#x", "{0}", "'); raise SystemExit('", "None", "é\u2028"]


def printed(program, function="answers"):
    scope = {}
    exec(program.source(), scope)
    return scope[function]


def traced(program, tokens):
    return program.trace(tokens).drop(columns=["token", "answer"]).to_dict("list")


class Random:
    """Well-typed expressions of every kind. With `keyed`, they may read a key."""

    def __init__(self, seed, names):
        self.rng, self.names, self.made = random.Random(seed), names, 0

    def of(self, type_, depth, keyed=False):
        if keyed and self.rng.random() < 0.4:
            return key(self.of(type_, depth - 1))
        leaves, others = getattr(self, type_)(lambda t: self.of(t, depth - 1, keyed), depth - 1)
        expr = self.rng.choice(others if depth > 0 else leaves)()
        if depth > 0 and not keyed and self.rng.random() < 0.4:
            self.made += 1
            label, somewhere = f"v{self.made}", self.rng.random() < 0.3
            return variable(label, expr, where=self.of("truth", depth - 1) if somewhere else TRUE)
        return expr

    def some(self):
        return self.rng.sample(self.names, self.rng.randint(1, len(self.names)))

    def where(self, depth):
        back = self.rng.randint(1, 2)
        simple = [key(POSITION).eq(POSITION - back), key(POSITION).eq(back), key(TOKEN).eq(TOKEN)]
        place = self.rng.choice([POSITION + back, 4 - POSITION, self.of("number", depth)])
        simple += [key(POSITION).eq(place)] * 2
        simple.append(key(TOKEN).eq(self.some()[0]))
        simple += [simple[-1] & (key(POSITION) < POSITION), key(POSITION) <= POSITION]
        return self.rng.choice([*simple, *(self.of("truth", depth + 1, True) for _ in range(3))])

    def shared(self, type_, part, depth):
        def picked():
            order = self.rng.choice(["all", "first", "last", "smallest", "largest"])
            by = self.of("number", depth) if order.endswith("est") else None
            return pick(self.of(type_, depth), self.where(depth - 1), order, by)

        return [picked, lambda: choose(part("truth"), part(type_), part(type_))]

    def name(self, part, depth):
        return [lambda: TOKEN], [
            *self.shared("name", part, depth),
            lambda: name(part("number"), self.rng.choice(["", "#"])),
            lambda: commonest(self.of("name", depth), self.where(depth - 1)),
            lambda: rarest(self.of("name", depth), self.where(depth - 1)),
            lambda: table([part("name"), part("truth")], {(n, True): "t" for n in self.some()}),
            lambda: table(part("number"), dict(enumerate(self.some())), "other"),
        ]

    def number(self, part, depth):
        return [lambda: POSITION, lambda: number(TOKEN)], [
            *self.shared("number", part, depth),
            lambda: count(self.where(depth - 1)),
            lambda: number(part("name")),
            lambda: rank(part("name"), self.some()),
            lambda: part("number") + part("truth"),
            lambda: part("number") - part("number"),
            lambda: -2 * part("number"),
            lambda: part("number") % 3,
            lambda: part("number") // 2,
            lambda: total(self.of("truth", depth), self.where(depth - 1)),
            lambda: total(number(self.of("name", depth)), self.where(depth - 1)),
            lambda: 4 * average(number(self.of("name", depth)), self.where(depth - 1)),
        ]

    def truth(self, part, depth):
        return [lambda: TOKEN.among(*self.some()), lambda: POSITION > 1], [
            *self.shared("truth", part, depth),
            lambda: seen(self.where(depth - 1)),
            lambda: part("name").eq(part("name")),
            lambda: part("name").ne(None),
            lambda: part("number").ne(part("number")),
            lambda: part("number") <= part("number"),
            lambda: part("truth") & part("truth"),
            lambda: part("truth") | part("truth"),
            lambda: ~part("truth"),
        ]

    def set(self, part, depth):
        def each():
            return members({n: part("truth") for n in self.some()}, self.some()[1:])

        return [each], [each, lambda: choose(part("truth"), self.some(), part("set"))]


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 330), marks=pytest.mark.slow)])
def test_the_printed_program_gives_the_interpreters_answers_and_trace(seeds):
    for seed in seeds:
        names = HOSTILE if seed % 5 == 0 else NAMES
        made = Random(seed, names)
        answer = made.of("set" if seed % 4 == 0 else "name", 3)
        otherwise = names[0] if seed % 4 == 1 else None
        program = Program(answer, otherwise, ahead=seed % 3 == 0)
        answers = printed(program)
        for length in (0, 1, 4, 7):
            tokens = made.rng.choices(names, k=length)
            assert program.answers(tokens) == answers(tokens), (seed, tokens, program)
            if tokens:
                trace = printed(program, "trace")(tokens)
                assert trace == traced(program, tokens), (seed, tokens, program)
        simpler = Program(answer.simplified(), otherwise, program.ahead)
        assert simpler.answers(tokens) == answers(tokens), (seed, tokens, simpler)


def test_a_saved_program_comes_back_whole(tmp_path):
    for seed in range(12):
        program = Program(Random(seed, HOSTILE).of("name", 2))
        program.save(tmp_path / "program.json")
        assert Program.load(tmp_path / "program.json") == program
        assert pickle.loads(pickle.dumps(program)).source() == program.source()


def test_a_program_of_version_1_opens():
    program = Program.load(SAMPLE)
    assert program.answers(["BOS", "a", "c", "a", "ANS"])[-1] == "#2"
    assert [each.sites for each in program.variables if each.sites] == [("L1H0",), ("L1H1",)]
    assert all(each.route for each in program.variables if not each.sites)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 3}, "format version 3"),
        ({"answer": "token"}, "expression|Expr"),
        ({"answer": {"kind": "program.operation", "op": "if", "args": []}}, "not a saved Program"),
        ({"answer": {"kind": "program.operation", "op": "exec", "args": []}}, "no operation"),
        ({"otherwise": 3}, "otherwise"),
        ({"mlps": ["\nimport os"]}, "import os"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, change, cause):
    (tmp_path / "bad.json").write_text(json.dumps(json.loads(SAMPLE.read_text()) | change))
    with pytest.raises(CircuitsError, match=cause):
        Program.load(tmp_path / "bad.json")


def test_an_empty_name_is_read_alike_by_both():
    program = Program(TOKEN, otherwise="a")
    assert program.answers(["", "b"]) == printed(program)(["", "b"])


def test_a_number_may_have_one_sign():
    spelt = {"+1": "1", "-1": "-1", "+0": "0", "007": "7"}
    spelt |= dict.fromkeys(["+", "-", "", "+-1", "-+1", "++1", "1+", " 1", "1\n", "1_0", "1.5"])
    program = Program(name(number(TOKEN)))
    assert program.answers([*spelt]) == printed(program)([*spelt]) == [*spelt.values()]


def test_induction_by_hand():
    previous = variable("previous", pick(TOKEN, key(POSITION).eq(POSITION - 1)), at="L0H0")
    after = variable("after", pick(TOKEN, key(previous).eq(TOKEN), "last"), at="L1H0")
    program = Program(after, otherwise="?")
    assert program.answers("abcacb") == [*"???bac"]
    assert program.trace("aba").to_dict("list") == {
        "token": [*"aba"],
        "previous": [None, "a", "b"],
        "after": [None, None, "b"],
        "answer": [*"??b"],
    }
    assert "def previous(i):  # L0H0" in program.source()


def test_the_printed_trace_has_none_where_a_variable_has_no_value():
    digit = variable("digit", number(TOKEN))
    carry = variable("carry", digit > 4, where=POSITION > 0)
    sender = (("L0H0", "answer", "L1H0.v"),)
    routed = Variable("routed", seen(key(TOKEN).eq("2")), route=sender)
    program = Program(name(variable("both", carry + routed)), tokens=(*"72=",))
    trace = printed(program, "trace")
    assert trace("772=") == {
        "digit": [7, 7, 2, None],
        "carry": [None, True, False, False],
        "routed": [False, False, True, True],
        "both": [0, 1, 1, 1],
    }
    assert trace([]) == {"digit": [], "carry": [], "routed": [], "both": []}
    with pytest.raises(ValueError, match="never saw the token '3'"):
        trace("73")


@pytest.mark.parametrize("label", ["trace", "lines", "checked", "map", "ValueError", *HELPERS])
def test_a_variable_may_have_the_name_of_one_of_the_files_functions(label):
    mean = variable(label, average(number(pick(TOKEN, order="first"))))
    program = Program(name(mean), tokens=("4", "6"))
    assert printed(program)("46") == ["4", "4"]
    assert printed(program, "trace")("46") == {label: [4, 4]}
    with pytest.raises(ValueError, match="never saw"):
        printed(program)("5")


def test_names_stay_literals_and_only_the_standard_library_is_imported():
    answer = table(variable("latest", pick(TOKEN, order="last")), dict.fromkeys(HOSTILE, "x"))
    tree = ast.parse(Program(choose(number(TOKEN) > 1, HOSTILE[6], answer)).source())
    assert {n.value for n in ast.walk(tree) if isinstance(n, ast.Constant)} >= set(HOSTILE)
    assert {n.module for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)} == {"math"}
    assert not [n for n in ast.walk(tree) if isinstance(n, ast.Raise | ast.Import)]


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda: TOKEN + 1, r"number\(token\)"),
        (lambda: TOKEN.eq(3), "never equals"),
        (lambda: seen(key(TOKEN).eq("a")) and TOKEN, "Use &"),
        (lambda: Program(count()), r"Use name\(...\)"),
        (lambda: Program(key(TOKEN)), "cannot hold key"),
        (lambda: pick(TOKEN, order="largest"), "`by` goes with"),
        (lambda: pick(TOKEN, TOKEN), "chosen by a condition"),
        (lambda: variable("for", TOKEN), "plain Python name"),
        (lambda: Program(variable("tokens", TOKEN)), "needs the name tokens"),
        (lambda: Program(name(variable("n", POSITION) + variable("n", count()))), "Two different"),
        (lambda: Variable("v", TOKEN, route=(("embed", "Symbols", "L0H0.v"),)), "route's place"),
        (lambda: Program(TOKEN, mlps=("L0H0",)), "L0H0 is no MLP"),
        (lambda: Program(variable("list", TOKEN)), "needs the name list"),
        (lambda: (POSITION > 1) & (TOKEN == "a"), r"a.eq\(b\)"),
        (lambda: (TOKEN != "a") | (POSITION > 1), r"a.eq\(b\)"),
        (lambda: Program(TOKEN).answers("<bos> 1"), "list of tokens"),
        (lambda: Program(TOKEN).trace([]), "nothing to trace"),
        (lambda: table(TOKEN, {"a": 1}), "does not"),
        (lambda: Program(TOKEN).answers(["a", 2]), "names of tokens"),
    ],
)
def test_a_mistake_is_named(write, cause):
    with pytest.raises(CircuitsError, match=cause):
        write()


@pytest.mark.slow
def test_what_is_no_expression_is_named_where_annotations_are_not_checked():
    code = """
from circuits import CircuitsError
from circuits.program import *
for text in ["seen(key(TOKEN) == TOKEN)", "variable('v', TOKEN == 'a')", "choose(TOKEN == 1, 1, 2)",
             "members({'a': TOKEN == 'a'})", "pick(TOKEN, 'last')", "Program('a')"]:
    try:
        eval(text)
    except CircuitsError as error:
        print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert [".eq(" in line for line in said] == [True] * 4 + [False] * 2
