"""What samples: from a seed to inputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuits.data import Data, splitting
from circuits.data.vocab import Names
from circuits.errors import CircuitsError
from circuits.verify.words import BLANK
from models.settings import require_range
from models.tasks import checks
from models.tasks.labelling import CHUNK, Labeller

MAX_SAMPLED_TOKENS = 500_000_000
_FEWEST_REDRAWN, _RAREST_VALID = 4096, 1000


class Sampler(Labeller):
    """Distributions over words. The default of `sample` is the first."""

    distributions: ClassVar[tuple[str, ...]] = ("uniform",)
    training_distribution: ClassVar[str] = "uniform"

    def draw(
        self, n: int, size: int, distribution: str, rng: np.random.Generator
    ) -> Int[np.ndarray, "n length"] | Sequence[Any]:
        """Words over the symbols 0..size-1: an array, or a list of words of different lengths."""
        lengths = self.layout.lengths
        words = rng.integers(size, size=(n, lengths[-1]))
        if len(lengths) == 1:
            return words
        return [word[:length] for word, length in zip(words, rng.choice(lengths, n), strict=True)]

    def sample(
        self, n: int, seed: int = 0, distribution: str | None = None, symbols: Names | None = None
    ) -> Data:
        """`n` random valid inputs, written in `symbols` alone if they are given."""
        require_range(1, MAX_SAMPLED_TOKENS // self.n_positions, n=n)
        require_range(0, 2**63 - 1, seed=seed)
        distribution = distribution or self.distributions[0]
        if distribution not in self.distributions:
            known = ", ".join(self.distributions)
            raise CircuitsError(f"Unknown distribution {distribution!r}; {self.kind} has {known}.")
        allowed = sorted(set(self._symbol_ids(self.vocab.symbols if symbols is None else symbols)))
        if not allowed:
            raise CircuitsError("There are no symbols to sample from.")
        words = self._valid_words(n, allowed, distribution, np.random.default_rng(seed))
        only = " ".join(["only", *(self.vocab.tokens[i] for i in allowed)])
        subset = () if symbols is None else (only,)
        data = self.label_words(words)
        return replace(data, distribution=distribution, seed=int(seed), subset=subset)

    def two_samples(self, n: int, seed: int = 0) -> tuple[Data, Data]:
        """Up to `n` distinct inputs to fit an explanation on, and as many others to test it on."""
        require_range(1, MAX_SAMPLED_TOKENS // self.n_positions // 2, n=n)
        return splitting.halves(self.sample(2 * n, seed), seed, causal=False)

    def batches(self, count: int, size: int, seed: int) -> list[Data]:
        """Training batches, drawn together because that is quicker."""
        return self.sample(count * size, seed, self.training_distribution).split(size)

    def _valid_words(
        self, n: int, allowed: list[int], distribution: str, rng: np.random.Generator
    ) -> Int[Tensor, "n longest"]:
        ids = np.array([*allowed, BLANK])  # BLANK is -1, so it indexes itself.
        parts, kept, tried = [], 0, 0
        while kept < n:
            count = n - kept if kept == tried else max(n - kept, _FEWEST_REDRAWN)
            drawn = checks.drawn(self, min(count, CHUNK), len(allowed), distribution, rng)
            words = torch.from_numpy(ids[drawn])
            parts.append(words[self._admitted(words)])
            kept, tried = kept + len(parts[-1]), tried + len(words)
            if kept < n and tried > _RAREST_VALID * (kept + 50):
                raise CircuitsError(
                    f"{self.kind} admits {kept:,} of the {tried:,} words that it drew. "
                    "Give it a `draw` that makes valid words, or more symbols to draw from."
                )
        return torch.cat(parts)[:n]

    def _admitted(self, words: Int[Tensor, "n longest"]) -> Bool[Tensor, " n"]:
        lengths, valid = (words != BLANK).sum(1), torch.zeros(len(words), dtype=torch.bool)
        for length in lengths.unique().tolist():
            valid[lengths == length] = checks.admitted(self, words[lengths == length, :length])
        return valid
