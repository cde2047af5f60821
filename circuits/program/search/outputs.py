"""What some parts write at some cells, and how much of it a variable's values explain."""

from collections.abc import Mapping, Sequence
from copy import copy

import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor

from circuits.language.inputs import POSITION, TOKEN
from circuits.language.values import classes
from circuits.program.sample import Mask, Sample
from circuits.rules.alphabet import Alphabet

_DIRECTIONS = 12  # of each part's output
_CELLS_FOR_A_CLASS, _BINS = 6, 24
_SWEEPS = 3
_STILL = 1e-6  # of an output's size, below which it does not vary

Column = Shaped[Tensor, " cell"]


class Outputs:
    """Each part's output at its own cells, less what the token and the position predict.

    A variable has a vector for each value; with `places`, also for each position if cells allow.
    Shares are of the variance at the start, and adjusted for the number of vectors.
    """

    def __init__(
        self,
        written: Mapping[str, tuple[Float[Tensor, "cell _d"], Bool[Tensor, " cell"]]],
        known: Sequence[Column],
        places: Int[Tensor, " cell"] | None,
    ) -> None:
        self.parts, self.known, self.places = list(written), known, places
        self.present = torch.stack([cells for _, cells in written.values()], 1).float()
        self.rest = self.present.new_zeros(len(self.present), len(written), _DIRECTIONS)
        for index, (output, cells) in enumerate(written.values()):
            x = output[cells].double()
            floor = _STILL * x.square().sum().sqrt()
            x = _less(x, [self._classes(column)[cells] for column in known])
            x = x @ torch.linalg.eigh(x.T @ x)[1][:, -_DIRECTIONS:]
            if (size := x.norm()) > floor:
                self.rest[cells, index, : x.shape[1]] = (x / size).float()

    @classmethod
    def at(
        cls,
        sample: Sample,
        mask: Mask,
        written: Mapping[str, tuple[Float[Tensor, "n pos _d"], Mask]],
        alphabet: Alphabet,
    ) -> "Outputs":
        """At the cells of a mask. In a fixed layout, each position may have its own code."""
        token, position = (sample.values(fact)[mask] for fact in (TOKEN, POSITION))
        at_cells = {part: (x[mask], cells[mask]) for part, (x, cells) in written.items()}
        if alphabet.fixed_layout:
            return cls(at_cells, [token, position], classes(position))
        return cls(at_cells, [token, position], None)

    def explained(self, columns: Sequence[Column]) -> Float[Tensor, "column part"]:
        """The share of each part's output that each column would add to what is explained."""
        both = torch.cat([self.rest, self.present[..., None]], -1).flatten(1)
        left, cells = self.rest.square().sum((0, 2)), self.present.sum(0)
        kinds = [self._classes(column) for column in columns]
        sums = [
            both.new_zeros(int(k.max()) + 1, both.shape[1]).index_add_(0, k, both) for k in kinds
        ]
        owner = torch.arange(len(sums)).repeat_interleave(torch.tensor([*map(len, sums)]))
        stacked = torch.cat(sums).view(len(owner), len(self.parts), -1)
        counts = stacked[..., -1]
        between, vectors = (
            both.new_zeros(len(sums), len(self.parts)).index_add_(0, owner, terms)
            for terms in (stacked[..., :-1].square().sum(-1) / counts.clamp(min=1), counts.sign())
        )
        return (between - vectors * (left - between) / (cells - vectors).clamp(min=1)).clamp(min=0)

    def take_out(self, columns: Sequence[Column]) -> None:
        """Fitted together with the token and the position, with which they may share effects."""
        kinds = [self._classes(column) for column in (*columns, *self.known)] if columns else []
        for kind in kinds * _SWEEPS:
            sums = self.rest.new_zeros(int(kind.max()) + 1, *self.rest.shape[1:])
            counts = self.present.new_zeros(sums.shape[:2]).index_add_(0, kind, self.present)
            means = sums.index_add_(0, kind, self.rest) / counts.clamp(min=1)[..., None]
            self.rest = self.rest - means[kind] * self.present[..., None]

    def know(self, columns: Sequence[Column]) -> None:
        """Takes them out for good: whatever follows is fitted together with them."""
        self.take_out(columns)
        self.known = [*self.known, *columns]

    def added(self, column: Column) -> float:
        """As `explained`, over all parts; but what is known is fitted again beside the column."""
        alone, together = copy(self), copy(self)
        alone.known = []
        alone.take_out([column])
        together.take_out([column])
        return float(self.explained([column]).sum()) + alone.left - together.left

    @property
    def left(self) -> float:
        """The share that nothing has explained yet, added over the parts."""
        return float(self.rest.square().sum())

    def graded(self, columns: Sequence[Column]) -> list[Int[Tensor, " cell"]]:
        """Real numbers that are held along a line: by the quantile of what is not yet known."""
        if not columns:
            return []
        known = [*map(whole_classes, self.known)]
        x = _less(torch.stack([*columns], 1).double().nan_to_num(), known).T.contiguous()
        cuts = x.sort(1).values[:, :: -(-x.shape[1] // _BINS)].contiguous()
        return list(torch.searchsorted(cuts, x))

    def _classes(self, column: Column) -> Int[Tensor, " cell"]:
        kind = whole_classes(column)
        if self.places is None:
            return kind
        size = int(kind.max()) + 1
        enough = size * (int(self.places.max()) + 1) * _CELLS_FOR_A_CLASS <= len(kind)
        return self.places * size + kind if enough else kind


def _less(x: Float[Tensor, "cell d"], kinds: Sequence[Int[Tensor, " cell"]]) -> Tensor:
    """What is left when each kind of class has had its vectors fitted."""
    x = x - x.mean(0)
    for kind in [*kinds] * _SWEEPS:
        sums = x.new_zeros(int(kind.max()) + 1, x.shape[1]).index_add_(0, kind, x)
        x = x - (sums / kind.bincount().clamp(min=1)[:, None])[kind]
    return x


def whole_classes(column: Column) -> Int[Tensor, " cell"]:
    """Classes from 0. Whole numbers in a small range need no sorting, and thousands are tried."""
    if not column.is_floating_point():
        return column.long()
    low, high = column.nan_to_num().aminmax()
    if high - low > len(column) / _CELLS_FOR_A_CLASS:
        return classes(column)
    return (column - low + 1).nan_to_num().long()
