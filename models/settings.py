"""Check stored settings against the dataclass that they describe."""

import json
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from circuits.errors import CircuitsError

T = TypeVar("T")
_adapter: Any = cache(TypeAdapter)


def parse(annotation: Any, values: object, where: str) -> Any:
    """Build a type from JSON-like values. Unknown keys are ignored; wrong types are not."""
    try:
        return _adapter(annotation).validate_json(json.dumps(values, default=str), strict=True)
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, e['loc']))}: {e['msg'].removeprefix('Value error, ')}".lstrip(": ")
            for e in error.errors()
        ]
        raise CircuitsError(f"{where}: {'; '.join(problems).rstrip('.')}.") from None


def parse_kind(kinds: Mapping[str, type[T]], values: object, where: str) -> T:
    """Like `parse`, with the class named by the `kind` key."""
    kind = values.get("kind") if isinstance(values, dict) else None
    if not isinstance(kind, str) or kind not in kinds:
        raise CircuitsError(f"{where}: unknown kind {kind!r}; known are {', '.join(kinds)}.")
    return parse(kinds[kind], values, where)


def require_range(low: int, high: int, **values: Any) -> None:
    for name, value in values.items():
        if isinstance(value, bool) or not hasattr(value, "__index__") or not low <= value <= high:
            raise CircuitsError(
                f"{name} must be a whole number from {low} to {high:,}, not {value!r}."
            )


def require_known(noun: str, name: object, known: Collection[str]) -> None:
    if name not in known:
        raise CircuitsError(f"Unknown {noun} {name!r}; known are {', '.join(known)}.")
