"""The weights, the mask and the scale of a layer's attention, however its products are arranged."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.model.affine import Affine
from circuits.model.norms import Norm
from models.adoption import probing
from models.adoption.probing import Port
from models.adoption.sublayers import Branch, varying_factors
from models.adoption.tape import Differs, Step, replay

Heads = Float[Tensor, "head pos d_head"]

_WORDS = {"q": "queries", "k": "keys", "v": "values"}
_FAINT, _LARGEST_SCORE = 1e-3, 100.0
_FEWEST_ROWS = 32  # of a pattern, to be compared
_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class MeasuredAttention:
    """`inputs` has the maps to `q`, `k` and `v`. They and `out` have their heads side by side."""

    norm: Norm
    inputs: dict[str, Affine]
    multipliers: Float[Tensor, " head"]
    """Of each head's scores."""
    causal: bool
    out: Affine


def read_attention(branch: Branch, layer: int) -> MeasuredAttention:
    site, stream = f"L{layer}.attn", Port(branch.start)
    scores = [p for p in branch.pairings if not _after_a_pairing(branch, p)]
    mixes = [p for p in branch.pairings if p not in scores]
    if later := [mix for mix in mixes if any(branch.follows(f, mixes) for f in mix.factors)]:
        problem = "something is carried past it to later attention, as in cross-attention."
        raise Differs(site, later[0], problem)
    sides = [[branch.follows(factor, scores) for factor in mix.factors] for mix in mixes]
    if not mixes or any(sum(side) != 1 for side in sides):
        problem = "attention multiplies queries by keys, and then their pattern by values."
        raise Differs(site, branch.pairings[-1], problem)
    before = {step for mix in mixes for step in mix.lineage({branch.start})}
    for product in branch.products:
        if product not in before and not branch.follows(product, mixes):
            raise Differs(site, product, "a parallel MLP or a gate reads the stream beside it.")

    patterns, values, outputs = [], [], []
    for mix, (_, on_right) in zip(mixes, sides, strict=True):
        patterns.append(Port.of_matrices(mix.factors[on_right], on_right))
        values.append(Port.of_matrices(mix.factors[not on_right], on_right))
        outputs.append(Port.of_matrices(mix, on_right))
    left, right = zip(*map(varying_factors, scores), strict=True)
    _check_shapes(stream.rows, [left, right, values, patterns], site, scores[0])
    queries, keys, multipliers, causal = _scoring(left, right, patterns, layer)

    norm, sources = branch.reading(site)
    inputs = {}
    for part, ports in {"q": queries, "k": keys, "v": values}.items():
        measured = probing.affine(probing.between(sources, ports, alike=True), stream.width)
        if measured is None:
            raise Differs(
                f"L{layer}H0.{part}",
                ports[0].step,
                f"the {_WORDS[part]} are not one linear map of the stream at "
                "every position. Are they rotated, or normalised themselves?",
            )
        # A scale that is applied before the product belongs to the scores, as it does after it.
        scale = 1.0 if part == "v" else _scale_of(ports[0].step, branch)
        inputs[part] = Affine(measured.weight / scale, measured.offset / scale)
        multipliers = multipliers * scale
    return MeasuredAttention(norm, inputs, multipliers, causal, branch.writing(outputs, site))


def _after_a_pairing(branch: Branch, product: Step) -> bool:
    return any(branch.follows(factor, branch.pairings) for factor in product.factors)


def _check_shapes(length: int, parts: Sequence[Sequence[Port]], site: str, step: Step) -> None:
    if {port.rows for ports in parts for port in ports} | {parts[-1][0].width} != {length}:
        raise Differs(
            site,
            step,
            f"its {length} positions do not each have a query, a key and a value. Are keys added, "
            "or does it attend across the batch, as without batch_first=True?",
        )
    counts = {sum(port.heads for port in ports) for ports in parts}
    if len(counts) > 1 or any(len({port.width for port in ports}) > 1 for ports in parts):
        raise Differs(site, step, "its heads are not all of one size, with their own values.")


