"""The decompiler, on planted circuits, compiled programs and models that know nothing."""

import itertools
import random
from dataclasses import replace

import pytest
import torch

import models
from circuits import CircuitsError, Data, Vocab, program, run
from circuits.language.gathers import seen_symbol
from circuits.program import Program, decompile
from circuits.program.sample import Sample
from circuits.program.search.writing import Writer
from models import Transformer, logic
from tests import copier

pytestmark = pytest.mark.slow


def test_steps_of_two_fits_that_share_a_name_are_kept_apart():
    one, other = (program.variable("carry0", n < program.POSITION) for n in (1, 2))
    model, task = models.planted({"L1H0": "ab"}, models.UniqueCount(2, 3))
    sample = Sample.of(model, task.sample(50))
    written = Writer(sample, sample.alphabet, program.SearchSettings()).program(
        program.name(one + other + one, "#")
    )
    assert written.answers("aaaa") == ["#0", "#0", "#2", "#3"]


def found_for(model, data):
    """With no budget, so that a slow machine finds the same."""
    return decompile(model, data, minutes=float("inf"))


def alone(program):
    scope = {}
    exec(program.source(), scope)
    return scope["answers"]


def groups_of(program):
    return {
        each.sites[0]: "".join(sorted(filter(None, map(seen_symbol, each.below()))))
        for each in program.variables
        if each.sites
    }


@pytest.mark.parametrize("groups", [{"L1H0": "a", "L1H1": "bcd"}, {"L1H0": "bd", "L1H1": "ac"}])
def test_two_counters_of_one_task_each_get_their_own_groups(groups):
    model, task = models.planted(groups, models.UniqueCount(4, 4), 2)
    found = found_for(model, task.sample(2000))
    assert found.evidence.verdict == "faithful" and groups_of(found.program) == groups
    assert sum(bool(each.route) for each in found.program.variables) == 4


def test_a_model_with_a_fault_gets_its_own_program_whatever_the_labels():
    model, task = models.planted({"L1H0": "a", "L1H1": "bc"}, models.UniqueCount(4, 4), 2)
    data = task.sample(2000)
    data = data[(data.tokens[:, 1:-1] != 3).any(1)]  # It has no answer for a count of zero.
    found = found_for(model, data)
    assert groups_of(found.program) == {"L1H0": "a", "L1H1": "bc"} and found.evidence.match == 1
    assert found_for(model, replace(data, answers=data.truth.flip(0))).program == found.program


def test_induction_is_found_under_any_names_and_holds_on_longer_inputs():
    names = [f"it's #{letter}\\" for letter in "qwertyuiopas"]
    found = found_for(copier.model(), copier.inputs(400, names))
    assert found.evidence.verdict == "faithful" and found.needed == ("L0H0", "L1H0")
    assert [each.sites for each in found.program.variables] == [("L0H0",), ("L1H0",)]
    assert alone(found.program)(["BOS", *names, "SEP", *names[:-1]])[14:] == names[1:]


def test_relabelled_heads_and_a_rotated_stream_change_only_the_sites():
    plain, other = copier.model(), copier.model()
    generator = torch.Generator().manual_seed(0)
    rotation = torch.linalg.qr(torch.randn(56, 56, generator=generator)).Q
    for name, weight in other.named_parameters():
        if name.endswith(("W_E", "W_pos", "W_O")):
            weight.data = weight.data @ rotation
        elif name.endswith(("W_Q", "W_K", "W_V", "W_U")):
            weight.data = rotation.T @ weight.data
        if ".attn.W_" in name:
            weight.data = weight.data.flip(0)
    ours, theirs = (found_for(model, copier.inputs(400)) for model in (plain, other))
    assert theirs.evidence.verdict == "faithful" and theirs.needed == ("L0H1", "L1H1")
    assert theirs.program.source() == ours.program.source().replace("H0", "H1")


def test_any_precision_gives_the_same_program():
    single, half, double = (
        found_for(copier.model().to(dtype, print_details=False), copier.inputs(100)).program
        for dtype in (torch.float32, torch.bfloat16, torch.float64)
    )
    assert half == single and double == single


