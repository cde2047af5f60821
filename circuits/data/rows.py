"""The tensors of `Data`: where each input lies, and where it is answered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import torch
from jaxtyping import Bool, Int, Shaped
from torch import Tensor

from circuits import targets
from circuits.data.convert import Array, as_answers, as_integers, as_mask, as_tensor, as_tokens
from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from circuits.targets import Target

Index = slice | Int[Tensor, " batch"]
"""Some rows, in order."""

Same = TypeVar("Same", bound="Rows")
_TENSORS = ("tokens", "answers", "answer_at", "mask")


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Rows:
    tokens: Tensor
    answers: Tensor | None
    vocab: Vocab | None
    answer_at: Tensor | None
    distribution: str
    seed: int | None
    subset: tuple[str, ...]
    mask: Tensor | None
    target: Target

    def __init__(
        self,
        tokens: Array,
        answers: Array | None = None,
        vocab: Vocab | None = None,
        answer_at: Array | None = None,
        distribution: str = "given",
        seed: int | None = None,
        subset: tuple[str, ...] = (),
        *,
        lengths: Array | None = None,
        mask: Array | None = None,
        target: Target | None = None,
    ) -> None:
        if not isinstance(vocab, Vocab | None):
            raise CircuitsError(
                f"vocab is a circuits.Vocab, not a {type(vocab).__name__}. From names in order of "
                "id, make one with Vocab.of(names, special=())."
            )
        tokens, own_lengths = as_tokens(tokens)
        mask = _mask(tokens, mask, lengths, own_lengths)
        vars(self).update(
            tokens=tokens,
            vocab=vocab,
            answer_at=None if answer_at is None else _answer_at(answer_at, tokens, mask),
            distribution=distribution,
            seed=seed,
            subset=subset,
            mask=mask,
        )
        if answers is not None:
            answers = as_answers(answers, self.unpadded, vocab).to(tokens.device)
        vars(self).update(answers=answers, target=_target(answers, target))
        if self.per_position and self.padded:
            blanked = self.truth.clone()
            blanked[~self.unpadded] = self.target.blank
            vars(self).update(answers=blanked)

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self: Same, rows: Array) -> Same:
        if isinstance(rows, slice):
            chosen = self._map(lambda t: t[rows])
        else:
            index = torch.atleast_1d(as_tensor(rows, "Rows")).to(self.tokens.device)
            subset = self.subset if "chosen rows" in self.subset else (*self.subset, "chosen rows")
            chosen = self._map(lambda t: t[index if len(index) else slice(0)], subset=subset)
        if not len(chosen):
            raise CircuitsError(f"There are no inputs: the rows {rows} of {len(self):,} are none.")
        return chosen

    def split(self: Same, size: int) -> list[Same]:
        """Consecutive parts, as views."""
        names = [name for name in _TENSORS if getattr(self, name) is not None]
        columns = zip(*(getattr(self, name).split(size) for name in names), strict=True)
        return [self._with(**dict(zip(names, tensors, strict=True))) for tensors in columns]

    def batch(self: Same, rows: Index, device: torch.device) -> Same:
        """Rows that remember their place, so that a condition for each row still fits them."""
        return self._map(lambda t: t[rows].to(device), _place=(rows, len(self)))

    @property
    def place(self) -> tuple[Index, int]:
        """Which rows of a run these are, and how many the run has."""
        return vars(self).get("_place", (slice(None), len(self)))

    def to(self: Same, device: torch.device | str) -> Same:
        return self._map(lambda t: t.to(device))

    def clone(self: Same) -> Same:
        return self._map(Tensor.clone)

    def _map(self: Same, change: Callable[[Tensor], Tensor], **changes: Any) -> Same:
        for name in _TENSORS:
            if (tensor := getattr(self, name)) is not None:
                changes[name] = change(tensor)
        return self._with(**changes)

    def _with(self: Same, **changes: Any) -> Same:
        """Rows of checked data are not checked again, which would take longer than a run."""
        new = object.__new__(type(self))
        vars(new).update({name: vars(self)[name] for name in _FIELDS}, **changes)
        return new

    @property
    def _columns(self) -> Int[Tensor, "1 pos"]:
        return torch.arange(self.tokens.shape[1], device=self.tokens.device)[None]

    @property
    def unpadded(self) -> Bool[Tensor, "n pos"]:
        """Where the inputs' own tokens stand."""
        if self.mask is not None:
            return self.mask
        if self.answer_at is not None:
            return self._columns <= self.answer_at[:, None]
        return self.tokens.new_ones((), dtype=torch.bool).expand(self.tokens.shape)

    @property
    def padded(self) -> bool:
        return (self.mask is not None or self.answer_at is not None) and not self.unpadded.all()

    @property
    def first(self) -> Int[Tensor, " n"]:
        """The column of each input's first token."""
        if self.mask is None:
            return self.tokens.new_zeros(len(self), dtype=torch.long)
        return self.mask.byte().argmax(1)

    @property
    def last(self) -> Int[Tensor, " n"]:
        """The column of each input's last token."""
        if self.mask is not None:
            return self.first + self.mask.sum(1) - 1
        if self.answer_at is not None:
            return self.answer_at
        return self.tokens.new_full((len(self),), self.tokens.shape[1] - 1, dtype=torch.long)

    @property
    def lengths(self) -> Int[Tensor, " n"]:
        return self.last - self.first + 1

    @property
    def longest(self) -> int:
        """The length of the longest input."""
        return int(self.lengths.max()) if self.padded else self.tokens.shape[1]

    @property
    def positions(self) -> Int[Tensor, "#n pos"]:
        """Each column's position in its own input; negative in padding on the left."""
        return self._columns if self.mask is None else self._columns - self.first[:, None]

    @property
    def per_position(self) -> bool:
        """Whether there is room for an answer at every position, and not one for each input."""
        if self.answers is None or self.answers.ndim == 1:
            return False
        return self.answers.shape[1] == self.tokens.shape[1]

    @property
    def real_valued(self) -> bool:
        return self.target == targets.NUMBER

    @property
    def plain(self) -> bool:
        """Whether there is no padding, and each input is answered at the last column alone."""
        at_end = self.answer_at is None or bool((self.answer_at == self.last).all())
        return at_end and not self.per_position and not self.padded

    @property
    def truth(self) -> Shaped[Tensor, "n ..."]:
        """The answers, for calls that cannot do without them."""
        if self.answers is None:
            raise CircuitsError(
                "These inputs have no answers. Use Data(tokens, answers), or a task's sample."
            )
        one_set_each = self.answers.ndim == 3 and not self.per_position
        return self.answers[:, 0] if one_set_each else self.answers

    @property
    def answered(self) -> Bool[Tensor, " n *pos"]:
        return self.target.answered(self.truth)

    @property
    def scored(self) -> Bool[Tensor, " n *pos"]:
        """Which of a run's logits count: the answered ones, or all if there are no answers."""
        if self.answers is None:
            return self.tokens.new_ones(len(self), dtype=torch.bool)
        return self.answered

    @property
    def answer_column(self) -> Int[Tensor, " n"]:
        """Where each input's one answer is read."""
        return self.last if self.answer_at is None else self.answer_at

    @property
    def answer_positions(self) -> Bool[Tensor, "n pos"]:
        """Where answers are read, whether each input has one or many."""
        return self.answered if self.per_position else self._columns == self.answer_column[:, None]


