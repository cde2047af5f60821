"""From one answer in a file to an output's id. After ids a number is an id, else a name."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from circuits.data import NO_ANSWER
from circuits.data.examples import Answer
from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from models.datafile.cells import Bare, whole_number

DASHES, NULLS = ("-", "_"), ("null", "None", "nan", "NaN", "NA")


@dataclass(frozen=True)
class Outputs:
    """Looks answers up among a model's outputs. `by_id` says that the row is written in ids."""

    vocab: Vocab

    def is_blank(self, given: object, by_id: bool) -> bool:
        """Whether this stands for no answer, as JSON, pandas, PyTorch or a person writes that."""
        if given is None or given == "" or (isinstance(given, float) and math.isnan(given)):
            return True
        if isinstance(given, Bare) and given in (*DASHES, *NULLS):
            return by_id or given not in self.vocab.output_ids
        return whole_number(given) == NO_ANSWER and (by_id or NO_ANSWER not in self._numbers)

    def answer(self, given: object, by_id: bool) -> Answer:
        """An output, a set of them for a list, or None."""
        if type(given) is str and given in self.vocab.output_ids:
            return self.vocab.output_ids[given]
        if isinstance(given, list):
            return frozenset(self._output(member, by_id) for member in given)
        return None if self.is_blank(given, by_id) else self._output(given, by_id)

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        """The id of each output that has a value, or is named by a whole number."""
        named = {whole_number(Bare(name)): i for name, i in self.vocab.output_ids.items()}
        valued = {value: i for i, value in enumerate(self.vocab.values)}
        return {number: i for number, i in (valued | named).items() if number is not None}

    def _output(self, given: object, by_id: bool) -> int:
        vocab, number = self.vocab, whole_number(given)
        is_id = number is not None and 0 <= number < len(vocab.outputs)
        if number is not None and by_id and is_id:
            return number
        if isinstance(given, str) and (given in vocab.output_ids or number is None):
            return self._by_name(given)
        if isinstance(given, bool):
            return self._by_name(str(given))
        if number is not None and not by_id and (named := self._numbers.get(number)) is not None:
            # The ids of outputs that are not numbers, such as the symbols, compete with no value.
            competes = is_id and not (vocab.values and vocab.values[number] is None)
            if named != number and competes and not isinstance(given, Bare):
                raise CircuitsError(
                    f"The answer {number} may be the output {vocab.outputs[named]!r}, or the id "
                    f"of {vocab.outputs[number]!r}. Write the name in quotes, or give answer_id."
                )
            return named
        if number is not None and self._numbers and vocab.joiner != "" and not by_id:
            raise CircuitsError(f"No output is the number {number}. Give an id as answer_id.")
        if number is not None and is_id:
            return number
        raise CircuitsError(
            f"An answer is a name, an id from 0 to {len(vocab.outputs) - 1}, a list of those, or "
            f"null, not {given!r:.40}."
        )

    def _by_name(self, name: str) -> int:
        """The output of this name. Spreadsheets and JSON each spell true and false their way."""
        if name not in self.vocab.output_ids and name.lower() in ("true", "false"):
            alike = [i for n, i in self.vocab.output_ids.items() if n.lower() == name.lower()]
            if len(alike) == 1:
                return alike[0]
        return self.vocab.output_id(str(name))
