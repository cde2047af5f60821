"""The five tests: a true program passes, and one with its answers but other insides does not."""

import random
from dataclasses import replace

import pytest
import torch

import models
from circuits import Data, force, heads, where
from circuits.language.tree import substitute
from circuits.probe.additive import Moments, Summand
from circuits.probe.decoder import Decoder
from circuits.program import (
    POSITION,
    TOKEN,
    Program,
    Variable,
    check,
    choose,
    commonest,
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
from circuits.program.sample import Sample
from models import logic
from tests import copier

NEW = variable("new", count(key(TOKEN).eq(TOKEN)).eq(1), at="L0H0")
PREVIOUS = variable("previous", pick(TOKEN, key(POSITION).eq(POSITION - 1)), at="L0H0")
AFTER = variable("after", pick(TOKEN, key(PREVIOUS).eq(TOKEN)), at="L1H0")


def counting(groups, new=NEW):
    terms = [
        variable(f"group_{i}", count(key(new) & key(TOKEN).among(*symbols)), at=sites)
        for i, (sites, symbols) in enumerate(groups)
    ]
    return Program(name(sum(terms), "#"))


def planted(rng):
    """A random split among random heads, and programs with a wrong site, key or split."""
    symbols, (one, other, idle) = rng.sample("abcd", 4), rng.sample(["L1H0", "L1H1", "L1H2"], 3)
    cut = rng.randint(1, 3)
    left, right = symbols[:cut], symbols[cut:]
    model, task = models.planted({one: left, other: right}, models.UniqueCount(4, 4), 3)
    exchanged = [right[0], *left[1:]], [left[0], *right[1:]]
    unseen_before = ~seen(key(TOKEN).eq(TOKEN) & (key(POSITION) < POSITION))
    wrong = [
        counting([(other, left), (one, right)]),
        counting([(idle, left), (other, right)]),
        counting([(one, left), (other, right)], replace(NEW, sites=("L0H1",))),
        counting([(one, exchanged[0]), (other, exchanged[1])]),
        counting([((one, other), exchanged[0]), ((one, other), exchanged[1])]),
        counting(
            [(one, left), (other, right)],
            variable("new", unseen_before, at="L0H0", attends=force.PREVIOUS),
        ),
    ]
    return model, task.sample(3000), counting([(one, left), (other, right)]), wrong


def compiled(rng):
    """A comparison of two counts, in a rotated stream."""
    a, b = rng.sample("abc", 2)
    built = logic.compile(f"#{a} > #{b}", "abc", max_length=10, dtype="float64")
    model, data = logic.disguise(built, seed=rng.randrange(100)), built.task.sample(500)
    counts = {s: count(key(TOKEN).eq(s)) for s in "abc"}
    rest = next(s for s in "abc" if s not in (a, b))

    def program(balance, at=None, **claims):
        return Program(
            choose(variable("balance", balance, at or heads(model), **claims) > 0, "true", "false")
        )

    balance = counts[a] - counts[b]
    wrong = [
        program(balance, at="L0.mlp"),
        program(balance, at=heads(model)[:1]),
        program(balance, attends=where.token(rest)),
        Program(choose(balance > 0, "true", "false")),
    ]
    return model, data, program(balance), wrong


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 4))]
)
@pytest.mark.parametrize("build", [planted, compiled])
def test_the_true_program_is_faithful_and_no_mutation_with_its_answers_is(build, seed):
    model, data, true, mutations = build(random.Random(seed))
    assert check(true, model, data).failures == []
    for program in mutations:
        evidence = check(program, model, data)
        assert (evidence.match, evidence.verdict) == (1, "partial"), program


@pytest.fixture(scope="module")
def counter():
    model, task = models.planted({"L1H0": "ab", "L1H1": "cd"}, models.UniqueCount(4, 4), 2)
    return model, task.sample(3000)


def routed(symbols, head, *extra):
    edges = (("embed", "symbols", f"{head}.k"), ("L0H0", "symbols", f"{head}.k"), *extra)
    terms = [Variable(f"has_{s}", seen(key(TOKEN).eq(s)), route=edges) for s in symbols]
    return variable(f"by_{symbols}", sum(terms), at=head)