@pytest.mark.parametrize("seed", range(2))
def test_an_untrained_model_gets_no_program_of_the_task(seed):
    task = models.UniqueCount(5, 5)
    model = Transformer(7, 7, 2, 2, 16, 8, d_vocab_out=len(task.vocab.outputs)).create(seed)
    data = task.sample(500)
    found = found_for(model, data)
    answers = alone(found.program)
    rows = [[task.vocab.tokens[i] for i in row] for row in data.tokens.tolist()]
    right = [answers(row)[-1] == f"#{len(set(row[1:-1]))}" for row in rows]
    assert sum(right) / len(right) < 0.6 and found.evidence.verdict != "faithful"


def test_outputs_that_are_no_tokens_are_taken():
    tokens = torch.randint(4, (60, 5), generator=torch.Generator().manual_seed(0))
    tokens[:, -1] = 5
    data = Data(tokens, [0] * 60, Vocab.of("abcd", answers=range(8)))
    model = Transformer(6, 5, 1, 1, 8, 4, d_vocab_out=8).create()
    assert decompile(model, data, minutes=1e-9).evidence.verdict != "faithful"


def long_words(alphabet, rng):
    """Sorted, evenly split and balanced words, and each with one letter changed."""
    for size in (50, 150, 400):
        first, second = alphabet
        nested = [first] * size + [second] * size
        for _ in range(4):
            mixed = rng.sample(nested, len(nested))
            depths = [0, *itertools.accumulate(1 if each == first else -1 for each in mixed)]
            lowest = depths.index(min(depths))
            for word in (nested, mixed, mixed[lowest:] + mixed[:lowest]):
                at = rng.randrange(len(word))
                yield word
                yield [*word[:at], first if word[at] == second else second, *word[at + 1 :]]


@pytest.mark.parametrize("language", ["majority", "a*b*", "dyck-1"])
def test_a_compiled_language_survives_the_round_trip(language):
    text, alphabet = logic.examples.ALL[language]
    built = logic.compile(text, alphabet, max_length=40, dtype="float64")
    hidden = logic.disguise(built, seed=1)
    assert (hidden.embed.W_E != 0).all() and (built.model.embed.W_E == 0).any()
    found = found_for(hidden, built.task.sample(1000))
    assert found.evidence.verdict == "faithful"

    answers, parsed = alone(found.program), logic.parse(text)
    short = [word for n in range(13) for word in itertools.product(alphabet, repeat=n)]
    accepted = 0
    for word in [*short, *long_words(alphabet, random.Random(0))]:
        wanted = logic.accepts(parsed, "".join(word))
        assert answers(["BOS", *word])[-1] == built.task.vocab.outputs[wanted], word
        accepted += wanted and len(word) > 12
    assert accepted >= 3


def test_a_rotation_keeps_the_logits_and_a_normalised_model_refuses_it():
    built = logic.compile(*logic.examples.DYCK, max_length=20, dtype="float64")
    data = built.task.sample(50)
    ours, theirs = (run(model, data).logits for model in (logic.disguise(built), built.model))
    torch.testing.assert_close(ours, theirs)
    with pytest.raises(CircuitsError, match="cannot be rotated"):
        logic.disguise(logic.compile("#a > #b", "ab", max_length=5, normalised=True))


def test_when_the_time_runs_out_the_best_so_far_is_tested():
    found = decompile(copier.model(), copier.inputs(200), minutes=1e-9)
    assert found.out_of_time and found.evidence.verdict == "none"
    assert isinstance(found.program, Program) and "The time ran out" in repr(found)


def test_a_handful_of_inputs_give_a_program_but_no_verdict_of_faithful():
    found = found_for(copier.model(), copier.inputs(12)).evidence
    assert found.verdict != "faithful" and "Too few distinct inputs" in found.failures[0]


def test_what_cannot_be_decompiled_is_refused():
    data = copier.inputs(30)
    with pytest.raises(CircuitsError, match="Too few distinct inputs: 7"):
        decompile(copier.model(), data[torch.arange(7).repeat(5)])
    with pytest.raises(CircuitsError, match="more than 0 minutes"):
        decompile(copier.model(), data, minutes=float("nan"))
    with pytest.raises(CircuitsError, match="too large to decompile: it has 65 heads"):
        decompile(Transformer(14, 14, 5, 13, 8, 2).create(), data)
    with pytest.raises(CircuitsError, match="513 positions"):
        long = Data(torch.eye(513, dtype=torch.long)[:30], [0] * 30, Vocab.of("ab", special=()))
        decompile(Transformer(2, 513, 1, 1, 4, 4).create(), long)
