"""Recognise a tokenizer's padding in tokens that came without their lengths, and avoid it."""

from dataclasses import replace

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuits.data import Data
from circuits.errors import CircuitsError
from circuits.model.answering import only_position
from circuits.model.backend import Backend

_FEWEST_SORTED = 24


def recognise(backend: Backend, data: Data) -> Data:
    """The same inputs, with a mask if they hold padding. Given lengths are never overruled."""
    tokenizer, tokens = backend.tokenizer, data.tokens
    pad = getattr(tokenizer, "pad_token_id", None)
    if pad is None or data.mask is not None or not (is_pad := tokens == pad).any():
        return data

    width = tokens.shape[1]
    leading, trailing = is_pad.cumprod(1).sum(1), is_pad.flip(1).cumprod(1).sum(1)
    on_left = tokenizer.padding_side == "left"
    # Where one input has no BOS, `to_tokens` gave none; unless the others merely start with one.
    without_bos = not leading.all() and (on_left or leading.max() > 1)
    prepends = getattr(backend.cfg, "default_prepend_bos", True) and not without_bos
    if pad == tokenizer.bos_token_id and prepends:
        leading = (leading - 1).clamp(min=0)  # The last of them is BOS.
    if pad == tokenizer.eos_token_id and (trailing == 1).all():
        trailing = torch.zeros_like(trailing)  # Every input ends in a real EOS.
    # An input of nothing else keeps one token.
    leading, trailing = leading.clamp(max=width - 1), trailing.clamp(max=width - 1)

    usual, other = (leading, trailing) if on_left else (trailing, leading)
    mixed = ~is_pad.all(1)
    only_pads = pad not in (tokenizer.bos_token_id, tokenizer.eos_token_id)
    if not usual[mixed].any() and _is_padding(other[mixed], only_pads):
        on_left = not on_left  # `to_tokens` was asked for the other side.

    columns = torch.arange(width, device=tokens.device)
    if on_left:
        mask = data.unpadded & (columns >= torch.minimum(leading, data.last)[:, None])
    elif data.answer_at is None:
        mask = columns < width - trailing[:, None]
    else:
        return data
    return data if mask.equal(data.unpadded) else replace(data, mask=mask)


def encoder_mask(backend: Backend, data: Data) -> Bool[Tensor, "n pos"]:
    """Where inputs lie that have `answer_at` and no lengths, for a model that reads ahead.

    What follows an answer is either the rest of the input, or the caller's padding.
    """
    assert data.answer_at is not None
    after = data.tokens[~data.unpadded].unique().tolist()
    one_filler, ends_differ = len(after) == 1, len(data.answer_at.unique()) > 1
    if getattr(backend.tokenizer, "pad_token_id", None) is not None:
        is_padding = one_filler and after[0] not in backend.tokenizer.all_special_ids
    elif (position := only_position(backend.model)) is not None:
        is_padding = position == -1 and (one_filler or ends_differ)
    elif one_filler == ends_differ:
        is_padding = one_filler
    else:
        raise CircuitsError(
            "This model reads past answer_at, where the tokens may be input or padding. Say where "
            f"the inputs end with lengths= or mask=; lengths={data.tokens.shape[1]} keeps all."
        )
    return data.unpadded if is_padding else recognise(backend, Data(data.tokens)).unpadded


def _is_padding(counts: Int[Tensor, " n"], only_pads: bool) -> bool:
    """A token that is also BOS or EOS may be meant once more, if it is so in every input."""
    return bool(counts.any()) and (only_pads or not (counts == 1).all())


def like_lengths(data: Data, size: int) -> list[Int[Tensor, " _rows"]] | None:
    """Rows in groups of up to `size`, by rising length; None if that would save little padding."""
    if not data.padded or len(data) < 2 * _FEWEST_SORTED:
        return None
    lengths, order = data.lengths.cpu().sort(stable=True)
    if lengths.double().mean() > 0.8 * lengths[-1]:
        return None
    return list(order.split(min(size, max(_FEWEST_SORTED, len(data) // 8))))
