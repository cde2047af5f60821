"""The one way in for text: a prompt and its answer become ids."""

import inspect
from collections.abc import Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from circuits.data.convert import as_integer
from circuits.data.examples import Answer, TokenExample
from circuits.data.naming import vocab_of
from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError

MAX_CHARACTERS = 2**20  # of one text; a tokenizer takes some hundred bytes for each
SEES_ITS_ANSWER = "The answer is several tokens, which this model would read ahead. Give one."


def reads_ahead(model: Any) -> bool:
    """Whether the model is configured to let a position attend to later ones."""
    return getattr(model.cfg, "attention_dir", None) == "bidirectional"


def check_size(text: str) -> None:
    """Refuse a text that would take long to split, and that no model here could read."""
    if len(text) > MAX_CHARACTERS:
        raise CircuitsError(
            f"The text {text[:30]!r}… has {len(text):,} characters; the limit is "
            f"{MAX_CHARACTERS:,}. Cut it to what the model can read."
        )


@dataclass(frozen=True)
class TextEncoder:
    """A tokenizer, for a model of `size` tokens.

    A text opens as the tokenizer opens it, or else with BOS if the model `expects_bos`. It closes
    as the tokenizer closes it only if the model `reads_ahead`: any other would answer after EOS.
    `prepend_bos` is the caller's own choice, which overrules both model and tokenizer.
    """

    tokenizer: Any
    size: int
    expects_bos: bool = True
    reads_ahead: bool = False
    prepend_bos: bool | None = None
    _kept_characters: set[str] = field(default_factory=set, repr=False, compare=False)

    @classmethod
    def of(cls, model: Any, prepend_bos: bool | None = None) -> "TextEncoder":
        """The encoder of a model that has a tokenizer."""
        tokenizer, cfg = getattr(model, "tokenizer", None), getattr(model, "cfg", None)
        if tokenizer is None or cfg is None:
            raise CircuitsError(
                "This model has no tokenizer. Use Data(tokens), or task.parse(...)."
            )
        to_tokens = getattr(model, "to_tokens", None)
        is_encoder = to_tokens and "prepend_bos" not in inspect.signature(to_tokens).parameters
        if is_encoder and prepend_bos is not None:
            raise CircuitsError(
                "This model's tokenizer adds its own tokens. Leave prepend_bos out."
            )
        if prepend_bos and tokenizer.bos_token_id is None and not tokenizer.encode(""):
            raise CircuitsError("This model's tokenizer has no BOS. Leave prepend_bos out.")
        if is_encoder:
            return cls(tokenizer, cfg.d_vocab, bool(tokenizer.encode("")), reads_ahead=True)
        expects_bos = bool(getattr(cfg, "default_prepend_bos", True))
        return cls(tokenizer, cfg.d_vocab, expects_bos, reads_ahead(model), prepend_bos)

    @cached_property
    def vocab(self) -> Vocab:
        """The tokenizer's names."""
        return vocab_of(self.tokenizer, self.size)

    def encode(self, prompt: str, answer: object = None) -> TokenExample:
        """The ids of a prompt, which never depend on its answer, and those of the answer.

        An answer is a text, an id, or a set of single tokens. A masked language model gives it at
        the first mask.
        """
        body = self._checked(prompt, self._split(prompt))
        tokens, blank = self._framed(prompt, body), self.tokenizer.mask_token_id
        if not tokens:
            raise CircuitsError("The prompt is empty.")
        example = TokenExample(tokens, tokens.index(blank) if blank in body else len(tokens) - 1)
        if answer is None:
            return example
        if not isinstance(answer, str):
            return example.answered([self._choice(prompt, body, answer)])
        reply = self._reply(prompt, body, answer)
        if len(reply) > 1 and self.reads_ahead:
            raise CircuitsError(SEES_ITS_ANSWER)
        return example.answered(reply, reply[:-1])

    def _split(self, text: str, framed: bool = False) -> list[int]:
        check_size(text)
        try:
            return self.tokenizer.encode(text, add_special_tokens=framed, verbose=False)
        except Exception as error:  # `tokenizers` raises nothing narrower.
            raise CircuitsError(f"The tokenizer cannot read {text[:60]!r} ({error}).") from None

    def _checked(self, text: str, ids: list[int]) -> list[int]:
        """The ids, if they stand for all of the text, and the model has them."""
        name, unknown = self._unknown
        if name and ids.count(unknown) > text.count(name):
            raise CircuitsError(
                f"The tokenizer does not know every word of {text[:60]!r}. Where {name} is meant, "
                "type it."
            )
        # Without a token for the unknown, byte-pair encoding leaves such characters out.
        for character in set(text) - self._kept_characters if self._is_bpe else ():
            spelled = self.tokenizer.decode(self._split(character))
            if character.isprintable() and character.strip() and not spelled.strip():
                raise CircuitsError(
                    f"The tokenizer does not know the {character!r} of {text[:60]!r}."
                )
            self._kept_characters.add(character)
        if max(ids, default=0) >= self.size:
            raise CircuitsError(
                f"The tokenizer gives {text[:60]!r} the id {max(ids)}, but the model has only "
                f"{self.size:,} tokens."
            )
        return ids

    @cached_property
    def _splitter(self) -> Any:
        return getattr(getattr(self.tokenizer, "backend_tokenizer", None), "model", None)

    @cached_property
    def _is_bpe(self) -> bool:
        return type(self._splitter).__name__ == "BPE"

    @cached_property
    def _unknown(self) -> tuple[str | None, int]:
        """The token for unknown words and its id. A tokenizer may use one and not declare it."""
        name = getattr(self._splitter, "unk_token", None) or self.tokenizer.unk_token
        return name, self.tokenizer.convert_tokens_to_ids(name) if name else -1

    def _framed(self, prompt: str, body: list[int]) -> list[int]:
        """The prompt between its special tokens. One that was typed is not doubled."""
        whole, bos = self._split(prompt, framed=True), self.tokenizer.bos_token_id
        starts = [i for i in range(len(whole) - len(body) + 1) if whole[i : i + len(body)] == body]
        if not starts:  # This tokenizer does more than add tokens around a text.
            return whole
        # Only a prompt of nothing but special tokens fits in several places.
        start = starts[0] if len(starts) == 1 else int(whole[0] != self.tokenizer.eos_token_id)
        opening, closing = whole[:start], whole[start + len(body) :]

        wants_bos = self.expects_bos if self.prepend_bos is None else self.prepend_bos
        if self.prepend_bos is False or (not wants_bos and opening == [bos]):
            opening = []
        elif wants_bos and not opening and bos is not None:
            opening = [bos]
        if body[: len(opening)] == opening:
            opening = []
        reads_on = self.reads_ahead or self.tokenizer.mask_token_id in body
        if not reads_on or body[-len(closing) :] == closing:
            closing = []
        return opening + body + closing

    def _reply(self, prompt: str, body: list[int], answer: str) -> list[int]:
        """An answer's tokens in context, since some tokenizers start a text with a space."""
        fills_mask = self.tokenizer.mask_token_id in body  # It then continues no word.
        whole = [] if fills_mask else self._split(prompt + answer)
        if len(whole) > len(body) and whole[: len(body)] == body:
            return self._checked(answer, whole[len(body) :])
        if not (alone := self._checked(answer, self._split(answer))):
            raise CircuitsError(f"The answer {answer!r} to {prompt[:60]!r} has no tokens.")
        if not fills_mask and self.vocab.joiner == "":
            scored, given = map(self.tokenizer.decode, (body + alone, whole))
            if scored != given:
                raise CircuitsError(
                    f"The prompt {prompt[-60:]!r} ends inside a token of its answer {answer!r:.40}"
                    ". End the prompt at a word, and put the space before the answer."
                )
        return alone

    def _choice(self, prompt: str, body: list[int], answer: object) -> Answer:
        if not isinstance(answer, Set | list | tuple):
            return self._id(answer)
        ids = set()
        for member in answer:
            is_text = isinstance(member, str)
            first, *rest = self._reply(prompt, body, member) if is_text else [self._id(member)]
            if rest:
                raise CircuitsError(
                    f"A set of answers holds single tokens, which {member!r:.40} is not."
                )
            ids.add(first)
        return frozenset(ids)

    def _id(self, answer: object) -> int:
        number = as_integer(answer)
        if number is None or not 0 <= number < self.size:
            raise CircuitsError(
                f"An answer is a text, a set of texts, an id from 0 to {self.size - 1} or None, "
                f"not {answer!r:.40}."
            )
        if type(answer) is int and self.vocab.token_ids.get(str(number), number) != number:
            raise CircuitsError(
                f"The answer {number} may be a text, or the id of {self.vocab.tokens[number]!r}. "
                "Put a text in quotes, and give ids as a tensor."
            )
        return number
