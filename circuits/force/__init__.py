"""Force a head's attention by a rule over tokens, and see whether the model still works.

"From ANS, the last symbol that is not b or f" is

    force.attention("L1H2", force.last(where.symbol(but="bf")), at="ANS", fallback=force.UNCHANGED)
"""

from circuits.force.forcing import attention, block
from circuits.force.named import (
    AFTER_SAME_TOKEN,
    PREVIOUS,
    SAME_TOKEN,
    SELF,
    UNCHANGED,
    first,
    given,
    largest,
    last,
    match,
    mirror,
    next_larger,
    next_smaller,
    offset,
    preference,
    priority,
    smallest,
    to,
    uniform,
    within,
)
from circuits.force.rule import Rule
from circuits.language.interpreter import AttentionBatch

__all__ = [
    "AFTER_SAME_TOKEN",
    "PREVIOUS",
    "SAME_TOKEN",
    "SELF",
    "UNCHANGED",
    "AttentionBatch",
    "Rule",
    "attention",
    "block",
    "first",
    "given",
    "largest",
    "last",
    "match",
    "mirror",
    "next_larger",
    "next_smaller",
    "offset",
    "preference",
    "priority",
    "smallest",
    "to",
    "uniform",
    "within",
]
