"""Tracing one input: planted faults must be named, and sound models left unblamed."""

import copy
import json

import pytest
import torch

import models
from circuits import CircuitsError, Data, plot, run
from circuits.program import (
    TOKEN,
    Program,
    Trace,
    Tracer,
    check,
    choose,
    count,
    key,
    name,
    seen,
    variable,
)
from models import logic
from tests import copier

TASK = models.UniqueCount(5, 6)
GROUPS = {"L1H0": "ab", "L1H1": "cd", "L1H2": "e"}
WORD = "acdeea"


def counting():
    terms = [
        variable(f"n_{own}", sum(seen(key(TOKEN).eq(s)) + 0 for s in own), at=head)
        for head, own in GROUPS.items()
    ]
    return Program(name(sum(terms), "#"))


def counter(weight=None, head=1, factor=0.0):
    model, _ = models.planted(GROUPS, TASK)
    if weight:
        getattr(model.blocks[1].attn, weight).data[head] *= factor
    return model


@pytest.fixture(scope="module")
def words():
    return TASK.sample(1500, seed=0)


@pytest.fixture(scope="module")
def sound(words):
    return Tracer(counting(), counter(), words)


def test_a_sound_model_has_the_values_that_the_word_has(sound):
    traced = sound.trace(TASK.parse(WORD))
    values = {name: (own.program, own.model) for name, own in traced.variables.items()}
    assert values == {f"n_{s}": ({7: len({*s} & {*WORD})},) * 2 for s in GROUPS.values()}
    assert (traced.parting, traced.truth, traced.answers.model) == (None, {}, {7: "#4"})
    assert traced.findings == ["At position 7 the model and the program both answer '#4'."]
    assert traced.frame.loc[7, ("n_cd", "model")] == 2


@pytest.mark.parametrize("weight", ["W_V", "W_O", "W_Q"])
@pytest.mark.parametrize("head", range(3))
def test_a_dead_head_is_named_from_the_broken_model_alone(words, weight, head):
    broken = counter(weight, head)
    traced = Tracer(counting(), broken, words).trace(TASK.parse(WORD))
    assert traced.truth == {7: "#4"} and traced.parting.sites == (f"L1H{head}",)
    assert f"L1H{head}" in traced.findings[1]


@pytest.mark.parametrize("factor", [0.4, -1.0, 2.0])
def test_a_head_that_holds_its_count_at_another_scale_is_named(words, sound, factor):
    broken = counter("W_O", 1, factor)
    alone = Tracer(counting(), broken, words).trace(TASK.parse(WORD)).parting
    compared = sound.trace(TASK.parse(WORD), model=broken).parting
    assert (alone.sites, alone.cause) == (("L1H1",), "misused")
    assert (compared.sites, compared.cause) == (("L1H1",), "misread") and compared.mends


def test_a_head_that_misses_one_symbol_is_named_and_setting_it_mends(words):
    broken, _ = models.planted(GROUPS | {"L1H1": "c"}, TASK)
    traced = Tracer(counting(), broken, words).trace(TASK.parse(WORD))
    parting, course = traced.parting, traced.variables["n_cd"]
    assert (parting.variable, parting.position, parting.explains) == ("n_cd", 7, True)
    assert (course.program, course.model, parting.mends) == ({7: 2}, {7: 1}, True)
    assert not parting.fragile


def test_the_stated_share_of_right_readings_is_of_all_inputs(words):
    broken, _ = models.planted(GROUPS | {"L1H1": "c"}, TASK)
    traced = Tracer(counting(), broken, words).trace(TASK.parse(WORD))
    course, lacking = traced.variables["n_cd"], len(words.without("d")) / len(words)
    assert course.reliability == pytest.approx(lacking, abs=0.06) and course.when_sound == 1
    assert "and 100% where it follows the program" in traced.findings[1]


def test_a_dead_head_is_never_used_by_chance(words):
    evidence = check(counting(), counter("W_O", 1), words[:300])
    assert evidence.interchange["n_cd"].swaps > 20 and evidence.interchange["n_cd"].agreed == 0


@pytest.mark.parametrize("head", [1, 2])
def test_a_dead_head_is_named_and_not_the_mlp_that_reads_it(head):
    built = logic.compile("#a > #b", "ab", max_length=9)
    a, b = (variable(s, count(key(TOKEN).eq(s)), at=f"L0H{h}") for h, s in enumerate("ab", 1))
    program = Program(variable("more", choose(a > b, "true", "false"), at="L0.mlp"))
    data, broken = built.task.sample(1000), copy.deepcopy(built.model)
    broken.blocks[0].attn.W_O.data[head] = 0
    wrong = run(broken, data).mistakes()
    for tracer in (Tracer(program, model, data) for model in (broken, built.model)):
        named = {tracer.trace(wrong[row], model=broken).parting.sites for row in range(5)}
        assert named == {(f"L0H{head}",)}


