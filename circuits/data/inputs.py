"""`Data`: inputs that have names, subsets and a method."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from circuits import targets
from circuits.data.convert import Array, as_integer, as_tensor
from circuits.data.rows import Rows
from circuits.data.text import tokenise
from circuits.data.vocab import Names, Vocab
from circuits.errors import CircuitsError


class Data(Rows):
    """Inputs, their answers, and a record of where they came from.

    `tokens` is [n, pos], as a tensor, an array or lists, which may differ in length. For padded
    rows give their `lengths` (padding on the right) or an attention `mask` (on either side).
    Without those, a tokenizer's padding is recognised, and an input ends at `answer_at` (on an
    encoder, only if padding follows).

    `answers` has one entry for each input, read at `answer_at` or else at its last token; or it
    is [n, pos], with an entry for each position. An entry is an output's id or name, a Python set
    of them, or a float. `NO_ANSWER`, None or NaN stands where nothing is scored. `target` says
    how sets are judged: see `circuits.targets`.

    >>> Data([[1, 7, 9, 4], [1, 8]], answers=[7, 8]).lengths.tolist()
    [4, 2]
    """

    @classmethod
    def from_text(
        cls,
        model: Any,
        prompts: str | Iterable[str],
        answers: Any = None,
        prepend_bos: bool | None = None,
    ) -> "Data":
        """Tokenise prompts as a file's are, with names from the model's tokenizer.

        An answer is a text such as `" Mary"`, a set of one-token texts of which any is right, or
        None. An answer of several tokens is scored token by token, each after the true one before.
        """
        return Data(**tokenise(model, prompts, answers, prepend_bos))

    @classmethod
    def concat(cls, parts: Sequence["Data"]) -> "Data":
        """The inputs of all the parts in order, padded on the right to one width.

        Bare tokens of different widths need their `lengths`, since they may hold padding already.
        """
        if not parts:
            raise CircuitsError("There are no inputs to join.")
        first, width = parts[0], max(part.tokens.shape[1] for part in parts)
        if len({(p.answers is None, p.per_position, p.target) for p in parts}) > 1 or any(
            part.vocab != first.vocab for part in parts
        ):
            raise CircuitsError("Inputs can be joined only if their names and answers are alike.")
        # Without a mask, where each input ends is still for the model to recognise.
        masked = any(part.mask is not None or part.tokens.shape[1] < width for part in parts)
        if masked and first.vocab is None and any(part.mask is None for part in parts):
            raise CircuitsError(
                "Joining these bare tokens would take any padding in them for input. Give each "
                "part its lengths= or mask=, or use Data.from_text."
            )

        def joined(tensors: Sequence[Tensor], fill: float) -> Tensor:
            shape = [max(sizes) for sizes in zip(*(t.shape[1:] for t in tensors), strict=True)]
            whole = tensors[0].new_zeros(sum(map(len, tensors)), *shape)
            for rows, tensor in zip(whole.split([*map(len, tensors)]), tensors, strict=True):
                rows[tuple(map(slice, tensor.shape))] = tensor
                if shape:
                    rows[:, tensor.shape[1] :] = fill
            return whole

        answers = [part.answers for part in parts if part.answers is not None]
        early = any(p.answer_at is not None and (p.mask is not None or not masked) for p in parts)
        return cls(
            joined([part.tokens for part in parts], 0),
            joined(answers, first.target.blank) if answers else None,
            first.vocab,
            torch.cat([part.answer_column for part in parts]) if early else None,
            mask=joined([part.unpadded for part in parts], 0) if masked else None,
            target=first.target,
        )

    def __repr__(self) -> str:
        return f"Data({self.describe()}; {self.tokens.shape[1]} positions)"

    def require_vocab(self) -> Vocab:
        """The vocabulary, for calls that cannot do without one."""
        if self.vocab is None:
            raise CircuitsError(
                "Bare tokens have no names. Use Data(tokens, vocab=...), Data.from_text(...), "
                "or a task's sample."
            )
        return self.vocab

    names = property(require_vocab, doc="The same as `require_vocab()`.")

    def holds(self, *names: Names) -> Bool[Tensor, "n pos"]:
        """Where any of these tokens stands."""
        vocab, padded = self.require_vocab(), self.padded
        if not (ids := vocab.ids(names)):
            raise CircuitsError("Name at least one symbol.")
        tokens = self.tokens * self.unpadded if padded else self.tokens
        low, high = (int(end) for end in torch.aminmax(tokens))
        if low < 0 or high >= len(vocab.tokens):
            raise CircuitsError(f"Token id {low if low < 0 else high} is outside the vocabulary.")
        wanted = tokens.new_zeros(len(vocab.tokens), dtype=torch.bool)
        wanted[ids] = True
        found = wanted.take(tokens)  # Several times quicker than isin.
        return found & self.unpadded if padded else found

    def texts(self) -> list[str]:
        """Each input as it would be typed."""
        vocab = self.require_vocab()
        rows = zip(self.tokens.tolist(), self.first.tolist(), self.last.tolist(), strict=True)
        return [vocab.text(row[first : last + 1]) for row, first, last in rows]

    def containing(self, *symbols: Names, every: bool = False) -> "Data":
        """Inputs with at least one of the symbols, or with `every` one of them."""
        keep = self.holds(*symbols).any(1)
        for name in self.require_vocab().split(symbols) if every else ():
            keep &= self.holds(name).any(1)
        return self._keep(keep, "containing all of" if every else "containing", symbols)

    def without(self, *symbols: Names) -> "Data":
        """Inputs with none of the symbols."""
        return self._keep(~self.holds(*symbols).any(1), "without", symbols)

    def only(self, *symbols: Names) -> "Data":
        """Inputs written in these symbols alone."""
        others = self.holds(self.require_vocab().symbols) & ~self.holds(*symbols)
        return self._keep(~others.any(1), "only", symbols)

    def with_answer(self, *answers: object) -> "Data":
        """Inputs with one of these among their answers, by name (`"#7"`) or by value (`7`)."""
        given: list[Any] = [
            each if as_integer(each) is None else as_integer(each) for each in answers
        ]
        ids = [self.require_vocab().output_id(answer) for answer in given]
        if isinstance(self.target, targets.SetTarget):
            found = self.truth[..., ids] > 0
        else:
            found = torch.isin(self.truth, self.truth.new_tensor(ids))
        keep = found.reshape(len(self), -1).any(1)
        return self._keep(keep, "with answer " + " ".join(map(str, given)))

    def where(self, test: Callable[[str], object] | Array, name: str = "selected") -> "Data":
        """Inputs whose text passes `test`, or whose entry in a boolean mask is true."""
        passed = [bool(test(text)) for text in self.texts()] if callable(test) else test
        keep = as_tensor(passed, "A mask")
        if keep.dtype != torch.bool or keep.shape != (len(self),):
            raise CircuitsError(
                f"A mask over these inputs must be boolean, of shape [{len(self)}]."
            )
        return self._keep(keep, name)

    def _keep(self, keep: Bool[Tensor, " n"], how: str, symbols: Sequence[Names] = ()) -> "Data":
        if symbols:
            how = " ".join([how, *self.require_vocab().split(symbols)])
        if not keep.any():
            raise CircuitsError(
                f"The subset '{how}' of {self.describe()} is empty. "
                "Sample more inputs, or sample from fewer symbols."
            )
        rows = keep.nonzero()[:, 0].to(self.tokens.device)
        return self._map(lambda t: t.index_select(0, rows), subset=(*self.subset, how))

    def describe(self) -> str:
        """How many inputs these are, and how they were obtained."""
        seed = [] if self.seed is None else [f"seed {self.seed}"]
        return ", ".join([f"{len(self):,} {self.distribution} inputs", *seed, *self.subset])

    @property
    def method(self) -> dict[str, Any]:
        """How these inputs were obtained. Results carry it."""
        drawn = "given" if self.seed is None else "sampled"
        method = {
            "kind": "exhaustive" if self.distribution == "enumerated" else drawn,
            "distribution": self.distribution,
            "n": len(self),
            "seed": self.seed,
            "subset": list(self.subset),
        }
        if isinstance(self.target, targets.SetTarget):
            method["an answer is"] = repr(self.target)
        return method


Inputs = Data | Tensor | np.ndarray | Sequence[Any]
"""`Data`, or bare tokens."""


def as_data(inputs: object) -> Data:
    """`Data` as it is, or bare tokens as `Data`.

    >>> as_data([[1, 2, 3]]).tokens.shape
    torch.Size([1, 3])
    """
    if isinstance(inputs, Data):
        return inputs
    if isinstance(inputs, Tensor | np.ndarray | Sequence):
        return Data(inputs)
    raise CircuitsError(
        f"Inputs must be Data or token ids, not {type(inputs).__name__}. "
        "For a task, use its sample(...)."
    )
