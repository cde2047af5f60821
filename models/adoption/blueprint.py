"""Put what was measured of a module together, as an architecture and its weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from einops import rearrange
from torch import Tensor
from torch.nn.functional import pad

from circuits.model import Model
from circuits.model.affine import Affine
from circuits.model.norms import Norm
from circuits.model.parts import Mlp
from models.adoption.attention import MeasuredAttention, read_attention
from models.adoption.stream import RecordedStream, StreamNorm
from models.adoption.sublayers import Branch, read_mlp
from models.adoption.tape import Differs, Step
from models.architectures import PostNorm, Transformer
from models.architectures.variations import ACTIVATIONS
from models.weights import assign

T = TypeVar("T")
_Norms = dict[str, tuple[str, Norm, Step]]
"""By its path in our model: each norm's site, the norm, and the step that enters it."""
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


def sites(stream: RecordedStream) -> list[tuple[int, str]]:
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


def measure(stream: RecordedStream) -> Blueprint:
    """Read the stream in the order in which it runs, so that an error names the first place."""
    table, positions = stream.embedding()
    sublayers, final, unembedding = _read_layers(stream)
    attentions = [part for part in sublayers if isinstance(part.weights, MeasuredAttention)]
    mlps = [part for part in sublayers if isinstance(part.weights, Mlp)]
    placing = _common(sublayers, "where it has a norm", _placing)
    if placing == "before and after":
        raise Differs(sublayers[0].site, sublayers[0].branch.end, f"it has a norm {placing}.")
    norms = _norms(sublayers, final)

    settings = _attention_settings(attentions) | _mlp_settings(mlps) | _norm_settings(norms)
    n_outputs = len(unembedding.offset)
    settings |= {"d_vocab": len(table), "d_model": table.shape[1]}
    settings |= {"d_vocab_out": None if n_outputs == len(table) else n_outputs}
    settings |= {"n_ctx": len(positions), "positions": bool(positions.any())}

    weights = {"pos_embed.W_pos": positions}
    for layer, part in enumerate(attentions):
        weights |= _attention_weights(part.weights, settings, f"blocks.{layer}.attn")
    for layer, part in enumerate(mlps):
        weights |= _named(part.weights.pre, f"blocks.{layer}.mlp.", "in")
        weights |= _named(part.weights.out, f"blocks.{layer}.mlp.", "out")
    if placing == "after":
        weights |= {"W_E": table} | _named(unembedding, "", "U")
        return Blueprint(PostNorm(**settings), weights | _norm_weights(norms, "weight", "bias"))
    weights |= {"embed.W_E": table} | _named(unembedding, "unembed.", "U")
    settings["biases"] = any(".b_" in name and weight.any() for name, weight in weights.items())
    settings["block_norms"] = placing == "before" or not norms
    return Blueprint(Transformer(**settings), weights | _norm_weights(norms, "w", "b"))


def _read_layers(stream: RecordedStream) -> tuple[list[_Sublayer], StreamNorm | None, Affine]:
    """The sublayers, the final norm if there is one, and the unembedding."""
    sublayers = []
    for i, ((layer, kind), branch) in enumerate(zip(sites(stream), stream.branches, strict=True)):
        weights = (read_attention if kind == "attn" else read_mlp)(branch, layer)
        site, last = f"L{layer}.{kind}", branch is stream.branches[-1]
        after = None if last else stream.norm_after(i, f"the stream after {site}")
        sublayers.append(_Sublayer(site, branch, weights, after))
    ending, unembedding = stream.ending()
    if sublayers[0].after and ending:  # In a post-norm model, the first is the last sublayer's.
        sublayers[-1] = replace(sublayers[-1], after=ending.pop(0))
    if len(ending) > 1:
        raise Differs("the logits", ending[1].end, "the stream is normalised once too often.")
    return sublayers, next(iter(ending), None), unembedding


def _attention_settings(attentions: Sequence[_Sublayer]) -> dict[str, Any]:
    n_heads = _common(attentions, "its number of heads", lambda a: len(a.weights.multipliers))
    widths = [len(linear.bias) for part in attentions for linear in part.weights.inputs.values()]
    d_head, multiplier = max(widths) // n_heads, float(attentions[0].weights.multipliers[0])
    # 1/√d_head may have been a float32; and a scale that is not positive goes into the queries.
    usual = abs(multiplier * d_head**0.5 - 1) < 1e-7 or multiplier < _NEGLIGIBLE**0.5
    return {
        "n_layers": len(attentions),
        "n_heads": n_heads,
        "d_head": d_head,
        "causal": _common(attentions, "whether it is causal", lambda a: a.weights.causal),
        "attn_scale": None if usual else float(f"{1 / multiplier:.{_DIGITS}g}"),
    }


