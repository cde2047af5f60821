"""Names for the tokens of a tokenizer."""

import weakref
from collections import Counter
from typing import Any

from circuits.data.vocab import Vocab

# Naming 50,000 tokens takes most of a second, so it is done once for each tokenizer.
_NAMED: weakref.WeakKeyDictionary[Any, dict[tuple[int, int], Vocab]] = weakref.WeakKeyDictionary()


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
