"""All the inputs of a task, as words of symbols in a fixed frame."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuits.data import Data, Task
from circuits.errors import CircuitsError
from circuits.vocab import Names


@dataclass(frozen=True)
class Space:
    """A word holds indices into `symbols`. `needed` marks those of which one must occur."""

    task: Task
    frame: Tensor
    places: Tensor
    symbols: Tensor
    needed: Tensor
    subset: tuple[str, ...]

    @classmethod
    def of(cls, task: Task, containing: Names = (), without: Names = ()) -> "Space":
        vocab, example = task.vocab, task.sample(1)
        wanted, banned = vocab.split(containing), vocab.split(without)
        if strays := [name for name in wanted + banned if name not in vocab.symbols]:
            raise CircuitsError(f"{strays[0]} is not a symbol, so cannot choose inputs.")
        kept = [symbol for symbol in vocab.symbols if symbol not in banned]
        needed = torch.tensor([not wanted or symbol in wanted for symbol in kept], dtype=torch.bool)
        named = ("containing", wanted), ("without", banned)
        subset = tuple(" ".join([how, *names]) for how, names in named if names)
        if not needed.any():
            raise CircuitsError(f"There are no inputs {' and '.join(subset)}.")
        places = example.holds(vocab.symbols)[0].nonzero()[:, 0]
        return cls(task, example.tokens[0], places, torch.tensor(vocab.ids(kept)), needed, subset)

    @property
    def length(self) -> int:
        return len(self.places)

    @property
    def size(self) -> int:
        return len(self.symbols) ** self.length - int((~self.needed).sum()) ** self.length

    def includes(self, words: Int[Tensor, "n length"]) -> Bool[Tensor, " n"]:
        return self.needed[words].any(1)

    def inputs(self, words: Int[Tensor, "n length"]) -> Int[Tensor, "kept length"]:
        """Those of the words that are included, and that the task answers."""
        words = words[self.includes(words)]
        return words[self.data(words).answered.view(len(words), -1).any(1)] if len(words) else words

    def describe(self) -> str:
        longest = getattr(self.task, "max_length", self.length)
        rest = f" only, although the task takes up to {longest:,}" if longest > self.length else ""
        return f"of {self.length} symbols{rest}"

    def data(self, words: Int[Tensor, "n length"]) -> Data:
        tokens = self.frame.repeat(len(words), 1)
        tokens[:, self.places] = self.symbols[words]
        return self.task.label(tokens)

    def skewed(self, n: int, generator: torch.Generator) -> Int[Tensor, "n length"]:
        """Words from even to lopsided: samplers rarely give the lopsided, and models fail there."""
        skew = 4 * torch.rand(n, 1, generator=generator)
        weights = (skew * torch.randn(n, len(self.symbols), generator=generator)).exp()
        words = weights.multinomial(self.length, replacement=True, generator=generator)
        # Rare symbols are what gets missed, so overwrite a few positions evenly.
        rate = torch.rand(n, 1, generator=generator) ** 2
        even = torch.randint(len(self.symbols), words.shape, generator=generator)
        words = torch.where(torch.rand(words.shape, generator=generator) < rate, even, words)
        words[~self.includes(words), 0] = int(self.needed.nonzero()[0])
        return words
