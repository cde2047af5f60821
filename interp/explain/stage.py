"""What each stage of an explanation is given, and what it adds."""

from dataclasses import dataclass, field
from typing import Any

from models import Task


@dataclass(frozen=True)
class Case:
    model: Any
    task: Task
    n: int
    seed: int


@dataclass(frozen=True)
class Part:
    results: dict[str, Any] = field(default_factory=dict)
    findings: list[str] = field(default_factory=list)
    sections: list[dict[str, Any]] = field(default_factory=list)


def listing(names: Any) -> str:
    """`a`, `a and b`, `a, b and c`."""
    *rest, last = names
    return f"{', '.join(rest)} and {last}" if rest else str(last)
