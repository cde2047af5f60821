"""The answers that a model should give once a variable has other values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Bool, Float, Shaped
from torch import Tensor

from circuits import targets
from circuits.data import Data
from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from circuits.language.expr import Expr
from circuits.language.program import Program
from circuits.language.values import NONE, SET, Codes
from circuits.probe.values import Values
from circuits.targets import NO_ANSWER


@dataclass(frozen=True, eq=False)
class Expected:
    """`after` gives the inputs with their answers under changed values. `before` has those under
    the variable's own, if they are known.
    """

    source: str
    after: Callable[[Values], Data]
    before: Data | None

    @classmethod
    def of_program(cls, program: Program, variable: Any, data: Data, own: Values) -> "Expected":
        """The variable is changed only where the program gives it a value, as `own` does."""
        if not isinstance(program, Program):
            raise CircuitsError(f"program= takes a Program, not a {type(program).__name__}.")
        if not isinstance(variable, Expr) or variable not in program.answer.below():
            names = ", ".join(known.name for known in program.variables) or "none"
            raise CircuitsError(
                f"With a program, the values must be one of its variables (it has {names}), as "
                "program.variables gives them."
            )
        sets = answers_are_sets(program, data)
        interpreter = program.interpreter(data)
        codes, old = interpreter.codes, interpreter(variable)

        def answered(values: Tensor) -> Data:
            answers = program.evaluate(interpreter.given({variable: values}))
            return _with_answers(data, *as_outputs(answers, codes, data.require_vocab(), sets))

        def after(changed: Values) -> Data:
            new = changed.grid[..., 0]
            if changed.classes is not None:
                encoded = [codes.encode(value, variable.type) for value in changed.classes]
                new = torch.tensor(encoded, dtype=torch.float64)[changed.grid]
            return answered(new.to(old.dtype).where(own.known, old))

        if not (before := answered(old)).answered.any():
            raise CircuitsError(
                "Where these inputs are answered, the program names none of the model's outputs."
            )
        return cls("the program's", after, before)

    @classmethod
    def of_answers(cls, answers: Any, data: Data, values: Values) -> "Expected":
        """`answers` are as `Data` takes them, or a function from the inputs and values to such."""

        def answered(given: Any) -> Data:
            if given is None:
                raise CircuitsError("The function given as answers= returned None.")
            expected = replace(data, answers=given)
            if data.per_position and not expected.per_position:
                raise CircuitsError(
                    "These inputs are answered by position, so the counterfactual answers must be "
                    f"too: {list(data.tokens.shape)}, with None or {NO_ANSWER} where there is none."
                )
            return expected

        def after(changed: Values) -> Data:
            return answered(answers(data, changed.array()))

        if callable(answers):
            return cls("the function's", after, after(values))
        if not values.per_input:
            raise CircuitsError(
                "This variable has a value at each position, and each is set in turn, so one array "
                "cannot hold the answers. Give a function or a program."
            )
        fixed = answered(answers)
        return cls("the supplied", lambda _: fixed, None if data.answers is None else data)

    def differs(self, after: Data) -> Bool[Tensor, " n *pos"]:
        """Which of those answers are not known to be the ones from before."""
        if self.before is None or self.before.truth.shape != after.truth.shape:
            return after.answered
        unequal = (self.before.truth != after.truth).view(*after.answered.shape, -1).any(-1)
        return after.answered & unequal


def answers_are_sets(program: Program, data: Data) -> bool:
    """Whether the program and the model answer with sets; an error if they differ in kind."""
    sets = data.target in (targets.POSITIVE_SET, targets.LIKELY_SET)
    if data.real_valued or sets != (program.answer.type == SET):
        raise CircuitsError(
            f"The program's answer is a {program.answer.type}, and the model's is "
            f"{data.target}. Give data whose answers are of the program's kind."
        )
    return sets


def as_outputs(
    answers: Float[Tensor, "n answer"], codes: Codes, vocab: Vocab, sets: bool
) -> tuple[Shaped[Tensor, "n answer *output"], Bool[Tensor, "n answer"]]:
    """A program's answers as outputs' ids or sets' masks, and whether the model could give them."""
    distinct, index = answers.unique(return_inverse=True)
    values = [codes.decode(code) for code in distinct.tolist()]
    if not sets:
        ids = torch.tensor([vocab.output_ids.get(name, NONE) for name in values])[index]
        return ids, ids != NONE
    masks = [[output in (names or ()) for output in vocab.outputs] for names in values]
    return torch.tensor(masks)[index], answers != NONE


def _with_answers(
    data: Data, outputs: Shaped[Tensor, "n pos *output"], given: Bool[Tensor, "n pos"]
) -> Data:
    """The inputs with these answers, wherever they are scored."""
    sets = outputs.ndim == 3
    answers = outputs.to(torch.int8 if sets else torch.long, copy=True)
    answers[~(given & data.answer_positions & data.scored.view(len(data), -1))] = NO_ANSWER
    if not data.per_position:
        answers = answers[torch.arange(len(data)), data.answer_column]
        answers = answers[:, None] if sets else answers
    return replace(data, answers=answers, target=data.target if sets else targets.CLASS)
