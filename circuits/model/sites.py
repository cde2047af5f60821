"""Names for the places in a model that can be read or edited."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model.backend import Model, config_of
from circuits.table import listing

_HEAD_PARTS = ("z", "q", "k", "v", "pattern")
_LAYER_PARTS = {
    "attn": "hook_attn_out",
    "mlp": "hook_mlp_out",
    "neurons": "mlp.hook_post",
    "resid_pre": "hook_resid_pre",
    "resid_mid": "hook_resid_mid",
    "resid_post": "hook_resid_post",
}


@dataclass(frozen=True)
class Site:
    """`L1H0` is a head's output, and `L1H0.q`, `.k`, `.v`, `.pattern` its other parts.

    `L1.attn`, `L1.mlp`, `L1.resid_pre`, `L1.resid_mid` and `L1.resid_post` belong to a layer.
    `L1N17` is a neuron after its activation, and `L1.neurons` all of the layer's.
    """

    layer: int
    head: int | None
    part: str = "z"
    neuron: int | None = None

    @classmethod
    def parse(cls, name: "str | Site") -> "Site":
        if isinstance(name, Site):
            return name
        text = str(name).strip().lower()
        if match := re.fullmatch(r"l(\d+)n(\d+)", text):
            return cls(int(match[1]), None, "neurons", int(match[2]))
        if match := re.fullmatch(r"l(\d+)(?:h(\d+))?\.?([a-z_]*)", text):
            layer, head, part = match.groups()
            if head is not None and (part or "z") in _HEAD_PARTS:
                return cls(int(layer), int(head), part or "z")
            if head is None and part in _LAYER_PARTS:
                return cls(int(layer), None, part)
        raise CircuitsError(
            f"Unknown site {name!r}. Write a head as L1H0, its parts as L1H0.q (k, v, pattern), "
            f"a neuron as L1N17, or a layer's as L1.mlp ({', '.join(_LAYER_PARTS)})."
        )

    def __str__(self) -> str:
        if self == LOGITS:
            return "logits"
        if self.neuron is not None:
            return f"L{self.layer}N{self.neuron}"
        head = "" if self.head is None else f"H{self.head}"
        return f"L{self.layer}{head}" + ("" if self.part == "z" else f".{self.part}")

    @property
    def hook(self) -> str:
        name = _LAYER_PARTS[self.part] if self.head is None else f"attn.hook_{self.part}"
        return f"blocks.{self.layer}.{name}"

    def overlaps(self, other: "Site") -> bool:
        """Whether the two share numbers, as a neuron does with its layer's."""
        if self.part == "neurons" and None in (self.neuron, other.neuron):
            return self.hook == other.hook
        return self == other

    def check(self, model: Any) -> None:
        """Refuse a site that the model, or its adapter, does not have."""
        if self == LOGITS:
            return
        layers, per_layer = config_of(model).n_layers, model.cfg.n_heads
        if self.layer >= layers or (self.head or 0) >= per_layer:
            raise CircuitsError(
                f"The model has no {self}: its heads are L0H0 to L{layers - 1}H{per_layer - 1}."
            )
        needs_mlp = self.part in ("mlp", "neurons", "resid_mid")
        no_mlp = needs_mlp and getattr(model.cfg, "attn_only", False)
        if no_mlp or self.hook not in model.hook_dict:
            cause = "it is attention-only" if no_mlp else f"it has no hook {self.hook}"
            raise CircuitsError(f"The model has no {self}: {cause}.")

    def share(self, x: Tensor) -> Float[Tensor, "... width"]:
        """A view of the site in its layer's activation, which has any heads on its third axis."""
        if self.neuron is None:
            return x if self.head is None else x[:, :, self.head]
        if not 0 <= self.neuron < x.shape[-1]:  # Only a forward pass shows how many there are.
            raise CircuitsError(
                f"The model has no {self}: that layer's neurons are "
                f"L{self.layer}N0 to L{self.layer}N{x.shape[-1] - 1}."
            )
        return x[..., self.neuron : self.neuron + 1]


LOGITS = Site(-1, None, "logits")
"""Where a path ends in any model. It has no hook: its plan edits the last stream."""

Sites = str | Site | Iterable[str | Site]


def parse_sites(names: Sites) -> tuple[Site, ...]:
    listed = [names] if isinstance(names, str | Site) else names
    return tuple(dict.fromkeys(Site.parse(name) for name in listed))


def parse_head(name: str | Site) -> tuple[int, int]:
    """The layer and index of a head such as `L1H0`."""
    site = Site.parse(name)
    if site.head is None or site.part != "z":
        raise CircuitsError(f"Expected a head such as L1H0, not {site}.")
    return site.layer, site.head


def heads(model: Any, layer: int | None = None) -> list[str]:
    """The names of the model's heads, or of one layer's. Layer -1 is the last.

    >>> heads(model, -1)
    ['L1H0', 'L1H1', 'L1H2', 'L1H3']
    """
    layers = range(config_of(model).n_layers)
    if layer is not None and not -len(layers) <= layer < len(layers):
        raise CircuitsError(f"The model has no layer {layer}: it has {len(layers)} layers.")
    chosen = layers if layer is None else [layers[layer]]
    return [f"L{i}H{h}" for i in chosen for h in range(model.cfg.n_heads)]


def mlps(model: Any) -> list[str]:
    """The names of the model's MLPs.

    >>> mlps(model)  # It is attention-only.
    []
    """
    layers = 0 if getattr(config_of(model), "attn_only", False) else model.cfg.n_layers
    return [f"L{layer}.mlp" for layer in range(layers)]


def name_parts(names: Iterable[str]) -> str:
    """In the order in which they run, with three or more neighbouring heads as `L0H0 to L0H3`."""
    listed = set(names)
    inner = sorted(
        map(Site.parse, listed - {"embed", "logits"}),
        key=lambda site: (site.layer, site.head is None, site.head, site.part),
    )
    words = ["the embedding"] if "embed" in listed else []
    for _, members in groupby(enumerate(inner), key=_run_of):
        row = [str(site) for _, site in members]
        words += [f"{row[0]} to {row[-1]}"] if len(row) > 2 else row
    return listing([*words, "the logits"] if "logits" in listed else words)


def _run_of(numbered: tuple[int, Site]) -> tuple[int, int, str]:
    index, site = numbered
    return site.layer, index if site.head is None else site.head - index, site.part


def weight_shapes(model: Model) -> dict[str, list[int]]:
    """Two models with the same have the same sites, of the same widths."""
    return {name: list(weight.shape) for name, weight in model.named_parameters()}