def test_a_route_is_tested_and_exempts_nothing(counter):
    def failed(one):
        return check(Program(name(one + routed("cd", "L1H1"), "#")), *counter).failed

    assert failed(routed("ab", "L1H0")) == {}
    assert failed(routed("ab", "L1H0", ("L0H1", "answer", "L1H0.q")))["has_a"] == ["used"]
    both = seen(key(TOKEN).eq("a")) + seen(key(TOKEN).eq("b"))
    invented = Variable("ab", both, ("L1H0",), route=(("L0H0", "symbols", "L1H0.k"),))
    assert failed(invented)["ab"] == ["possible"]
    assert failed(variable("ab", both, at="L1H0"))["ab"] == ["made"]


def test_a_task_of_few_inputs_is_tested_on_all_and_a_few_of_many_are_too_few(counter):
    model, data = counter
    true = counting([("L1H0", "ab"), ("L1H1", "cd")])
    every = check(true, model, data)
    assert every.tested_on == "all 256 inputs of 6 tokens" and every.interval == (1, 1)
    few = check(true, model, data[:12])
    assert few.match == 1 and few.failures[0].startswith("Too few distinct inputs")


def test_a_rare_answer_cannot_be_lost_unseen(counter):
    true = counting([("L1H0", "ab"), ("L1H1", "cd")]).answer
    evidence = check(Program(choose(true.eq("#1"), "#2", true)), *counter)
    assert evidence.match > 0.98 and "the answer '#1' is given in only 0.0%" in evidence.failures[0]


def test_no_tested_input_begins_a_fitted_one():
    data = copier.inputs(60)
    shorter = replace(data, answers=data.truth.where(data.answered.cumsum(1) == 1, -100))
    tokens, mask = data.tokens.repeat(2, 1), data.unpadded.repeat(2, 1)
    both = Data(tokens, torch.cat([data.truth, shorter.truth]), data.vocab, mask=mask)
    fitted, tested = Sample.of(copier.model(), both).split(0.5, 0)
    known = [fitted.names(row) for row in range(len(fitted))]
    for names in map(tested.names, range(len(tested))):
        assert not any(other[: len(names)] == names for other in known)


def test_a_variable_is_tested_where_it_exists():
    """Only the tokens before SEP need to know their predecessors."""
    model, data = copier.model(), copier.inputs(200)

    def at(positions):
        somewhere = variable("previous", PREVIOUS.expr, at="L0H0", where=positions)
        return check(substitute(Program(AFTER), {PREVIOUS: somewhere}), model, data)

    assert at(where.before("SEP")).verdict == "faithful"
    assert at(~seen(key(TOKEN).eq(TOKEN) & (key(POSITION) < POSITION))).failed["previous"] == [
        "possible"
    ]


def test_the_line_that_is_printed_is_the_one_that_is_tested():
    model, data = copier.model(), copier.inputs(200)
    wrapped = variable("after", name(number(AFTER.expr)), at="L1H0")
    assert not wrapped.attention and check(Program(wrapped), model, data).verdict == "faithful"
    elsewhere = variable("after", AFTER.expr, at="L1H0", attends=force.SELF)
    assert (
        "leaves out 100% of the line's own keys"
        in check(Program(elsewhere), model, data).failures[0]
    )


def test_a_site_or_a_tally_that_does_nothing_is_named():
    def evidence(old, **changes):
        program = substitute(Program(AFTER), {old: replace(old, **changes)})
        return check(program, copier.model(), copier.inputs(200))

    assert evidence(PREVIOUS, sites=("L0H0", "L1H1")).notes == (
        "Setting previous at L1H1 does nothing; its other sites do the work.",
    )
    tally = commonest(TOKEN, AFTER.expr.keys.where)
    assert evidence(AFTER, expr=tally).failed == {"after": ["made"]}


def test_a_site_that_holds_more_than_its_variable_is_named(counter):
    evidence = check(counting([("L1H0", "ab"), ("L1H1", "cd")]), *counter)
    assert [note.split(",")[0] for note in evidence.notes] == [
        "The output of L0H0 also holds the number that new is worked out from"
    ]


