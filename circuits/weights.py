"""A head's weights and the norm in front of them, by layer and index. See `circuits.model`."""

from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model import Adapter, Model, norms
from circuits.model.scoring import divisor


def attention_scale(model: Model, layer: int) -> float:
    """What q·k is divided by."""
    adapter = Adapter(model)
    try:
        return adapter.scorer(layer).divisor
    except CircuitsError:  # It cannot be measured, so the model's word is taken.
        return divisor(adapter, layer)


def matrix(model: Model, name: str, layer: int, head: int) -> Tensor:
    """One head's `W_Q`, `b_V` and so on, on the CPU. Grouped-query heads share keys and values."""
    if name.startswith("b_") and name != "b_O":
        return projection(model, layer, head, name[-1].lower())[1]
    stacked = Adapter(model).weights.stored(f"blocks.{layer}.attn.{name}")
    return stacked[head // (model.cfg.n_heads // len(stacked))]


def projection(
    model: Model, layer: int, head: int, part: str
) -> tuple[Float[Tensor, "d_model d_head"], Float[Tensor, " d_head"]]:
    """The weight and bias that make a head's q, k or v."""
    found = Adapter(model).weights.projection(layer, part)
    return found.weight[head], found.bias[head]


class Norm(norms.Norm):
    """The norm before a layer's attention or, with `layer=None`, before the unembedding."""

    kind: str | None

    def __init__(self, model: Model, layer: int | None) -> None:
        weights = Adapter(model).weights
        reader = weights.unembedding if layer is None else weights.projection(layer, "q")
        vars(self).update(vars(reader.norm), kind=model.cfg.normalization_type)


def agree(ours: Tensor, theirs: Tensor, size: Tensor | None = None) -> bool:
    """Equal up to the rounding of float32 numbers as large as those in `size`."""
    scale = float((theirs if size is None else size).abs().max())
    return bool((ours - theirs).abs().max() <= 1e-4 * scale + 1e-7)
