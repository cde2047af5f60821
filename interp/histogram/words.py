"""The real words that the paper's Figure 4 is drawn with."""

from circuits import Data
from models import Histogram


def figure_letters(task: Histogram) -> tuple[str, ...]:
    """B, C and D; or B and C, where BOS is the third corner."""
    symbols = task.vocab.symbols
    return (symbols[1:] + symbols[:1])[: 2 if task.bos else 3]


def figure_words(task: Histogram, seed: int = 0) -> Data:
    """300 draws in the figure's letters, with every count equally likely.

    Words of one letter are then left out: their count is never an answer in training.

    >>> figure_words(models.Histogram()).truth.unique().tolist()
    [1, 2, 3, 4, 5, 6, 7, 8, 9]
    """
    words = task.sample(300, seed, "uniform-label", symbols=figure_letters(task))
    return words.where(words.truth.amax(1) < task.length, "two letters or more")