def _scoring(
    left: Sequence[Port], right: Sequence[Port], patterns: Sequence[Port], layer: int
) -> tuple[Sequence[Port], Sequence[Port], Float[Tensor, " head"], bool]:
    """Which factors are the queries and the keys, each head's multiplier, and if it is causal."""
    site, place = f"L{layer}H0.pattern", _normaliser(patterns[0].step)
    shape = sum(port.heads for port in left), left[0].rows, left[0].width
    generator = torch.Generator().manual_seed(0)

    def drawn() -> Heads:
        return torch.randn(shape, generator=generator, dtype=torch.float64) * shape[2] ** -0.25

    def pattern(*pairs: tuple[Sequence[Port], Heads]) -> Float[Tensor, "head pos pos"]:
        given = {
            port.step: port.write(part)
            for ports, heads in pairs
            for port, part in zip(ports, heads.split([p.heads for p in ports]), strict=True)
        }
        return torch.cat([port.read(replay(port.step, given)) for port in patterns])

    # With faint scores, every key that can be seen gets weight, whatever the multiplier.
    one, other = _FAINT * drawn(), drawn()
    faint = pattern((left, one), (right, other))
    causal = _is_causal(faint > 0, layer, place)
    last_rows = faint[:, -1].log()
    last_rows = last_rows - last_rows.mean(-1, keepdim=True)
    hidden = torch.ones(shape[1], shape[1], dtype=torch.bool).triu(1) & causal

    def holds(queries: Sequence[Port], keys: Sequence[Port], multipliers: Tensor) -> bool:
        sizes = torch.rand(*shape[:2], 1, generator=generator, dtype=torch.float64)
        q, k = drawn() * _LARGEST_SCORE**sizes / multipliers.abs().max().clamp(min=_FAINT), drawn()
        ours = (multipliers[:, None, None] * q @ k.mT).masked_fill_(hidden, -torch.inf).softmax(-1)
        return bool(ours.sub_(pattern((queries, q), (keys, k))).abs_().max() < _TOLERANCE)

    for queries, keys, q, k in ((left, right, one, other), (right, left, other, one)):
        scores = (q[:, -1:] @ k.mT)[:, 0]
        scores = scores - scores.mean(-1, keepdim=True)
        multipliers = (scores * last_rows).sum(-1) / scores.square().sum(-1)
        if all(holds(queries, keys, multipliers) for _ in range(0, _FEWEST_ROWS, shape[1])):
            return queries, keys, multipliers, causal
    raise Differs(
        site,
        place,
        "it is not the softmax over keys of a constant times query · key. Are the scores "
        "normalised in another way, capped, or biased by position?",
    )


def _is_causal(seen: Tensor, layer: int, place: Step) -> bool:
    every = torch.ones_like(seen[0])
    causal = not seen[:, 0, 1:].any()
    if len(wrong := (seen != (every.tril() if causal else every)).nonzero()):
        head, query, key = wrong[0].tolist()
        sees = "can" if seen[head, query, key] else "cannot"
        raise Differs(
            f"L{layer}H{head}.pattern",
            place,
            f"position {query} {sees} attend to position {key}, so this is not a softmax over "
            "all earlier positions, nor over all. Does it have a window, or another mask?",
        )
    return causal


def _normaliser(pattern: Step) -> Step:
    """The last step that computes something of a pattern, for an error to point at."""
    while pattern.name in ("view", "expand", "permute", "clone", "transpose", "unsqueeze"):
        pattern = pattern.parents[0]
    return pattern


def _scale_of(step: Step, branch: Branch) -> float:
    """The product of the numbers that a query or key is multiplied by after its projection."""
    scale = 1.0
    while step is not branch.start and not step.factors and len(step.parents) == 1:
        if step.name in ("mul", "div"):
            constant = torch.as_tensor(
                next(x for x in step.arguments[0] if not isinstance(x, Step)), dtype=torch.float64
            )
            if constant.numel() == 1 and constant != 0:
                scale *= float(constant) ** (1 if step.name == "mul" else -1)
        step = step.parents[0]
    return scale
