"""The model's own answers, which stand in where inputs come with none."""

from collections.abc import Callable
from dataclasses import replace

import torch
from jaxtyping import Bool
from torch import Tensor

from circuits import targets
from circuits.data import NO_ANSWER, Data
from circuits.data.examples import no_sets
from circuits.engine.runs import run
from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.model.answering import in_words, only_position, read_at
from models.tasks import Task
from models.tasks.unknown import UnknownTask

_LOGITS_AT_ONCE = 2**24

Check = Callable[[Data], None]
"""Raises if its caller cannot take these inputs, which mark where answers will be."""


def own_answers(
    model: Model,
    inputs: Data,
    task: Task,
    answers_at: str | None,
    is_text: bool,
    target: targets.Target | None,
    check: Check | None = None,
) -> Data:
    """The inputs with what the model says: sets that `target` judges, or else single outputs."""
    if (position := only_position(model)) is not None:
        if answers_at == "every" or (answers_at == "last" and position != -1):
            raise CircuitsError(
                f"This model answers only at {in_words(position)}. Leave --answers-at out."
            )
        inputs = read_at(position, inputs)
    if position is not None or (inputs.answer_at is not None and answers_at is None):
        places = inputs.answer_positions
    else:
        inputs = replace(inputs, answer_at=None)
        places = _places(inputs, task, answers_at, is_text)

    once, (n, width) = places.equal(inputs.answer_positions), inputs.tokens.shape
    outputs = len(inputs.require_vocab().outputs)
    if outputs == 1 and not target:
        raise CircuitsError(
            "This model has one output, so its largest is always the same. If the logit's sign is "
            "the answer, give --sets positive, or Data(tokens, target=targets.POSITIVE_SET)."
        )
    marks = torch.where(places, 0, NO_ANSWER)
    asked = inputs if once else replace(inputs, answers=marks, target=targets.CLASS)
    if check:
        check(asked)
    width = 1 if once else width
    answers = no_sets(n, width, outputs) if target else torch.full((n, width), NO_ANSWER)
    size = max(1, _LOGITS_AT_ONCE // (width * outputs))
    for part, filled in zip(asked.split(size), answers.split(size), strict=True):
        said = (target or targets.CLASS).as_answers(run(model, part).logits)
        filled.copy_(said.reshape(filled.shape))
    if not once:
        answers[~places] = NO_ANSWER
    answers = answers[:, 0] if once and not target else answers
    return replace(inputs, answers=answers, target=target or targets.CLASS)


def _places(
    inputs: Data, task: Task, answers_at: str | None, is_text: bool
) -> Bool[Tensor, "n pos"]:
    if answers_at is None and isinstance(task, UnknownTask):
        answers_at = "last" if is_text else "every"
    if answers_at == "every":
        return inputs.unpadded
    last = inputs.answer_positions
    if answers_at == "last":
        return last
    # A task's inputs are answered from one place on: that of the answers of a sample's input.
    sample = task.sample(1)
    if not sample.per_position:
        return last
    if task.layout.reply or task.layout.answers_from:
        opener = sample.tokens[0, int(sample.answered[0].byte().argmax())]
        later = ((inputs.tokens == opener) & inputs.unpadded).flip(1).cumsum(1).flip(1)
        return ((later == 0) | ((later == 1) & (inputs.tokens == opener))) & inputs.unpadded
    return inputs.holds(task.vocab.symbols)
