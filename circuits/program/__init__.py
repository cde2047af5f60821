"""Sequence programs: write one and `check` it against a model, or `decompile` a model into one."""

from circuits.language.attention import Keys
from circuits.language.expr import Expr, key
from circuits.language.functions import choose, name, number, rank
from circuits.language.gathers import average, commonest, count, pick, rarest, seen, total
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.program import Program
from circuits.language.tables import members, table
from circuits.language.variables import Variable, variable
from circuits.program.checking import check, match
from circuits.program.decompiler import Decompiled, decompile
from circuits.program.evidence import Evidence
from circuits.program.outcome import Outcome
from circuits.program.search.accounts import Account
from circuits.program.search.settings import SearchSettings
from circuits.program.trace import Parting, Trace
from circuits.program.tracer import Tracer

__all__ = [
    "POSITION",
    "TOKEN",
    "Account",
    "Decompiled",
    "Evidence",
    "Expr",
    "Keys",
    "Outcome",
    "Parting",
    "Program",
    "SearchSettings",
    "Trace",
    "Tracer",
    "Variable",
    "average",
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
    "total",
    "variable",
]
