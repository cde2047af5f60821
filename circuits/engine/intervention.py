"""An intervention is an immutable value: sites, positions, and a way to replace what is there."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, runtime_checkable

from jaxtyping import Bool
from torch import Tensor

from circuits.data import Data
from circuits.data.alignment import Alignment
from circuits.data.rows import Index
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.model.sites import Site, Sites, parse_sites
from circuits.where import At, Where, as_where


@dataclass(frozen=True)
class Context:
    """What a replacement may look at, for one batch."""

    site: Site
    data: Data
    rows: Index
    """Where this batch lies among all the inputs of the run. It is a slice, unless the model
    cannot mask padding, and so is run on one length at a time."""
    chosen: Tensor
    """[batch, pos]: the positions being replaced."""
    current: Mapping[Site, Tensor]
    """The plan's `needs`, in this forward pass."""
    source: Mapping[Site, Tensor]
    """The plan's `copies`, in an unedited pass over its source inputs, aligned with the batch."""
    fell_back: Callable[[Bool[Tensor, "batch pos"]], None]
    """Report the positions where a rule had to use its fallback."""


Replace = Callable[[Tensor, Context], Tensor]


@dataclass(frozen=True)
class Plan:
    """How an intervention edits one site in one run.

    `replace` takes the site's activation, [batch, pos, d] or for a pattern [batch, query, key],
    and returns what broadcasts to it. `source` gives the inputs to copy from for some rows.
    """

    site: Site
    replace: Replace
    source: Callable[[Index], Data] | None = None
    copies: tuple[Site, ...] = ()
    needs: tuple[Site, ...] = ()
    alignment: Alignment = Alignment.START
    neutral: bool = False
    """Whether it changes nothing where the source's activations are the run's own."""


@runtime_checkable
class Reader(Protocol):
    """The model as an intervention sees it while it plans."""

    model: Model
    adapter: Adapter
    interventions: Sequence["Intervention"]
    """All those of the call, in any variant."""
    shared: dict[object, Any]
    """For work that one of them does for the others too."""

    def activations(
        self, data: Data, sites: Sequence[Site]
    ) -> Iterator[tuple[Data, Mapping[Site, Tensor]]]:
        """Unedited activations, a batch at a time."""


@dataclass(frozen=True, eq=False, repr=False)
class Intervention(ABC):
    """Sites, positions, and a way to replace what is there. `edit` is the easy way to make one."""

    sites: tuple[Site, ...]
    at: Where

    # Whether the replacement ignores what was there, and so would undo an earlier edit.
    overwrites: ClassVar[bool] = True
    # Whether its plans take a batch's rows in any order, and not only as a slice.
    any_rows: ClassVar[bool] = False
    # Whether it never looks at the activation that it replaces, which may then be left unmade.
    blind: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not self.sites:
            raise CircuitsError("An intervention needs at least one site, such as L1H0.")

    @abstractmethod
    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        """One plan for each site, for a run on `data`."""

    @abstractmethod
    def describe(self) -> str:
        """What replaces the activation, with everything needed to repeat it."""

    @property
    def pointwise(self) -> bool:
        """Whether it can replace a head's output at the last position without the others."""
        return False

    @property
    def on_lattice(self) -> bool:
        """Whether the verifier's bounds can model it: a constant output, or a rule over tokens."""
        return False

    @property
    def tied_to_rows(self) -> bool:
        """Whether an input's replacement depends on which row of the run it is."""
        return False

    def __repr__(self) -> str:
        return f"{', '.join(map(str, self.sites))} at {self.at}: {self.describe()}"


@dataclass(frozen=True, eq=False, repr=False)
class _Custom(Intervention):
    replace: Replace
    name: str

    overwrites = False

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        # A copy, so that editing in place cannot reach other positions or heads.
        return [Plan(site, lambda x, ctx: self.replace(x.clone(), ctx)) for site in self.sites]

    def describe(self) -> str:
        return self.name


def edit(sites: Sites, replace: Replace, at: At = None, name: str | None = None) -> Intervention:
    """Your own intervention: `replace(activation, context)` returns the new activation.

    >>> edit("L1H0", lambda z, context: 2 * z, at="ANS", name="doubled")
    L1H0 at ANS: doubled
    """
    name = name or f"edited by {getattr(replace, '__name__', 'a function')}"
    return _Custom(parse_sites(sites), as_where(at), replace, name)
