"""Where a variable can be read, and where the model uses it: a code for each site and position."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any

from circuits import where
from circuits.data import Data, Inputs
from circuits.errors import CircuitsError
from circuits.language.program import Program
from circuits.model import Adapter, Model
from circuits.model.sites import Site, Sites, heads, parse_sites
from circuits.probe.cells import as_site, locate
from circuits.probe.code import Code
from circuits.probe.design import Design
from circuits.probe.expected import Expected
from circuits.probe.fitting import fit_codes
from circuits.probe.splits import FEWEST_OF_A_CLASS, HeldOut
from circuits.probe.usage import FEWEST_TRIALS, Usage
from circuits.probe.values import (
    Kind,
    Values,
    as_new_values,
    as_plain,
    as_values,
    is_expression,
)
from circuits.runtime.progress import progress
from circuits.table import Table, Tabular
from circuits.where import At, Where

Cell = tuple[str, str]
"""A site and a position, as the tables label them."""


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Tabular):
    """Tables with a row for each site and a column for each position: `scan.used["L0.attn", "11"]`.

    `readable` has the codes' scores, and `untrained` the twin's. With counterfactual answers,
    `used` is the share of inputs that get them once the variable is set. Without, it is the share
    whose answer changes, and `control` is that for an equal move in a random direction. Its title
    says which. `codes` has the code of each cell that could be fitted.
    """

    name: str
    readable: Table
    untrained: Table
    used: Table
    control: Table | None
    codes: Mapping[Cell, Code]

    @property
    def tables(self) -> list[Table]:
        """Each table, followed by its control."""
        return self._tables()


def scan(
    model: Model,
    data: Inputs,
    values: Any,
    sites: Sites | None = None,
    at: At = None,
    *,
    program: Program | None = None,
    answers: Any = None,
    to: Any = None,
    kind: Kind = None,
    name: str | None = None,
    seed: int = 0,
    batch_size: int | None = None,
) -> Scan:
    """Fit the variable at each site and position, and set it there on held-out inputs.

    By default the sites are every head, sublayer and stream, and each position is a column. `at`
    gives one column, or a list of them. The variable is set `to` given values, or to drawn ones.

    The answers that should follow come from a `program`, of which `values` is a variable; or from
    `answers`, a function of the data and the new values, or its result. With neither, the scan
    counts the inputs whose answer changes.

    >>> scanned = probe.scan(model, data, data.holds("b").any(1), heads(model, 1), at="ANS")
    >>> scanned.used.frame.shape
    (4, 1)
    """
    adapter = Adapter(model)
    data = (adapter.named if is_expression(values) else adapter.prepare)(data).to("cpu")
    listed = _every_site(adapter) if sites is None else parse_sites(sites)
    if not (places := [as_site(site, adapter) for site in listed]):
        raise CircuitsError("Name at least one site, such as L0.attn.")
    ahead, columns = not adapter.causal, _columns(at, data)
    own = as_values(values, data, kind, getattr(program, "ahead", ahead))
    variable = replace(locate(values, own, where.ANYWHERE, data)[0], name=name or own.name)
    sought = variable.only(reduce(or_, (condition.mask(data) for condition in columns.values())))
    held = HeldOut.of(data, [sought], seed)
    held.check(sought)
    expected = _expected(program, answers, to, values, own, variable, data)
    if to is not None:
        to = as_new_values(as_plain(to), data, sought.known, sought.classes, sought.size, ahead)
    usage = Usage(model, data, variable, held, to, expected, ahead, seed, batch_size)

    designs = _designs(sought, columns, data, held)
    conditions = {design: columns[label] for label, design in designs.items()}
    fitted = fit_codes(model, data, places, conditions, seed, batch_size)
    codes = {(str(s), label): fitted[s, d][0] for s in places for label, d in designs.items()}
    names, trials = list(map(str, places)), []
    used, control = dict[Cell, float](), dict[Cell, float]()
    with progress("set", len(designs), unit=" positions") as bar:
        for label in designs:
            cells, here = [(site, label) for site in names], _at(sought, columns[label], data, held)
            shares, controls, n = usage.of(here, [codes[cell] for cell in cells])
            used.update(zip(cells, shares, strict=True))
            control.update(zip(cells, controls, strict=True))
            trials += [n] if n >= FEWEST_TRIALS else []
            bar.update()

    def table(title: str, cells: Mapping[Cell, float], **method: Any) -> Table:
        grid = [[cells.get((site, label), math.nan) for label in columns] for site in names]
        axes = ("site", names), ("position", list(columns))
        method = data.method | {"variable": variable.name} | method
        method = {key.replace("_", " "): value for key, value in method.items()}
        return Table.of(title, grid, *axes, method | {"probe seed": seed})

    def scores(title: str, score: Callable[[Code], float]) -> Table:
        cells = {cell: score(code) for cell, code in codes.items()}
        blank = "the variable is constant there, or has too few examples"
        return table(title, cells, held_out=held.count(held.rows), blank=blank)

    def settings(title: str, cells: Mapping[Cell, float]) -> Table:
        counts = " to ".join(map(str, sorted({min(trials), max(trials)}))) if trials else "none"
        blank = f"fewer than {FEWEST_TRIALS} inputs have an answer that setting it there"
        blank += " could change" if expected is None else " should change"
        set_to = "other values, drawn" if to is None else "the given values"
        return table(title, cells, set_to=set_to, held_out_inputs_set=counts, blank=blank)

    metric, name = next(iter(codes.values())).metric, variable.name
    readable = scores(f"Readable: {metric}", lambda code: code.score)
    untrained = scores("Control: the same on the untrained twin", lambda code: code.untrained)
    if expected is not None:
        title = f"Used: setting it gives {expected.source} counterfactual answers"
        return Scan(name, readable, untrained, settings(title, used), None, codes)
    changes = settings("Used: setting it changes an answer, rightly or not", used)
    random = settings("Control: an equal move in a random direction changes an answer", control)
    return Scan(name, readable, untrained, changes, random, codes)


def _every_site(adapter: Adapter) -> list[Site]:
    names = ["L0.resid_pre"]
    for layer in range(adapter.cfg.n_layers):
        parts = ("attn", "mlp", "resid_post") if adapter.has_mlps else ("attn", "resid_post")
        names += [*heads(adapter, layer), *(f"L{layer}.{part}" for part in parts)]
    return [site for site in parse_sites(names) if site.hook in adapter.hook_dict]


def _columns(at: At, data: Data) -> dict[str, Where]:
    items = range(data.longest) if at is None else at
    columns = {}
    for item in items if isinstance(items, list | tuple | range) else [items]:
        condition = where.as_where(item)
        if not condition.mask(data).any():
            raise CircuitsError(f"There is nothing to scan: no input has {condition}.")
        columns[str(condition).removeprefix("position ")] = condition
    if not columns:
        raise CircuitsError("Name at least one position, or leave at= out for all of them.")
    return columns


def _at(variable: Values, column: Where, data: Data, held: HeldOut) -> Values:
    """Its values in one column, without the classes that are too rare there."""
    here = variable.only(column.mask(data))
    if not here.classes:
        return here
    common = held.by_class(here, here.known.any(1)) >= FEWEST_OF_A_CLASS
    common &= held.by_class(here, ~held.rows) > 0
    return here.only(here.known & common[here.grid])


def _designs(
    variable: Values, columns: Mapping[str, Where], data: Data, held: HeldOut
) -> dict[str, Design]:
    """For the columns that can be fitted."""
    designs, refusal = {}, None
    for label, column in columns.items():
        here = _at(variable, column, data, held)
        try:
            held.check(here)
        except CircuitsError as error:
            refusal = error
        else:
            designs[label] = Design([here], data, held)
    if not designs:
        raise CircuitsError(f"No single position can be fitted. {refusal}")
    return designs


def _expected(
    program: Any, answers: Any, to: Any, given: Any, own: Values, variable: Values, data: Data
) -> Expected | None:
    if program is not None and answers is not None:
        raise CircuitsError("Give the counterfactual answers by program= or by answers=, not both.")
    if program is not None:
        return Expected.of_program(program, given, data, own)
    if answers is None:
        return None
    if not callable(answers) and to is None and len(variable.classes or ()) != 2:
        raise CircuitsError(
            "Say with to= which values these answers are for, or give answers= as a function of "
            "the data and the new values."
        )
    return Expected.of_answers(answers, data, variable)
