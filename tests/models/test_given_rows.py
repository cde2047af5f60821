"""Inputs in memory as a task, and models that answer at one position."""

import json

import pytest
import torch

from circuits import CircuitsError, Data, run, targets
from circuits.data import NO_ANSWER
from models.datafile import as_task, check_rows
from tests.lens import LENGTHS, REAL, ROWS, TOKENS, tiny, with_tokenizer
from tests.reference import close

LEFT = torch.tensor([[9] * (7 - len(row)) + row for row in ROWS])
FORMS = {
    "lists": lambda **more: Data(ROWS, **more),
    "lengths": lambda **more: Data(TOKENS, lengths=LENGTHS, **more),
    "left": lambda **more: Data(LEFT, mask=REAL.flip(1), **more),
}


@pytest.fixture(scope="module")
def model():
    return tiny()


def classifier(position):
    model = tiny(attention_dir="bidirectional", d_vocab_out=3)
    model.answer_at = position
    return model


def logits_at(model, position, rows=ROWS):
    return torch.cat([model(torch.tensor([row]))[:, position] for row in rows])


def test_a_task_is_left_as_it_is(counter):
    assert as_task(*counter) is counter[1]


@pytest.mark.parametrize("form", FORMS)
def test_rows_keep_their_answers_however_they_are_padded(model, form):
    said = [model(torch.tensor([row]))[0].argmax(-1).tolist() for row in ROWS]
    own = as_task(model, FORMS[form]())
    assert own.own_answers and own.rows.tokens.equal(TOKENS * REAL)
    assert own.rows.truth.tolist() == [row + [NO_ANSWER] * (7 - len(row)) for row in said]
    assert as_task(model, FORMS[form](answers=said)).rows.truth.equal(own.rows.truth)

    sets = [{row[-1], 0} for row in said]
    task = as_task(model, FORMS[form](answers=sets, target=targets.ANY_OF))
    assert task.set_target == targets.ANY_OF and run(model, task.sample(4)).accuracy == 1


def test_nothing_speaks_of_a_file(model):
    right = logits_at(model, -1).argmax(-1).tolist()
    task = as_task(model, Data(ROWS, [*right[:4], (right[4] + 1) % 20, right[5]]))
    checked = check_rows(model, task)
    assert [mistake["row"] for mistake in checked.counterexamples] == [4]
    with pytest.raises(CircuitsError) as refusal:
        task.label([[1, 2]])
    said = json.dumps([task.record, checked.to_json(), checked.summary, str(refusal.value)])
    assert "file" not in said and '"line' not in said


def test_names_come_from_the_tokenizer_and_a_text_is_answered_at_its_end():
    model = with_tokenizer(tiny())
    assert as_task(model, TOKENS.numpy()).vocab.tokens[3] == "w3"
    rows = as_task(model, Data.from_text(model, ["w3 w4", "w5"])).rows
    assert rows.truth.equal(logits_at(model, -1, [[1, 3, 4], [1, 5]]).argmax(-1))


@pytest.mark.parametrize("position", [0, 1, -1, -2])
@pytest.mark.parametrize("form", FORMS)
def test_a_classifier_is_read_where_it_answers(position, form):
    model = classifier(position)
    expected = logits_at(model, position)
    close(run(model, FORMS[form]()).logits, expected)
    close(run(model, TOKENS).logits, model(TOKENS)[:, position])
    assert run(model, FORMS[form](answers=expected.argmax(-1))).accuracy == 1
    task = as_task(model, FORMS[form]())
    assert task.rows.truth.equal(expected.argmax(-1))
    close(run(model, task.take([4, 1])).logits, expected[[4, 1]])


def test_a_classifier_refuses_answers_where_it_was_not_trained():
    model = classifier(0)
    first = torch.where(torch.arange(7) == 0, TOKENS % 3, NO_ANSWER)
    close(run(model, Data(TOKENS, first)).logits[:, 0], model(TOKENS)[:, 0])
    for data in (Data(TOKENS, TOKENS % 3), Data(TOKENS, answer_at=LENGTHS - 1)):
        with pytest.raises(CircuitsError, match="answers only at position 0"):
            run(model, data)
    with pytest.raises(CircuitsError, match="Input 4 has 3 tokens"):
        run(classifier(3), ROWS)


def test_an_answer_cuts_an_encoders_input_only_before_padding():
    model = tiny(attention_dir="bidirectional")
    close(run(model, Data(TOKENS, answer_at=0)).logits, model(TOKENS)[:, 0])
    close(run(model, Data(TOKENS * REAL, answer_at=LENGTHS - 1)).logits, logits_at(model, -1))
    ending_alike = TOKENS.index_fill(1, torch.tensor(6), 2)
    for data in (Data(TOKENS, answer_at=LENGTHS - 1), Data(ending_alike, answer_at=5)):
        with pytest.raises(CircuitsError, match="may be input or padding"):
            run(model, data)
