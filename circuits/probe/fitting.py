"""Fit the code of a variable, beside the same probe on the untrained twin."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_
from typing import Any

from circuits.data import Data, Inputs
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.model.sites import Site
from circuits.probe.cells import Positions, as_site, positions_of
from circuits.probe.code import Code
from circuits.probe.regression import Design, regress
from circuits.probe.splits import HeldOut
from circuits.probe.twin import untrained_twin
from circuits.probe.values import Kind, Values, as_values, is_expression, sees_ahead
from circuits.where import At, Where


def fit(
    model: Model,
    data: Inputs,
    values: Any,
    site: str | Site,
    at: At = None,
    *,
    kind: Kind = None,
    name: str | None = None,
    seed: int = 0,
    batch_size: int | None = None,
) -> Code:
    """The code of a variable at a site, scored on a quarter of the inputs that is held out.

    `values` has one for each input or for each position, or is an expression. Floats and vectors
    of them are numbers, and all else classes, unless `kind` is `"class"` or `"number"`. None and
    NaN stand for no value. By default, one value an input is looked for at the answer position,
    and others wherever they are given. `seed` draws the held-out inputs and the untrained twin.

    >>> code = probe.fit(model, data, data.holds("b").any(1), "L1.attn", at="ANS")
    >>> code.classes, code.score > 0.95
    ((False, True), True)
    """
    if isinstance(values, Mapping):
        raise CircuitsError("For several variables by name, use probe.fit_jointly.")
    return _fit(model, data, [(name, values, kind)], site, at, seed, batch_size)[0]


def fit_jointly(
    model: Model,
    data: Inputs,
    variables: Mapping[str, Any],
    site: str | Site,
    at: At = None,
    *,
    kinds: Mapping[str, Kind] | None = None,
    seed: int = 0,
    batch_size: int | None = None,
) -> dict[str, Code]:
    """Like `fit`, for several variables by name, at the positions where all have a value.

    Each one's vectors are its effect with the others held fixed, so setting it leaves them alone
    even where they go together in the data.

    >>> seen = {symbol: data.holds(symbol).any(1) for symbol in "ab"}
    >>> probe.fit_jointly(model, data, seen, "L1.attn")["b"].set(True)
    L1.attn at the answer position: b set to True
    """
    if not isinstance(variables, Mapping) or not variables:
        raise CircuitsError("Give the variables as a dict from each one's name to its values.")
    if strays := [name for name in kinds or () if name not in variables]:
        raise CircuitsError(f"kinds names {strays[0]!r}, which is not among the variables.")
    listed = [(str(name), given, (kinds or {}).get(name)) for name, given in variables.items()]
    codes = _fit(model, data, listed, site, at, seed, batch_size)
    return dict(zip(variables, codes, strict=True))


def _fit(
    model: Model,
    inputs: Inputs,
    listed: Sequence[tuple[str | None, Any, Kind]],
    site: str | Site,
    at: At,
    seed: int,
    batch_size: int | None,
) -> list[Code]:
    adapter = Adapter(model)
    data, site = adapter.prepare(inputs).to("cpu"), as_site(site, adapter)
    variables, conditions = [], []
    for name, given, kind in listed:
        values = as_values(given, data, kind, is_expression(given) and sees_ahead(adapter, data))
        variables.append(replace(values, name=name or values.name))
        conditions.append(positions_of(at, given, values, data))
    condition = reduce(and_, dict.fromkeys(conditions))
    if not (cells := condition.mask(data)).any():
        raise CircuitsError(f"There is nothing to fit: no input has {condition}.")
    cells = reduce(and_, (values.known for values in variables), cells)
    variables = [values.only(cells) for values in variables]
    held = HeldOut.of(data, variables, seed)
    for values in variables:
        held.check(values)
    _require_separable(variables)
    design = Design(variables, data, held)
    return fit_codes(model, data, [site], {design: condition}, seed, batch_size)[site, design]


def fit_codes(
    model: Model,
    data: Data,
    sites: Sequence[Site],
    designs: Mapping[Design, Where],
    seed: int,
    batch_size: int | None,
) -> dict[tuple[Site, Design], list[Code]]:
    """For each site and design, the codes of its variables."""
    trained = list(regress(model, data, sites, list(designs), batch_size))
    untrained = regress(untrained_twin(model, seed), data, sites, list(designs), batch_size)
    positions = {design: Positions.of(at, data) for design, at in designs.items()}
    methods = {d: [_method(data, d, values, seed) for values in d.variables] for d in designs}
    codes = {}
    for (site, design, fits), (_, _, twins) in zip(trained, untrained, strict=True):
        codes[site, design] = [
            Code(
                *(values.name, site, positions[design], values.classes),
                *(own.vectors, own.decoder, own.reading, twin.reading, method),
            )
            for values, own, twin, method in zip(
                design.variables, fits, twins, methods[design], strict=True
            )
        ]
    return codes


def _method(data: Data, design: Design, values: Values, seed: int) -> dict[str, Any]:
    numbers = "a number" if values.size == 1 else f"a vector of {values.size} numbers"
    held, having = design.held, design.cells.any(1)
    others = [other.name for other in design.variables if other is not values]
    return data.method | {
        "variable": f"{values.size} classes" if values.classes else numbers,
        "fitted beside": [*others, *(f"the {name}" for name in design.background)],
        "distinct inputs fitted": held.count(having & ~held.rows),
        "held out": held.count(having & held.rows),
        "probe seed": seed,
    }


def _require_separable(variables: Sequence[Values]) -> None:
    """Refuse a class that decides another variable: no fit could tell whose effect is whose."""
    for one in (values for values in variables if values.classes):
        classes = one.grid[one.known]
        for other in (values for values in variables if values is not one):
            cells = other.grid[other.known]
            by_class = cells.new_zeros(one.size, *cells.shape[1:]).index_put((classes,), cells)
            if by_class[classes].equal(cells):
                raise CircuitsError(
                    f"On these inputs {other.name} follows from {one.name}, so neither can be set "
                    "with the other held fixed. Fit them one at a time."
                )
