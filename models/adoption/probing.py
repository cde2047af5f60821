"""Measure what lies between two places of a recorded pass, by putting vectors in at the first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from circuits.model.affine import Affine
from circuits.model.norms import Norm
from models.adoption.tape import Step, replay

Vectors = Float[Tensor, "n width"]
Function = Callable[[Tensor], Tensor]

FORBIDDEN = 1e3
"""Logits below minus this are taken to be masked, as by adding −10⁹."""
_EXACT = 1e-7  # Constants such as √(2/π) may be written to the precision of float32.
_NEAR_NORM = 1e-3  # Some add ε to the deviation, not the variance. The logits decide on those.
_TRIALS = 24
_HUGE = 1e8


@dataclass(frozen=True)
class Port:
    """A step seen as one vector for each position, or as one for each position and head."""

    step: Step
    transposed: bool = False
    """Whether positions are its last axis."""
    heads: int = 1

    @classmethod
    def of_matrices(cls, step: Step, transposed: bool) -> "Port":
        """A factor or the result of a product. With one input, only heads form a batch."""
        return cls(step, transposed, step.shape[:-2].numel())

    @property
    def width(self) -> int:
        return self.step.shape[-2 if self.transposed else -1]

    @property
    def rows(self) -> int:
        return self.step.shape.numel() // (self.heads * self.width)

    def read(self, value: Tensor) -> Float[Tensor, "head row width"]:
        return (value.mT if self.transposed else value).reshape(self.heads, self.rows, self.width)

    def write(self, vectors: Float[Tensor, "#head #row width"]) -> Tensor:
        vectors = vectors.expand(self.heads, self.rows, self.width)
        return (vectors.mT if self.transposed else vectors).reshape(self.step.shape)


def between(sources: Sequence[Port], targets: Sequence[Port], alike: bool = False) -> Function:
    """The function from the sources' vectors to the targets', each side by side with its heads.

    Sources that are `alike` all get the same vector. The result is NaN where it is seen to depend
    on the position, so that it then passes for nothing.
    """
    rows = {port.rows for port in (*sources, *targets)}
    # Where a position is picked on the way, every position gets the same vector.
    at_once = rows.pop() if len(rows) == 1 else 1

    def one_pass(vectors: Vectors) -> Tensor:
        widths = [port.heads * port.width for port in sources]
        parts = [vectors] * len(sources) if alike else vectors.split(widths, 1)
        given = {
            port.step: port.write(rearrange(part, "row (head d) -> head row d", d=port.width))
            for port, part in zip(sources, parts, strict=True)
        }
        results = [port.read(replay(port.step, given))[:, :at_once] for port in targets]
        return torch.cat([rearrange(result, "head row d -> row (head d)") for result in results], 1)

    def function(vectors: Vectors) -> Tensor:
        # The vectors are repeated to fill the context, so that what acts only late in it shows.
        order = torch.arange(-(-len(vectors) // at_once) * at_once) % len(vectors)
        results = torch.cat([one_pass(part) for part in vectors[order].split(at_once)])
        first = results[: len(vectors)]
        return first if close(results, first[order]) else torch.full_like(first, torch.nan)

    return function


def close(ours: Float[Tensor, "*any"], theirs: Float[Tensor, "*any"], to: float = _EXACT) -> bool:
    """Whether each vector is right, as a share of its own size."""
    error, size = (ours - theirs).abs().amax(-1), theirs.abs().amax(-1)
    return bool((error <= to * size + 1e-12).all())


def trials(width: int, least: float = 1e-2, most: float = 1e3, n: int = _TRIALS) -> Vectors:
    """Random vectors of many sizes, since a clip or a cap acts on large ones alone."""
    vectors = torch.randn(n, width, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return vectors * least * (most / least) ** torch.linspace(0, 1, n, dtype=torch.float64)[:, None]


def affine(function: Function, width: int) -> Affine | None:
    """The function's weight and bias, if it has no more than those."""
    tried = trials(width)
    basis = torch.eye(width + 1, width, dtype=torch.float64)  # Its last row is zero.
    outputs, real = function(torch.cat([basis, tried])).split([len(basis), len(tried)])
    weight, bias = outputs[:-1] - outputs[-1], outputs[-1]
    measured = Affine(weight, bias)
    usual = bias.abs() < FORBIDDEN  # A vast entry would hide the errors of all the others.
    return measured if close(measured(tried) * usual, real * usual) else None


def is_identity(function: Function, width: int) -> bool:
    return close(function(trials(width)), trials(width))


def norm(function: Function, width: int, size: float) -> Norm | None:
    """The function as LayerNorm or RMSNorm, if it is one on a stream of about this size."""
    size = size if 0 < size < torch.inf else 1.0
    unit = torch.arange(width, dtype=torch.float64) % 2 - 0.5
    unit = Norm(centres=True)(unit)
    inputs = torch.stack([_HUGE * unit, -_HUGE * unit, _HUGE * (unit + 1), size * unit])
    outputs = function(inputs)
    if outputs.shape != inputs.shape:
        return None
    up, down, shifted, usual = outputs
    swing, bias = (up - down) / 2, (up + down) / 2
    shrunk = float((usual - bias) @ swing / (swing @ swing))
    if not 0 < shrunk < 1 + _NEAR_NORM:
        return None
    eps = float(f"{max(0.0, size**2 * (shrunk**-2 - 1)):.6g}")
    if eps > 1:  # With a vast ε, any scaling would pass for a norm.
        return None
    centres = close(shifted, up, _NEAR_NORM)
    measured = Norm(centres=centres, gain=swing / unit, bias=bias.double(), eps=eps)
    tried = trials(width, size / 2, size * 1e3)
    return measured if close(measured(tried), function(tried), _NEAR_NORM) else None
