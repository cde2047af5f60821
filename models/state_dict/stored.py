"""Find the state dict in a weight file, and put it in TransformerLens's layout."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from einops import rearrange
from torch import Tensor

from circuits.errors import CircuitsError
from models.weights import InertObject, read_stored

_EMBEDDING = "embed.W_E"
_FIRST_OUTPUTS = "blocks.0.attn.W_O"
_BUFFERS = ("mask", "IGNORE", "rotary_sin", "rotary_cos")
_NOT_IN_GROKKING_CODE = re.compile(r"blocks\.\d+\.attn\.b_[QKVO]|unembed\.b_U")
_DEEPEST = 3  # dictionaries around a state dict


@dataclass(frozen=True)
class StateDict:
    """`recorded` has the settings that a training checkpoint keeps beside the weights."""

    path: Path
    weights: dict[str, Tensor]
    buffers: dict[str, Tensor]
    recorded: dict[str, Any]
    from_grokking_code: bool

    @classmethod
    def read(cls, path: Path) -> "StateDict":
        content = read_stored(path)
        tensors = _only_state_dict(content, path)
        buffers = {n: t for n, t in tensors.items() if n.rpartition(".")[2] in _BUFFERS}
        weights = {name: tensor for name, tensor in tensors.items() if name not in buffers}
        if _FIRST_OUTPUTS not in weights:
            raise CircuitsError(f"{path}: {_FIRST_OUTPUTS} is missing.")
        # Nanda's grokking code has TransformerLens's names, but not an axis for heads in W_O.
        grokking = weights[_FIRST_OUTPUTS].ndim == 2
        weights = _from_grokking_code(weights, path) if grokking else weights
        return cls(path, weights, buffers, _recorded(content), grokking)

    def is_zero(self, name: str) -> bool:
        """Whether the author's code has no such weight, which is the same as one of zeros."""
        return self.from_grokking_code and bool(_NOT_IN_GROKKING_CODE.fullmatch(name))


def _only_state_dict(content: object, path: Path) -> dict[str, Tensor]:
    candidates = dict(_state_dicts(content, ()))
    if not candidates:
        keys = ", ".join(map(str, list(content)[:4])) if isinstance(content, Mapping) else ""
        raise CircuitsError(
            f"{path} holds no state dict in the layout of TransformerLens or of Nanda's grokking "
            f"code: it has no {_EMBEDDING}, but {keys or f'a {type(content).__name__}'}. Load it "
            "into its own module, and give that to models.adopt(module, tokens)."
        )
    first, *others = candidates.values()
    if not all(_same(first, other) for other in others):
        raise CircuitsError(
            f"{path} holds several models ({', '.join(list(candidates)[:4])}). Save the one that "
            "you mean in a file of its own."
        )
    if strays := [name for name, value in first.items() if not isinstance(value, Tensor)]:
        raise CircuitsError(f"{path}: {strays[0]} is not a tensor.")
    return first


def _state_dicts(content: object, keys: tuple[str, ...]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with where it is, and without the prefix of a wrapper such as `torch.compile`."""
    if not isinstance(content, Mapping) or len(keys) > _DEEPEST:
        return
    names = [key for key in content if f".{key}".endswith(f".{_EMBEDDING}")]
    for prefix in (name.removesuffix(_EMBEDDING) for name in names):
        tensors = {str(key).removeprefix(prefix): value for key, value in content.items()}
        yield ".".join(filter(None, [*keys, prefix.rstrip(".")])), tensors
    for key, value in () if names else content.items():
        yield from _state_dicts(value, (*keys, str(key)))


def _same(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return one.keys() == other.keys() and all(
        isinstance(tensor, Tensor) and isinstance(other[name], Tensor) and tensor.equal(other[name])
        for name, tensor in one.items()
    )


def _recorded(content: Any) -> dict[str, Any]:
    """Whatever its dictionaries and objects hold, since scripts give them any name."""
    recorded: dict[str, Any] = {}
    for part in content.values():
        settings = part.fields if isinstance(part, InertObject) else part
        if isinstance(settings, dict):
            # Outside a whole HookedTransformerConfig, eps may be the optimiser's.
            whole = "attention_dir" in settings
            recorded |= {name: value for name, value in settings.items() if whole or name != "eps"}
    return recorded


def _from_grokking_code(weights: Mapping[str, Tensor], path: Path) -> dict[str, Tensor]:
    """There, most matrices are [out, in], and W_O has its heads side by side."""
    converted = dict(weights)
    for name, weight in weights.items():
        owner, _, kind = name.rpartition(".")
        if kind in ("W_E", "W_in", "W_out", "W_Q", "W_K", "W_V") and weight.ndim > 1:
            converted[name] = weight.mT
        elif kind == "W_O":
            values = weights.get(f"{owner}.W_V", weight)
            if (values.ndim, weight.ndim) != (3, 2) or weight.shape[1] != values[..., 0].numel():
                raise CircuitsError(
                    f"{path}: {name} has shape {list(weight.shape)}, which with {owner}.W_V is "
                    "neither TransformerLens's layout nor that of Nanda's grokking code."
                )
            converted[name] = rearrange(weight, "model (head d) -> head d model", head=len(values))
    return converted
