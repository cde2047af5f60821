"""Kt[#] and C-RASP (Yang and Chiang, arXiv 2404.04393), compiled to transformers."""

from models.formulas.interpreter import accepts, trace
from models.formulas.parser import parse
from models.formulas.program import Program
from models.formulas.syntax import (
    FALSE,
    TRUE,
    Formula,
    Term,
    constant,
    count,
    if_else,
    maximum,
    minimum,
    position_is,
    symbol,
)
from models.logic import examples
from models.logic.compiled import Compiled, load
from models.logic.compiler import compile
from models.logic.disguise import disguise
from models.logic.reverse import FixedPoint

__all__ = [
    "FALSE",
    "TRUE",
    "Compiled",
    "FixedPoint",
    "Formula",
    "Program",
    "Term",
    "accepts",
    "compile",
    "constant",
    "count",
    "disguise",
    "examples",
    "if_else",
    "load",
    "maximum",
    "minimum",
    "parse",
    "position_is",
    "symbol",
    "trace",
]
