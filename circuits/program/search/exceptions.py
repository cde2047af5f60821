"""A model may take another way on some inputs. Find which, from where a program's test fails."""

import numpy as np

from circuits.language.expr import TRUE, Expr
from circuits.language.inputs import TOKEN
from circuits.program import whole
from circuits.program.hypothesis import Hypothesis
from circuits.program.search.features import Features
from circuits.program.search.formula import Formulas
from circuits.program.search.heads import some_cells
from circuits.rules.alphabet import Alphabet

_CELLS = 4000
_EXPLAINED, _OPERATIONS = 0.5, 4  # of the lost answers; the most that a condition may take


def condition(hypothesis: Hypothesis, alphabet: Alphabet, reads: list[Expr]) -> Expr | None:
    """A short condition on these variables for the answers that the test `whole` loses."""
    sample = hypothesis.sample
    mask = some_cells(sample.scored, _CELLS)
    lost = whole.lost(sample, whole.stages(hypothesis))[mask].numpy()
    features = Features(dict.fromkeys([TOKEN, *reads], 0.0), sample.values, mask, alphabet, 1)
    worth = max(1.0, float(lost.sum()) * (1 - _EXPLAINED) / _OPERATIONS)
    found = Formulas(features, worth).condition(lost, np.ones_like(lost))
    explains = (~found.right).sum() <= (1 - _EXPLAINED) * lost.sum()
    return found.expr if explains and found.expr not in (TRUE, ~TRUE) else None
