"""Put what was measured of a module together, as an architecture and its weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from einops import rearrange
from torch import Tensor
from torch.nn.functional import pad

from circuits.model import Model
from circuits.model.norms import Norm
from models.adoption.attention import Attention, read_attention
from models.adoption.probing import Affine
from models.adoption.stream import Stream, StreamNorm
from models.adoption.sublayers import Branch, Mlp, read_mlp
from models.adoption.tape import Differs, Step
from models.architectures import PostNorm, Transformer
from models.weights import assign

T = TypeVar("T")
_DIGITS = 9  # of a measured scale, beyond which is the rounding of its measurement
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True, eq=False)
class _Sublayer:
    site: str
    branch: Branch
    weights: Any
    after: StreamNorm | None


@dataclass(frozen=True, eq=False)
class Blueprint:
    """`weights` are in float64, under the names that the architecture's model has."""

    architecture: Transformer | PostNorm
    weights: dict[str, Tensor]

    def build(self, **changes: Any) -> Model:
        model = replace(self.architecture, **changes).build()
        assign(model, self.weights)
        return model


def sites(stream: Stream) -> list[tuple[int, str]]:
    """Each branch's layer, and whether it is `attn` or `mlp`."""
    kinds = ["attn" if branch.pairings else "mlp" for branch in stream.branches]
    layer = ["attn", "mlp"] if "mlp" in kinds else ["attn"]
    expected = [(i, kind) for i in range(kinds.count("attn") + 1) for kind in layer]
    for i, kind in enumerate([*kinds, "attn"]):
        if kind != expected[i][1]:
            raise Differs(
                "L{}.{}".format(*expected[i]),
                stream.branches[min(i, len(kinds) - 1)].products[0],
                "every layer must be attention and then an MLP, or every layer attention alone.",
            )
    return expected[: len(kinds)]


def measure(stream: Stream) -> Blueprint:
    """Read the stream in the order in which it runs, so that an error names the first place."""
    table, positions = stream.embedding()
    sublayers = []
    for i, ((layer, kind), branch) in enumerate(zip(sites(stream), stream.branches, strict=True)):
        weights = (read_attention if kind == "attn" else read_mlp)(branch, layer)
        site, last = f"L{layer}.{kind}", branch is stream.branches[-1]
        after = None if last else stream.norm_after(i, f"the stream after {site}")
        sublayers.append(_Sublayer(site, branch, weights, after))
    ending, unembedding = stream.ending()
    post_norm = sublayers[0].after is not None
    if post_norm and ending:
        sublayers[-1] = replace(sublayers[-1], after=ending.pop(0))
    if len(ending) > 1:
        raise Differs("the logits", ending[1].end, "the stream is normalised once too often.")

    attentions = [part for part in sublayers if isinstance(part.weights, Attention)]
    mlps = [part for part in sublayers if isinstance(part.weights, Mlp)]
    placing = _common(sublayers, "where it has a norm", _placing)
    if placing == "before and after":
        raise Differs(sublayers[0].site, sublayers[0].branch.end, f"it has a norm {placing}.")
    n_heads = _common(attentions, "its number of heads", lambda s: len(s.weights.multipliers))
    d_head = max(len(m.bias) for s in attentions for m in s.weights.inputs.values()) // n_heads
    multiplier = float(attentions[0].weights.multipliers[0])
    multiplier = multiplier if multiplier > _NEGLIGIBLE**0.5 else d_head**-0.5
    usual = abs(multiplier * d_head**0.5 - 1) < 10**-7  # 1/√d_head may have been a float32.
    scale = d_head**0.5 if usual else float(f"{1 / multiplier:.{_DIGITS}g}")

    norms = _norms(sublayers, ending)
    kind, eps = _normalisation(norms)
    weights = {"pos_embed.W_pos": positions}
    for layer, part in enumerate(attentions):
        weights |= _attention_weights(part.weights, d_head, scale, f"blocks.{layer}.attn")
    for layer, part in enumerate(mlps):
        for name, linear in {"in": part.weights.into, "out": part.weights.out}.items():
            weights |= _named(
                linear, f"blocks.{layer}.mlp.W_{name}", f"blocks.{layer}.mlp.b_{name}"
            )
    gain, bias = ("weight", "bias") if post_norm else ("w", "b")
    for path, (_, norm, _) in norms.items():
        weights[f"{path}.{gain}"] = torch.as_tensor(norm.gain)
        weights |= {f"{path}.{bias}": torch.as_tensor(norm.bias)} if kind == "LN" else {}

    settings: dict[str, Any] = {
        "d_vocab": len(table),
        "n_ctx": len(positions),
        "n_layers": len(attentions),
        "n_heads": n_heads,
        "d_model": table.shape[1],
        "d_head": d_head,
        "d_vocab_out": None if len(unembedding.bias) == len(table) else len(unembedding.bias),
        "d_mlp": _common(mlps, "its neurons", lambda s: len(s.weights.into.bias)) if mlps else None,
        "positions": bool(positions.any()),
        "causal": _common(attentions, "whether it is causal", lambda s: s.weights.causal),
        "attn_scale": None if usual else scale,
        "normalization": kind,
    }
    if mlps:
        settings["activation"] = _common(mlps, "its activation", lambda s: s.weights.activation)
    if kind:
        settings |= {"eps": eps, "final_norm": bool(ending)}
    if post_norm:
        weights |= {"W_E": table} | _named(unembedding, "W_U", "b_U")
        return Blueprint(PostNorm(**settings), weights)
    weights |= {"embed.W_E": table} | _named(unembedding, "unembed.W_U", "unembed.b_U")
    settings["biases"] = any(".b_" in name and w.any() for name, w in weights.items())
    return Blueprint(Transformer(**settings, block_norms=not kind or placing == "before"), weights)


