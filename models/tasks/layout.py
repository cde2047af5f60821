"""Where the symbols of a word stand among an input's tokens."""

from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Int
from torch import Tensor

from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from models.settings import require_range

_LONGEST = 10**6


@dataclass(frozen=True)
class Symbols:
    """A run of the word's symbols, with `separator` after each group of `every` but the last.

    Where `count` is a range, all such runs of one input are equally long.
    """

    count: int | range
    separator: str | None = None
    every: int = 1

    def __post_init__(self) -> None:
        require_range(1, _LONGEST, every=self.every)
        if not self.counts:
            raise CircuitsError(f"Symbols({self.count}) allows no count: the range is empty.")
        for count in (self.counts[0], self.counts[-1]):
            require_range(0, _LONGEST, count=count)

    @cached_property
    def counts(self) -> list[int]:
        return sorted(self.count) if isinstance(self.count, range) else [self.count]

    def template(self, count: int) -> list[str | None]:
        names: list[str | None] = []
        for index in range(count):
            if self.separator and index and index % self.every == 0:
                names.append(self.separator)
            names.append(None)
        return names


@dataclass(frozen=True)
class Reply:
    """An answer of up to `longest` tokens, each given after reading the true ones before it."""

    longest: int

    def __post_init__(self) -> None:
        require_range(1, _LONGEST, longest=self.longest)


@dataclass(frozen=True, init=False)
class Layout:
    """The form of an input: token names, runs of `Symbols`, and perhaps a `Reply` at the end.

    With `answers_from`, every position from the last such token on has an answer.

    >>> layout = Layout("BOS", Symbols(2), "SEP", Symbols(range(1, 3)))
    >>> layout.lengths, layout.template(3)
    ((3, 4), ['BOS', None, None, 'SEP', None])
    """

    parts: tuple[str | Symbols, ...]
    reply: Reply | None
    answers_from: str | None

    def __init__(self, *parts: str | Symbols | Reply, answers_from: str | None = None) -> None:
        reply = parts[-1] if parts and isinstance(parts[-1], Reply) else None
        prompt = parts[:-1] if reply else parts
        if not all(isinstance(part, str | Symbols) for part in prompt):
            raise CircuitsError("A layout holds token names and Symbols, and a Reply only last.")
        object.__setattr__(self, "parts", prompt)
        object.__setattr__(self, "reply", reply)
        object.__setattr__(self, "answers_from", answers_from)
        if not self._runs:
            raise CircuitsError("A layout needs at least one run of Symbols.")
        if len({tuple(run.counts) for run in self._runs if len(run.counts) > 1}) > 1:
            raise CircuitsError("Runs that vary are equally long, so give them the same range.")
        if answers_from is not None and (reply or answers_from not in prompt):
            raise CircuitsError("answers_from names a token of the layout, and excludes a Reply.")

    def __str__(self) -> str:
        shown = [
            part if isinstance(part, str) else f"<{span(part.counts)} symbols{_parted(part)}>"
            for part in self.parts
        ]
        return " ".join([*shown, "<reply>"] if self.reply else shown)

    @cached_property
    def lengths(self) -> tuple[int, ...]:
        """The lengths that a word may have, shortest first."""
        choices = max(len(run.counts) for run in self._runs)
        columns = [run.counts * (choices // len(run.counts)) for run in self._runs]
        return tuple(sum(counts) for counts in zip(*columns, strict=True))

    @property
    def n_positions(self) -> int:
        """Of the longest input. The last token of a reply is never read."""
        prompt = len(self.template(self.lengths[-1]))
        return prompt + self.reply.longest - 1 if self.reply else prompt

    def template(self, length: int) -> list[str | None]:
        """The tokens before any reply, with None for each symbol. A lone run takes any length."""
        if len(self._runs) > 1 and length not in self.lengths:
            raise CircuitsError(f"A word of {length} symbols does not fit {self}.")
        names: list[str | None] = []
        for part in self.parts:
            if isinstance(part, str):
                names.append(part)
            elif len(self._runs) == 1:
                names += part.template(length)
            else:
                choice = self.lengths.index(length) if len(part.counts) > 1 else 0
                names += part.template(part.counts[choice])
        return names

    def places(self, length: int) -> list[int]:
        """The positions of a word's symbols."""
        return [place for place, name in enumerate(self.template(length)) if name is None]

    def first_answer(self, length: int) -> int | None:
        """Where the answers start, if the layout says so."""
        template = self.template(length)
        if self.answers_from:
            return max(place for place, name in enumerate(template) if name == self.answers_from)
        return len(template) - 1 if self.reply else None

    def frame(self, words: Int[Tensor, "n length"], vocab: Vocab) -> Int[Tensor, "n pos"]:
        """The tokens before any reply."""
        template = self.template(words.shape[1])
        ids = {name: _token_id(name, vocab) for name in set(template) if name}
        row = words.new_tensor([ids[name] if name else 0 for name in template])
        free = torch.tensor([name is None for name in template], device=words.device)
        return row.expand(len(words), -1).masked_scatter(free, words)

    @property
    def _runs(self) -> list[Symbols]:
        return [part for part in self.parts if isinstance(part, Symbols)]


def span(counts: list[int] | tuple[int, ...]) -> str:
    """`4`, `2 to 8`, or `4, 6 or 8`."""
    if len(counts) == 1:
        return str(counts[0])
    if counts[-1] - counts[0] == len(counts) - 1:
        return f"{counts[0]} to {counts[-1]}"
    return f"{', '.join(map(str, counts[:-1]))} or {counts[-1]}"


def _token_id(name: str, vocab: Vocab) -> int:
    try:
        (found,) = vocab.ids(name)
    except ValueError:
        raise CircuitsError(
            f"The layout has the token {name}, which the vocabulary lacks. Add it to `special`."
        ) from None
    return found


def _parted(run: Symbols) -> str:
    return f", {run.separator} after every {run.every}" if run.separator else ""
