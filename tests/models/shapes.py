"""Tasks of several shapes, written as a user would. Each has a plain reference, `expected`."""

import numpy as np
import torch

import models
from circuits import Vocab, targets
from circuits.data import NO_ANSWER
from models import Layout, Reply, Symbols

SMALL = {"n_layers": 2, "n_heads": 2, "d_model": 16, "positions": True}


def distinct(words):
    return (words[:, :, None] == words[:, None, :]).sum((1, 2)) == words.shape[1]


class Missing(models.Task):
    """A separator in the middle, and few valid words."""

    vocab = Vocab.of("abcd", special=("BOS", "SEP"))
    layout = Layout("BOS", Symbols(3), "SEP", Symbols(2), "SEP")
    architecture = SMALL

    def draw(self, n, size, distribution, rng):
        x = rng.permuted(np.tile(np.arange(size), (n, 1)), axis=1)[:, :3]
        return np.concatenate([x, rng.permuted(x, axis=1)[:, :2]], 1)

    def admits(self, words):
        x, y = words[:, :3], words[:, 3:]
        return distinct(x) & distinct(y) & (y[:, :, None] == x[:, None, :]).any(2).all(1)

    def answer(self, words):
        return words[:, :3].sum(1) - words[:, 3:].sum(1)

    def expected(self, word):
        x, y = word[:3], word[3:]
        if len(word) == 5 and len(set(x)) == 3 and len(set(y)) == 2 and set(y) < set(x):
            return ["BOS", *x, "SEP", *y, "SEP"], list(set(x) - set(y))


class LargestPair(models.Task):
    """Numbers of two digits, and a reply of three tokens."""

    vocab = Vocab.of(range(3), special=("BOS", "SEP", "ANS", "EOS"))
    layout = Layout("BOS", Symbols(4, separator="SEP", every=2), "ANS", Reply(3))
    architecture = SMALL

    def answer(self, words):
        largest = (10 * words[:, ::2] + words[:, 1::2]).amax(1)
        end = torch.full_like(largest, self.vocab.output_id("EOS"))
        return torch.stack([largest // 10, largest % 10, end], 1)

    def expected(self, word):
        if len(word) == 4:
            largest = max(word[:2], word[2:])
            return ["BOS", *word[:2], "SEP", *word[2:], "ANS", *largest], [*largest, "EOS"]


class Last(models.Task):
    """Words of varying length."""

    vocab = Vocab.of("abc")
    layout = Layout("BOS", Symbols(range(1, 5)), "ANS")
    architecture = SMALL

    def answer(self, words):
        return words[:, -1]

    def expected(self, word):
        if len(word) <= 4:
            return ["BOS", *word, "ANS"], [word[-1]]


class DropA(models.Task):
    """Words and replies both vary in length."""

    vocab = Vocab.of("abc", special=("BOS", "SEP", "EOS"))
    layout = Layout("BOS", Symbols(range(1, 4)), "SEP", Reply(4))
    architecture = SMALL

    def answer(self, words):
        replies = [[*(i for i in word if i), 5] for word in words.tolist()]
        return torch.tensor([reply + [NO_ANSWER] * (4 - len(reply)) for reply in replies])

    def expected(self, word):
        if len(word) <= 3:
            kept = word.replace("a", "")
            return ["BOS", *word, "SEP", *kept], [*kept, "EOS"]


class Commonest(models.Task):
    """Ties are not inputs, and the default sampler leaves them out."""

    length, order_free = 4, True
    vocab = Vocab.of("abc")

    def admits(self, words):
        counts = torch.nn.functional.one_hot(words, 3).sum(1)
        return (counts == counts.amax(1, keepdim=True)).sum(1) == 1

    def answer(self, words):
        return words.mode(1).values

    def expected(self, word):
        best = [s for s in "abc" if word.count(s) == max(map(word.count, "abc"))]
        if len(word) == 4 and len(best) == 1:
            return ["BOS", *word, "ANS"], best


class Listed(models.Task):
    """Draws the rows of a table, which have no frame and are answered at each position."""

    vocab = Vocab.of("xyz", answers=["no", "yes"], special=("PAD",))
    layout = Layout(Symbols(range(2, 5)))
    architecture = SMALL
    rows = {(0, 1): (0, 1), (2, 2, 0): (1, 1, 0), (0, 1, 2, 0): (0, 1, 1, 1)}  # noqa: RUF012

    def draw(self, n, size, distribution, rng):
        words = list(self.rows)
        return [words[i] for i in rng.integers(len(words), size=n)]

    def admits(self, words):
        return torch.tensor([tuple(word) in self.rows for word in words.tolist()])

    def answer(self, words):
        return torch.tensor([self.rows[tuple(word)] for word in words.tolist()])

    def expected(self, word):
        if answers := self.rows.get(tuple("xyz".index(s) for s in word)):
            return list(word), [["no", "yes"][i] for i in answers]


class Unread(models.Task):
    """From a separator on, the set of symbols that have not been read again."""

    vocab = Vocab.of("abc", special=("BOS", "SEP", "EOS"))
    layout = Layout("BOS", Symbols(range(1, 3)), "SEP", Symbols(range(1, 3)), answers_from="SEP")
    set_target = targets.LIKELY_SET
    architecture = SMALL

    def admits(self, words):
        x, y = words.chunk(2, 1)
        return distinct(x) & (x.sort(1).values == y.sort(1).values).all(1)

    def answer(self, words):
        x, y = torch.nn.functional.one_hot(words, len(self.vocab.outputs)).chunk(2, 1)
        left = x.sum(1, keepdim=True) - torch.nn.functional.pad(y.cumsum(1), (0, 0, 1, 0))
        left[:, -1, self.vocab.output_id("EOS")] = 1
        return left.bool()

    def expected(self, word):
        x, y = word[: len(word) // 2], word[len(word) // 2 :]
        if len(x) <= 2 and sorted(x) == sorted(y) == sorted(set(x)):
            return ["BOS", *x, "SEP", *y], [*(sorted(y[i:]) for i in range(len(y))), ["EOS"]]


class Present(models.Task):
    """One set for each word."""

    length, set_target = 3, targets.POSITIVE_SET
    vocab = Vocab.of("abc", answers="abc")
    architecture = SMALL

    def answer(self, words):
        return torch.nn.functional.one_hot(words, 3).bool().any(1)

    def expected(self, word):
        if len(word) == 3:
            return ["BOS", *word, "ANS"], sorted(set(word))