def _mlp_settings(mlps: Sequence[_Sublayer]) -> dict[str, Any]:
    if not mlps:
        return {"d_mlp": None}
    names = {function: name for name, function in ACTIVATIONS.items()}
    return {
        "d_mlp": _common(mlps, "its number of neurons", lambda mlp: len(mlp.weights.pre.bias)),
        "activation": _common(mlps, "its activation", lambda mlp: names[mlp.weights.activation]),
    }


def _placing(part: _Sublayer) -> str:
    places = {"before": part.weights.norm.scales, "after": part.after}
    return " and ".join(place for place, norm in places.items() if norm) or "nowhere"


def _common(parts: Sequence[_Sublayer], what: str, of: Callable[[_Sublayer], T]) -> T:
    """A setting that the whole model has once."""
    for part in parts:
        if of(part) != of(parts[0]):
            problem = f"it is unlike {parts[0].site} in {what} ({of(part)}, not {of(parts[0])})."
            raise Differs(part.site, part.branch.products[0], problem)
    return of(parts[0])


def _norms(sublayers: Sequence[_Sublayer], final: StreamNorm | None) -> _Norms:
    norms = {}
    for part in sublayers:
        layer, kind = part.site[1:].split(".")
        path, site = f"blocks.{layer}.ln{1 + (kind == 'mlp')}", f"the norm of {part.site}"
        if part.after:
            norms[path] = site, part.after.norm, part.after.start
        elif part.weights.norm.scales:
            norms[path] = site, part.weights.norm, part.branch.start
    if final:
        norms["ln_final"] = "the final norm", final.norm, final.start
    return norms


def _norm_settings(norms: _Norms) -> dict[str, Any]:
    """The one kind of norm, and the ε of the norm in which ε matters most."""
    if not norms:
        return {}
    first_site, first, _ = next(iter(norms.values()))
    for site, norm, _ in norms.values():
        if norm.centres != first.centres:
            raise Differs(site, None, f"only one of it and {first_site} subtracts the mean.")
        if not norm.centres and torch.as_tensor(norm.offset).abs().max() > _NEGLIGIBLE:
            raise Differs(site, None, "it is an RMSNorm with a bias.")
    _, finest, _ = min(norms.values(), key=lambda entry: entry[2].size)
    kind = "LN" if first.centres else "RMS"
    return {"normalization": kind, "eps": finest.eps, "final_norm": "ln_final" in norms}


def _norm_weights(norms: _Norms, gain: str, bias: str) -> dict[str, Tensor]:
    weights = {}
    for path, (_, norm, _) in norms.items():
        weights[f"{path}.{gain}"] = torch.as_tensor(norm.gain)
        if norm.centres:
            weights[f"{path}.{bias}"] = torch.as_tensor(norm.offset)
    return weights


def _attention_weights(
    attention: MeasuredAttention, settings: dict[str, Any], path: str
) -> dict[str, Tensor]:
    d_head = settings["d_head"]
    scale = settings["attn_scale"] or d_head**0.5

    def by_head(flat: Tensor) -> Tensor:
        """With zeros after the entries of a narrower head, which change nothing."""
        heads = rearrange(flat, "... (head d) -> head ... d", head=len(attention.multipliers))
        return pad(heads, (0, d_head - heads.shape[-1]))

    weights = {
        f"{path}.W_O": by_head(attention.out.weight.T).mT,
        f"{path}.b_O": attention.out.offset,
    }
    for part, linear in attention.inputs.items():
        weight, bias = by_head(linear.weight), by_head(linear.offset)
        if part == "q":  # A model has one scale, so a head with another has that in its queries.
            ratio = attention.multipliers * scale
            ratio = torch.where((ratio - 1).abs() < 10.0 ** (1 - _DIGITS), 1.0, ratio)
            weight, bias = weight * ratio[:, None, None], bias * ratio[:, None]
        weights |= {f"{path}.W_{part.upper()}": weight, f"{path}.b_{part.upper()}": bias}
    return weights


def _named(linear: Affine, owner: str, name: str) -> dict[str, Tensor]:
    return {f"{owner}W_{name}": linear.weight, f"{owner}b_{name}": linear.offset}
