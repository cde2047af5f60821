"""The decompiler, on models whose mechanisms are known. They are others', so these may skip."""

import math

import pytest

import models
from circuits.language.listing import MAX_CODE_LENGTH, code_length
from circuits.program import SearchSettings, decompile

pytestmark = pytest.mark.slow
FEW = {"fitted_tokens": 2000, "tested_tokens": 2000, "fitted_answers": 1000}


def found_for(folder, **settings):
    model, task = models.load(folder, data=folder / "inputs.jsonl")
    found = decompile(model, task.rows, minutes=math.inf, settings=SearchSettings(**settings))
    assert code_length(found.program.source()) <= MAX_CODE_LENGTH
    return found


def held_at(found, site, tokens):
    """The values of the variables at a site, by `program.py` alone."""
    scope = {}
    exec(found.program.source(), scope)
    trace = scope["trace"](tokens)
    return [trace[each.name] for each in found.program.variables if site in each.sites]


def test_a_running_sum_is_held_by_its_head(external):
    found = found_for(external / "canon/arena-cumsum")
    assert found.evidence.verdict == "faithful"
    names = {int(name): name for name in found.program.tokens}
    assert held_at(found, "L0H0", [names[n] for n in (3, -5, 1, 4)]) == [[3, -2, -1, 3]]


def test_the_clock_and_the_pizza_add_at_the_mlp_and_differ_in_their_attention(external):
    clock, pizza = (found_for(external / f"canon/zhong-{name}") for name in ("clock", "pizza"))
    for found in (clock, pizza):
        assert found.evidence.verdict == "faithful"
        assert [values[1] for values in held_at(found, "L0.mlp", ["40", "30"])] == [11]
    assert "attending evenly" in pizza.program.source()
    assert "depend on tokens[i] and tokens[j]" in " ".join(clock.program.source().split())


def test_the_sorters_heads_divide_the_numbers(external):
    found = found_for(external / "canon/arena-sort")
    assert found.evidence.verdict == "faithful"
    assert any("L0H0 serves 2" in note and "L0H1 serves" in note for note in found.evidence.notes)


def test_a_palindrome_is_checked_against_each_mirror_image(external):
    found = found_for(external / "canon/arena-palindrome")
    assert found.evidence.verdict == "faithful"
    half = [*map(str, range(10))]
    (equal,) = held_at(found, "L0H0", ["START", *half, *half[:0:-1], "29", "END"])
    assert equal[11:21] == [True] * 9 + [False]


def test_an_adder_gets_its_columns_and_says_what_resists(external):
    found = found_for(external / "gym/add-digits", attempts=1)
    assert found.evidence.match >= 0.95
    tokens = ["<bos>", *"271+459", "<sep>", *"037"]
    assert [10, 12, 6] in [values[8:11] for values in held_at(found, "L0H1", tokens)]
    assert found.evidence.verdict == "partial" and found.resisting
    assert all(account.positions.startswith("position") for account in found.parts)


def test_a_model_that_takes_another_way_for_one_value_gets_both_ways(external):
    found = found_for(external / "gym/two-hops")
    assert found.evidence.verdict == "faithful"
    word = [3, 0, 5, 2, 4, 1]
    answers = found.program.answers(["<bos>", *map(str, word), "<sep>", *"012345"])
    assert answers[8:] == [str(word[word[i]]) for i in range(6)]


def test_a_graded_belief_is_said_to_be_left_out(external):
    found = found_for(external / "canon/mess3", attempts=1, **FEW)
    assert found.evidence.verdict != "faithful"
    assert all(o.score > 0.2 for o in found.evidence.outcomes if o.test == "used")  # No patches.
    assert "leaves out how likely each one is" in repr(found)
    assert any(account.explained < 0.9 for account in found.resisting)
