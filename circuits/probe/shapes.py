"""How a code's vectors lie: along a line, on circles, on a curve, or in no order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from circuits import geometry
from circuits.data import Inputs
from circuits.engine.intervention import Intervention, edit
from circuits.engine.runs import measure
from circuits.errors import CircuitsError
from circuits.geometry import Centred
from circuits.model import Adapter, Model
from circuits.probe.code import Code, paragraph
from circuits.probe.setting import require_width
from circuits.probe.usage import any_changed
from circuits.probe.values import as_lists
from circuits.table import Table, describe_method, number, percent

_NEARLY_ALL = 0.9
_WAVES_HOLD, _A_WAVE_HOLDS = 0.5, 0.01  # of the variance
_NEIGHBOURS = 0.5  # a step's squared length, over that between any two values
_FEWEST_FOR_CURVE, _FEWEST_FOR_WAVES = 5, 7
_SHUFFLES, _BY_LUCK = 200, 0.05


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Outline:
    """How a vector for each value lies. `kept` is the part of the `vectors` that has the shape."""

    values: tuple[Any, ...]
    vectors: Tensor
    kept: Tensor
    kind: str
    dimensions: int
    tried: list[str]
    share: float | None = None
    frequencies: tuple[int, ...] = ()
    harmonics: Mapping[int, tuple[int, ...]] = field(default_factory=dict)

    @property
    def waves(self) -> list[int]:
        """The circles' frequencies, and their harmonics."""
        return sorted({*self.frequencies, *(k for own in self.harmonics.values() for k in own)})

    def circle(self, frequency: int) -> Float[Tensor, "value _plane"]:
        """Each value's place in that circle's plane, without the other `waves`. The planes need not
        be at right angles, so those would blur it.
        """
        plane = geometry.principal(geometry.waves(self.vectors, [frequency]))[0][:2]
        others = [k for k in self.waves if k != frequency]
        return (self.vectors - geometry.waves(self.vectors, others)) @ plane.T

    @property
    def summary(self) -> str:
        """The shape in words."""
        if self.share is None:
            return f"no order found; 90% of its variance takes {self.dimensions} directions"
        listed = [
            f"{k} (with harmonics {', '.join(map(str, self.harmonics[k]))})"
            if k in self.harmonics
            else str(k)
            for k in self.frequencies
        ]
        several = "circles of frequencies" if len(listed) > 1 else "a circle of frequency"
        words = {
            "line": "a line",
            "circles": f"{several} {', '.join(listed)}",
            "curve": f"a curve through {self.dimensions} directions",
        }
        return f"{words[self.kind]}, with {percent(round(self.share, 4))} of its variance"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Shape(Outline):
    """`kind` is `line`, `circles`, `curve` or `no order`, and `share` its share of the variance of
    the code's vectors. `dimensions` is how many directions hold 90% of that. `summary` says it.

    Circles have `frequencies`, in cycles over the values, and some of those have `harmonics`.
    `alone` is the share of inputs that are answered as before when the code is cut down to its
    shape, and `scrambled` when each value gets another's place in the shape. `vectors` and `values`
    are in order.
    """

    code: Code
    method: Mapping[str, Any]
    alone: float | None = None
    scrambled: float | None = None

    @property
    def directions(self) -> Table:
        """Each value's place along the first two principal directions."""
        rows = "value", list(map(str, self.values))
        title = f"Main directions of the code of {self.code.title}"
        return geometry.directions(title, self.vectors, 2, rows, self.code.method)

    @property
    def spectrum(self) -> Table:
        """The share of the variance at each frequency."""
        title = f"Fourier spectrum of the code of {self.code.title}"
        return geometry.spectrum(title, self.vectors, self.code.method)

    def __repr__(self) -> str:
        code = self.code
        lines = [
            f"The code of {code.title}: {self.summary}",
            f"It is read with {code.metric} {number(code.score)}; chance is {number(code.chance)}.",
        ]
        if self.alone is not None and self.scrambled is not None:
            lines.append(
                f"Inputs answered as before: {percent(self.alone)} with only this shape, and "
                f"{percent(self.scrambled)} with the values' places in it scrambled."
            )
            if self.scrambled >= _NEARLY_ALL:
                lines.append("So the answers hardly depend on it here.")
        return "\n".join([*lines, f"({describe_method(self.method)})"])

    def _repr_html_(self) -> str:
        return paragraph(repr(self))


def shape(
    model: Model,
    data: Inputs,
    code: Code,
    order: Sequence[Any] | None = None,
    batch_size: int | None = None,
) -> Shape:
    """The shape of a code of classes, tested on the data by keeping only that, and scrambling it.

    Circles and curves need the classes in order. Numbers have theirs; for others, give the `order`.

    >>> code = probe.fit(model, data, data.holds("b").any(1), "L1.attn", at="ANS")
    >>> probe.shape(model, data, code).kind  # As any two classes do.
    'line'
    """
    if not isinstance(code, Code):
        raise CircuitsError(f"Expected what probe.fit gives, not a {type(code).__name__}.")
    if code.classes is None:
        raise CircuitsError(
            f"{code.name} was fitted as numbers, whose code is straight by construction. To see "
            "how its values lie, fit them with kind='class', rounded if need be."
        )
    if not code.decoder.weights.any():
        raise CircuitsError(f"{code.site} is constant at {code.positions.at}, so has no shape.")
    lying, data = outline(code.vectors, code.classes, order), Adapter(model).prepare(data)
    method, kept, details = (
        data.method | {"shapes tried": lying.tried},
        lying.kept,
        dict[str, Any](),
    )
    if lying.share is not None:
        # Merely taking the shape out would leave a value halfway to the next, which may do as well.
        cycle = torch.randperm(len(kept), generator=torch.Generator().manual_seed(0))
        back = torch.tensor([lying.values.index(value) for value in code.classes])
        parts = {
            "alone": lying.vectors - kept,
            "scrambled": kept - kept[cycle.roll(1)[cycle.argsort()]],
        }
        cuts = {name: _less(code, part[back]) for name, part in parts.items()}
        answered = data.scored.reshape(len(data), -1).any(1).cpu()
        for name, changed in measure(model, data, cuts, any_changed, batch_size=batch_size).items():
            details[name] = 1 - float(changed[answered].double().mean())
    return Shape(**vars(lying), code=code, method=method, **details)


