"""Count a program's disagreements with a model exactly, by verifying the model against it."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from circuits import CircuitsError, Data, run, targets, verify
from circuits.language.expr import AtKey, Const, Expr
from circuits.language.gathers import Gather
from circuits.language.values import SET
from circuits.model import Model
from circuits.program import POSITION, TOKEN, Program, key
from circuits.program.clock import OutOfTime, deadline, left, tick
from circuits.verify import lattice
from circuits.verify.space import Space
from models import Task
from models.tasks.file import FileTask

_QUICK_TOKENS = 20_000_000  # of all inputs together, to run the model on each
_FEW_TOKENS = 1_000_000
_TIMED_TOKENS, _SAMPLED = 5000, 500  # The check begins with a run on so many inputs.
_COMPILING = 45  # seconds, in which the bounds' kernels cannot be stopped
NO_TIME = "the time ran out"


def count(
    model: Model, task: Task, program: Program, end: float = math.inf, threads: int | None = None
) -> dict[str, Any] | str:
    """Over every input of the task; or why there is no such count. It stops at the `end`."""
    if isinstance(task, FileTask):
        return f"{task.name} does not say which other inputs there are"
    labelled: Any = _Relabelled(task, program)
    try:
        space = Space.of(labelled)
        tokens = space.n_words * space.width
        if tokens > _QUICK_TOKENS and not labelled.order_free:
            return "there are too many inputs to list, and bounds need answers that ignore order"
        bounds = tokens > _FEW_TOKENS and not lattice.obstacle(model, space, ())
        with deadline(end):
            tick()
            if end < math.inf and _least_seconds(model, space, bounds) > left(end):
                return NO_TIME
            checked = verify.exhaustive(
                model, labelled, threads=threads, bounds=tokens > _FEW_TOKENS, watch=tick
            )
    except OutOfTime:
        return NO_TIME
    except CircuitsError as error:
        reason = str(error).split(" A search can")[0].rstrip(".")
        return reason[0].lower() + reason[1:]
    examples = [
        {"input": wrong["input"], "program": wrong["answer"], "model": wrong["prediction"]}
        for wrong in checked.counterexamples
    ]
    return {
        "inputs": checked.inputs,
        "disagreements": checked.wrong,
        "borderline": checked.borderline,
        "examples": examples,
        "method": dict(checked.method),
    }


def _least_seconds(model: Model, space: Space, bounds: bool) -> float:
    """How long the count takes, by a timed batch. With bounds, only until it can be stopped."""
    from circuits.verify.exhaustive import most_listed  # A file of inputs never needs the checker.

    words = space.skewed(max(2, _TIMED_TOKENS // space.width), torch.Generator().manual_seed(0))
    start = time.monotonic()
    run(model, space.data(words))
    each = (time.monotonic() - start) / len(words)
    if bounds:
        return each * _SAMPLED + _COMPILING
    # Too many to list in any time are refused by the check itself, which says why.
    return each * (_SAMPLED + space.n_words) if space.n_words <= most_listed(model, space) else 0


def every_input(task: Task, drawn: int) -> Data | None:
    """All the task's inputs, if they are no more than would be drawn."""
    with suppress(CircuitsError):
        if not isinstance(task, FileTask) and (space := Space.of(task)).n_words <= drawn:
            return space.data(space.inputs(space.between(0, space.n_words)))
    return None


class _Relabelled:
    """The task's inputs, with the program's answers as the true ones."""

    def __init__(self, task: Task, program: Program) -> None:
        self.task, self.program, self.vocab = task, program, task.vocab
        self.word_lengths, self.word_validity = task.word_lengths, task.word_validity
        self.order_free = task.order_free and _ignores_order(program.answer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.task, name)

    def sample(self, *arguments: Any, **options: Any) -> Data:
        return self._answered(self.task.sample(*arguments, **options))

    def label(self, tokens: Tensor) -> Data:
        return self._answered(self.task.label(tokens))

    def label_words(self, words: Int[Tensor, "n longest"]) -> Data:
        return self._answered(self.task.label_words(words))

    def _answered(self, data: Data) -> Data:
        values = self.program.interpreter(data)
        codes = self.program.evaluate(values)
        if not data.per_position:
            codes = codes.gather(1, data.answer_column[:, None])
        scored = data.answered.view(codes.shape)
        distinct, index = codes[scored].unique(return_inverse=True)
        said = [values.codes.decode(code) for code in distinct.tolist()]
        outputs = self.vocab.outputs
        if self.program.answer.type == SET:
            members = torch.tensor([[name in answer for name in outputs] for answer in said])
            answers = torch.full((*codes.shape, len(outputs)), targets.NO_ANSWER, dtype=torch.int8)
            answers[scored] = members.view(-1, len(outputs))[index].to(torch.int8)
            return replace(data, answers=answers)
        if strays := [name for name in said if name not in outputs]:
            raise CircuitsError(
                f"on some inputs the program gives {strays[0]!r}, which is no output"
            )
        answers = torch.full(codes.shape, targets.NO_ANSWER)
        answers[scored] = answers.new_tensor([outputs.index(name) for name in said])[index]
        return replace(
            data, answers=answers if data.per_position else answers[:, 0], target=targets.CLASS
        )


def _ignores_order(answer: Expr) -> bool:
    """Whether it only counts tokens, from the answer's position."""
    for expr in answer.below():
        if isinstance(expr, Gather):
            inside = [e for e in expr.below()[:-1] if not isinstance(e, Const)]
            keyed = [e for e in inside if isinstance(e, AtKey)]
            if expr.value is not None or POSITION in inside or keyed not in ([], [key(TOKEN)]):
                return False
    return True
