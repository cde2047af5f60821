"""The text syntax of programs."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from circuits.errors import CircuitsError, blaming
from models.formulas.expression import Expression
from models.formulas.program import KEYWORDS, Program
from models.formulas.syntax import (
    FALSE,
    TRUE,
    Formula,
    constant,
    make,
    negative,
    position_is,
    symbol,
)

MAX_CHARACTERS = 100_000

_GRAMMAR = r"""
start: _LINE* (definition _LINE+)* expression _LINE*
definition: NAME ":=" expression
?expression: conjunction (_OR conjunction)* -> either
conjunction: negation (_AND negation)*
?negation: _NOT negation -> negate | sum COMPARE sum -> compare | sum
     | NAME "%" NUMBER COMPARE NUMBER -> modular
sum: product (SIGN product)*
?product: signed | product "*" signed -> multiply
?signed: atom | SIGN signed -> sign | "if" expression "then" sum "else" sum -> conditional
?atom: NUMBER -> number | leaf | "(" expression ")"
     | "#" leaf -> count | "#" "[" expression "]" -> count
     | "min" "(" expression "," expression ")" -> min
     | "max" "(" expression "," expression ")" -> max
leaf: NAME | QUOTED | TRUE | FALSE

_OR.2: /or\b/ | "∨"
_AND.2: /and\b/ | "∧"
_NOT.2: /not\b/ | "¬"
TRUE: "true"
FALSE: "false"
COMPARE: "<=" | ">=" | "==" | "!=" | "<" | ">" | "=" | "≤" | "≥" | "≠"
SIGN: "+" | "-" | "−"
NUMBER: /[0-9]+/
NAME: /[^\W\d]\w*/
QUOTED: /'[^'\n]+'|"[^"\n]+"|‘[^’\n]+’|“[^”\n]+”/
_LINE: "\n"
%ignore /[^\S\n]+/
%ignore /\/\/[^\n]*/
"""
_SPELLINGS = {"==": "=", "≤": "<=", "≥": ">=", "≠": "!="}
_ONLY_POSITIONS = (
    "Only the position has a remainder, and it has one form of test: write position % 2 = 0, "
    "or != 0, in that order."
)
_DESCRIPTIONS = {
    "_OR": "'or'", "_AND": "'and'", "_NOT": "'not'",
    "COMPARE": "a comparison", "SIGN": "'+' or '-'",
    "NUMBER": "a number", "NAME": "a name or letter", "QUOTED": "a quoted symbol",
    "_LINE": "the end of the line", "$END": "the end of the program",
}  # fmt: skip


class _JoinBracketedLines:
    always_accept = ("_LINE",)

    def process(self, tokens: Iterator[Any]) -> Iterator[Any]:
        depth = 0
        for token in tokens:
            depth += (token.type in ("LPAR", "LSQB")) - (token.type in ("RPAR", "RSQB"))
            if token.type != "_LINE" or depth <= 0:
                yield token


@cache
def _parser() -> Any:
    import lark

    joiner: Any = _JoinBracketedLines()
    return lark.Lark(
        _GRAMMAR, parser="lalr", lexer="basic", postlex=joiner, propagate_positions=True
    )


def parse(text: str) -> Program:
    """Definitions `name := expression`, one a line, and then the deciding formula.

    >>> parse("#[#a > #b] > 1").depth
    2
    """
    definitions: dict[str, Expression] = {}
    last, place = _read(text, definitions)
    with blaming(place):
        return Program(last, definitions)


def as_program(program: Program | Formula | str) -> Program:
    if isinstance(program, Program):
        return program
    return parse(program) if isinstance(program, str) else Program(program)


def parse_expression(text: str, definitions: Mapping[str, Expression]) -> Any:
    """A formula or a term that may use these names."""
    return _read(text, dict(definitions))[0]


def _read(text: str, definitions: dict[str, Expression]) -> tuple[Any, str]:
    import lark

    if len(text) > MAX_CHARACTERS:
        raise CircuitsError(
            f"The program is longer than the limit of {MAX_CHARACTERS:,} characters."
        )
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    try:
        tree = _parser().parse(text)
    except lark.UnexpectedInput as error:
        raise CircuitsError(_syntax_error(error)) from None
    built: dict[int, Any] = {}
    for line in tree.children:
        for part in line.iter_subtrees():
            place = f"Line {part.meta.line}, column {part.meta.column}"
            with blaming(place):
                children = [built.get(id(child), child) for child in part.children]
                built[id(part)] = _build(part.data, children, definitions)
    return built[id(tree.children[-1])], place


def _build(rule: str, parts: list[Any], definitions: dict[str, Expression]) -> Any:
    match rule, parts:
        case "definition", [name, node]:
            if name in definitions:
                raise CircuitsError(f"{name} is defined twice.")
            definitions[str(name)] = node
            return node
        case "leaf", [token]:
            return _leaf(token, definitions)
        case "number", [digits]:
            return constant(int(digits[:30]))
        case "either" | "conjunction" | "sum", [only]:
            return only
        case "sum", [first, *rest]:
            pairs = zip(rest[::2], rest[1::2], strict=True)
            return make("+", [first, *(x if sign == "+" else negative(x) for sign, x in pairs)])
        case "sign", [sign, term]:
            return make("*", [term], 1) if sign == "+" else negative(term)
        case "multiply", [x, y]:
            if "constant" not in (x.op, y.op):
                raise CircuitsError("One side of '*' must be an integer.")
            return make("*", [y], x.value) if x.op == "constant" else make("*", [x], y.value)
        case "compare", [x, relation, y]:
            return make(_SPELLINGS.get(relation, str(relation)), [x, y])
        case "modular", [name, modulus, relation, remainder]:
            relation = _SPELLINGS.get(relation, relation)
            if name != "position" or relation not in ("=", "!="):
                raise CircuitsError(_ONLY_POSITIONS)
            if name in definitions:  # It is no keyword, so a program may use the name.
                raise CircuitsError("Before %, position is the place in the word. Rename yours.")
            holds = position_is(int(remainder[:30]), int(modulus[:30]))
            return holds if relation == "=" else ~holds
    named = {
        "either": "or",
        "conjunction": "and",
        "negate": "not",
        "count": "#",
        "conditional": "if",
    }
    return make(named.get(rule, str(rule)), parts)


def _leaf(token: Any, definitions: Mapping[str, Expression]) -> Expression:
    if token.type == "QUOTED":
        return symbol(token[1:-1])
    if token in KEYWORDS:
        return TRUE if token == "true" else FALSE
    if token in definitions:
        return definitions[token]
    if token == "position":
        raise CircuitsError(
            "The position can be tested only by its remainder, as in position % 2 = 0. To compare "
            "it, use #[true]. For a symbol, quote it: 'position'."
        )
    if len(token) > 1 or not token.isalpha():
        raise CircuitsError(f"{token[:40]} is not defined. For a symbol, quote it: '{token[:40]}'.")
    return symbol(str(token))


def _syntax_error(error: Any) -> str:
    import lark

    line, column = error.line, error.column
    if isinstance(error, lark.UnexpectedCharacters):
        found, expected = repr(error.char), "an operator, a name, or a symbol in quotes"
    elif error.token == "%":
        return f"Line {line}, column {column}: {_ONLY_POSITIONS}"
    else:
        found = repr(str(error.token)[:40])
        if error.token.type in ("$END", "_LINE"):
            found = _DESCRIPTIONS[error.token.type]
        if error.token.type == "$END":
            line, column = error.token.end_line or 1, error.token.end_column or 1
        names = (
            _DESCRIPTIONS.get(name) or repr(_parser().get_terminal(name).pattern.value)
            for name in error.accepts or error.expected
        )
        expected = ", ".join(sorted(names))
    return f"Line {line}, column {column}: found {found}; expected {expected}."
