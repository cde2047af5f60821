"""Immutable trees: how they are walked, rewritten, saved and read back."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from circuits.errors import CircuitsError

FORMAT_VERSION = 2
Builders = dict[str, Callable[..., Any]]
BUILDERS: dict[int, Builders] = {FORMAT_VERSION: {}}
"""For each format version, what makes a node from the saved fields of each kind."""

Tree = TypeVar("Tree", bound="Node")


class Constant:
    """A tensor in a tree: a private copy that compares by value."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.detach().cpu().clone()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and torch.equal(self.tensor, other.tensor)

    def __hash__(self) -> int:
        return hash(self.tensor.shape)


class Node:
    """A frozen dataclass in a tree. One whose class names its `kind` can be saved."""

    kind: ClassVar[str | None] = None

    def __init_subclass__(cls, kind: str | None = None) -> None:
        cls.kind = kind or vars(cls).get("kind")
        if cls.kind:
            BUILDERS[FORMAT_VERSION][cls.kind] = cls

    def __repr__(self) -> str:
        return f"<{self}>"

    def _fields(self) -> dict[str, Any]:
        fields: Any = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        return {field.name: getattr(self, field.name) for field in fields}

    def _children(self) -> Iterator["Node"]:
        for value in self._fields().values():
            items = value if isinstance(value, tuple) else [value]
            yield from (item for item in items if isinstance(item, Node))

    def walk(self) -> Iterator["Node"]:
        """This node and everything below it."""
        yield self
        for child in self._children():
            yield from child.walk()

    def to_json(self) -> dict[str, Any]:
        """Plain JSON values, which `from_json` reads back."""
        return {"format_version": FORMAT_VERSION, **_encode(self)}

    @classmethod
    def from_json(cls: type[Tree], saved: Mapping[str, Any]) -> Tree:
        """The tree that `to_json` saved."""
        node = read(saved, cls.__name__)
        if not isinstance(node, cls):
            raise CircuitsError(f"This is not a saved {cls.__name__}, but {node!r}.")
        return node


def with_children(node: Tree, change: Callable[[Any], Any]) -> Tree:
    """The same node, with `change` applied to each node directly below it."""

    def changed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(changed, value))
        return change(value) if isinstance(value, Node) else value

    fields = {name: changed(value) for name, value in node._fields().items()}
    return type(node)(**fields) if fields else node


def rewrite(tree: Tree, change: Callable[[Any, Any], Any]) -> Tree:
    """From the leaves up, replace each node by `change(as it was, with its children replaced)`."""
    done: dict[Node, Any] = {}

    def visit(node: Node) -> Any:
        if node not in done:
            done[node] = change(node, with_children(node, visit))
        return done[node]

    return visit(tree)


def substitute(tree: Tree, replacements: Mapping[Any, Any]) -> Tree:
    return rewrite(tree, lambda old, new: replacements.get(old, new))


def read(saved: Mapping[str, Any], what: str) -> Any:
    """A saved tree of any format version. `what` it should be is named in errors."""
    version = saved.get("format_version") if isinstance(saved, Mapping) else None
    if not isinstance(version, int) or version not in BUILDERS:
        raise CircuitsError(
            f"This {what} has format version {version!r}; this release reads 1 to {FORMAT_VERSION}."
        )
    try:
        node = _decode(saved, BUILDERS[version])
        str(node)  # Printing reaches every field, so shows one of the wrong type.
    except CircuitsError as error:
        raise CircuitsError(f"This is not a saved {what}. {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise CircuitsError(f"This is not a saved {what}: {error!r}.") from None
    return node


def _encode(value: Any) -> Any:
    if isinstance(value, Node):
        if value.kind is None:
            raise CircuitsError(
                f"{value!r} is a Python function or has no kind, so it cannot be saved."
            )
        return {"kind": value.kind, **{k: _encode(v) for k, v in value._fields().items()}}
    if isinstance(value, Constant):
        dtype = str(value.tensor.dtype).removeprefix("torch.")
        return {"values": value.tensor.tolist(), "dtype": dtype}
    return [_encode(item) for item in value] if isinstance(value, tuple) else value


def _decode(value: Any, builders: Builders) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, builders) for item in value)
    if not isinstance(value, Mapping):
        return value
    if "kind" not in value:
        return Constant(torch.tensor(value["values"], dtype=getattr(torch, value["dtype"])))
    if (build := builders.get(value["kind"])) is None:
        raise CircuitsError(f"No imported code defines the kind {value['kind']!r}.")
    fields = inspect.signature(build).parameters
    return build(**{field: _decode(value[field], builders) for field in fields})
