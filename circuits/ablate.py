"""Remove what a site contributes. Zero, mean and resample answer different questions.

Each takes one site or several (`"L1H0"`, `"L0.mlp"`, `"L1.resid_pre"`) and `at`: positions,
token names or a `circuits.where` condition. The default is every position.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from circuits.data import Data, Inputs, as_data
from circuits.errors import CircuitsError
from circuits.intervention import Intervention, Plan, Reader
from circuits.patch import check_alike, copy_plans
from circuits.runs import run_each
from circuits.sites import Site, Sites, parse_sites
from circuits.table import Table
from circuits.where import At, as_where

__all__ = ["Effects", "mean", "resample", "table", "zero"]


def zero(sites: Sites, at: At = None) -> Intervention:
    """Replace the activation by zero. A head's zero leaves the layer's output bias in place.

    Zero may be far from anything that the site ever outputs, so damage need not mean that the
    site carried information.
    """
    return _Zero(parse_sites(sites), as_where(at))


def mean(sites: Sites, over: Inputs, at: At = None, pooled: bool = False) -> Intervention:
    """Replace the activation by its mean on the unedited model over the inputs `over`.

    The reference decides the result: to test whether a head detects `b`, average over inputs
    without `b`. Each position gets its own mean, unless `pooled` asks for one mean over the
    positions that `at` picks in `over`.
    """
    return _Mean(parse_sites(sites), as_where(at), as_data(over).clone(), pooled)


def resample(sites: Sites, over: Inputs, at: At = None, seed: int = 0) -> Intervention:
    """Replace the activation by the one on a random input of `over`, the same for all sites."""
    return _Resample(parse_sites(sites), as_where(at), as_data(over).clone(), seed)


@dataclass(frozen=True, eq=False, repr=False)
class _Zero(Intervention):
    @property
    def on_lattice(self) -> bool:
        return all(site.part == "z" for site in self.sites)

    @property
    def pointwise(self) -> bool:
        return True

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        return [Plan(site, lambda x, context: x.new_zeros(())) for site in self.sites]

    def describe(self) -> str:
        return "zero"


@dataclass(frozen=True, eq=False, repr=False)
class _Mean(Intervention):
    over: Data
    pooled: bool

    @property
    def on_lattice(self) -> bool:
        return all(site.part == "z" for site in self.sites)

    @property
    def pointwise(self) -> bool:
        return not self.pooled and self.over.answer_at is None

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        check_alike(data, self.over, lengths=not self.pooled, remedy=", or pass pooled=True")
        totals: dict[Site, Tensor] = {}
        counts = torch.zeros((), dtype=torch.float64)
        for batch, found in reader.activations(self.over, self.sites):
            used = self.at.mask(batch) if self.pooled else batch.unpadded
            counts = counts + used.sum(0).cpu()
            for site, activation in found.items():
                kept = activation.double() * used[:, -activation.shape[1] :, None]
                totals[site] = kept.sum(0).cpu() + totals.get(site, 0.0)
        if not counts.any():
            raise CircuitsError(f"[{self}] has nothing to average: no reference has {self.at}.")

        def plan(site: Site, total: Tensor) -> Plan:
            if self.pooled:
                average = total.sum(0) / counts.sum()
            else:
                average = (total / counts[-len(total) :, None])[None]
            return Plan(site, lambda x, context: average)

        return [plan(site, totals[site]) for site in self.sites]

    def describe(self) -> str:
        return f"{'pooled' if self.pooled else 'per-position'} mean over {self.over.describe()}"


@dataclass(frozen=True, eq=False, repr=False)
class _Resample(Intervention):
    over: Data
    seed: int

    @property
    def tied_to_rows(self) -> bool:
        return True

    @property
    def pointwise(self) -> bool:
        return self.over.answer_at is None

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        check_alike(data, self.over)
        generator = torch.Generator().manual_seed(self.seed)
        picks = torch.randint(len(self.over), (len(data),), generator=generator)
        return copy_plans(self.sites, lambda rows: self.over[picks[rows]])

    def describe(self) -> str:
        return f"resampled with seed {self.seed} from {self.over.describe()}"


@dataclass(frozen=True, repr=False)
class Effects:
    """Accuracy and, for ordered answers, the mean signed change of the answer."""

    accuracy: Table
    shift: Table | None

    def __repr__(self) -> str:
        return "\n\n".join(repr(t) for t in (self.accuracy, self.shift) if t)

    def _repr_html_(self) -> str:
        return "".join(t._repr_html_() for t in (self.accuracy, self.shift) if t)


def table(
    model: object,
    ablations: Mapping[str, Intervention] | Sequence[Intervention],
    subsets: Mapping[str, Data],
) -> Effects:
    """Apply each ablation to each subset. The first row, `none`, is the unedited model."""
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
