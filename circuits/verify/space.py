"""All the inputs of a task, as words of symbols."""

from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuits.data import Data, Task
from circuits.data.vocab import Names
from circuits.errors import CircuitsError
from circuits.verify.words import BLANK, Framing, Validity, framing

_UNKNOWN_VALIDITY = (
    "The task has a sampler of its own and does not say which words are valid, so words that it "
    "never draws may be among these. Define its `admits`, or set `admits_every_word = True`."
)


@dataclass(frozen=True)
class Space:
    """A word holds indices into `symbols`, and then `BLANK`s if it is shorter than the longest.

    `needed` marks the symbols of which one must occur. `frame` is one input, with symbols at
    `places`; all inputs are like it only if they have one length and no reply.
    """

    task: Task
    frame: Tensor
    places: Tensor
    symbols: Tensor
    needed: Tensor
    subset: tuple[str, ...]

    @classmethod
    def of(cls, task: Task, containing: Names = (), without: Names = ()) -> "Space":
        vocab = task.vocab
        wanted, banned = vocab.split(containing), vocab.split(without)
        if strays := [name for name in wanted + banned if name not in vocab.symbols]:
            raise CircuitsError(f"{strays[0]} is not a symbol, so cannot choose inputs.")
        kept = [symbol for symbol in vocab.symbols if symbol not in banned]
        needed = torch.tensor([not wanted or symbol in wanted for symbol in kept], dtype=torch.bool)
        named = ("containing", wanted), ("without", banned)
        subset = tuple(" ".join([how, *names]) for how, names in named if names)
        if not needed.any():
            raise CircuitsError(f"There are no inputs {' and '.join(subset)}.")
        example = task.sample(1)
        places = example.holds(vocab.symbols)[0].nonzero()[:, 0]
        return cls(task, example.tokens[0], places, torch.tensor(vocab.ids(kept)), needed, subset)

    @cached_property
    def framing(self) -> Framing:
        return framing(self.task)

    @property
    def width(self) -> int:
        """About how many positions the longest input has."""
        return max(len(self.frame), self.length)

    @cached_property
    def lengths(self) -> tuple[int, ...]:
        return self.framing.word_lengths

    @property
    def length(self) -> int:
        return self.lengths[-1]

    @property
    def validity(self) -> Validity:
        return getattr(self.task, "word_validity", "unknown")

    @property
    def n_words(self) -> int:
        """How many words there are to look at, valid or not."""
        return sum(len(self.symbols) ** length for length in self.lengths)

    @property
    def size(self) -> int:
        """How many of them are included, valid or not."""
        unneeded = int((~self.needed).sum())
        return self.n_words - (sum(unneeded**n for n in self.lengths) if unneeded else 0)

    def between(self, start: int, stop: int) -> Int[Tensor, "n length"]:
        """Some of all `n_words` words, the shortest first and then in alphabetical order."""
        base, rank = len(self.symbols), torch.arange(start, min(stop, self.n_words))
        words = torch.full((len(rank), self.length), BLANK)
        for length in self.lengths:
            here = (rank >= 0) & (rank < base**length)
            words[here, :length] = rank[here, None] // base ** torch.arange(length).flip(0) % base
            rank = rank - base**length
        return words

    def includes(self, words: Int[Tensor, "n length"]) -> Bool[Tensor, " n"]:
        return (self.needed[words] & (words != BLANK)).any(1) | self.needed.all()

    def inputs(self, words: Int[Tensor, "n length"]) -> Int[Tensor, "kept length"]:
        """Those of the words that are included, and that the task answers."""
        words = words[self.includes(words)]
        return words[self.data(words).answered.view(len(words), -1).any(1)] if len(words) else words

    def data(self, words: Int[Tensor, "n length"]) -> Data:
        return self.framing.label_words(self.symbols[words].masked_fill(words == BLANK, BLANK))

    def words(self, data: Data) -> Int[Tensor, "kept length"]:
        """The words of those inputs that are written in `symbols`."""
        ids = self.framing.unframe(data)
        ids = torch.nn.functional.pad(ids, (0, self.length - ids.shape[1]), value=BLANK)
        ids = ids[(torch.isin(ids, self.symbols) | (ids == BLANK)).all(1)]
        index = torch.zeros(len(self.task.vocab.tokens), dtype=torch.long)
        index[self.symbols] = torch.arange(len(self.symbols))
        return index[ids].masked_fill(ids == BLANK, BLANK)

    def texts(self, data: Data) -> list[str]:
        """Inputs as they would be typed: their words, without any reply."""
        words = self.framing.unframe(data).tolist()
        return [self.task.vocab.text(i for i in word if i != BLANK) for word in words]

    def describe(self) -> str:
        shortest, longest = self.lengths[0], getattr(self.task, "max_length", self.length)
        lengths = f"{shortest} to {self.length}" if shortest < self.length else str(self.length)
        rest = f" only, although the task takes up to {longest:,}" if longest > self.length else ""
        return f"of {lengths} symbols{rest}"

    @property
    def method(self) -> dict[str, str]:
        """What a result must say about these inputs."""
        warning = {"warning": _UNKNOWN_VALIDITY} if self.validity == "unknown" else {}
        return {"words": self.describe(), **warning}

    def skewed(self, n: int, generator: torch.Generator) -> Int[Tensor, "n length"]:
        """Words from even to lopsided: samplers rarely give the lopsided, and models fail there.

        Where few of them may be valid, up to half come from the task's sampler instead.
        """
        skew = 4 * torch.rand(n, 1, generator=generator)
        weights = (skew * torch.randn(n, len(self.symbols), generator=generator)).exp()
        words = weights.multinomial(self.length, replacement=True, generator=generator)
        # Rare symbols are what gets missed, so overwrite a few positions evenly.
        rate = torch.rand(n, 1, generator=generator) ** 2
        even = torch.randint(len(self.symbols), words.shape, generator=generator)
        words = torch.where(torch.rand(words.shape, generator=generator) < rate, even, words)
        words[~self.includes(words), 0] = int(self.needed.nonzero()[0])
        if len(self.lengths) > 1:
            choice = torch.randint(len(self.lengths), (n, 1), generator=generator)
            words[torch.arange(self.length) >= torch.tensor(self.lengths)[choice]] = BLANK
        if self.validity == "declared":
            seed = int(torch.randint(2**31, (), generator=generator))
            drawn = self.words(self.task.sample(max(1, n // 2), seed))
            drawn = drawn[self.includes(drawn)]
            words[: len(drawn)] = drawn
        return words
