"""Take expressions apart, and put them together again with changes."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from circuits.language.tree import Node
from circuits.program.syntax import Expr, Op

Tree = TypeVar("Tree", bound=Node)


def branches(expr: Expr) -> Iterator[tuple[Expr | None, Expr]]:
    """A chain of choices as (condition, value), and last (None, the default)."""
    while isinstance(expr, Op) and expr.op == "if":
        yield expr.args[0], expr.args[1]
        expr = expr.args[2]
    yield None, expr


def rewrite(tree: Tree, change: Callable[[Any, Any], Any]) -> Tree:
    """From the leaves up, replace each node by `change(as it was, with its parts replaced)`."""
    done: dict[Node, Node] = {}

    def visit(node: Any) -> Any:
        if isinstance(node, tuple):
            return tuple(map(visit, node))
        if not isinstance(node, Node):
            return node
        if node not in done:
            fields = {name: visit(value) for name, value in node._fields().items()}
            done[node] = change(node, dataclasses.replace(node, **fields))  # type: ignore[type-var]
        return done[node]

    return visit(tree)


def substitute(tree: Tree, replacements: Mapping[Any, Any]) -> Tree:
    return rewrite(tree, lambda old, new: replacements.get(old, new))