@pytest.mark.parametrize(("layer", "weight"), [(0, "W_V"), (0, "W_O"), (0, "W_Q"), (1, "W_K")])
def test_of_two_layers_the_broken_one_is_named(layer, weight):
    broken, data = copier.model(), copier.inputs(400)
    getattr(broken.blocks[layer].attn, weight).data[0] = 0
    wrong = run(broken, data).mistakes()
    tracers = Tracer(copier.program(), broken, data), Tracer(copier.program(), copier.model(), data)
    for row in range(5):
        for tracer in tracers:
            assert tracer.trace(wrong[row], model=broken).parting.sites == (f"L{layer}H0",)


def test_a_fault_at_one_position_is_found_there_and_mended():
    broken, data = copier.model(), copier.inputs(400)
    keys = broken.blocks[0].attn.W_Q.data[0]
    keys[copier.WIDTH + 5] = keys[copier.WIDTH + 3]  # Position 5 fetches from 2, and not from 4.
    tokens = ["BOS", *"012345", "SEP", *"0123"]
    traced = Tracer(copier.program(), broken, data).trace(tokens)
    parting, previous = traced.parting, traced.variables["previous"]
    assert (parting.variable, parting.position, parting.mends) == ("previous", 5, True)
    assert (previous.program[5], previous.model[5]) == ("3", "1")


def test_a_mistake_that_the_program_shares_blames_no_part(words):
    model, _ = models.planted({"L1H0": "ab", "L1H1": "cd"}, TASK)
    program = Program(name(sum(counting().variables[:2]), "#"))
    traced = Tracer(program, model, words).trace(TASK.parse(WORD))
    assert (traced.parting, traced.truth) == (None, {7: "#4"})
    assert "follows from the program" in traced.findings[1]


def test_the_links_are_those_of_induction_and_the_figure_has_them():
    tracer = Tracer(copier.program(), copier.model(), copier.inputs(200))
    traced = tracer.trace(["BOS", "7", "3", "9", "SEP", "7"])
    assert set(traced.links) == {
        ("after", 5, "answer", 5, ""),
        ("token", 2, "after", 5, "v"),
        ("previous", 2, "after", 5, "k"),
        ("token", 5, "after", 5, "q"),
        ("token", 1, "previous", 2, "v"),
    }
    figure = plot.trace(traced)
    nodes = {note.text: note for note in figure.layout.annotations}
    assert (
        nodes["previous<br>7"].x == nodes["3"].x
        and nodes["after<br>3"].y > nodes["previous<br>7"].y
    )
    assert sum(arrow.mode == "lines+markers" for arrow in figure.data) == 5
    again = Trace.from_json(json.loads(json.dumps(traced.to_json())))
    assert again == traced


def test_names_stay_text_in_a_cell_a_figure_and_a_terminal():
    names = ["<b>$x$", "\x1b[2J", *map(str, range(2, 12))]
    tracer = Tracer(copier.program(), copier.model(), copier.inputs(200, names))
    traced = tracer.trace(["BOS", *names[:3], "SEP", names[0]])
    assert "<b>$" not in traced._repr_html_() and "tex2jax_ignore" in traced._repr_html_()
    assert "\x1b" not in repr(traced)
    drawn = " ".join(note.text for note in plot.trace(traced).layout.annotations)
    assert "&lt;b&gt;&#36;x" in drawn and "$" not in drawn


def test_a_long_input_is_folded_to_fit():
    model, task = models.planted({"L1H0": "ab"}, models.UniqueCount(2, 60))
    both = variable("both", sum(seen(key(TOKEN).eq(s)) + 0 for s in "ab"), at="L1H0")
    traced = Tracer(Program(name(both, "#")), model, task.sample(60)).trace(task.parse("ab" * 30))
    axis = plot.trace(traced).layout.xaxis
    assert len(axis.ticktext) <= 15 and axis.ticktext[-1] == "61"


def test_bad_input_is_refused_with_its_cause(sound, words):
    other = models.planted(GROUPS, TASK, n_heads=3)[0]
    for call, cause in [
        (lambda: sound.trace(words[:2]), "one input, not 2"),
        (lambda: sound.trace("abcde"), "list of tokens' names"),
        (lambda: sound.trace(["BOS", "z"]), "no token 'z'"),
        (lambda: sound.trace(words[0], at=2), r"positions \[7\], not at 2"),
        (lambda: sound.trace(words[0], model=other), "another shape"),
        (lambda: Tracer(counting(), counter(), words[:3]), "Too few distinct inputs: 3"),
    ]:
        with pytest.raises(CircuitsError, match=cause):
            call()
    early = sound.trace(Data(torch.tensor([TASK.vocab.ids(["BOS", "a"])])))
    assert early.unfamiliar and "may not apply" in early.findings[-1]
