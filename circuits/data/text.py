"""Data from prompts and answers, through a model's tokenizer."""

import inspect
import weakref
from collections import Counter
from collections.abc import Sequence, Set
from typing import Any

from circuits import targets
from circuits.data.convert import as_integer
from circuits.data.inputs import Data
from circuits.errors import CircuitsError
from circuits.vocab import Vocab

# Naming 50,000 tokens takes most of a second, so it is done once for each tokenizer.
_NAMED: weakref.WeakKeyDictionary[Any, dict[tuple[int, int], Vocab]] = weakref.WeakKeyDictionary()


def from_text(
    model: Any, prompts: str | Sequence[str], answers: Any, prepend_bos: bool | None
) -> Data:
    tokenizer = getattr(model, "tokenizer", None)
    if tokenizer is None:
        raise CircuitsError("This model has no tokenizer. Use Data(tokens), or task.parse(...).")
    if isinstance(prompts, str):
        prompts, answers = [prompts], [answers] if isinstance(answers, str | Set) else answers
    if strays := [prompt for prompt in prompts if not isinstance(prompt, str)]:
        raise CircuitsError(f"A prompt is a text, not {strays[0]!r}.")
    if isinstance(answers, str | Set) or (answers is not None and len(answers) != len(prompts)):
        raise CircuitsError(f"Give a list with one answer for each of the {len(prompts)} prompts.")

    rows = [encode(model, prompt, prepend_bos) for prompt in prompts]
    vocab, blank = vocab_of(tokenizer, model.cfg.d_vocab), tokenizer.mask_token_id
    lengths = [len(row) for row in rows]
    # A masked language model answers at its first [MASK].
    at = [row.index(blank) if blank in row else len(row) - 1 for row in rows]
    answer_at = None if at == [n - 1 for n in lengths] else at
    if answers is None:
        return _data(rows, None, vocab, answer_at)

    replies = [reply_ids(tokenizer, *pair) for pair in zip(prompts, answers, strict=True)]
    sets = any(isinstance(reply[0], Set) for reply in replies)
    target = targets.ANY_OF if sets else None
    if max(map(len, replies)) == 1:
        return _data(rows, [reply[0] for reply in replies], vocab, answer_at, target)
    if answer_at is not None:
        raise CircuitsError("An answer at a mask must be one token, and some are several.")
    tokens = [row + reply[:-1] for row, reply in zip(rows, replies, strict=True)]
    labels = [[None] * (n - 1) + reply for n, reply in zip(lengths, replies, strict=True)]
    return _data(tokens, labels, vocab, None, target)


def _data(
    rows: list[list[int]],
    answers: list[Any] | None,
    vocab: Vocab,
    answer_at: list[int] | None,
    target: targets.Target | None = None,
) -> Data:
    """The lengths are always given, so that a real final EOS is never taken for padding."""
    width = max(map(len, rows), default=0)
    padded = [row + [0] * (width - len(row)) for row in rows]
    return Data(padded, answers, vocab, answer_at, lengths=[*map(len, rows)], target=target)


def encode(model: Any, text: str, prepend_bos: bool | None = None) -> list[int]:
    """The ids that the model gives a text, however long."""
    options = {} if prepend_bos is None else {"prepend_bos": prepend_bos}
    if options and "prepend_bos" not in inspect.signature(model.to_tokens).parameters:
        raise CircuitsError("This model's tokenizer adds its own tokens. Leave prepend_bos out.")
    tokens = model.to_tokens(text, truncate=False, **options)
    return (tokens[0] if isinstance(tokens, tuple) else tokens)[0].tolist()


def reply_ids(tokenizer: Any, prompt: str, answer: object) -> list[Any]:
    """The answer's tokens. A set stands for one token, and so does None."""
    if answer is None or as_integer(answer) is not None:
        return [as_integer(answer)]
    if isinstance(answer, Set | list | tuple):
        choices = {each: reply_ids(tokenizer, prompt, each) for each in answer}
        if long := [each for each, ids in choices.items() if len(ids) > 1]:
            raise CircuitsError(f"A set of answers holds single tokens, which {long[0]!r} is not.")
        return [{ids[0] for ids in choices.values()}]
    if not isinstance(answer, str):
        raise CircuitsError(f"An answer is a text, a set of texts, an id or None, not {answer!r}.")

    # In context, because some tokenizers start a text with a space of their own.
    before, whole, alone = (
        tokenizer.encode(text, add_special_tokens=False)
        for text in (prompt, prompt + answer, answer)
    )
    follows = whole[: len(before)] == before and len(whole) > len(before)
    if tokenizer.mask_token_id in before:  # The answer fills the mask, and continues no word.
        follows = False
    if not (ids := whole[len(before) :] if follows else alone):
        raise CircuitsError(f"The answer {answer!r} to {prompt[:60]!r} has no tokens.")
    return ids


def vocab_of(tokenizer: Any, size: int) -> Vocab:
    """A token's name is its text. Where several have one text, their ids tell them apart."""
    known = _NAMED.setdefault(tokenizer, {})
    if (key := (size, len(tokenizer))) not in known:
        ids = list(range(min(key)))
        pieces = tokenizer.convert_ids_to_tokens(ids)
        texts = tokenizer.batch_decode([[i] for i in ids], clean_up_tokenization_spaces=False)
        # SentencePiece drops a leading space when it decodes.
        texts = [
            f" {text}" if (piece or "").startswith("▁") and not text.startswith(" ") else text
            for piece, text in zip(pieces, texts, strict=True)
        ]
        texts += [""] * (size - len(texts))
        counts, special = Counter(texts), set(tokenizer.all_special_ids)
        names = [
            text if text and counts[text] == 1 else f"{text}<{i}>" for i, text in enumerate(texts)
        ]
        known[key] = Vocab(
            tokens=tuple(names),
            symbols=tuple(name for i, name in enumerate(names) if i not in special),
            any_case=False,
            joiner="" if any(text.startswith(" ") for text in texts) else " ",
        )
    return known[key]
