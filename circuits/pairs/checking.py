"""From what a caller gives to checked inputs and answers."""

from collections.abc import Iterable, Set
from dataclasses import replace
from typing import Any, TypeAlias

import pandas as pd
from jaxtyping import Bool, Shaped
from torch import Tensor

from circuits import targets
from circuits.data import Data, Inputs
from circuits.data.convert import Array, as_answers
from circuits.data.encoder import TextEncoder
from circuits.engine.result import in_any_place
from circuits.engine.runs import run
from circuits.errors import CircuitsError
from circuits.model import Adapter

Given: TypeAlias = Inputs | Array | pd.Series | Set[Any]


class BadPair(CircuitsError):
    """One pair is at fault, so a reader of files can name its line."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(f"Pair {row}: {cause}")
        self.row, self.cause = row, cause


def _texts(inputs: Any) -> list[Any] | None:
    """A list, if these are texts or sets of them; a column of a table is one too."""
    if isinstance(inputs, Data | Tensor) or not isinstance(inputs, Iterable):
        return None
    listed = [inputs] if isinstance(inputs, str) else list(inputs)
    inner = (one for each in listed for one in (each if isinstance(each, Set) else [each]))
    return listed if any(isinstance(each, str) for each in inner) else None


def as_inputs(adapter: Adapter, inputs: Given) -> Data:
    if adapter.real_inputs:
        raise CircuitsError("Pairs hold tokens, and this model reads real numbers.")
    data: Any = inputs.tolist() if isinstance(inputs, pd.Series) else inputs
    if (texts := _texts(data)) is not None:
        data = Data.from_text(adapter.model, texts)
    return adapter.prepare(data).to("cpu").clone()


def with_answers(adapter: Adapter, data: Data) -> Data:
    if data.answers is None:
        own = run(adapter.model, data).predicted
        return replace(data, answers=own, subset=(*data.subset, "answers are the model's own"))
    if data.real_valued:
        raise CircuitsError("Pairs are compared by KL, which real-valued answers do not have.")
    data.target.check(data.truth, adapter.n_outputs)
    if (row := first_row(~data.answer_positions.any(1) | ~in_any_place(data.answered))) is not None:
        raise BadPair(row, "It has no answer.")
    return data


def with_right(adapter: Adapter, right: Given, data: Data, inputs: Given) -> Data:
    answers = _outputs(adapter, right, data, inputs)
    for_sets = data.target if isinstance(data.target, targets.SetTarget) else targets.ANY_OF
    return replace(data, answers=answers, target=for_sets if answers.ndim == 3 else targets.CLASS)


def _outputs(adapter: Adapter, given: Any, data: Data, inputs: Given) -> Shaped[Tensor, "n ..."]:
    """Ids for answers that are given as ids, names or, after texts, texts."""
    given = [given] * len(data) if isinstance(given, str | int | Set) else given
    given = given.tolist() if isinstance(given, pd.Series) else given
    if (prompts := _texts(inputs)) is not None and (texts := _one_each(given)) is not None:
        if len(texts) != len(prompts):
            raise CircuitsError(f"Give one answer for each of the {len(prompts)} pairs.")
        examples = map(TextEncoder.of(adapter.model).encode, prompts, texts)
        replies = [example.scored for example in examples]
        for row, reply in enumerate(replies):
            if len(reply) > 1:
                raise BadPair(row, several_tokens(texts[row], len(reply)))
        given = [reply[0] if reply else None for reply in replies]
    return as_answers(given, data.unpadded, data.vocab).cpu()


def _one_each(given: Any) -> list[Any] | None:
    """A list, if these are texts, or plain numbers that could be meant as texts."""
    if isinstance(given, list | tuple) and any(type(answer) is int for answer in given):
        return list(given)
    return _texts(given)


def several_tokens(answer: object, count: int) -> str:
    return f"The answer {answer!r:.40} is {count} tokens, and a logit difference needs one."


def wrong_answers(
    adapter: Adapter, wrong: Given, data: Data, inputs: Given
) -> Shaped[Tensor, "n ..."]:
    ids = _outputs(adapter, wrong, data, inputs)
    if data.target != targets.CLASS or ids.shape != data.truth.shape:
        raise CircuitsError("Wrong answers are single outputs, one for each single right answer.")
    targets.CLASS.check(ids, adapter.n_outputs)
    if (row := first_row(in_any_place(data.answered & (ids < 0)))) is not None:
        raise BadPair(row, "It has a right answer but no wrong one.")
    if (row := first_row(in_any_place(data.answered & (ids == data.truth)))) is not None:
        raise BadPair(row, "The right and the wrong answer are the same token.")
    return ids


def as_corrupt(data: Data, tokens: Tensor) -> Data:
    return replace(data, tokens=tokens, subset=(*data.subset, "corrupt"))


def first_row(marks: Bool[Tensor, " n"]) -> int | None:
    return int(marks.byte().argmax()) if marks.any() else None
