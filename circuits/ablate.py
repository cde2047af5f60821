"""Remove what a site contributes. Zero, mean and resample answer different questions.

Each takes one site or several (`"L1H0"`, `"L0.mlp"`, `"L1.resid_pre"`) and `at`: positions,
token names or a `circuits.where` condition. The default is every position.

A reference input's positions stand for an input's from their starts, whatever their padding. At
negative positions they do so from their ends, and at `where.ANSWER` answer by answer.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import SupportsIndex

import torch
from jaxtyping import Int
from torch import Tensor

from circuits.data import Data, Inputs, as_data
from circuits.data.alignment import Alignment
from circuits.engine.intervention import Context, Intervention, Plan, Reader
from circuits.engine.means import Averaging, Wanted
from circuits.engine.references import (
    align,
    check_alike,
    check_keys_line_up,
    copy_plans,
    one_layout,
)
from circuits.engine.runs import run_each
from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.model.sites import Sites, parse_sites
from circuits.table import Table, Tabular
from circuits.where import At, as_where

__all__ = ["Effects", "mean", "resample", "table", "zero"]


def zero(sites: Sites, at: At = None) -> Intervention:
    """Replace the activation by zero. A head's zero leaves the layer's output bias in place.

    Zero may be far from anything that the site ever outputs, so damage need not mean that the
    site carried information.

    >>> ablate.zero("L1H0", at="ANS")
    L1H0 at ANS: zero
    """
    return _Zero(parse_sites(sites), as_where(at))


def mean(sites: Sites, over: Inputs, at: At = None, pooled: bool = False) -> Intervention:
    """Replace the activation by its mean on the unedited model over the inputs `over`.

    The reference decides the result: to test whether a head detects `b`, average over inputs
    without `b`. Each position gets its own mean, unless `pooled` asks for one mean over the
    positions that `at` picks in `over`.

    >>> cut = ablate.mean("L1H3", over=data.without("a"))
    >>> run(model, data.containing("a"), cut).accuracy < 0.01
    True
    """
    return _Mean(parse_sites(sites), as_where(at), as_data(over).clone(), pooled)


def resample(sites: Sites, over: Inputs, at: At = None, seed: SupportsIndex = 0) -> Intervention:
    """Replace the activation by the one on a random input of `over`, the same for all sites.

    Each input draws from those that are long enough, or that have enough answers.

    >>> run(model, data, ablate.resample("L1H3", over=data)).accuracy < 0.8
    True
    """
    return _Resample(parse_sites(sites), as_where(at), as_data(over).clone(), operator.index(seed))


@dataclass(frozen=True, eq=False, repr=False)
class _Zero(Intervention):
    any_rows = blind = pointwise = True

    @property
    def on_lattice(self) -> bool:
        return all(site.part == "z" for site in self.sites)

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        return [Plan(site, lambda x, context: x.new_zeros(())) for site in self.sites]

    def describe(self) -> str:
        return "zero"


@dataclass(frozen=True, eq=False, repr=False)
class _Mean(Averaging):
    any_rows = blind = True

    pooled: bool

    @property
    def on_lattice(self) -> bool:
        return all(site.part == "z" for site in self.sites)

    @property
    def pointwise(self) -> bool:
        return not self.pooled and self.over.plain

    def averaged(self, data: Data, over: Data) -> list[Wanted]:
        if self.pooled:
            check_alike(data, over, lengths=False)
            alignment = None
        else:
            alignment = align(self, data, over, ", or pass pooled=True")
        by_column = alignment is Alignment.START and not (data.first.any() or over.first.any())
        same_width = data.tokens.shape[1] == over.tokens.shape[1]
        check_keys_line_up(self, (by_column and same_width) or one_layout(data, over))
        return [(site, alignment or self.at) for site in self.sites]

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        means = self.means(data, reader)

        def replace(x: Tensor, context: Context) -> Tensor:
            mean = means[context.site]
            if not isinstance(mean.slots, Alignment):
                return mean.by_slot[0]
            slots = mean.slots.slots(context.data).cpu().clamp(max=len(mean.counts) - 1)
            missing = mean.counts[slots] == 0
            if missing.any() and (missing & context.chosen.cpu()).any():
                raise CircuitsError(
                    f"[{self}] has no mean for some positions: no reference input is that long, "
                    "or has that many answers. Add such inputs, or pass pooled=True."
                )
            return mean.by_slot.to(x.dtype)[slots[:, -x.shape[1] :]]

        return [Plan(site, replace) for site in self.sites]

    def describe(self) -> str:
        return f"{'pooled' if self.pooled else 'per-position'} mean over {self.over.describe()}"


@dataclass(frozen=True, eq=False, repr=False)
class _Resample(Intervention):
    any_rows = blind = tied_to_rows = True

    over: Data
    seed: int

    @property
    def pointwise(self) -> bool:
        return self.over.plain

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        over = reader.adapter.prepare(self.over)
        alignment = align(self, data, over)
        check_keys_line_up(self, alignment is Alignment.START or one_layout(data, over))
        picks = self._picks(data, over, alignment)
        return copy_plans(self.sites, lambda rows: over[picks[rows]], alignment)

    def _picks(self, data: Data, over: Data, alignment: Alignment) -> Int[Tensor, " n"]:
        generator = torch.Generator().manual_seed(self.seed)
        picks = torch.randint(len(over), (len(data),), generator=generator)
        needed = ((alignment.slots(data) + 1) * self.at.mask(data)).amax(1).cpu()
        offered = alignment.counts(over).cpu()
        if (short := offered[picks] < needed).any():
            offered, order = offered.sort(stable=True)
            first = torch.searchsorted(offered, needed[short])
            if (first == len(over)).any():
                raise CircuitsError(
                    f"[{self}] would copy from padding: no reference input is as long as the "
                    "longest input, or has as many answers."
                )
            draws = torch.randint(2**62, first.shape, generator=generator)
            picks[short] = order[first + draws % (len(over) - first)]
        return picks

    def describe(self) -> str:
        return f"resampled with seed {self.seed} from {self.over.describe()}"


@dataclass(frozen=True, repr=False)
class Effects(Tabular):
    """Accuracy and, for ordered answers, the mean signed change of the answer."""

    accuracy: Table
    shift: Table | None


def table(
    model: Model,
    ablations: Mapping[str, Intervention] | Sequence[Intervention],
    subsets: Mapping[str, Data],
) -> Effects:
    """Apply each ablation to each subset. The first row, `none`, is the unedited model.

    >>> effects = ablate.table(model, [ablate.zero("L1H3")], {"with a": data.containing("a")})
    >>> effects.accuracy["none", "with a"]
    1.0
    """
    named = list(
        ablations.items()
        if isinstance(ablations, Mapping)
        else (("+".join(map(str, each.sites)), each) for each in ablations)
    )
    variants: dict[str, list[Intervention]] = {"none": [], **{k: [each] for k, each in named}}
    if len(variants) <= len(named) or not named or not subsets:
        raise CircuitsError(
            "A table needs subsets, and ablations with distinct names other than 'none'. "
            "To name them, pass a dict."
        )
    columns = [run_each(model, subset, variants) for subset in subsets.values()]
    method = {name: subset.describe() for name, subset in subsets.items()}
    method |= {f"row {name}": repr(each) for name, each in named}
    axes = ("ablated", list(variants)), ("subset", list(subsets))
    scores = [[column[row].accuracy for column in columns] for row in variants]
    accuracy = Table.of("Accuracy under ablation", scores, *axes, method)
    if not all(subset.vocab and subset.vocab.values for subset in subsets.values()):
        return Effects(accuracy, None)
    shifts = [[column[row].shift(column["none"]) for column in columns] for row in variants]
    return Effects(accuracy, Table.of("Answer shift under ablation", shifts, *axes, method))
