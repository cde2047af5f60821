"""`check` must tell an explanation from a mere solution, on models whose insides we planted."""

from dataclasses import replace

import pytest
import torch

import models
from circuits import CircuitsError, Data
from circuits.program import (
    POSITION,
    TOKEN,
    Keys,
    Program,
    check,
    choose,
    count,
    key,
    match,
    name,
    pick,
    seen,
    variable,
)
from tests import copier


@pytest.fixture(scope="module")
def counter():
    model, task = models.planted({"L1H0": "ab", "L1H1": "cd"}, models.UniqueCount(4, 4), 2)
    return model, task.sample(3000)


def counting(marked_by="L0H0", **groups):
    """Layer 0 marks first occurrences, and each head counts those of its group."""
    new = variable("new", count(key(TOKEN).eq(TOKEN)).eq(1), at=marked_by)
    terms = [
        variable(f"by_{head.lower()}", count(key(new) & key(TOKEN).among(*its)), at=head)
        for head, its in groups.items()
    ]
    return Program(name(sum(terms), "#"))


def test_the_planted_groups_pass_and_other_groups_fail_with_the_same_match(counter):
    right = check(counting(L1H0="ab", L1H1="cd"), *counter)
    wrong = check(counting(L1H0="ac", L1H1="bd"), *counter)
    assert right.match == wrong.match == 1
    assert (right.verdict, right.failures, right.resisting) == ("faithful", [], ())
    assert wrong.verdict == "partial" and {"L1H0", "L1H1"} <= set(wrong.resisting)
    assert wrong.failed["by_l1h0"][0] == "held" and wrong.interchange["by_l1h0"].score < 0.8


def test_sites_that_overlap_do_not_hide_a_wrong_split(counter):
    new = counting(L1H0="a").variables[0]
    one = variable("one", count(key(new) & key(TOKEN).among(*"ac")), at=["L1H0", "L1H1"])
    two = variable("two", count(key(new) & key(TOKEN).among(*"bd")), at="L1H1")
    found = check(Program(name(one + two, "#")), *counter)
    assert found.verdict == "partial" and "held" in found.failed["one"]


def test_a_head_that_the_program_forgets_resists(counter):
    found = check(counting(marked_by=(), L1H0="ab", L1H1="cd"), *counter)
    assert (found.match, found.verdict, found.resisting[0]) == (1, "partial", "L0H0")
    assert found.failed["by_l1h0"] == ["possible"] and found.failed["the program"] == ["whole"]


def test_a_solution_without_sites_is_not_faithful(counter):
    total = variable("total", sum(seen(key(TOKEN).eq(each)) for each in "abcd"))
    found = check(Program(name(total, "#")), *counter)
    assert (found.match, found.verdict) == (1, "partial")
    assert "no site in the model is given for total" in found.failures[0]


def test_the_match_is_what_a_count_by_hand_gives_and_differences_are_real(counter):
    model, data = counter
    words = {tuple(row[1:-1]) for row in data.tokens.tolist()}
    program = counting(L1H0="ab", L1H1="c")
    assert match(program, model, data) == sum(3 not in word for word in words) / len(words)
    found = check(program, model, data)
    assert found.verdict == "none" and found.differences
    for each in found.differences:
        distinct = len(set(each["tokens"][1:-1]))
        assert (each["program"], each["model"]) == (f"#{distinct - 1}", f"#{distinct}")


def test_a_copier_is_induction_at_the_right_heads_only():
    model, data = copier.model(), copier.inputs(200)
    assert check(copier.program(), model, data).verdict == "faithful"
    assert check(copier.program(previous_at="L0H1"), model, data).failed["previous"][0] == "held"
    assert check(copier.program(after_at="L1H1"), model, data).forcing == 0


def test_forced_attention_does_not_hide_what_the_head_really_reads():
    # The head does attend where this says. But it finds that place by content, through L0H0.
    mark = pick(POSITION, key(TOKEN).eq("SEP"))
    keys = Keys(key(POSITION).eq(POSITION - mark + 1))
    program = Program(variable("aligned", pick(TOKEN, keys.where), at="L1H0"))
    found = check(program, copier.model(), copier.inputs(200))
    assert found.match == 1 and found.failed["aligned"] == ["possible"]
    assert found.verdict == "partial" and "L0H0" in found.resisting


@pytest.mark.slow
def test_a_variable_that_changes_no_answer_gets_no_score():
    idle = variable("idle", seen(key(TOKEN).eq("0")), at="L0H1")
    after = copier.program().answer
    found = check(Program(choose(idle, after, after)), copier.model(), copier.inputs(200))
    assert found.interchange["idle"].score is None and found.verdict == "partial"


def test_each_of_a_heads_rules_is_forced_in_either_order():
    after = copier.program().answer
    false = variable("false", after.expr, at="L1H0", attends=key(POSITION).eq(1))
    model, data, odd = copier.model(), copier.inputs(100), (POSITION % 2).eq(1)
    one, other = (
        check(Program(choose(odd, *both)), model, data) for both in ((after, false), (false, after))
    )
    assert one.forcing == other.forcing < 0.9


@pytest.mark.slow
def test_what_follows_the_last_answer_does_not_make_inputs_distinct():
    rows = [[copier.BOS, a, 5, copier.SEP, a, b, c] for a in (1, 2) for b in (6, 7) for c in (8, 9)]
    data = Data(rows, [[None] * 4 + [5, None, None]] * 8, copier.inputs(1).vocab)
    assert check(copier.program(), copier.model(), data).method["n"] == 1


def test_padding_on_the_left_changes_nothing():
    model, data = copier.model(), copier.inputs(60)
    columns = (torch.arange(data.longest) + data.lengths[:, None]) % data.longest
    tokens, answers, mask = (x.gather(1, columns) for x in (data.tokens, data.truth, data.unpadded))
    left = Data(tokens, answers, data.vocab, mask=mask)
    assert not left.unpadded[:, 0].all()
    ours, theirs = (check(copier.program(), model, each) for each in (left, data))
    assert (ours.match, ours.interchange) == (theirs.match, theirs.interchange)


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (counting(L1H0="az"), "'z', which is no token"),
        (counting(L5H0="ab"), "L5H0"),
        (Program(choose(TOKEN.eq("a"), {"#1"}, {"#2"})), "answers with a set"),
        (replace(counting(L1H0="ab"), otherwise="zz"), "'zz', which is no output"),
        (replace(counting(L1H0="ab"), ahead=True), "ahead=False"),
    ],
)
def test_a_program_for_another_model_is_refused(counter, program, cause):
    with pytest.raises(CircuitsError, match=cause):
        check(program, *counter)
