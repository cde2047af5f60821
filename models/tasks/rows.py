"""Inputs are labelled in groups of one length, which are then joined."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Int
from torch import Tensor

from circuits.data import NO_ANSWER
from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError


@dataclass(frozen=True)
class LengthGroup:
    """Inputs of one length, and where they go. Invalid ones have no `answers`."""

    index: Int[Tensor, " n"]
    tokens: Int[Tensor, "n pos"]
    answers: Int[Tensor, "n ..."] | None

    @property
    def per_position(self) -> bool:
        return self.answers is not None and self.answers.shape[:2] == self.tokens.shape


def from_position(answers: Int[Tensor, "n answered ..."], start: int) -> Int[Tensor, "n pos ..."]:
    """An answer for every position, of which the first `start` have none."""
    unanswered = answers.new_full((len(answers), start, *answers.shape[2:]), NO_ANSWER)
    return torch.cat([unanswered, answers], 1)


def replies(prompts: LengthGroup, vocab: Vocab) -> Iterator[LengthGroup]:
    """Each prompt followed by all of its reply but the last token. `answers` holds the replies."""
    assert prompts.answers is not None
    as_token = prompts.tokens.new_tensor([vocab.token_ids.get(name, -1) for name in vocab.outputs])
    lengths = (prompts.answers != NO_ANSWER).sum(1)
    for length in lengths.unique().tolist():
        rows = lengths == length
        index, prompt = prompts.index[rows], prompts.tokens[rows]
        if length == 0:
            yield LengthGroup(index, prompt, None)
            continue
        reply = prompts.answers[rows, :length]
        if (reply == NO_ANSWER).any():
            raise CircuitsError("NO_ANSWER may end a short reply, but not stand inside one.")
        read = as_token[reply[:, :-1]]
        if (read < 0).any():
            name = vocab.outputs[int(reply[:, :-1][read < 0][0])]
            raise CircuitsError(f"A reply goes on after {name}, so that must be a token too.")
        yield LengthGroup(
            index, torch.cat([prompt, read], 1), from_position(reply, prompt.shape[1] - 1)
        )


def join(
    groups: Sequence[LengthGroup], padding: int
) -> tuple[Int[Tensor, "n pos"], Int[Tensor, "n ..."], Int[Tensor, " n"] | None]:
    """The tokens, the answers, and each input's length if they differ."""
    first = groups[0]
    if len(groups) == 1 and first.answers is not None:
        return first.tokens, first.answers, None
    n, width = sum(len(group.index) for group in groups), max(g.tokens.shape[1] for g in groups)
    tokens, lengths = first.tokens.new_full((n, width), padding), first.tokens.new_zeros(n)
    for group in groups:
        tokens[group.index, : group.tokens.shape[1]] = group.tokens
        lengths[group.index] = group.tokens.shape[1]
    answers = _answers([group for group in groups if group.answers is not None], tokens)
    return tokens, answers, None if (lengths == width).all() else lengths


def _answers(groups: Sequence[LengthGroup], tokens: Int[Tensor, "n pos"]) -> Int[Tensor, "n ..."]:
    given = [group.answers for group in groups if group.answers is not None]
    if not given:
        return torch.full_like(tokens[:, 0], NO_ANSWER)
    per_position = all(group.per_position for group in groups)
    if not per_position and len({answers.shape[1:] for answers in given}) > 1:
        raise CircuitsError("A task answers every word once, or every word at each position.")
    leading = tokens.shape if per_position else (len(tokens), *given[0].shape[1:2])
    joined = given[0].new_full((*leading, *given[0].shape[2:]), NO_ANSWER)
    for group, answers in zip(groups, given, strict=True):
        if per_position:
            joined[group.index, : answers.shape[1]] = answers
        else:
            joined[group.index] = answers
    return joined
