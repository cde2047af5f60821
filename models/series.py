"""A folder of checkpoints from one training run, in order of step."""

import filecmp
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from circuits import files
from circuits.errors import CircuitsError
from models import foreign

PREFIX = "checkpoint-"  # as Hugging Face's trainer has it
_NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)?)([kKM](?![A-Za-z]))?")
_UNITS = {None: 1, "k": 10**3, "K": 10**3, "M": 10**6}
_STEP = re.compile(r"(?:step|iter|iteration)s?[-_=. ]?$", re.IGNORECASE)


@dataclass(frozen=True)
class Checkpoint:
    """A model's folder, or a state dict's file beside a `config.json`."""

    step: int
    path: Path


def checkpoints(folder: files.PathLike) -> list[Checkpoint]:
    """The numbered folders or weight files in a folder, such as `checkpoint-300` or `step_5.pt`.

    Nothing is loaded. The series is the entries whose names differ only in their numbers.
    """
    folder = require_folder(folder)
    entries = [path for path in sorted(folder.iterdir()) if _may_be_one(path)]
    by_form: dict[str, list[Path]] = {}
    for path in entries:
        if re.search("[0-9]", path.name):
            by_form.setdefault(_NUMBER.sub("N", path.name), []).append(path)
    forms = {form: paths for form, paths in by_form.items() if any(map(_holds_weights, paths))}
    several = [form for form, paths in forms.items() if len(paths) > 1]
    if len(several) > 1:
        raise CircuitsError(
            f"{folder} holds more than one series ({', '.join(several[:3])}). Put the models of "
            "one run in a folder of their own."
        )
    if not several:
        raise CircuitsError(
            f"{folder} holds no series of checkpoints. That takes two or more folders such as "
            f"{PREFIX}300, or state dicts such as step_300.pt beside one {foreign.CONFIG}. "
            "`interp train --keep-every N` writes one."
        )
    series = forms[several[0]]
    steps = _steps(series)
    if twice := [step for step, times in Counter(steps).items() if times > 1]:
        names = [path.name for path, step in zip(series, steps, strict=True) if step == twice[0]]
        raise CircuitsError(f"{' and '.join(names[:2])} in {folder} are of the same step.")
    return sorted(map(Checkpoint, steps, series), key=lambda checkpoint: checkpoint.step)


def others(folder: files.PathLike, series: Sequence[Checkpoint]) -> list[str]:
    """The models there that have no step, but for a copy of the last checkpoint's weights."""
    paths, last = [checkpoint.path for checkpoint in series], series[-1].path

    def is_copy(path: Path) -> bool:
        twin = last / path.name if last.is_dir() else last
        return path.is_file() and twin.is_file() and filecmp.cmp(path, twin, shallow=False)

    entries = filter(_may_be_one, sorted(require_folder(folder).iterdir()))
    return [p.name for p in entries if p not in paths and _holds_weights(p) and not is_copy(p)]


def require_folder(folder: files.PathLike) -> Path:
    if not (path := files.as_path(folder)).is_dir():
        raise CircuitsError(f"{path} is no folder. Give one that holds numbered checkpoints.")
    return path


def _may_be_one(path: Path) -> bool:
    return foreign.is_weight_file(path) or (path.is_dir() and not path.name.startswith("."))


def _holds_weights(path: Path) -> bool:
    return bool(foreign.weight_files(path)) if path.is_dir() else not _is_training_state(path)


def _is_training_state(path: Path) -> bool:
    return path.name.lower().startswith(foreign.TRAINING_STATE)


def _steps(series: list[Path]) -> list[int]:
    """The whole number that varies among the names; of several, the one that is called a step."""
    numbers = [list(_NUMBER.finditer(path.name)) for path in series]
    columns = list(zip(*numbers, strict=True))
    varying = [c for c in columns if len({match[0] for match in c}) > 1]
    whole = [column for column in varying if all(_value(match) % 1 == 0 for match in column)]
    called = [c for c in whole if _STEP.search(c[0].string[: c[0].start()])]
    if len(chosen := called or whole) != 1:
        raise CircuitsError(
            f"It is unclear which number in {series[0].name} is the step. Name the checkpoints as "
            "step_300, or with one number."
        )
    return [int(_value(match)) for match in chosen[0]]


def _value(number: re.Match[str]) -> Decimal:
    return Decimal(number[1]) * _UNITS[number[2]]
