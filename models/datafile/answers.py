"""From a row's answer field to an answer for each position of its input."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from circuits.data.encoder import TextEncoder, check_size
from circuits.data.examples import Answer, TokenExample
from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from models.datafile import fields
from models.datafile.cells import Bare, is_bracketed, listed, whole_number, words
from models.datafile.outputs import DASHES, NULLS, Outputs
from models.datafile.padding import real_tokens
from models.datafile.records import Record
from models.datafile.tokens import Input


@dataclass(frozen=True)
class AnswerReader:
    """Reads answers in the names of a model's outputs."""

    vocab: Vocab
    encoder: TextEncoder | None

    @cached_property
    def outputs(self) -> Outputs:
        return Outputs(self.vocab)

    @cached_property
    def _outputs_are_tokens(self) -> bool:
        """Otherwise a tokenizer cannot spell an answer."""
        return self.vocab.outputs == self.vocab.tokens

    def read(
        self, record: Record, field: str, source: Input, meaning: str | None = None
    ) -> TokenExample:
        """The input with the answers in a field, which `meaning` may say to read as another."""
        given, meaning = record.fields.get(field), meaning or field
        by_id = source.form == "ids" or meaning in fields.ANSWER_IDS
        as_text = source.form == "text" and not by_id and self._outputs_are_tokens
        if isinstance(given, str):
            check_size(given)
        if isinstance(given, str) and not record.typed:
            given = self._cell(given, meaning in fields.BY_POSITION, as_text, by_id)
        if meaning in fields.ANSWER_IDS:
            given = self._ids(given)

        if isinstance(given, list) and meaning in fields.LABELS:
            raise CircuitsError(
                f"The list in {field} may be a set, or have an entry for each position, shifted "
                "or not. Give a set as answer. Or give as answers what is right after each token."
            )
        if isinstance(given, list) and meaning in fields.BY_POSITION:
            return self._by_position(record, given, source, by_id)
        if as_text and self.encoder and source.text and not self.outputs.is_blank(given, by_id):
            spelled = self.encoder.encode(source.text, self._text(given, field))
            echo = spelled.tokens[len(source.example.tokens) :]
            return source.example.answered(spelled.scored, echo)

        several = isinstance(given, str) and given not in self.vocab.output_ids and given.split()
        entries = (words(given) if isinstance(given, Bare) else several) if several else [given]
        reply = [self.outputs.answer(entry, by_id) for entry in entries]
        if len(reply) > 1 and None in reply:
            raise CircuitsError(f"{field} has gaps. Give an entry for each position as answers.")
        return source.example.answered(reply, [self._echo(output) for output in reply[:-1]])

    def _cell(self, cell: str, by_position: bool, as_text: bool, by_id: bool) -> Any:
        """A CSV cell of answers, as JSON would have it."""
        if cell in self.vocab.output_ids and not by_id:
            return cell
        if not cell.strip():
            return None
        are_names = all(word in self.vocab.output_ids for word in words(cell))
        is_quoted = re.search("['\"]", cell)
        if is_bracketed(cell) and not are_names and (by_position or is_quoted or not as_text):
            return listed(cell)
        if as_text:
            return cell
        if not by_position or len(entries := words(cell)) == 1:
            return Bare(cell.strip())
        dashes = [dash for dash in DASHES if dash in entries and dash in self.vocab.output_ids]
        if dashes and not by_id and not any(null in entries for null in NULLS):
            raise CircuitsError(
                f"{dashes[0]!r} may be the output of that name, or mean no answer. Write null "
                "where there is none, or write the cell as a JSON list."
            )
        return entries

    def _by_position(
        self, record: Record, given: list[Any], source: Input, by_id: bool
    ) -> TokenExample:
        length = len(source.example.tokens)
        if len(given) > length and source.form != "text" and record.has(fields.MASK):
            given = given[real_tokens(record, len(given))]
        if len(given) != length:
            raise CircuitsError(
                f"There are {len(given)} answers for {length} tokens. Give one for each "
                "position, with null where none is scored, or one for the input as `answer`."
            )
        return replace(
            source.example, answers=[self.outputs.answer(entry, by_id) for entry in given]
        )

    def _ids(self, given: object) -> Any:
        """What a field of ids holds, in which nothing is a name or a value."""
        if isinstance(given, list):
            return [self._ids(entry) for entry in given]
        given = Bare(given.strip()) if isinstance(given, str) else given
        if self.outputs.is_blank(given, by_id=True):
            return None
        if (number := whole_number(given)) is None or not 0 <= number < len(self.vocab.outputs):
            raise CircuitsError(
                f"{given!r:.40} is not an id from 0 to {len(self.vocab.outputs) - 1}."
            )
        return number

    def _text(self, given: object, field: str) -> Any:
        """An answer to a text. A number is its digits, unless it could be another token's id."""
        if isinstance(given, list):
            return [self._text(member, field) for member in given]
        if isinstance(given, str):
            return str(given)
        if (number := whole_number(given)) is None:
            raise CircuitsError(f"An answer to a text is a text in quotes, not {given!r:.40}.")
        if 0 <= number < len(self.vocab.outputs) and self.vocab.outputs[number] != str(number):
            raise CircuitsError(
                f"The answer {number} may be a text or an id. Put a text in quotes, and give an "
                f"id as {'answer' if field in fields.KNOWN else field}_id."
            )
        return str(number)

    def _echo(self, output: Answer) -> int:
        """The token that stands for an output, when a reply is read back."""
        assert isinstance(output, int)
        if (name := self.vocab.outputs[output]) not in self.vocab.token_ids:
            raise CircuitsError(
                f"An answer of several outputs is read back, but {name!r:.40} is no token. Write "
                "a set as a list."
            )
        return self.vocab.token_ids[name]
