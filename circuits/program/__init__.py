"""Sequence programs: write one and `check` it against a model, or `decompile` a model into one."""

from circuits.program.decompiler import Decompiled, decompile
from circuits.program.evidence import Evidence, check, match
from circuits.program.language import (
    choose,
    commonest,
    count,
    name,
    number,
    pick,
    rank,
    rarest,
    seen,
    table,
    variable,
)
from circuits.program.program import Program
from circuits.program.syntax import POSITION, TOKEN, Expr, Keys, Variable, key

__all__ = [
    "POSITION",
    "TOKEN",
    "Decompiled",
    "Evidence",
    "Expr",
    "Keys",
    "Program",
    "Variable",
    "check",
    "choose",
    "commonest",
    "count",
    "decompile",
    "key",
    "match",
    "name",
    "number",
    "pick",
    "rank",
    "rarest",
    "seen",
    "table",
    "variable",
]