_FIELDS = tuple(field.name for field in fields(Rows))


def _mask(
    tokens: Tensor, mask: Array | None, lengths: Array | None, own: Tensor | None
) -> Bool[Tensor, "n pos"] | None:
    if sum(each is not None for each in (mask, lengths, own)) > 1:
        raise CircuitsError("Give just one of: lengths, a mask, or rows of different lengths.")
    if mask is not None:
        return as_mask(mask, tokens.shape).to(tokens.device)
    if lengths is None and own is None:
        return None
    lengths = _each_row(own if lengths is None else lengths, tokens, "lengths", "length", 1)
    return torch.arange(tokens.shape[1], device=tokens.device) < lengths[:, None]


def _answer_at(values: Array, tokens: Tensor, mask: Tensor | None) -> Int[Tensor, " n"]:
    columns = _each_row(values, tokens, "answer_at", "position", 0)
    if mask is not None and not (real := mask.gather(1, columns[:, None])).all():
        raise CircuitsError(f"Input {int(real.byte().argmin())} is answered in its padding.")
    return columns


def _each_row(values: Array, tokens: Tensor, name: str, what: str, low: int) -> Int[Tensor, " n"]:
    found, high = as_integers(values, name).to(tokens.device), tokens.shape[1] - 1 + low
    shapes: Sequence[tuple[int, ...]] = (), (len(tokens),)
    if found.shape not in shapes or found.min() < low or found.max() > high:
        raise CircuitsError(f"{name} needs one {what} in {low}..{high} per input.")
    return found.expand(len(tokens))


def _target(answers: Tensor | None, given: Target | None) -> Target:
    """The form of the answers decides, except that sets can be judged in several ways."""
    if answers is None:
        return given or targets.CLASS
    for_sets = isinstance(given, targets.SetTarget)
    if answers.ndim == 3:
        return given if given and for_sets else targets.POSITIVE_SET
    if for_sets:
        raise CircuitsError(
            "This target judges sets. Give each answer as a Python set, or as a tensor of "
            "shape [n, 1 or pos, output]."
        )
    return targets.NUMBER if answers.is_floating_point() else targets.CLASS
