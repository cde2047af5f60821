"""A folder of checkpoints from one training run, in order of step."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from circuits import files
from circuits.errors import CircuitsError
from circuits.runtime.progress import notice
from models import foreign

PREFIX = "checkpoint-"  # as Hugging Face's trainer has it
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
            by_form.setdefault(re.sub(r"[0-9]+(\.[0-9]+)?", "N", path.name), []).append(path)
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
    # Beside a series of folders, a trainer leaves the final model's own files.
    alike = [path for path in entries if path.is_dir() == series[0].is_dir()]
    if others := [path.name for path in alike if path not in series and _holds_weights(path)]:
        notice(f"Left out, since they are not named as {several[0]}: {', '.join(others[:5])}.")
    steps = _steps(series)
    if twice := [step for step, times in Counter(steps).items() if times > 1]:
        names = [path.name for path, step in zip(series, steps, strict=True) if step == twice[0]]
        raise CircuitsError(f"{' and '.join(names[:2])} in {folder} are of the same step.")
    return sorted(map(Checkpoint, steps, series), key=lambda checkpoint: checkpoint.step)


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
    numbers = [list(re.finditer(r"[0-9]+(\.[0-9]+)?", path.name)) for path in series]
    columns = list(zip(*numbers, strict=True))
    varying = [c for c in columns if len({match[0] for match in c}) > 1]
    whole = [column for column in varying if not any(match[1] for match in column)]
    called = [c for c in whole if _STEP.search(c[0].string[: c[0].start()])]
    if len(chosen := called or whole) != 1:
        raise CircuitsError(
            f"It is unclear which number in {series[0].name} is the step. Name the checkpoints as "
            "step_300, or with one number."
        )
    return [int(match[0]) for match in chosen[0]]
