"""Inputs with their answers, their vocabulary and a record of where they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import torch
from jaxtyping import Bool, Int, Real
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.vocab import Names, Vocab

NO_ANSWER = -100
_TENSORS = ("tokens", "answers", "answer_at")


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """`tokens` is [n, pos]. `answers` holds output ids: [n], or [n, pos] for an answer at every
    position (`NO_ANSWER` where there is none).

    For models of real numbers both are floats, and NaN stands for no answer.

    An answer is read at the last position, or at `answer_at[row]`; what follows is padding.
    """

    tokens: Tensor
    answers: Tensor | None = None
    vocab: Vocab | None = None
    answer_at: Tensor | None = None
    distribution: str = "given"
    seed: int | None = None
    subset: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        shape = tuple(self.tokens.shape)
        if len(shape) != 2 or self.tokens.dtype == torch.bool:
            raise CircuitsError(
                f"Tokens must be ids or numbers of shape [n, pos], not {self.tokens.dtype} "
                f"of shape {list(shape)}. For one input, use tokens[None]."
            )
        if 0 in shape:
            raise CircuitsError(f"There are no inputs: the tokens have shape {list(shape)}.")
        if not self.tokens.is_floating_point():
            object.__setattr__(self, "tokens", self.tokens.long())
        elif not self.tokens.isfinite().all():
            row = int((~self.tokens.isfinite()).any(1).nonzero()[0])
            raise CircuitsError(f"Input {row} holds NaN or infinite values.")
        if self.answers is not None and tuple(self.answers.shape) not in (shape[:1], shape):
            raise CircuitsError(
                f"Answers of shape {list(self.answers.shape)} do not fit tokens of {list(shape)}."
            )
        if self.real_valued and not self.per_position:
            raise CircuitsError(
                "Answers of shape [n] are output ids, so must be integers. Real-valued answers "
                "have shape [n, pos], with NaN where there is none."
            )
        at = self.answer_at
        if at is not None and (at.shape != shape[:1] or at.min() < 0 or at.max() >= shape[1]):
            raise CircuitsError(f"answer_at needs one position in 0..{shape[1] - 1} per input.")

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: int | slice | Sequence[int] | Tensor) -> "Data":
        index = [rows] if isinstance(rows, int) else rows
        whole = isinstance(rows, slice) or "chosen rows" in self.subset
        return self._map(lambda t: t[index], subset=self.subset + ("chosen rows",) * (not whole))

    def __repr__(self) -> str:
        return f"Data({self.describe()}; {self.tokens.shape[1]} positions)"

    def split(self, size: int) -> list["Data"]:
        """Consecutive parts, as views. They are not checked again, which would take longer."""
        names = [name for name in _TENSORS if getattr(self, name) is not None]
        parts = []
        for tensors in zip(*(getattr(self, name).split(size) for name in names), strict=True):
            parts.append(object.__new__(Data))
            vars(parts[-1]).update(vars(self), **dict(zip(names, tensors, strict=True)))
        return parts

    def to(self, device: torch.device | str) -> "Data":
        return self._map(lambda t: t.to(device))

    def clone(self) -> "Data":
        return self._map(Tensor.clone)

    def _map(self, change: Callable[[Tensor], Tensor], **fields: Any) -> "Data":
        for name in _TENSORS:
            if (tensor := getattr(self, name)) is not None:
                fields[name] = change(tensor)
        return replace(self, **fields)

    @property
    def names(self) -> Vocab:
        """The vocabulary, for calls that cannot do without one."""
        if self.vocab is None:
            raise CircuitsError(
                "Bare tokens have no names. Use Data(tokens, vocab=...), or a task's sample."
            )
        return self.vocab

    @property
    def truth(self) -> Real[Tensor, " n *pos"]:
        """The answers, for calls that cannot do without them."""
        if self.answers is None:
            raise CircuitsError(
                "These inputs have no answers. Use Data(tokens, answers), or a task's sample."
            )
        return self.answers

    @property
    def per_position(self) -> bool:
        return self.answers is not None and self.answers.ndim == 2

    @property
    def real_valued(self) -> bool:
        return self.answers is not None and self.answers.is_floating_point()

    @property
    def answered(self) -> Bool[Tensor, " n *pos"]:
        return ~self.truth.isnan() if self.real_valued else self.truth != NO_ANSWER

    @property
    def last(self) -> Int[Tensor, " n"]:
        """Each input's last position before any padding."""
        if self.answer_at is not None:
            return self.answer_at
        return self.tokens.new_full((len(self),), self.tokens.shape[1] - 1, dtype=torch.long)

    @property
    def unpadded(self) -> Bool[Tensor, "n pos"]:
        return torch.arange(self.tokens.shape[1], device=self.tokens.device) <= self.last[:, None]

    def holds(self, *names: Names) -> Bool[Tensor, "n pos"]:
        """Where any of these tokens stands."""
        ids = self.names.ids([name for part in names for name in self.names.split(part)])
        if not ids:
            raise CircuitsError("Name at least one symbol.")
        low, high = (int(end) for end in torch.aminmax(self.tokens))
        if low < 0 or high >= len(self.names.tokens):
            raise CircuitsError(f"Token id {low if low < 0 else high} is outside the vocabulary.")
        wanted = self.tokens.new_zeros(len(self.names.tokens), dtype=torch.bool)
        wanted[ids] = True
        found = wanted.take(self.tokens)  # Several times quicker than isin.
        return found if self.answer_at is None else found & self.unpadded

    def texts(self) -> list[str]:
        rows = zip(self.tokens.tolist(), self.last.tolist(), strict=True)
        return [self.names.text(row[: last + 1]) for row, last in rows]

    def containing(self, *symbols: Names, every: bool = False) -> "Data":
        """Inputs with at least one of the symbols, or with `every` one of them."""
        if not every:
            return self._keep(self.holds(*symbols).any(1), "containing", symbols)
        each = [self.holds(name).any(1) for part in symbols for name in self.names.split(part)]
        return self._keep(torch.stack(each).all(0), "containing all of", symbols)

    def without(self, *symbols: Names) -> "Data":
        """Inputs with none of the symbols."""
        return self._keep(~self.holds(*symbols).any(1), "without", symbols)

    def only(self, *symbols: Names) -> "Data":
        """Inputs written in these symbols alone."""
        others = self.holds(self.names.symbols) & ~self.holds(*symbols)
        return self._keep(~others.any(1), "only", symbols)

    def with_answer(self, *answers: str | int) -> "Data":
        """Inputs whose answer is one of these, by name (`"#7"`) or by value (`7`)."""
        ids = self.truth.new_tensor([self.names.output_id(answer) for answer in answers])
        keep = torch.isin(self.truth, ids).reshape(len(self), -1).any(1)
        return self._keep(keep, "with answer " + " ".join(map(str, answers)))

    def where(self, test: Callable[[str], object] | Tensor, name: str = "selected") -> "Data":
        """Inputs whose text passes `test`, or whose entry in a boolean mask is true."""
        keep = (
            test
            if isinstance(test, Tensor)
            else torch.tensor([*map(bool, map(test, self.texts()))])
        )
        if keep.dtype != torch.bool or keep.shape != (len(self),):
            raise CircuitsError(
                f"A mask over these inputs must be boolean, of shape [{len(self)}]."
            )
        return self._keep(keep, name)

    def _keep(self, keep: Bool[Tensor, " n"], how: str, symbols: Sequence[Names] = ()) -> "Data":
        how = " ".join([how, *(name for part in symbols for name in self.names.split(part))])
        if not keep.any():
            raise CircuitsError(
                f"The subset '{how}' of {self.describe()} is empty. "
                "Sample more inputs, or sample from fewer symbols."
            )
        rows = keep.nonzero()[:, 0]
        return self._map(lambda t: t.index_select(0, rows.to(t.device)), subset=(*self.subset, how))

    def describe(self) -> str:
        seed = [] if self.seed is None else [f"seed {self.seed}"]
        return ", ".join([f"{len(self):,} {self.distribution} inputs", *seed, *self.subset])

    @property
    def method(self) -> dict[str, Any]:
        """How these inputs were obtained. Results carry it."""
        drawn = "given" if self.seed is None else "sampled"
        return {
            "kind": "exhaustive" if self.distribution == "enumerated" else drawn,
            "distribution": self.distribution,
            "n": len(self),
            "seed": self.seed,
            "subset": list(self.subset),
        }


Inputs = Data | Tensor


def as_data(inputs: object) -> Data:
    if isinstance(inputs, Data):
        return inputs
    if isinstance(inputs, Tensor):
        return Data(inputs)
    raise CircuitsError(
        f"Inputs must be Data or a tensor of token ids, not {type(inputs).__name__}. "
        "For text, use task.parse(...)."
    )


@runtime_checkable
class Task(Protocol):
    """What an analysis needs in order to make inputs of its own."""

    @property
    def vocab(self) -> Vocab: ...

    def sample(
        self, n: int, seed: int = 0, distribution: str | None = None, symbols: Names | None = None
    ) -> Data:
        """Random inputs, written in `symbols` alone if they are given."""

    def label(self, tokens: Int[Tensor, "n pos"]) -> Data:
        """Whole inputs, with their answers."""
