"""Kt[#] and C-RASP (Yang and Chiang, arXiv 2404.04393), compiled to transformers."""

from models.logic import examples
from models.logic.compiled import Compiled, load
from models.logic.compiler import compile
from models.logic.disguise import disguise
from models.logic.interpreter import accepts, trace
from models.logic.parser import parse
from models.logic.program import Program
from models.logic.reverse import FixedPoint
from models.logic.syntax import (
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
