"""Tensors from prompts and answers, through a model's tokenizer."""

from collections.abc import Iterable, Set
from typing import Any

import torch

from circuits import targets
from circuits.data.convert import as_integer
from circuits.data.encoder import TextEncoder
from circuits.data.examples import has_sets, stack, within_limit
from circuits.errors import CircuitsError


def tokenise(
    model: Any, prompts: str | Iterable[str], answers: Any, prepend_bos: bool | None
) -> dict[str, Any]:
    """The arguments of `Data` for the prompts."""
    encoder = TextEncoder.of(model, prepend_bos)
    if isinstance(prompts, str):
        prompts, answers = [prompts], [answers] if _is_one(answers) else answers
    prompts = list(prompts)
    if strays := [prompt for prompt in prompts if not isinstance(prompt, str)]:
        raise CircuitsError(f"A prompt is a text, not {strays[0]!r}.")
    if _is_one(answers) or (answers is not None and len(answers) != len(prompts)):
        raise CircuitsError(f"Give a list with one answer for each of the {len(prompts)} prompts.")

    given = [None] * len(prompts) if answers is None else answers
    examples = list(within_limit(map(encoder.encode, prompts, given), len(prompts)))
    arguments = stack(examples, encoder.vocab, targets.ANY_OF if has_sets(examples) else None)
    if answers is not None:
        arguments.setdefault("answers", torch.full((len(prompts),), targets.NO_ANSWER))
    return arguments


def _is_one(answers: object) -> bool:
    return isinstance(answers, str | Set) or as_integer(answers) is not None
