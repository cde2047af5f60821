"""Names for a model's input tokens and output logits."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from circuits.errors import CircuitsError

Names = str | Iterable[str]


@dataclass(frozen=True)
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

    def split(self, text: Names) -> list[str]:
        """The token names in `abca`, `a b c a`, `A,B,C,A` or a list of such texts."""
        if not isinstance(text, str):
            return [name for part in text for name in self.split(part)]
        if text in self.tokens:
            return [text]
        separators = "".join(c for c in ", \t\r\n\u00a0\ufeff" if c not in self.tokens)
        pieces = re.findall(f"[^{re.escape(separators)}]+", text)
        return [name for piece in pieces for name in self._spell(piece, text)]

    def ids(self, text: Names) -> list[int]:
        return [self.tokens.index(name) for name in self.split(text)]

    def output_id(self, answer: str | int | float) -> int:
        """The logit for an answer given by name (`"#7"`) or by value (`7`)."""
        known: Sequence[object] = self.outputs if isinstance(answer, str) else self.values
        if answer not in known:
            raise CircuitsError(
                f"Unknown answer {answer!r}; the outputs are {_list(self.outputs)}."
            )
        return known.index(answer)

    def text(self, ids: Iterable[int]) -> str:
        """An input as it would be typed: its symbols, without BOS and the like."""
        names = [self.tokens[i] for i in ids if self.tokens[i] in self.symbols]
        return ("" if all(len(s) == 1 for s in self.symbols) else " ").join(names)

    def _spell(self, piece: str, text: str) -> list[str]:
        # Symbols come first, so that "ans" is three letters in an alphabet that has them.
        letters = [_match(letter, self.symbols, self.any_case) for letter in piece]
        single = all(len(symbol) == 1 for symbol in self.symbols)
        if piece not in self.tokens and single and all(letters):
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
