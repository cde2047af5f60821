"""A seeded model with padded inputs, both as `circuits` takes them and as separate rows."""

import random

import torch

from circuits import Data, where
from tests import architectures
from tests.architectures import CONTEXT, VOCAB
from tests.by_hooks import Reference, Row

TOLERANCE = {torch.float64: 1e-4, torch.float32: 3e-4, torch.float16: 2e-2, torch.bfloat16: 0.12}
MARKED = (1, 2, 3)

# Each condition, the positions that it picks, and what pairs a position with another input's.
PLACES = {
    "everywhere": (None, lambda row: range(len(row.tokens)), "start"),
    "answers": (where.ANSWER, lambda row: sorted(row.answers), "answer"),
    "second": (1, lambda row: [1], "start"),
    "last": (-1, lambda row: [len(row.tokens) - 1], "end"),
    "tokens": (
        where.token(*MARKED),
        lambda row: [p for p, token in enumerate(row.tokens) if token in MARKED],
        "start",
    ),
}


def in_order(row, alignment):
    """A row's positions, such that those of equal rank in two rows stand for each other."""
    positions = list(range(len(row.tokens)))
    return {"start": positions, "end": positions[::-1], "answer": sorted(row.answers)}[alignment]


def options_of(seed):
    """Even seeds give ordinary architectures."""
    draw = architectures.draw_unusual if seed % 2 else architectures.draw_ordinary
    return draw(random.Random(seed))


class Scenario:
    def __init__(self, seed):
        rng = random.Random(f"inputs {seed}")
        self.seed, self.options = seed, options_of(seed)
        self.model = architectures.build(self.options, rng)
        self.cfg, self.reference = self.model.cfg, Reference(self.model)
        self.tolerance, self.many = TOLERANCE[self.cfg.dtype], rng.random() < 0.6

        longest = rng.choice([6, CONTEXT])
        lengths = [longest, 3, rng.randint(3, longest)] if rng.random() < 0.85 else [longest] * 3
        answered = [self._answered(length, rng) for length in lengths]
        self.rows, self.twins = (
            [self._row(*shape, rng) for shape in zip(lengths, answered, strict=True)]
            for _ in range(2)
        )
        # As long as any input and with as many answers, so that each can serve every input.
        most = max(map(len, answered))
        self.donors = [self._row(longest, rng.sample(range(longest), most), rng) for _ in range(2)]
        self.data, self.twin_data, self.donor_data = (
            self._padded(rows, rng) for rows in (self.rows, self.twins, self.donors)
        )

    def _answered(self, length, rng):
        if self.many:
            return rng.sample(range(length), rng.randint(1, 3))
        return [rng.choice([length - 1, length - 1, length - 2])]

    def _row(self, length, answered, rng):
        tokens = rng.choices(range(VOCAB), k=length)
        tokens[rng.randrange(length)] = rng.choice(MARKED)
        return Row(tokens, {position: rng.randrange(VOCAB) for position in sorted(answered)})

    def _padded(self, rows, rng):
        """Padding is on the left, the right or both, and looks like any other tokens."""
        width = max(len(row.tokens) for row in rows) + rng.choice([0, 0, 1])
        side = rng.choice(["left", "right", "both"])
        tokens = torch.tensor([rng.choices(range(VOCAB), k=width) for _ in rows])
        mask, answers = torch.zeros_like(tokens), torch.full_like(tokens, -100)
        for i, row in enumerate(rows):
            spare = width - len(row.tokens)
            start = {"left": spare, "right": 0, "both": spare // 2}[side]
            tokens[i, start : start + len(row.tokens)] = torch.tensor(row.tokens)
            mask[i, start : start + len(row.tokens)] = 1
            for position, answer in row.answers.items():
                answers[i, start + position] = answer
        if self.many:
            return Data(tokens, answers, mask=mask)
        best = answers.max(1)
        return Data(tokens, best.values, answer_at=best.indices, mask=mask)

    def margins(self, row):
        """How many columns of padding stand before and after one of `rows`."""
        mask = self.data.unpadded[self.rows.index(row)].tolist()
        return mask.index(True), mask[::-1].index(True)

    def at_answers(self, values):
        """From a result's [n, …] or [n, pos, …], one entry for each answer."""
        return values[self.data.answers >= 0]

    def by_answer(self, compute):
        """The same from `compute(row, twin)`, which gives [pos, …] for one input."""
        pairs = zip(self.rows, self.twins, strict=True)
        return torch.cat([compute(row, twin)[sorted(row.answers)] for row, twin in pairs]).double()

    def check(self, ours, theirs, size=None):
        ours, theirs = torch.as_tensor(ours).double(), torch.as_tensor(theirs).double()
        size = max(1, float((theirs if size is None else size).nan_to_num().abs().max()))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=self.tolerance * size, equal_nan=True)