def test_a_class_between_two_wide_ones_is_read():
    """A sign's zero lies on one point, so the nearest mean takes in much of its neighbours."""
    sums = torch.randint(-20, 21, (3000,), generator=torch.Generator().manual_seed(0))
    x, signs = sums.double()[:, None], sums.sign() + 1
    nearest = Decoder.of(Moments([Summand(3)], 1).add(x, [signs]), True, len(x))
    assert (nearest(x) == signs).double().mean() < 0.8
    assert nearest.refined(x, signs)(x).equal(signs)


def from_the_canon(external, model_name, rows=1600):
    folder = external / "canon" / model_name
    model, task = models.load(folder, data=folder / "inputs.jsonl")
    return model, task.rows[:rows]


def adding(a, b, modulus, **options):
    return Program(
        name(variable("total", (number(a) + number(b)) % modulus, at="L0.mlp")), **options
    )


EVERY_HEAD = [f"L0H{i}" for i in range(4)]


@pytest.mark.slow
def test_the_pizzas_program_is_faithful_to_it_and_not_to_the_clock(external):
    a, b = (
        variable(n, pick(TOKEN, key(POSITION).eq(i)), at=EVERY_HEAD) for i, n in enumerate("ab")
    )
    pizza, clock = (from_the_canon(external, f"zhong-{n}", 3000) for n in ("pizza", "clock"))
    program = adding(a, b, 59, ahead=True)
    assert check(program, *pizza).verdict == "faithful"
    evidence = check(program, *clock)
    assert evidence.match == 1 and "made" in evidence.failed["a"]

    low, high = (
        variable(f"the_{order}", pick(TOKEN, order=order, by=number(TOKEN)), at=EVERY_HEAD)
        for order in ("smallest", "largest")
    )
    assert "made" in check(adding(low, high, 59, ahead=True), *clock).failed["the_largest"]
    tally = variable("tally", commonest(TOKEN), at=EVERY_HEAD)
    assert check(adding(tally, TOKEN, 59, ahead=True), *pizza).failed == {"tally": ["made"]}


@pytest.mark.slow
def test_heads_that_carry_both_numbers_do_not_pick_the_smaller_and_the_larger(external):
    low, high = (
        variable(
            f"the_{order}", pick(TOKEN, key(POSITION) < 2, order, number(TOKEN)), at=EVERY_HEAD
        )
        for order in ("smallest", "largest")
    )
    evidence = check(adding(low, high, 113), *from_the_canon(external, "nanda-mod113", 3000))
    assert evidence.match == 1 and "made" in evidence.failed["the_smallest"]


@pytest.mark.slow
def test_the_sorter_attends_to_the_next_larger_number_with_both_its_heads(external):
    size = choose(TOKEN.eq("SEP"), -1, number(TOKEN))
    larger = pick(TOKEN, key(number(TOKEN)) > size, "smallest", number(TOKEN))
    sorter = from_the_canon(external, "arena-sort")
    assert check(Program(variable("larger", larger, at=["L0H0", "L0H1"])), *sorter).failures == []
    assert check(Program(variable("larger", larger, at="L0H1")), *sorter).verdict == "partial"


@pytest.mark.slow
def test_a_head_sums_and_the_mlp_takes_the_sign(external):
    model, data = from_the_canon(external, "arena-cumsum")
    steps = table(TOKEN, {token: int(token) for token in data.vocab.tokens}, 0)
    running = variable("running", total(steps), at="L0H0")
    down, level, up = data.vocab.outputs
    sign = variable("sign", choose(running > 0, up, choose(running < 0, down, level)), at="L0.mlp")
    evidence = check(Program(sign), model, data)
    assert evidence.failures == []


@pytest.mark.slow
def test_a_carry_is_set_only_at_the_position_that_reads_it(external):
    digit = [number(pick(TOKEN, key(POSITION).eq(position))) for position in range(9)]
    carry = variable("carry", digit[3] + digit[8] > 9, at="L0.attn")
    tens = name((digit[2] + digit[7] + carry) % 10)
    program = Program(choose(POSITION.eq(11), tens, None))
    evidence = check(program, *from_the_canon(external, "arena-sum"))
    assert evidence.interchange["carry"].score > 0.9 and "held" not in evidence.failed.get(
        "carry", ()
    )