def _placing(part: _Sublayer) -> str:
    places = {"before": part.weights.norm, "after": part.after}
    return " and ".join(place for place, norm in places.items() if norm) or "nowhere"


def _common(parts: Sequence[_Sublayer], what: str, of: Callable[[_Sublayer], T]) -> T:
    """A setting that the whole model has once."""
    for part in parts:
        if of(part) != of(parts[0]):
            problem = f"it is unlike {parts[0].site} in {what} ({of(part)}, not {of(parts[0])})."
            raise Differs(part.site, part.branch.products[0], problem)
    return of(parts[0])


def _norms(
    sublayers: Sequence[_Sublayer], ending: Sequence[StreamNorm]
) -> dict[str, tuple[str, Norm, Step]]:
    """By its path in our model: each norm's site, the norm, and the step that enters it."""
    norms = {}
    for part in sublayers:
        layer, kind = part.site[1:].split(".")
        path, site = f"blocks.{layer}.ln{1 + (kind == 'mlp')}", f"the norm of {part.site}"
        if part.after:
            norms[path] = site, part.after.norm, part.after.start
        elif part.weights.norm:
            norms[path] = site, part.weights.norm, part.branch.start
    if ending:
        norms["ln_final"] = "the final norm", ending[0].norm, ending[0].start
    return norms


def _normalisation(norms: dict[str, tuple[str, Norm, Step]]) -> tuple[str | None, float]:
    """The one kind of norm, and the ε of the norm in which ε matters most."""
    if not norms:
        return None, 0.0
    first_site, first, _ = next(iter(norms.values()))
    for site, norm, _ in norms.values():
        if norm.centres != first.centres:
            raise Differs(site, None, f"only one of it and {first_site} subtracts the mean.")
        if not norm.centres and torch.as_tensor(norm.bias).abs().max() > _NEGLIGIBLE:
            raise Differs(site, None, "it is an RMSNorm with a bias.")
    _, finest, _ = min(norms.values(), key=lambda entry: entry[2].size)
    return "LN" if first.centres else "RMS", finest.eps


def _attention_weights(
    attention: Attention, d_head: int, scale: float, path: str
) -> dict[str, Tensor]:
    def by_head(flat: Tensor) -> Tensor:
        """With zeros after the entries of a narrower head, which change nothing."""
        heads = rearrange(flat, "... (head d) -> head ... d", head=len(attention.multipliers))
        return pad(heads, (0, d_head - heads.shape[-1]))

    weights = {f"{path}.W_O": by_head(attention.out.weight.T).mT, f"{path}.b_O": attention.out.bias}
    for part, linear in attention.inputs.items():
        weight, bias = by_head(linear.weight), by_head(linear.bias)
        if part == "q":  # A model has one scale, so a head with another has that in its queries.
            ratio = attention.multipliers * scale
            ratio = torch.where((ratio - 1).abs() < 10.0 ** (1 - _DIGITS), 1.0, ratio)
            weight, bias = weight * ratio[:, None, None], bias * ratio[:, None]
        weights |= {f"{path}.W_{part.upper()}": weight, f"{path}.b_{part.upper()}": bias}
    return weights


def _named(linear: Affine, weight: str, bias: str) -> dict[str, Tensor]:
    return {weight: linear.weight, bias: linear.bias}
