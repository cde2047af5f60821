"""Conditions and rules are small immutable trees, which compare and save in the same way."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from circuits.errors import CircuitsError

FORMAT_VERSION = 1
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
    """A subclass that names its `kind` is a frozen dataclass, and can be saved."""

    kind: ClassVar[str | None] = None
    _kinds: ClassVar[dict[str, type["Node"]]] = {}

    def __init_subclass__(cls, kind: str | None = None) -> None:
        cls.kind = kind
        if kind:
            Node._kinds[kind] = cls

    def __repr__(self) -> str:
        return f"<{self}>"

    def _fields(self) -> dict[str, Any]:
        fields: Any = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        return {field.name: getattr(self, field.name) for field in fields}

    def walk(self) -> Iterator["Node"]:
        """This node and everything below it."""
        yield self
        for value in self._fields().values():
            for each in value if isinstance(value, tuple) else [value]:
                if isinstance(each, Node):
                    yield from each.walk()

    def to_json(self) -> dict[str, Any]:
        """Plain JSON values, which `from_json` reads back."""
        return {"format_version": FORMAT_VERSION, **_encode(self)}

    @classmethod
    def from_json(cls: type[Tree], saved: Mapping[str, Any]) -> Tree:
        """The tree that `to_json` saved."""
        if (version := saved.get("format_version")) != FORMAT_VERSION:
            raise CircuitsError(
                f"This {cls.__name__} has format version {version!r}; "
                f"this release reads {FORMAT_VERSION}."
            )
        try:
            node = _decode(saved)
            str(node)  # Printing reaches every field, so shows one of the wrong type.
        except CircuitsError as error:
            raise CircuitsError(f"This is not a saved {cls.__name__}. {error}") from None
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise CircuitsError(f"This is not a saved {cls.__name__}: {error!r}.") from None
        if not isinstance(node, cls):
            raise CircuitsError(f"This is not a saved {cls.__name__}, but {node!r}.")
        return node


def _encode(value: Any) -> Any:
    if isinstance(value, Node):
        if value.kind is None:
            raise CircuitsError(f"{value!r} is a Python function, so it cannot be saved.")
        return {"kind": value.kind, **{k: _encode(v) for k, v in value._fields().items()}}
    if isinstance(value, Constant):
        dtype = str(value.tensor.dtype).removeprefix("torch.")
        return {"values": value.tensor.tolist(), "dtype": dtype}
    return [_encode(each) for each in value] if isinstance(value, tuple) else value


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decode(each) for each in value)
    if not isinstance(value, Mapping):
        return value
    if "kind" not in value:
        return Constant(torch.tensor(value["values"], dtype=getattr(torch, value["dtype"])))
    kind: Any = Node._kinds[value["kind"]]
    return kind(**{f.name: _decode(value[f.name]) for f in dataclasses.fields(kind)})
