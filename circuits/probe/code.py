"""How a site holds a variable."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from circuits.data import Inputs
from circuits.engine.intervention import Intervention
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.model.sites import Site
from circuits.probe.cells import Positions, activations
from circuits.probe.decoder import Decoder
from circuits.probe.scores import Reading
from circuits.probe.setting import SetVariable, require_width
from circuits.probe.values import NO_CLASS, Values, as_plain, require_seen
from circuits.runtime import notebook
from circuits.table import Table, describe_method, number
from circuits.where import At, as_where


@dataclass(frozen=True, eq=False, repr=False)
class Code:
    """How a site holds a variable, and how well it can be read there. `fit` makes one.

    `vectors` has a row for each of the `classes`; or, if those are None, a direction for each
    number. `held_out` has the `true` values and those `read`, on the cells that were scored.
    """

    name: str
    site: Site
    positions: Positions
    classes: tuple[Any, ...] | None
    vectors: Tensor
    decoder: Decoder
    held_out: Reading
    twin: Reading
    method: Mapping[str, Any]

    @property
    def score(self) -> float:
        """On held-out inputs: balanced accuracy, or R² for numbers."""
        return self.held_out.score

    @property
    def untrained(self) -> float:
        """The score of the same probe, fitted to the model's untrained twin."""
        return self.twin.score

    @property
    def chance(self) -> float:
        """The score of a site that holds nothing of the variable."""
        return self.held_out.chance

    @property
    def interval(self) -> tuple[float, float]:
        """The score's 95% interval, counting each distinct held-out input once."""
        return self.held_out.interval

    @property
    def metric(self) -> str:
        """What the score is."""
        return "R²" if self.classes is None else "balanced accuracy"

    @property
    def title(self) -> str:
        """The variable, the site and the positions, in words."""
        return f"{self.name} in {self.site} at {self.positions.at}"

    def set(self, values: Any, at: At = None) -> Intervention:
        """Give the variable new values: one for all, one for each input or position, or an
        expression. Where one is None or NaN, nothing changes.

        It adds the new value's vector, and takes away that of the old value, which is read from
        the site as the run reaches it. It acts where the code was fitted, unless `at` says where.
        """
        positions, values = self._at(at), as_plain(values)
        # Values by position are checked in the run, since only those at `at` count.
        for value in values if isinstance(values, list) else [values]:
            if self.classes is not None and isinstance(value, int | str):
                require_seen(value, self.classes)
        parts = self.name, self.vectors, self.classes, self.decoder, positions
        return SetVariable((self.site,), positions.condition, *parts, values)

    def read(
        self, model: Model, inputs: Inputs, at: At = None, batch_size: int | None = None
    ) -> np.ndarray:
        """The values that the site holds: [n] if each input has one such position, or else
        [n, pos], with None or NaN at the others. A vector adds a last axis.
        """
        data = Adapter(model).prepare(inputs)
        cells = self._at(at).mask(data).cpu()
        if not cells.any():
            raise CircuitsError(f"There is nothing to read: no input has {self._at(at).at}.")
        grid = torch.full(cells.shape, NO_CLASS)
        if self.classes is None:
            grid = self.vectors.new_full((*cells.shape, len(self.vectors)), math.nan)
        for rows, by_site in activations(model, data, cells.any(1), [self.site], batch_size):
            require_width(self.name, x := by_site[str(self.site)], self.vectors)
            grid[rows] = self.decoder(x)
        one_each = bool((cells.sum(1) == 1).all())
        return Values(self.name, grid, self.classes, one_each).only(cells).array()

    def by_value(self) -> Table:
        """The share of each class that is read rightly on held-out inputs, beside the twin's."""
        if self.classes is None:
            raise CircuitsError("A number has no classes. `held_out` has its true and read values.")
        counts = self.held_out.true.bincount(minlength=len(self.classes))
        cells = torch.stack([self.held_out.recalls, self.twin.recalls, counts], 1)
        axes = ("value", list(map(str, self.classes))), ("", ["read rightly", "untrained", "n"])
        return Table.of(f"Reading {self.title}", cells, *axes, self.method)

    def _at(self, at: At) -> Positions:
        return self.positions if at is None else replace(self.positions, at=as_where(at))

    def __repr__(self) -> str:
        low, high = map(number, self.interval)
        return (
            f"The code of {self.title}\n{self.metric} {number(self.score)} (95%: {low} to {high}); "
            f"untrained twin {number(self.untrained)}; chance {number(self.chance)}\n"
            f"({describe_method(self.method)})"
        )

    def _repr_html_(self) -> str:
        return paragraph(repr(self))


def paragraph(text: str) -> str:
    """HTML for a title, some lines, and a method."""
    title, *lines, method = text.split("\n")
    return notebook.output(
        notebook.title(title), notebook.paragraphs(lines), notebook.small(method)
    )
