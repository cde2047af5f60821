"""The running totals of an exhaustive check, and the file that lets it resume."""

import hashlib
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import torch

from circuits import files
from circuits.errors import CircuitsError
from circuits.runtime.progress import notice

FORMAT_VERSION = 1
_STORED = {
    "done": int,
    "wrong": dict,
    "borderline": int,
    "enumerated": int,
    "hardest": list,
    "rounding": float,
}
_SAVE_EVERY = 5  # seconds


@dataclass
class Tally:
    """`done` counts words or multisets, in a fixed order. `wrong` is keyed by the answer's id."""

    KEPT: ClassVar[int] = 2000

    path: Path | None
    key: str
    done: int = 0
    wrong: dict[str, int] = field(default_factory=dict)
    borderline: int = 0
    enumerated: int = 0
    hardest: list[Any] = field(default_factory=list)
    rounding: float = 0.0
    saved_at: float = field(default_factory=time.monotonic)
    warned: bool = False

    @classmethod
    @contextmanager
    def kept(
        cls, path: Path | None, identity: Sequence[Any], keep: bool = False
    ) -> Iterator["Tally"]:
        """Saved if the work is interrupted, and removed when it ends unless it is to `keep`."""
        tally = cls(path, _digest(identity))
        if path and path.exists():
            tally.restore(path)
        elif path:
            files.contents(path.parent)
        try:
            yield tally
        except KeyboardInterrupt:
            tally.save()
            raise
        if keep:
            tally.save()
        elif path:
            path.unlink(missing_ok=True)

    def restore(self, path: Path) -> None:
        """Take the totals from a file of the same check."""
        stored = files.read_json(path)
        files.check_version(stored, FORMAT_VERSION, path)
        if stored.get("key") != self.key or any(
            type(stored.get(k)) is not t for k, t in _STORED.items()
        ):
            raise CircuitsError(f"{path} is not the progress of this check. Choose another place.")
        vars(self).update({name: stored[name] for name in _STORED})

    def add(
        self,
        done: int,
        wrong: Mapping[int, int] | Mapping[str, int],
        borderline: int,
        enumerated: int,
        hardest: Iterable[tuple[float, list[int]]],
    ) -> None:
        """Count one more step, and save now and then."""
        new = Counter({str(answer): n for answer, n in wrong.items()})
        found = [list(each) for each in hardest]
        # One assignment, so that an interruption never saves half of a step.
        vars(self).update(
            done=self.done + done,
            wrong=dict(Counter(self.wrong) + new),
            borderline=self.borderline + borderline,
            enumerated=self.enumerated + enumerated,
            hardest=sorted(self.hardest + found)[: self.KEPT] if found else self.hardest,
        )
        if time.monotonic() - self.saved_at > _SAVE_EVERY:
            self.save()

    def save(self) -> None:
        """The check is worth more than its progress file, so a failure does not end it."""
        if self.path and self.done:
            head = {"format_version": FORMAT_VERSION, "key": self.key}
            content = files.to_json(head | {name: getattr(self, name) for name in _STORED})
            try:
                files.write_files(self.path.parent, {self.path.name: content})
            except CircuitsError as error:
                if not self.warned:
                    notice(f"{error} The check's progress is not being saved.")
                self.warned = True
        self.saved_at = time.monotonic()


def _digest(parts: Sequence[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            digest.update(part.encode())
            continue
        for each in part.parameters() if isinstance(part, torch.nn.Module) else [part]:
            digest.update(each.detach().cpu().double().numpy().tobytes())
    return digest.hexdigest()
