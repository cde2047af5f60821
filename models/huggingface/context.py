"""Compare masks and rotary angles with Hugging Face's, over the whole context.

No sample of inputs shows what acts only on longer ones. But a layer knows of positions only
through its mask and its angles, and these can be had at any length without running a layer.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import einops
import torch
from jaxtyping import Float
from torch import Tensor

from circuits.model import Model
from models.huggingface.options import MAX_POSITIONS
from models.huggingface.original import layers_of

_DRIFT = 2e-6  # radians for each position, by which two float32 roundings of an angle may differ


class Difference(NamedTuple):
    """Where a model first treats positions otherwise than Hugging Face's."""

    in_angles: bool
    """Otherwise it is in the mask."""
    layer: int
    length: int
    """Of the inputs that were compared."""


class _Positions(NamedTuple):
    """What one of Hugging Face's layers knows of positions."""

    masks: list[Tensor]
    """A key is seen where all of these allow it."""
    tables: Float[Tensor, "2 pos width"] | None
    """The rotary sines and cosines."""


class _Recorded(Exception):
    """Ends a forward pass once the last layer has been called."""


def align(model: Model, original: Any) -> Difference | None:
    """Give the model Hugging Face's rounding of its angles, and find any greater difference.

    Sharp attention would magnify the rounding. Hugging Face may choose the angles by an input's
    length, so inputs of two positions are compared too.
    """
    longest = min(model.cfg.n_ctx, MAX_POSITIONS)
    for length in (min(2, longest), longest):
        compared = set()  # Most layers share their mask.
        for layer, theirs in enumerate(_observe(original, length)):
            attn = model.blocks[layer].attn
            if theirs.tables is not None:
                tables = _in_lens_order(theirs.tables, model.cfg)
                if not _has_angles(attn, tables):
                    return Difference(True, layer, length)
                attn.rotary_sin, attn.rotary_cos = (table.clone() for table in tables)
            if (masks := (attn.attn_type, *map(id, theirs.masks))) not in compared:
                compared.add(masks)
                if not _has_mask(attn, theirs.masks, length):
                    return Difference(False, layer, length)
    return None


def _observe(original: Any, length: int) -> list[_Positions]:
    """What each layer is given on an input of this length. No layer runs."""
    layers, seen = layers_of(original), list[_Positions]()
    stream = torch.zeros(1, length, original.config.hidden_size)

    def record(layer: Any, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Tensor:
        given = inspect.signature(forward).bind(*args, **kwargs).arguments
        # GPT-Neo's layers keep their windows to themselves.
        masks = [mask for mask in layer.buffers() if mask.dtype == torch.bool and mask.ndim == 4]
        masks += [] if given.get("attention_mask") is None else [given["attention_mask"]]
        tables = given.get("position_embeddings")
        if tables is not None:  # Families differ in which comes first. At position 0, sines are 0.
            tables = torch.cat(sorted(tables, key=lambda table: float(table[0, 0, 0])))
        seen.append(_Positions(masks, tables))
        if len(seen) == len(layers):
            raise _Recorded
        return stream

    tokens = torch.zeros(1, length, dtype=torch.long)
    for layer in layers:
        layer.forward = partial(record, layer, layer.forward)
    try:
        with suppress(_Recorded):
            original.base_model(tokens, attention_mask=torch.ones_like(tokens), use_cache=False)
    finally:
        for layer in layers:
            del layer.forward
    return seen


def _in_lens_order(tables: Float[Tensor, "2 pos _"], cfg: Any) -> Float[Tensor, "2 pos _"]:
    """With a column for each of the two dimensions that an angle turns."""
    if tables.shape[-1] == cfg.rotary_dim:
        return tables
    order = "(angle 2)" if cfg.rotary_adjacent_pairs else "(2 angle)"
    return einops.repeat(tables, f"table pos angle -> table pos {order}")


def _has_angles(attn: Any, tables: Float[Tensor, "2 pos width"]) -> bool:
    length, cfg = tables.shape[1], attn.cfg
    local = attn.attn_type == "local" and cfg.rotary_base_local
    ours = torch.stack(
        attn.calculate_sin_cos_rotary(cfg.rotary_dim, length, local or cfg.rotary_base)
    )
    allowed = _DRIFT * torch.arange(1, length + 1)[:, None]
    return ours.shape == tables.shape and bool(((ours - tables).abs() <= allowed).all())


def _has_mask(attn: Any, masks: list[Tensor], length: int) -> bool:
    seen = torch.ones(length, length, dtype=torch.bool)
    for mask in masks:
        square = mask[0, 0, :length, :length]
        seen &= square if square.dtype == torch.bool else square == 0
    ours = attn.apply_causal_mask(torch.zeros(()).expand(1, 1, length, length))
    return seen.equal(ours[0, 0] == 0)
