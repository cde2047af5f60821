"""Sequence programs: write one and `check` it against a model, or `decompile` a model into one."""

from circuits.program.decompiler import Decompiled, decompile
from circuits.program.evidence import Evidence, check, match
from circuits.program.language import (
    choose,
    commonest,
    count,
    members,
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
from circuits.program.search.settings import SearchSettings
from circuits.program.syntax import POSITION, TOKEN, Expr, Keys, key
from circuits.program.variables import Variable

__all__ = [
    "POSITION",
    "TOKEN",
    "Decompiled",
    "Evidence",
    "Expr",
    "Keys",
    "Program",
    "SearchSettings",
    "Variable",
    "check",
    "choose",
    "commonest",
    "count",
    "decompile",
    "key",
    "match",
    "members",
    "name",
    "number",
    "pick",
    "rank",
    "rarest",
    "seen",
    "table",
    "variable",
]
