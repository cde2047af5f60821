"""What a line looks like in the model: where its heads attend, and how its values lie."""

from typing import Any

import torch
from jaxtyping import Bool
from torch import Tensor

from circuits import geometry
from circuits.language.functions import as_number
from circuits.probe.shapes import Outline, outline
from circuits.program import forcing
from circuits.program.coding import EMBEDDING, Classes, Coding, contributions
from circuits.program.held import FEWEST_OF_A_CLASS
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import Line
from circuits.table import Table

_MOST_VALUES = 300


def attention(hypothesis: Hypothesis, line: Line) -> dict[str, dict[str, float]]:
    """Each head's mean share of attention by place, from the queries where the line is needed."""
    sample = hypothesis.sample
    if not line.heads or not (queries := hypothesis.cells([line], sample)).any():
        return {}
    columns = torch.arange(queries.shape[1])

    def keys(of: Line) -> Bool[Tensor, "query key"]:
        return forcing.keys_of(hypothesis, of, sample, counted=True)[queries]

    own, shares = keys(line), dict[str, dict[str, float]]()
    for head in line.heads:
        others = [keys(other) for other in hypothesis.lines_at(head) if other != line]
        places = {
            "the line's keys": own,
            "those of its other lines": torch.stack([own, *others]).any(0),
            "its own position": columns == queries.nonzero()[:, 1:],
            "position 0": columns == 0,
            "other positions": columns >= 0,
        }
        left, shares[head] = sample.read(f"{head}.pattern")[0][queries], {}
        for name, at in places.items():  # A key counts for the first place that it is in.
            shares[head][name], left = float((left * at).sum(1).mean()), left * ~at
    return shares


def code(hypothesis: Hypothesis, line: Line) -> Outline | None:
    """The vectors that its sites write for its values, apart from the token's, the position's and
    the other variables' there. None if it has too few values or too many.
    """
    reference, variable = hypothesis.reference, line.variable
    if not (cells := hypothesis.cells([line], reference)).any():
        return None
    beside = hypothesis.variables_beside(line)
    if max(Classes([other], reference.values, cells).size for other in beside) > _MOST_VALUES:
        return None
    sites, others = variable.sites, [*beside, *EMBEDDING]
    coding = Coding(reference, sites, cells, [variable], others, detail=False, source=contributions)
    vectors, own = coding.additive.effects[0], Classes([variable], reference.values, cells)
    times = own(reference.values, cells).bincount()

    levels = own.levels.where(own.levels.isfinite(), torch.nan).tolist()
    rows = {
        reference.codes.decode(level, variable.type): row
        for row, level in enumerate(levels)
        if times[row] >= FEWEST_OF_A_CLASS
    }
    rows.pop(None, None)
    if all(isinstance(name, str) and as_number(name) == as_number(name) for name in rows):
        rows = {as_number(name): rows[name] for name in sorted(rows, key=as_number)}
    kept, size = vectors[list(rows.values())], contributions(reference, sites, cells).norm(dim=1)
    if len(rows) < 2 or (kept - kept.mean(0)).norm() <= 1e-6 * size.mean():
        return None
    return outline(kept, tuple(rows))


def places(lying: Outline, title: str, method: dict[str, Any]) -> Table:
    """Each value on the code's two main directions; of circles, in the strongest one's plane."""
    vectors, rows = lying.vectors, ("value", list(map(str, lying.values)))
    if lying.frequencies:
        power = geometry.power(vectors)
        strongest = max(lying.frequencies, key=lambda k: float(power[k - 1]))
        axes = "", [f"frequency {strongest}, direction {n}" for n in (1, 2)]
        return Table.of(title, lying.circle(strongest), rows, axes, method)
    return geometry.directions(title, vectors, 2, rows, method)