def outline(
    vectors: Float[Tensor, "value d"], classes: tuple[Any, ...], order: Sequence[Any] | None = None
) -> Outline:
    """The geometry alone, of a vector for each class."""
    values, tried = _ordered(classes, order)
    vectors = vectors[[classes.index(value) for value in values]] - vectors.mean(0)
    axes, shares = geometry.principal(vectors)
    dimensions = int((shares.cumsum(0) < _NEARLY_ALL).sum()) + 1
    kept, details = vectors @ axes[:dimensions].T @ axes[:dimensions], dict[str, Any]()
    places = vectors @ axes.T  # The same geometry, in no more dimensions than there are values.
    if dimensions == 1:
        kind = "line"
    elif "circles" in tried and (frequencies := _frequencies(places)):
        kind, kept = "circles", geometry.waves(vectors, frequencies)
        details = _with_harmonics(frequencies, geometry.power(places), len(values))
    else:
        kind = "curve" if "curve" in tried and _is_curve(places) else "no order"
    if kind != "no order":
        details["share"] = min(1.0, float(kept.square().sum() / vectors.square().sum()))
    details |= {"kept": kept, "kind": kind, "dimensions": dimensions, "tried": tried}
    return Outline(values=values, vectors=vectors, **details)


def _ordered(classes: tuple[Any, ...], order: Any) -> tuple[tuple[Any, ...], list[str]]:
    """The classes in order, and the shapes that so many, so spaced, could show."""
    ordered = evenly = order is not None
    if ordered:
        order = tuple(as_lists(order))
        if len(order) != len(classes) or set(order) != set(classes):
            raise CircuitsError(f"The order must list each of the {len(classes)} classes once.")
    elif ordered := all(isinstance(value, int | float) for value in classes):
        steps = torch.tensor(classes, dtype=torch.float64).diff()
        evenly = steps.allclose(steps[0])
    possible = {
        "line": True,
        "circles": evenly and len(classes) >= _FEWEST_FOR_WAVES,
        "curve": ordered and len(classes) >= _FEWEST_FOR_CURVE,
    }
    return order or classes, [kind for kind, can in possible.items() if can]


def _frequencies(places: Centred) -> list[int]:
    """Those that stand out, strongest first, if together they hold most of the variance."""
    shares, order = geometry.power(places).sort(descending=True)
    counts = range(1, len(shares) // 2 + 1)
    few = [n for n in counts if geometry.stand_out(shares, n) and shares[n - 1] >= _A_WAVE_HOLDS]
    if not few or shares[: few[-1]].sum() < _WAVES_HOLD or not geometry.comes_round(places):
        return []
    lucky = _by_luck(places, lambda rows: geometry.power(rows).topk(few[-1]).values.sum())
    return [] if lucky else (order[: few[-1]] + 1).tolist()


def _with_harmonics(frequencies: list[int], shares: Tensor, n: int) -> dict[str, Any]:
    """A multiple of a frequency is its harmonic only if it is as weak as a sawtooth's or a square
    wave's, since among n values a strong one of its own may be a multiple by chance.
    """
    left, harmonics = list(frequencies), dict[int, tuple[int, ...]]()
    for base in frequencies:
        multiple, last = 2, 1
        while base in left and multiple <= last + 2:
            k = min(multiple * base % n, -multiple * base % n)
            if k in left and shares[k - 1] <= 1.2 * shares[base - 1] / multiple**2:
                left.remove(k)
                harmonics[base], last = (*harmonics.get(base, ()), k), multiple
            multiple += 1
    return {"frequencies": tuple(sorted(left)), "harmonics": harmonics}


def _is_curve(places: Centred) -> bool:
    """Whether neighbouring values are much nearer to each other than values in general are."""

    def nearness(rows: Tensor) -> Tensor:
        return -rows.diff(dim=0).square().sum(1).mean() / (2 * rows.var(0).sum())

    return bool(-nearness(places) <= _NEIGHBOURS) and not _by_luck(places, nearness)


def _by_luck(places: Centred, statistic: Callable[[Tensor], Tensor]) -> bool:
    """Whether the same vectors in a random order often do as well."""
    generator, own = torch.Generator().manual_seed(0), statistic(places) - 1e-9
    orders = (torch.randperm(len(places), generator=generator) for _ in range(_SHUFFLES))
    return sum(bool(statistic(places[order]) >= own) for order in orders) > _BY_LUCK * _SHUFFLES


def _less(code: Code, vectors: Centred) -> Intervention:
    """Take from each cell the vector of the class that is read there."""

    def replace(x: Tensor, context: Any) -> Tensor:
        require_width(code.name, x, vectors)
        return x - vectors[code.decoder(x)].to(x.dtype).to(x.device)

    return edit(code.site, replace, code.positions.condition, f"a part of {code.name} taken out")
