"""What every study takes and gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from circuits.claims import Verdict


@dataclass(frozen=True)
class Request:
    """What to measure: `model` replaces the study's own, by name, folder or Hub id."""

    model: str | None = None
    seed: int = 0
    device: str = "cpu"
    train: str | None = None
    """A preset, to retrain the models rather than load them; `only` then limits the tasks."""
    only: tuple[str, ...] = ()


@dataclass(frozen=True)
class StudyResult:
    verdicts: Sequence[Verdict]
    sections: Sequence[dict[str, Any]] = ()
    results: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    """Ready to be measured. `subject` is known first, so a bad output folder is refused early."""

    title: str
    subject: Mapping[str, Any]
    notices: Sequence[str]
    measure: Callable[[], StudyResult]
