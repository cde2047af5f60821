"""Compare a converted model's logits with Hugging Face's, on random inputs."""

from contextlib import ExitStack
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.model import Model
from models.huggingface.original import layers_of

_TOLERANCE = 1e-4  # of the largest value
_LOOSEST = 1e-2  # however much the model magnifies rounding


def difference(model: Model, original: Any) -> str | None:
    """How the two differ by more than rounding, in words."""
    cfg, generator = model.cfg, torch.Generator().manual_seed(0)
    length = min(cfg.n_ctx, max(32, min(512, 2 * 10**9 // original.num_parameters())))
    tokens = torch.randint(cfg.d_vocab, (2, length), generator=generator)
    theirs = _logits(original, tokens)
    gap = _gap(model(tokens, attention_mask=torch.ones_like(tokens)), theirs)
    if gap <= _TOLERANCE:
        return None

    def blur(module: Any, inputs: Any, embedded: Tensor) -> Tensor:
        noise = torch.randn(embedded.shape, generator=generator)
        return embedded * (1 + torch.finfo(embedded.dtype).eps * noise)

    # Sharp attention magnifies rounding. By how much is measured on Hugging Face's model alone.
    with original.get_input_embeddings().register_forward_hook(blur):
        rounding = max(_gap(_logits(original, tokens), theirs) for _ in range(3))
    if gap <= min(10 * rounding, _LOOSEST):
        return None
    return (
        f"the logits differ from Hugging Face's by {gap * float(theirs.abs().max()):.2g}, and the "
        f"first difference is in {_first_site(model, original, tokens, gap / 10)}"
    )


def _logits(original: Any, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch pos output"]:
    return original(tokens, attention_mask=torch.ones_like(tokens), use_cache=False).logits


def _gap(ours: Float[Tensor, "*any"], theirs: Float[Tensor, "*any"]) -> float:
    """The largest difference, as a share of the largest value."""
    return float((ours - theirs).abs().max() / theirs.abs().max().clamp(min=1e-30))


def _first_site(model: Model, original: Any, tokens: Int[Tensor, "batch pos"], least: float) -> str:
    """The first part after which the two streams differ."""
    layers, streams = layers_of(original), list[Tensor]()

    def keep(module: Any, inputs: Any, output: Any) -> None:
        streams.extend([] if streams else [inputs[0]])
        streams.append(output[0] if isinstance(output, tuple) else output)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(keep))
        _logits(original, tokens)
    sites = {"blocks.0.hook_resid_pre": "the embedding"}
    sites |= {f"blocks.{i}.hook_resid_post": f"layer {i}" for i in range(len(layers))}
    mask = torch.ones_like(tokens)
    _, ours = model.run_with_cache(tokens, attention_mask=mask, names_filter=list(sites))
    for (hook, site), theirs in zip(sites.items(), streams, strict=True):
        if not _gap(ours[hook], theirs) <= min(least, _TOLERANCE):
            return site
    return "the last normalisation or the unembedding"
