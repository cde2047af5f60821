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
from circuits.probe.cells import Positions, as_site, locate
from circuits.probe.code import Code
from circuits.probe.design import Design
from circuits.probe.regression import Place, regress
from circuits.probe.splits import HeldOut
from circuits.probe.twin import untrained_twin
from circuits.probe.values import Kind, Values, as_values, is_expression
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
    named = any(is_expression(given) for _, given, _ in listed)
    data = (adapter.named if named else adapter.prepare)(inputs).to("cpu")
    site, ahead = as_site(site, adapter), named and not adapter.causal
    variables, conditions = [], []
    for name, given, kind in listed:
        values, condition = locate(given, as_values(given, data, kind, ahead), at, data)
        variables.append(replace(values, name=name or values.name))
        conditions.append(condition)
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
) -> dict[Place, list[Code]]:
    """For each site and design, the codes of its variables."""
    places = [(site, design) for site in sites for design in designs]
    trained = regress(model, data, places, batch_size)
    untrained = regress(untrained_twin(model, seed), data, places, batch_size)
    codes: dict[Place, list[Code]] = {place: [] for place in places}
    for design, at in designs.items():
        positions = Positions.of(at, data)
        for term, (name, classes) in enumerate(zip(design.names, design.classes, strict=True)):
            method = data.method | _method(design, term) | {"probe seed": seed}
            for site in sites:
                own, twin = trained[site, design][term], untrained[site, design][term]
                fitted = own.vectors, own.decoder, own.reading, twin.reading
                codes[site, design].append(Code(name, site, positions, classes, *fitted, method))
    return codes


def _method(design: Design, term: int) -> dict[str, Any]:
    classes, size = design.classes[term], design.held_values[term].shape[-1]
    numbers = "a number" if size == 1 else f"a vector of {size} numbers"
    held = int(design.held_inputs.max()) + 1
    return {
        "variable": f"{len(classes)} classes" if classes else numbers,
        "fitted beside": [*design.names[:term], *design.names[term + 1 :], *design.background],
        "distinct inputs fitted": len(design.held.inputs[design.rows].unique()) - held,
        "held out": held,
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
