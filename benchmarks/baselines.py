"""The same work as a careful TransformerLens user would write it: plain hooks, no gradients."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor


@torch.no_grad()
def logits(model: Any, tokens: Tensor, batch: int, hooks: Sequence[Any] = ()) -> Tensor:
    parts = [
        model.run_with_hooks(part, fwd_hooks=hooks)[:, -1].clone() for part in tokens.split(batch)
    ]
    return torch.cat(parts)


def zero_ablation(model: Any, tokens: Tensor, batch: int, layer: int, head: int) -> Tensor:
    def zero(z: Tensor, hook: Any) -> None:
        z[:, :, head] = 0

    return logits(model, tokens, batch, [(f"blocks.{layer}.attn.hook_z", zero)])


def patching_table(model: Any, pairs: Sequence[tuple[Tensor, Tensor]], batch: int) -> Tensor:
    """Head × symbol answer shifts: one cached twin run per symbol, and one run per cell."""
    name, columns = f"blocks.{model.cfg.n_layers - 1}.attn.hook_z", []

    def count(tokens: Tensor, *hooks: Any) -> Tensor:
        return logits(model, tokens, batch, hooks)[:, -10:].argmax(-1).double().mean()

    def patch(head: int, cached: Sequence[Tensor]) -> Callable[..., None]:
        batches = iter(cached)

        def hook(z: Tensor, hook: Any) -> None:
            z[:, -1, head] = next(batches)[:, head]

        return hook

    for originals, twins in pairs:
        cached: list[Tensor] = []
        count(twins, (name, lambda z, hook, keep=cached.append: keep(z[:, -1].clone())))
        patched = [count(originals, (name, patch(h, cached))) for h in range(model.cfg.n_heads)]
        columns.append(torch.stack(patched) - count(originals))
    return torch.stack(columns, 1)


@torch.no_grad()
def patch_each(
    model: Any,
    clean: Tensor,
    corrupt: Tensor,
    cells: Iterable[tuple[str, Any]],
    metric: Callable[[Tensor], Tensor],
) -> Tensor:
    """One run of all the pairs for each hook and index, from one cached run of the corrupt ones."""
    cache = model.run_with_cache(corrupt, names_filter=[name for name, _ in cells])[1]

    def patched(name: str, index: Any) -> Tensor:
        def hook(x: Tensor, hook: Any) -> None:
            x[:, *index, :] = cache[name][:, *index, :]

        return metric(model.run_with_hooks(clean, fwd_hooks=[(name, hook)])[:, -1])

    return torch.stack([patched(*cell) for cell in cells])


def training_step(model: Any, recipe: Any) -> Callable[[Any, float], float]:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(
        weights, betas=(0.9, recipe.beta2), weight_decay=recipe.weight_decay
    )

    def step(batch: Any, rate: float) -> float:
        loss = torch.nn.functional.cross_entropy(model(batch.tokens)[:, -1], batch.answers)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, recipe.clip)
        optimiser.param_groups[0]["lr"] = rate
        optimiser.step()
        return loss.item()

    return step
