import math

import pytest
import torch

import models
from circuits import CircuitsError, Data, plot, probe
from circuits.program import POSITION, TOKEN, Program, choose, key, pick, variable
from tests.probed import VOCAB, holder, inputs

HEADS = ["L0H0", "L0H1"]
FIRST = pick(TOKEN, key(POSITION).eq(0))
LETTER = variable("letter", FIRST, where=TOKEN.eq("="))


@pytest.fixture(scope="module")
def model():
    return holder()


@pytest.fixture(scope="module")
def data():
    return inputs()


def test_readable_is_told_from_used_and_from_a_random_move(model, data):
    scan = probe.scan(model, data, data.tokens[:, 0])
    assert list(scan.used.frame.index) == ["L0.resid_pre", *HEADS, "L0.attn", "L0.resid_post"]
    assert (scan.readable.frame.loc[HEADS] == 1).all(axis=None)
    assert scan.readable["L0.resid_pre", "2"] < 0.4
    assert scan.used.frame.loc["L0H0"].tolist() == [0, 0, 0, 0, 1]
    assert (scan.used["L0H1", "4"], scan.used["L0.resid_pre", "0"]) == (0, 1)
    assert scan.control["L0.attn", "4"] < 0.3
    assert "changes an answer" in scan.used.title
    alone = probe.fit(model, data, data.tokens[:, 0], "L0.attn", at=3)
    assert scan.untrained["L0.attn", "3"] == alone.untrained
    assert torch.allclose(scan.codes["L0.attn", "3"].vectors, alone.vectors)
    figure = plot.scan(scan)
    assert (figure.data[2].text[1][4], len(figure.data)) == ("100", 4)


@pytest.mark.parametrize("source", ["program", "function", "answers"])
def test_counterfactual_answers_come_from_where_the_title_says(model, data, source):
    new = (data.answers + 1) % 4
    values, options = {
        "program": (LETTER, {"program": Program(LETTER)}),
        "function": (data.answers, {"answers": lambda data, new: new}),
        "answers": (data.answers, {"answers": new, "to": new}),
    }[source]
    scan = probe.scan(model, data, values, HEADS, [0, "="], **options)
    assert scan.used.frame.to_numpy().tolist() == [[0, 1], [0, 0]]
    assert source in scan.used.title
    assert scan.control is None


def test_a_change_to_the_wrong_answer_is_not_use(model, data):
    new = (data.answers + 1) % 4
    scan = probe.scan(model, data, data.answers, "L0H0", -1, to=new, answers=(new + 1) % 4)
    assert scan.used["L0H0", "-1"] == 0


def test_only_inputs_whose_answer_should_change_are_counted(model, data):
    capital = variable("capital", pick(TOKEN, key(POSITION).eq(1)))
    wrong = Program(choose(capital.eq("X") & TOKEN.eq("="), "a", FIRST))
    assert probe.scan(model, data, capital, "L0H0", "=", program=wrong).used["L0H0", "="] == 0
    idle = probe.scan(model, data, data.answers, "L0H0", "=", answers=lambda data, _: data.answers)
    assert math.isnan(idle.used["L0H0", "="])


def test_a_variable_of_each_position_is_set_at_one_position_at_a_time(model, data):
    token = variable("own", TOKEN)
    program = Program(pick(token, key(POSITION).eq(0)))
    scan = probe.scan(model, data, token, "L0.resid_pre", program=program)
    assert scan.readable.frame.iloc[0].fillna(-1).tolist() == [1, 1, 1, 1, -1]  # `=` is constant.
    assert scan.used.frame.iloc[0].fillna(-1).tolist() == [1, -1, -1, -1, -1]


def test_answers_before_the_position_are_not_asked_to_change(model, data):
    by_position = Data(data.tokens, data.answers[:, None].expand(-1, 5), VOCAB)

    def answers(data, new):
        return torch.as_tensor(new)[:, None].expand(-1, 5)

    scan = probe.scan(model, by_position, data.answers, "L0H0", answers=answers)
    assert scan.used.frame.iloc[0].tolist() == [0, 0, 0, 0, 1]
    with pytest.raises(CircuitsError, match="answered by position"):
        probe.scan(model, by_position, data.answers, answers=lambda data, new: new)


def test_a_number_is_set_to_those_of_other_inputs(model, data):
    values = (data.answers == 0).double()
    scan = probe.scan(model, data, values, HEADS, "=")
    assert "R²" in scan.readable.title
    assert scan.used["L0H0", "="] > 0.4 > scan.used["L0H1", "="] == 0


def test_passes_of_bounded_memory_give_the_same_tables(model, data, monkeypatch):
    whole = probe.scan(model, data, data.answers, HEADS, [1, 4])
    monkeypatch.setattr(probe.regression, "_MOST_SUMS", 1)
    parts = probe.scan(model, data, data.answers, HEADS, [1, 4], batch_size=200)
    assert repr(parts) == repr(whole)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"answers": [0] * 600}, "Say with to="),
        ({"answers": [0] * 600, "program": Program(LETTER)}, "not both"),
        ({"program": Program(LETTER)}, r"one of its variables \(it has letter\)"),
        ({"to": 9}, "never seen in fitting"),
        ({"sites": []}, "at least one site"),
        ({"at": 7}, "no position 7"),
    ],
)
def test_what_cannot_be_scanned_is_refused(model, data, options, message):
    with pytest.raises(CircuitsError, match=message):
        probe.scan(model, data, data.answers, **options)


@pytest.mark.slow
def test_an_adders_carry_is_readable_at_two_positions_and_used_at_one(external):
    folder = external / "canon" / "arena-sum"
    model, task = models.load(folder, data=folder / "inputs.jsonl")
    data = task.sample(2000, seed=0)
    digits, flipped = data.tokens, data.answers.clone()
    carry = digits[:, 3] + digits[:, 8] >= 10
    total = (digits[:, :3] + digits[:, 5:8]) @ torch.tensor([100, 10, 1]) + ~carry
    flipped[:, 9:12] = total[:, None] // torch.tensor([100, 10, 1]) % 10
    scan = probe.scan(model, data, carry, "L0.attn", [8, 11], answers=flipped)
    assert scan.readable.frame.min(axis=None) > 0.99
    assert scan.used["L0.attn", "8"] < 0.05
    assert scan.used["L0.attn", "11"] >= 0.9
