"""Reads the rows of one file for one model, and remembers how."""

import re
from collections.abc import Sequence
from dataclasses import replace

from circuits import targets
from circuits.data import Data
from circuits.data.encoder import SEES_ITS_ANSWER, TextEncoder, reads_ahead
from circuits.data.examples import TokenExample, has_sets, stack, within_limit
from circuits.errors import CircuitsError, blaming
from circuits.model import Model
from circuits.model.answering import check_reaches, in_words, only_position
from models.choices import SET_NAMES
from models.datafile import fields
from models.datafile.answers import AnswerReader
from models.datafile.own import Check, own_answers
from models.datafile.padding import check_unpadded, padding_runs
from models.datafile.records import Record
from models.datafile.tokens import Form, Input, InputReader
from models.tasks import Task
from models.tasks.file import FileTask

SETS = dict(zip(SET_NAMES, (targets.POSITIVE_SET, targets.LIKELY_SET, targets.ANY_OF), strict=True))


class RowReader:
    """`how` says for each field that has been read what it was taken for.

    `check` may refuse inputs without answers, before the model is run for its own.
    """

    def __init__(
        self,
        records: Sequence[Record],
        model: Model,
        task: Task,
        check: Check | None = None,
    ) -> None:
        self._check = check
        task = task.source if isinstance(task, FileTask) else task
        self.records, self.model, self.task = records, model, task
        self.path, self.names = records[0].path, fields.names_in(records)
        encoder = None if getattr(task, "tokenizer", None) is None else TextEncoder.of(model)
        self._inputs = InputReader(task, model.cfg.n_ctx, encoder)
        self._answers = AnswerReader(task.vocab, encoder)
        self._position, self._padding = only_position(model), padding_runs(task)
        self._forms: set[Form] = set()
        self.has_tokenizer = encoder is not None
        self.how: dict[str, str] = {}

    def input(self, record: Record, field: str, meaning: str | None = None) -> Input:
        """The input in a field, to be answered where the model answers."""
        source = self._inputs.read(record, field, meaning)
        self._forms.add(source.form)
        self._note(field, f"as {source.form}")
        if record.has(fields.MASK) and source.form != "text":
            self._note(fields.MASK, "for padding")
        length, position = len(source.example.tokens), self._position
        self._inputs.check_length(length)
        if position is None:
            return source
        check_reaches(position, length)
        return replace(source, example=replace(source.example, at=position % length))

    def unanswered(self, record: Record, source: Input) -> TokenExample:
        """The input alone. Unless answers are by position, padding in it would be scored."""
        # A classifier is given its padding as it was in training.
        if self._position is None and source.form != "text":
            check_unpadded(record, source.example.tokens, self._padding)
        return source.example

    def answered(
        self,
        record: Record,
        field: str,
        source: Input,
        meaning: str | None = None,
        role: str | None = None,
    ) -> TokenExample:
        """The input with the answers in a field. `role` is what to say that the field is."""
        if source.form == "text" and not record.typed and record.has(field):
            self._check_gaps(field)
        example = self._answers.read(record, field, source, meaning)
        self._inputs.check_length(len(example.tokens))
        if len(example.tokens) > len(source.example.tokens) and reads_ahead(self.model):
            raise CircuitsError(SEES_ITS_ANSWER)
        by_position = (meaning or field) in fields.BY_POSITION
        if record.has(field):
            self._note(field, role or ("by position" if by_position else "as the answer"))
        if not by_position:
            self.unanswered(record, source)
        if self._position is not None and example.answers is not None:
            others = example.answers[: example.at] + example.answers[example.at + 1 :]
            if any(answer is not None for answer in others):
                raise CircuitsError(
                    f"This model answers only at {in_words(self._position)}, and was never "
                    "trained elsewhere. Give one output as answer."
                )
        return example

    def _check_gaps(self, field: str) -> None:
        """pandas writes a column of integers that has a gap as 3.0, which is another text."""
        if field in self.how:
            return
        cells = {record.fields[field].strip() for record in self.records}
        if "" in cells and all(re.fullmatch(r"(-?[0-9]+\.0)?", cell) for cell in cells):
            raise CircuitsError(
                f"The numbers in {field} end in .0, which may be meant, or come from its empty "
                "cells. Remove the rows that have no answer, and write the file again."
            )

    def _note(self, field: str, how: str) -> None:
        known = self.how.setdefault(field, how)
        if how not in known:
            self.how[field] = f"{known} or {how}"

    def limited(self, example: TokenExample) -> TokenExample:
        """The example, unless it is too long for so many rows."""
        return next(within_limit([example], len(self.records)))

    def task_of(
        self, examples: Sequence[TokenExample], answers_at: str | None, sets: str | None
    ) -> FileTask:
        """The task of the rows in which something is scored, or of all if that is none."""
        target, vocab = SETS[sets] if sets else None, self.task.vocab
        lines = [r.line for r, e in zip(self.records, examples, strict=True) if e.scored]
        if not lines:
            with blaming(self.path):
                if answers_at is None and "text" in self._forms and len(self._forms) > 1:
                    raise CircuitsError(
                        "Some rows are texts and some are lists of tokens, with no answers. Say "
                        "where the model's own stand in, with --answers-at."
                    )
                unanswered = [replace(example, answers=None) for example in examples]
                inputs = Data(**stack(unanswered, vocab))
                is_text, target = "text" in self._forms, target or self.task.set_target
                rows = own_answers(
                    self.model, inputs, self.task, answers_at, is_text, target, self._check
                )
            return FileTask(self.task, rows, True, self.path.name, [r.line for r in self.records])

        if answers_at:
            raise CircuitsError(
                f"{self.path} has answers, so there is no choice of where they are."
            )
        for record, example in zip(self.records, examples, strict=True):
            if example.answers is None:
                with record.blamed():
                    raise CircuitsError("There is no answer, though other rows have one.")
        examples = [example for example in examples if example.scored]
        if target is None and has_sets(examples):
            target = self.task.set_target or self._usual_sets(examples, lines)
        with blaming(self.path):
            rows = Data(**stack(examples, vocab, target))
            return FileTask(self.task, rows, False, self.path.name, lines)

    def _usual_sets(self, examples: Sequence[TokenExample], lines: Sequence[int]) -> targets.Target:
        """How sets are judged unasked. A single answer beside them must keep its meaning."""
        if self._forms == {"text"}:
            return targets.ANY_OF
        first = {
            isinstance(answer, frozenset): line
            for line, example in zip(reversed(lines), reversed(examples), strict=True)
            for answer in example.scored
        }
        if len(first) > 1:
            raise CircuitsError(
                f"{self.path}: Line {first[True]} has a set of answers, and line {first[False]} a "
                "single one. Say how all are judged: --sets any (the largest logit is among "
                "them), positive or likely."
            )
        return targets.POSITIVE_SET
