"""Inputs, each beside a corrupt twin: what sweeps and circuit searches compare."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Bool, Float, Shaped
from torch import Tensor

from circuits import metrics, targets
from circuits.data import Data, Inputs
from circuits.data.convert import Array, as_answers
from circuits.data.text import reply_ids
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.references import check_alike
from circuits.result import Result
from circuits.runs import run


class BadPair(CircuitsError):
    """One pair is at fault, so a reader of files can name its line."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(f"Pair {row}: {cause}")
        self.row, self.cause = row, cause


@dataclass(frozen=True, eq=False, repr=False)
class Pairs:
    """Clean inputs, each with a corrupt twin of its length. Make them with `of` or `resampled`.

    `corrupt` carries the clean answers, so its accuracy says how often those survive. `wrong`
    holds the answer that each right one is set against, if there are any.

    >>> Pairs.of(model, task.parse("abababcccc"), task.parse("ababababab"), wrong=["#2"])
    Pairs(1 given inputs, each with a corrupt twin)
    """

    clean: Data
    corrupt: Data
    wrong: Tensor | None = None
    twins: str = "each with a corrupt twin"

    @classmethod
    def of(
        cls,
        model: Model,
        clean: Inputs,
        corrupt: Inputs,
        right: Array | None = None,
        wrong: Array | None = None,
    ) -> "Pairs":
        """From texts, `Data` or tokens. `right` and `wrong` have one token for each input.

        Without `right`, the answers are those of `clean`, or else the model's own.
        """
        adapter = Adapter(model)
        ours, theirs = (_as_inputs(adapter, each) for each in (clean, corrupt))
        if len(ours) != len(theirs):
            raise CircuitsError(f"There are {len(ours):,} clean inputs, but {len(theirs):,} twins.")
        check_alike(ours, theirs, lengths=False)
        if (row := _first(ours.lengths != theirs.lengths)) is not None:
            raise BadPair(
                row,
                f"The clean input has {int(ours.lengths[row])} tokens and the corrupt one "
                f"{int(theirs.lengths[row])}. A pair must have one length.",
            )
        if right is not None:
            ours = replace(ours, answers=_outputs(adapter, right, ours, clean))
        ours = _answered(adapter, ours)
        tokens = ours.tokens.masked_scatter(ours.unpadded, theirs.tokens[theirs.unpadded])
        if (row := _first((tokens == ours.tokens).all(1))) is not None:
            raise BadPair(row, "The clean and the corrupt input are identical.")
        rivals = None if wrong is None else _rivals(adapter, wrong, ours, clean)
        return cls(ours, _with_tokens(ours, tokens), rivals)

    @classmethod
    def resampled(cls, model: Model, inputs: Inputs, seed: int = 0) -> "Pairs":
        """Each input with a random other one of its length. Those that have none are left out."""
        adapter = Adapter(model)
        data = _answered(adapter, _as_inputs(adapter, inputs))
        rows = [row[real] for row, real in zip(data.tokens, data.unpadded, strict=True)]
        by_length: dict[int, dict[tuple[int, ...], None]] = {}
        for row in rows:
            by_length.setdefault(len(row), {})[tuple(row.tolist())] = None
        generator = torch.Generator().manual_seed(seed)
        following: dict[tuple[int, ...], tuple[int, ...]] = {}
        for group in map(list, by_length.values()):
            ring = [group[i] for i in torch.randperm(len(group), generator=generator).tolist()]
            following |= dict(zip(ring, ring[1:] + ring[:1], strict=True))
        others = torch.tensor([token for row in rows for token in following[tuple(row.tolist())]])
        tokens = data.tokens.masked_scatter(data.unpadded, others)
        if not (paired := (tokens != data.tokens).any(1)).any():
            raise CircuitsError("No two different inputs have one length, so none can be paired.")
        if not paired.all():
            data, tokens = data.where(paired, "that have another of their length"), tokens[paired]
        return cls(data, _with_tokens(data, tokens), None, "each against another of its length")

    def __len__(self) -> int:
        return len(self.clean)

    def __getitem__(self, rows: Array) -> "Pairs":
        clean, index = self.clean[rows], torch.arange(len(self))[rows].reshape(-1)
        wrong = None if self.wrong is None else self.wrong[index]
        return replace(self, clean=clean, corrupt=self.corrupt[rows], wrong=wrong)

    def split(self, share: float = 0.2, seed: int = 0) -> tuple["Pairs", "Pairs"]:
        """Pairs to search on, and about this share to judge on. No clean input is on both sides."""
        tokens = self.clean.tokens.masked_fill(~self.clean.unpadded, -1)
        distinct, ids = tokens.unique(dim=0, return_inverse=True)
        if not 0 < share < 1:
            raise CircuitsError(f"The share to hold out lies between 0 and 1, not {share!r}.")
        if len(distinct) < 2:
            raise CircuitsError(
                "A circuit is judged on inputs that the search never saw, so it takes at least "
                "two different clean inputs."
            )
        count = min(len(distinct) - 1, max(1, round(share * len(distinct))))
        ranks = torch.randperm(len(distinct), generator=torch.Generator().manual_seed(seed))
        held = ranks[ids] < count
        return self.where(~held, "for the search"), self.where(held, "held out")

    def where(self, test: Any, name: str = "selected") -> "Pairs":
        """The pairs whose clean text passes `test`, or whose entry in a boolean mask is true."""
        keep = [bool(test(text)) for text in self.clean.texts()] if callable(test) else test
        clean, corrupt = self.clean.where(keep, name), self.corrupt.where(keep, name)
        wrong = None if self.wrong is None else self.wrong[torch.as_tensor(keep)]
        return replace(self, clean=clean, corrupt=corrupt, wrong=wrong)

    @property
    def differing(self) -> Bool[Tensor, "n pos"]:
        """Where the two inputs differ. It serves as `at=`."""
        return self.clean.tokens != self.corrupt.tokens

    def score(self, out: Result) -> Float[Tensor, " n *pos"]:
        """The right answer's logit less the wrong one's; or, with none, less the best other's."""
        if self.wrong is None:
            lead = metrics.margin(out, per_position=True)
            return lead.masked_fill(~out.data.answered, torch.nan)
        return metrics.logit_difference(out, self.clean.truth, self.wrong)

    @property
    def score_name(self) -> str:
        return "margin" if self.wrong is None else "logit difference"

    @property
    def method(self) -> dict[str, Any]:
        """How these pairs were obtained. Results carry it."""
        return self.clean.method | {"pairs": self.twins}

    def describe(self) -> str:
        return f"{self.clean.describe()}, {self.twins}"

    def __repr__(self) -> str:
        return f"Pairs({self.describe()})"


