"""The positions at which a program needs each of its expressions."""

from collections import defaultdict

import torch

from circuits.language.expr import Expr, is_op
from circuits.language.gathers import Gather
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.variables import Variable
from circuits.program.lines import inputs, sides
from circuits.program.sample import Mask, Sample


def demand(answer: Expr, sample: Sample) -> dict[Expr, Mask]:
    """From the scored answers backwards.

    What depends on another variable's value counts as needed either way. Otherwise a test that
    removes the rest would make the model's choices for it.
    """
    values = sample.values
    needed: dict[Expr, Mask] = defaultdict(lambda: torch.zeros_like(sample.scored))
    needed[answer] = sample.scored
    for expr in reversed(answer.below()):
        mask = needed[expr]
        if isinstance(expr, Variable):
            needed[expr] = mask & values(expr.where)
            passed = [(expr.expr, needed[expr]), (expr.where, mask)]
        elif isinstance(expr, Gather):
            at_query, at_key = sides(expr.keys)
            seen = visible_from(mask, sample)
            passed = [(part, mask) for part in at_query] + [(part, seen) for part in at_key]
            if expr.value is not None:
                by_place = set(inputs(expr.keys)) <= {POSITION}
                passed.append((expr.value, _selected(expr, mask, sample) if by_place else seen))
        elif is_op(expr, "if") and not expr.reads_key and _is_plain(expr.parts[0]):
            holds = values(expr.parts[0])
            passed = list(zip(expr.parts, (mask, mask & holds, mask & ~holds), strict=True))
        else:
            passed = [(part, mask) for part in expr.parts]
        for part, cells in passed:
            needed[part] = needed[part] | cells
    return needed


def visible_from(queries: Mask, sample: Sample) -> Mask:
    """The keys that some of these queries see."""
    later = (
        queries.any(1, keepdim=True) if sample.values.ahead else queries.flip(1).cumsum(1).flip(1)
    )
    return sample.data.unpadded & (later > 0)


def _is_plain(condition: Expr) -> bool:
    return set(inputs(condition)) <= {TOKEN, POSITION}


def _selected(gather: Gather, queries: Mask, sample: Sample) -> Mask:
    values, times = sample.values, torch.zeros(queries.shape, dtype=torch.float32)
    for cells in values.chunks(queries):
        times.index_add_(
            0, cells.rows, gather.keys.select(values, cells, values.visible(cells)).float()
        )
    return times > 0
