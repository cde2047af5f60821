"""Names for a model's input tokens and output logits."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from circuits.errors import CircuitsError

Names = str | Iterable[Any]
"""Token names, in one text or in lists of texts."""
_NUMBER = re.compile(r" ?[+-]?[0-9]+(\.[0-9]+)?")


@dataclass(frozen=True, repr=False)
class Vocab:
    """`tokens` names the input ids, and `symbols` those that an input is written in.

    `outputs` names the logits, if they differ from the tokens. `values` gives each output
    its number where answers are ordered (`#7` is 7), and None to the outputs that have none.
    """

    tokens: tuple[str, ...]
    symbols: tuple[str, ...]
    outputs: tuple[str, ...] = ()
    values: tuple[float | None, ...] = ()
    any_case: bool = True
    """Whether a typed `A` may stand for `a`."""
    joiner: str | None = None
    """What stands between a tokenizer's tokens in a text. Such names are never split up."""

    def __post_init__(self) -> None:
        if not self.outputs:
            object.__setattr__(self, "outputs", self.tokens)
        for names in (self.tokens, self.symbols, self.outputs):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise CircuitsError(f"A vocabulary names {repeated[0]!r} twice.")
        if strays := set(self.symbols) - set(self.tokens):
            raise CircuitsError(f"The symbols {sorted(strays)} are not among the tokens.")
        if self.values and len(self.values) != len(self.outputs):
            raise CircuitsError(f"{len(self.values)} values for {len(self.outputs)} outputs.")

    @classmethod
    def of(
        cls,
        symbols: Iterable[object],
        answers: Iterable[object] | None = None,
        special: Sequence[str] = ("BOS", "ANS"),
    ) -> "Vocab":
        """The outputs are `answers`, or else the tokens. Those given as integers are ordered."""
        inputs = list(symbols)
        outputs = [*inputs, *special] if answers is None else list(answers)
        values = tuple(float(each) if isinstance(each, int) else None for each in outputs)
        names, ordered = tuple(map(str, inputs)), any(value is not None for value in values)
        return cls((*names, *special), names, tuple(map(str, outputs)), values if ordered else ())

    @classmethod
    def numbered(cls, tokens: int, outputs: int) -> "Vocab":
        """For a model whose tokens have no names: each is called by its id."""
        names = tuple(map(str, range(tokens)))
        return cls(names, names, tuple(map(str, range(outputs))))

    @cached_property
    def token_ids(self) -> dict[str, int]:
        """Each token's id, by its exact name."""
        return {name: i for i, name in enumerate(self.tokens)}

    @cached_property
    def output_ids(self) -> dict[str, int]:
        """Each output's id, by its exact name."""
        return {name: i for i, name in enumerate(self.outputs)}

    @cached_property
    def _symbols(self) -> frozenset[str]:
        return frozenset(self.symbols)

    @cached_property
    def _single_letters(self) -> bool:
        return all(len(symbol) == 1 for symbol in self.symbols)

    @cached_property
    def numeric(self) -> bool:
        """Whether most symbols are numbers."""
        return 2 * sum(bool(_NUMBER.fullmatch(s)) for s in self.symbols) > len(self.symbols)

    def ranks(self, by: str) -> list[float]:
        """Each token's place among the symbols, by `number` or alphabetically; else NaN."""
        ordered = sorted(self.symbols)
        if by == "number":
            ordered = sorted(filter(_NUMBER.fullmatch, self.symbols), key=float)
            if not ordered:
                raise CircuitsError("These symbols are not numbers. Order them with by='symbol'.")
        places = {name: float(place) for place, name in enumerate(ordered)}
        return [places.get(name, math.nan) for name in self.tokens]

    def __repr__(self) -> str:
        return f"Vocab({len(self.tokens):,} tokens: {_list(self.tokens)})"

    def split(self, text: Names) -> list[str]:
        """The token names in `abca`, `a b c a`, `A,B,C,A` or a list of such texts."""
        if not isinstance(text, str):
            return [name for part in text for name in self._part(part)]
        if text in self.token_ids:
            return [text]
        if self.joiner is not None:
            alike = [name for name in self.tokens if name.strip() == text.strip()]
            hint = f" Did you mean {alike[0]!r}?" if alike else ""
            raise CircuitsError(f"{text[:60]!r} is not one token of this tokenizer.{hint}")
        separators = "".join(c for c in ", \t\r\n\u00a0\ufeff" if c not in self.token_ids)
        pieces = re.findall(f"[^{re.escape(separators)}]+", text)
        return [name for piece in pieces for name in self._spell(piece, text)]

    def _part(self, part: object) -> list[str]:
        if isinstance(part, str) and part in self.token_ids:
            return [part]
        if not isinstance(part, Iterable):
            raise CircuitsError(f"Expected a token's name, not {part!r}.")
        return self.split(part)

    def ids(self, text: Names) -> list[int]:
        return [self.token_ids[name] for name in self.split(text)]

    def output_id(self, answer: str | int | float) -> int:
        """The logit for an answer given by name (`"#7"`) or by value (`7`)."""
        if isinstance(answer, str) and answer in self.output_ids:
            return self.output_ids[answer]
        if answer not in self.values:
            raise CircuitsError(
                f"Unknown answer {answer!r}; the outputs are {_list(self.outputs)}."
            )
        return self.values.index(answer)

    def text(self, ids: Iterable[int]) -> str:
        """An input as it would be typed: its symbols, without BOS and the like."""
        names = [self.tokens[i] for i in ids if self.tokens[i] in self._symbols]
        if self.joiner is not None:
            return self.joiner.join(names)
        return ("" if self._single_letters else " ").join(names)

    def _spell(self, piece: str, text: str) -> list[str]:
        # Symbols come first, so that "ans" is three letters in an alphabet that has them.
        letters = [_match(letter, self.symbols, self.any_case) for letter in piece]
        single = self._single_letters
        if piece not in self.token_ids and single and all(letters):
            return [name for name in letters if name]
        if whole := _match(piece, self.tokens, self.any_case):
            return [whole]
        culprit = piece[letters.index(None)] if single else piece
        where = "" if culprit == text else f" in {text[:60]!r}"
        raise CircuitsError(
            f"Unknown symbol {culprit!r}{where}; the symbols are {_list(self.symbols)}."
        )


def _match(name: str, known: Sequence[str], any_case: bool) -> str | None:
    if name in known:
        return name
    alike = [other for other in known if other.casefold() == name.casefold()]
    return alike[0] if any_case and len(alike) == 1 else None


def _list(names: Sequence[str]) -> str:
    return " ".join(names[:40]) + (" …" if len(names) > 40 else "")