def require_pairs(pairs: object) -> Pairs:
    if not isinstance(pairs, Pairs):
        raise CircuitsError(
            f"Expected Pairs, not {type(pairs).__name__}. Use Pairs.of(model, clean, corrupt), or "
            "Pairs.resampled(model, data)."
        )
    return pairs


def _texts(inputs: object) -> list[str] | None:
    listed = [inputs] if isinstance(inputs, str) else inputs
    is_text = isinstance(listed, Sequence) and any(isinstance(each, str) for each in listed)
    return list(listed) if is_text else None  # type: ignore[call-overload]


def _as_inputs(adapter: Adapter, inputs: Inputs) -> Data:
    if adapter.real_inputs:
        raise CircuitsError("Pairs hold tokens, and this model reads real numbers.")
    if (texts := _texts(inputs)) is not None:
        inputs = Data.from_text(adapter.model, texts)
    return adapter.prepare(inputs).to("cpu").clone()


def _answered(adapter: Adapter, data: Data) -> Data:
    if data.answers is None:
        own = run(adapter.model, data).predicted
        return replace(data, answers=own, subset=(*data.subset, "answers are the model's own"))
    if data.real_valued:
        raise CircuitsError("Pairs are compared by KL, which real-valued answers do not have.")
    data.target.check(data.truth, adapter.n_outputs)
    if (row := _first(~data.answer_positions.any(1) | ~_any(data.answered))) is not None:
        raise BadPair(row, "It has no answer.")
    return data


def _outputs(adapter: Adapter, given: Any, data: Data, inputs: Inputs) -> Shaped[Tensor, "n ..."]:
    """Ids for answers that are given as ids, names or, after texts, texts."""
    given = [given] * len(data) if isinstance(given, str | int) else given
    if (prompts := _texts(inputs)) is not None and (texts := _texts(given)) is not None:
        if len(texts) != len(prompts):
            raise CircuitsError(f"Give one answer for each of the {len(prompts)} pairs.")
        tokenizer = getattr(adapter.model, "tokenizer", None)
        replies = [reply_ids(tokenizer, *each) for each in zip(prompts, texts, strict=True)]
        for row, reply in enumerate(replies):
            if len(reply) > 1:
                raise BadPair(row, several_tokens(texts[row], len(reply)))
        given = [reply[0] for reply in replies]
    return as_answers(given, data.unpadded, data.vocab).cpu()


def several_tokens(answer: object, count: int) -> str:
    return f"The answer {answer!r:.40} is {count} tokens, and a logit difference needs one."


def _rivals(adapter: Adapter, wrong: Array, data: Data, inputs: Inputs) -> Shaped[Tensor, "n ..."]:
    ids = _outputs(adapter, wrong, data, inputs)
    if data.target != targets.CLASS or ids.shape != data.truth.shape:
        raise CircuitsError("Wrong answers are single outputs, one for each single right answer.")
    targets.CLASS.check(ids, adapter.n_outputs)
    if (row := _first(_any(data.answered & (ids < 0)))) is not None:
        raise BadPair(row, "It has a right answer but no wrong one.")
    if (row := _first(_any(data.answered & (ids == data.truth)))) is not None:
        raise BadPair(row, "The right and the wrong answer are the same token.")
    return ids


def _with_tokens(data: Data, tokens: Tensor) -> Data:
    return replace(data, tokens=tokens, subset=(*data.subset, "corrupt"))


def _any(marks: Bool[Tensor, " n *pos"]) -> Bool[Tensor, " n"]:
    return marks.reshape(len(marks), -1).any(1)


def _first(marks: Bool[Tensor, " n"]) -> int | None:
    return int(marks.byte().argmax()) if marks.any() else None
